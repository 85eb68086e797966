"""The folders that the toolkit writes: which are ours, their manifests and versions, and their locks."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import filelock
import msgspec

from carving.errors import CarveError
from carving.files import file_checksum, partial_name, to_json, write_text

LOCK_NAME = ".lock"

T = TypeVar("T")


@dataclass(frozen=True)
class _Versioned:
    format_version: int


def read_manifest(path: Path, schema: type[T], newest_version: int) -> T:
    content = path.read_bytes()
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > newest_version:
            raise CarveError(
                f"{path} has format version {version}, and this release reads up to {newest_version}. "
                "Upgrade deep-carving."
            )
        return msgspec.json.decode(content, type=schema)
    except msgspec.DecodeError as error:
        raise damaged(path, error) from None


def damaged(manifest: Path, error: Exception) -> CarveError:
    return CarveError(f"{manifest} is damaged: {error}. Restore it from a copy, or write into a new folder.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other commands out of `folder`. The system releases the lock however this process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / LOCK_NAME).acquire(blocking=False)
    except filelock.Timeout:
        raise CarveError(f"Another command is working in {folder}. Wait for it, or stop it.") from None
    with held:
        yield


@dataclass(frozen=True)
class FolderKind:
    name: str
    maker: str  # the command
    manifest: str
    version: int = 0  # of the format; 0 if the manifest is plain text
    marker: str | None = None  # where the manifest is written last, this file stands in for it until then

    def holds(self, folder: Path) -> bool:
        """Finished or not."""
        return any(name and (folder / name).is_file() for name in (self.marker, self.manifest))

    def is_finished(self, folder: Path) -> bool:
        return (folder / self.manifest).is_file()

    def read(self, folder: Path, schema: type[T]) -> T:
        if self.is_finished(folder):
            return read_manifest(folder / self.manifest, schema, self.version)
        if self.holds(folder):
            raise CarveError(f"{folder} is unfinished. Run its `{self.maker}` command again.")
        cause = f"it has no {self.manifest}" if folder.exists() else "it does not exist"
        raise CarveError(f"{folder} is not {self.name}: {cause}. `{self.maker}` makes one.")

    def write(self, folder: Path, record: object) -> None:
        write_text(folder / self.manifest, to_json(record))

    def check_free(self, folder: Path) -> None:
        """Refuses a folder that holds anything but one of this kind."""
        # One look only, as another command may be changing the folder.
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
        names -= {LOCK_NAME, partial_name(folder / self.manifest).name}
        with suppress(msgspec.DecodeError):  # somebody else's file of that name
            if self.manifest in names and self.version:
                msgspec.json.decode((folder / self.manifest).read_bytes(), type=_Versioned)
            if not folder.is_file() and (not names or names & {self.manifest, self.marker}):
                return
        raise CarveError(f"{folder} exists and is not {self.name}. Choose another --out.")

    @contextmanager
    def claim(self, folder: Path) -> Iterator[None]:
        """Makes or reopens the folder, for this command alone."""
        self.check_free(folder)  # before the lock leaves its file there
        with locked(folder):
            self.check_free(folder)
            if self.marker and not self.is_finished(folder):
                (folder / self.marker).touch()
            yield
            if self.marker and self.is_finished(folder):
                (folder / self.marker).unlink(missing_ok=True)


DATA = FolderKind("a data folder", "carve prep", "data.json", 4, ".preparing")
RUN = FolderKind("a run folder", "carve train", "run.json", 3)
COMPARISON = FolderKind("a comparison", "carve compare", "comparison.json", 2)
ANNOTATOR = FolderKind("an annotator", "carve annotate train", "annotator.json", 2, ".annotator-unfinished")
REPORT = FolderKind("a report folder", "carve report", "report.json", 1)
NET = FolderKind("a converted net", "carve convert", "origin.txt")
DEMO = FolderKind("a demo folder", "carve demo", "SYNTHETIC.txt")


def checksums_of(folder: Path, files: Iterable[Path]) -> dict[str, int]:
    return {path.relative_to(folder).as_posix(): file_checksum(path) for path in sorted(files)}


def verify(folder: Path, checksums: Mapping[str, int], part: Path | str, advice: str) -> None:
    """Refuses a file in that part of the folder that has changed since its checksum was taken."""
    for name, checksum in checksums.items():
        if Path(name).is_relative_to(part) and (
            not (folder / name).is_file() or file_checksum(folder / name) != checksum
        ):
            raise CarveError(f"{folder / name} is missing or damaged. Restore it from a copy, or {advice}.")

"""The one rule for a file that an option names: never replace what this toolkit did not write as that output.

A table cannot show who wrote it, and its owner may have edited it since. So the cache holds an empty file
named after the kind and the content of each output. Without that file, the output is somebody's work.
"""

import codecs
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO, cast

from carving.errors import CarveError
from carving.files import STANDARD, cache_folder, file_digest, replacing, write_bytes, write_rows

STANDARD_OUTPUT = Path("/dev/stdout")


@dataclass(frozen=True)
class Output:
    """Make it before the slow work, so that a refusal comes first."""

    path: Path
    kind: str

    def __post_init__(self) -> None:
        self._check()

    @property
    def is_stream(self) -> bool:
        """A pipe or a device, which is written through."""
        special = self.path.exists() and not self.path.is_file() and not self.path.is_dir()
        return special or bool(re.match(r"/dev/(std|fd/)|/proc/", str(self.path.absolute())))

    def _receipt(self, file: Path) -> Path:
        return cache_folder() / "written" / f"{self.kind.replace(' ', '-')}-{file_digest(file)[:32]}"

    def _check(self) -> None:
        if self.path.is_dir():
            raise CarveError(f"{self.path} is a folder. Name a file for the {self.kind}.")
        if (
            self.path.exists()
            and not self.is_stream
            and self.path.stat().st_size
            and not self._receipt(self.path).exists()
        ):
            raise CarveError(
                f"{self.path} exists, and is not {self.kind} as this toolkit wrote them. "
                "Name a new file, or delete that one first."
            )

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yields the name to write to."""
        if self.is_stream:
            yield self.path
            return
        with replacing(self.path.resolve()) as partial:  # a link stays a link
            yield partial
            self._check()  # it may have been edited meanwhile
            with suppress(OSError):  # without a cache, the next command only asks for a new name
                write_bytes(self._receipt(partial), b"")

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        if self.path == STANDARD_OUTPUT:  # not opened anew, which fails if it is a socket
            sys.stdout.flush()
            raw = getattr(sys.stdout, "buffer", None)  # a notebook has none
            yield cast(TextIO, codecs.getwriter("utf-8")(raw, "surrogateescape")) if raw else sys.stdout
            sys.stdout.flush()
            return
        mode: Literal["a", "w"] = "a" if self.is_stream else "w"
        with (
            self.replacing() as path,
            path.open(mode, newline="", encoding="utf-8", errors="surrogateescape") as file,
        ):
            yield file

    def write_table(self, rows: Iterable[Sequence[object]]) -> None:
        with self.text() as file:
            write_rows(file, rows)


def outputs(**paths: Path | str | None) -> list[Output | None]:
    """One for each kind that has a path, which may be "-". No two may be the same file."""
    found = [
        Output(STANDARD_OUTPUT if path == STANDARD else Path(path), kind.replace("_", " ")) if path else None
        for kind, path in paths.items()
    ]
    if sum(one.path == STANDARD_OUTPUT for one in found if one) > 1:
        raise CarveError("Standard output is named for two outputs. Give one of them a file.")
    files = [one.path.resolve() for one in found if one and not one.is_stream]
    if len(set(files)) < len(files):
        raise CarveError(
            f"{max(files, key=files.count)} is named for two outputs. Give each a file of its own."
        )
    return found

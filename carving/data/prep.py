"""Labelled images -> a data folder."""

import hashlib
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.arrays import Pixels
from carving.data import folder
from carving.data.examples import MAX_ATTRIBUTES, Example, name_key, spellings
from carving.data.folder import DataFolder, DataRecord, SplitRecord
from carving.data.images import UnreadableImageError, load_image, read_in_parallel
from carving.data.splits import Row, arrange
from carving.data.stores import ImageStore, ImageWriter, picture_digest, write_labels
from carving.errors import CarveError, counted, indented
from carving.files import LOCK_NAME, file_digest, locked, partial_name, to_json, write_csv, write_text
from carving.formats.blobs import write_mean
from carving.progress import progress_bar

log = logging.getLogger(__name__)

MAX_SIZE = 1024
REMOVED = "removed.csv"


@dataclass(frozen=True)
class PrepOptions:
    size: int = 256
    seed: int = 0
    skip_unreadable: bool = False


def prepare(
    examples: dict[str, list[Example]], out: Path, options: PrepOptions, command: Sequence[str]
) -> DataFolder:
    """`examples` has the key train, and may have val and test. `command` is kept for later messages.

    A folder that was made from the same inputs is left as it is, so a Makefile can always call this.
    """
    if not 1 <= options.size <= MAX_SIZE:
        raise CarveError(f"--size is {options.size}. Choose 1 to {MAX_SIZE} pixels.")
    if out.exists() and not (out / folder.MANIFEST).is_file() and (out.is_file() or any(out.iterdir())):
        raise CarveError(f"{out} exists and is not a data folder. Choose another --out.")
    attributes = _attribute_names(examples)
    problems = _Problems(examples)
    rows = _identify_files(examples, attributes, problems)
    inputs_digest = _inputs_digest(rows, attributes, options)
    if (out / folder.MANIFEST).is_file():
        existing = DataFolder(out)
        if existing.record.inputs_digest == inputs_digest:
            log.info("%s is up to date.", out)
            return existing
        raise CarveError(
            f"{out} was prepared from other images, labels or options, and runs may depend on it. "
            "Choose another --out, or delete it first."
        )

    with _staging(out) as staging:
        writer = _FolderWriter(staging, attributes, options.size, problems)
        try:
            splits = arrange(rows, options.seed)
        except CarveError:
            problems.report(options.skip_unreadable)  # missing files are the likelier cause
            raise
        for name in reversed(splits):  # test first, so that its pictures are known when the others come
            writer.write_split(name, splits[name])
        problems.report(options.skip_unreadable)
        record = DataRecord(
            folder.FORMAT_VERSION, options.size, attributes, writer.finish(out), list(command), inputs_digest
        )
        write_text(staging / folder.MANIFEST, to_json(record))
    return DataFolder(out)


def _attribute_names(examples: dict[str, list[Example]]) -> list[str]:
    groups = spellings(example for split in examples.values() for example in split)
    if not 2 <= len(groups) <= MAX_ATTRIBUTES:
        some = ", ".join(repr(group[0]) for group in groups[:3]) or "none"
        raise CarveError(
            f"The labels name {counted(len(groups), 'attribute')} ({some}), and a data set needs 2 to "
            f"{MAX_ATTRIBUTES}. Check that the sub-folders, or the table's labels, are the attributes."
        )
    for name, *others in groups:
        if others:
            log.info("Reading %s as %r.", " and ".join(map(repr, others)), name)
    return [group[0] for group in groups]


class _Problems:
    """Collects unreadable files, so that the user sees them all at once."""

    def __init__(self, examples: dict[str, list[Example]]) -> None:
        self._origins = {example.image: example.origin for split in examples.values() for example in split}
        self._causes: dict[Path, str] = {}

    def add(self, image: Path, error: UnreadableImageError) -> None:
        origin = self._origins[image]
        self._causes[image] = f"{error} ({origin})" if origin else str(error)

    def report(self, skip: bool) -> None:
        if not self._causes:
            return
        causes = sorted(self._causes.values())
        listing = f"{counted(len(causes), 'image')} cannot be read:\n{indented(causes)}"
        if not skip:
            raise CarveError(
                f"{listing}\nMend or remove them, or leave them out with --skip-unreadable. "
                "Paths in a table are relative to the table, or to --root."
            )
        log.warning("%s\nThey are left out.", listing)


def _identify_files(
    examples: dict[str, list[Example]], attributes: list[str], problems: _Problems
) -> dict[str, list[Row]]:
    column = {name_key(name): index for index, name in enumerate(attributes)}
    rows: dict[str, list[Row]] = {name: [] for name in examples}
    with progress_bar("Checking files", sum(map(len, examples.values()))) as bar:
        for name, split in examples.items():
            digests = read_in_parallel(_file_digest, (example.image for example in split))
            for example, digest in zip(split, digests, strict=True):
                bar.update()
                if isinstance(digest, UnreadableImageError):
                    problems.add(example.image, digest)
                else:
                    columns = frozenset(column[name_key(label)] for label in example.labels)
                    rows[name].append(Row(example.image, digest, columns))
    return rows


def _file_digest(path: Path) -> str:
    try:
        if not path.is_file():
            raise UnreadableImageError(path, "no such file")
        return file_digest(path)
    except OSError as error:
        raise UnreadableImageError(path, str(error.strerror)) from None


def _inputs_digest(rows: dict[str, list[Row]], attributes: list[str], options: PrepOptions) -> str:
    content = {
        name: [(row.file_digest, sorted(row.attributes)) for row in rows[name]] for name in sorted(rows)
    }
    return hashlib.sha256(repr((content, attributes, options.size, options.seed)).encode()).hexdigest()[:24]


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """A folder beside `out` that becomes `out` once it is complete."""
    target = out.resolve()
    scratch = partial_name(target)
    with locked(scratch):
        staging = scratch / "data"
        shutil.rmtree(staging, ignore_errors=True)  # left by a prep that was killed
        staging.mkdir()
        try:
            yield staging
            staging.replace(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            (scratch / LOCK_NAME).unlink()
            scratch.rmdir()


class _FolderWriter:
    """Stores split after split, and keeps a picture out of every split but the first that has it."""

    def __init__(self, path: Path, attributes: list[str], size: int, problems: _Problems) -> None:
        self._path, self._attributes, self._size, self._problems = path, attributes, size, problems
        self._first_seen: dict[str, tuple[str, Path]] = {}  # picture digest -> split, file
        self._removed: list[tuple[str, Path, str, Path]] = []
        self._records: dict[str, SplitRecord] = {}
        self._train_sum = np.zeros((3, size, size), np.int64)

    def write_split(self, name: str, rows: list[Row]) -> None:
        path = self._path / name
        path.mkdir()
        labels = np.zeros((len(rows), len(self._attributes)), bool)
        sources: list[tuple[object, ...]] = []
        with closing(ImageWriter(path / folder.IMAGES, len(rows), 3 * self._size**2)) as images:
            for row, image, digest in self._usable(name, rows):
                columns = sorted(row.attributes)
                labels[len(sources), columns] = True
                images.add(image, digest, labels[len(sources)])
                sources.append((row.image.absolute(), ";".join(self._attributes[c] for c in columns)))
                if name == "train":
                    self._train_sum += image
            images.commit()
        write_labels(path / folder.LABELS, labels[: len(sources)])
        write_csv(path / folder.SOURCES, [("image", "labels"), *sources])
        keys = ImageStore(path / folder.IMAGES).keys()
        self._records[name] = SplitRecord(len(keys), folder.keys_digest(keys))

    def _usable(self, name: str, rows: list[Row]) -> Iterator[tuple[Row, Pixels, str]]:
        images = read_in_parallel(lambda row: load_image(row.image, self._size, self._size), rows)
        with progress_bar(f"Storing {name}", len(rows)) as bar:
            for row, image in zip(rows, images, strict=True):
                bar.update()
                if isinstance(image, UnreadableImageError):
                    self._problems.add(row.image, image)
                    continue
                digest = picture_digest(image)
                other_split, other_image = self._first_seen.setdefault(digest, (name, row.image))
                if other_split == name:
                    yield row, image, digest
                else:
                    self._removed.append((name, row.image, other_split, other_image))

    def finish(self, out: Path) -> dict[str, SplitRecord]:
        for name, record in self._records.items():
            if not record.rows:
                raise CarveError(
                    f"No {name} image is left: each is unreadable, unlabelled or also in another split. "
                    "Give train, val and test their own images."
                )
        if self._removed:
            write_csv(self._path / REMOVED, [("left", "image", "stays in", "same picture"), *self._removed])
            shown = [
                f"{image} leaves {name}: it is the same picture as {other} in {other_name}"
                for name, image, other_name, other in self._removed[:10]
            ]
            log.warning(
                "Removed %s, so that no picture is in two splits (%s has the list):\n%s",
                counted(len(self._removed), "duplicate"),
                out / REMOVED,
                indented(shown),
            )
        write_mean(self._path / folder.MEAN, self._train_sum / self._records["train"].rows)
        return dict(reversed(self._records.items()))

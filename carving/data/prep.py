"""Labelled images -> a data folder."""

import hashlib
import logging
import re
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path

import numpy as np

from carving.arrays import Pixels
from carving.data import folder
from carving.data.examples import MAX_ATTRIBUTES, MAX_ROWS, Example, name_key, spellings
from carving.data.folder import SPLITS, DataFolder, DataRecord, SplitRecord
from carving.data.images import (
    UnreadableImageError,
    check_header,
    image_file_digest,
    load_image,
    read_in_parallel,
)
from carving.data.splits import Row, arrange
from carving.data.stores import ImageStore, ImageWriter, picture_digest, write_labels
from carving.errors import CarveError, counted, indented
from carving.files import partial_name, write_csv
from carving.folders import DATA, LOCK_NAME
from carving.formats.blobs import write_mean
from carving.progress import progress_bar

log = logging.getLogger(__name__)

MAX_SIZE = 1024
MAX_LABEL_CELLS = 200_000_000  # rows x attributes; Caffe loads them all, as float32
PROBLEMS_SHOWN = 50
REMOVED, UNREADABLE = "removed.csv", "unreadable.csv"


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
    if options.seed < 0:
        raise CarveError(f"--seed is {options.seed}. Choose 0 or more.")
    DATA.check_free(out)
    attributes = _attribute_names(examples)
    _check_amount(sum(map(len, examples.values())), len(attributes))
    problems = _Problems(examples, options.skip_unreadable)
    is_finished = DATA.is_finished(out)
    rows = _identify_files(examples, attributes, problems, not (is_finished or options.skip_unreadable))
    inputs_digest = _inputs_digest(rows, attributes, options)
    if is_finished and not (out / LOCK_NAME).exists():
        return _up_to_date(out, inputs_digest)
    problems.refuse_any()  # most show in a file's first bytes, long before the images are stored

    with claimed(out):
        if DATA.is_finished(out):  # by another prep, or by one that was killed at its end
            return _up_to_date(out, inputs_digest)
        writer = _FolderWriter(out, attributes, options.size, problems)
        try:
            splits = arrange(rows, options.seed)
            for name in reversed(splits):  # test first, so that its pictures are known when the others come
                writer.write_split(name, splits[name])
        finally:
            problems.warn()  # also before an error, of which they are the likely cause
        problems.refuse_any()
        problems.write(out / UNREADABLE)
        again = [*command, "--skip-unreadable"] if options.skip_unreadable else list(command)
        record = DataRecord(DATA.version, options.size, attributes, writer.finish(), again, inputs_digest)
        DATA.write(out, record)
    return DataFolder(out)


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Clears what a killed prep left in `out`. A failure leaves nothing behind."""
    is_new = not out.exists()
    with DATA.claim(out):
        try:
            _clear_unless_finished(out)
            yield
        finally:
            _clear_unless_finished(out)
            for name in (DATA.marker, LOCK_NAME):
                (out / str(name)).unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):  # it is not empty
                    out.rmdir()


def _clear_unless_finished(out: Path) -> None:
    if not DATA.is_finished(out):
        for name in SPLITS:
            shutil.rmtree(out / name, ignore_errors=True)
        for name in (folder.MEAN, REMOVED, UNREADABLE, DATA.manifest):
            (out / name).unlink(missing_ok=True)
            partial_name(out / name).unlink(missing_ok=True)


def _up_to_date(out: Path, inputs_digest: str) -> DataFolder:
    existing = DataFolder(out)
    if existing.record.inputs_digest != inputs_digest:
        raise CarveError(
            f"{out} was prepared from other images, labels or options, and runs may depend on it. "
            "Choose another --out, or delete it first."
        )
    log.info("%s is up to date.", out)
    return existing


def _check_amount(rows: int, attributes: int) -> None:
    if rows > MAX_ROWS or rows * attributes > MAX_LABEL_CELLS:
        raise CarveError(
            f"{rows:,} rows with {attributes} attributes are over the limit of "
            f"{min(MAX_ROWS, MAX_LABEL_CELLS // attributes):,} rows for that many. Use a part of the data."
        )


def _attribute_names(examples: dict[str, list[Example]]) -> list[str]:
    groups = spellings(example for split in examples.values() for example in split)
    if not 2 <= len(groups) <= MAX_ATTRIBUTES:
        some = ", ".join(repr(group[0]) for group in groups[:3]) or "none"
        raise CarveError(
            f"The labels name {counted(len(groups), 'attribute')} ({some}), and a data set needs 2 to "
            f"{MAX_ATTRIBUTES}. Check that the sub-folders, or the table's labels, are the attributes."
        )
    alike: dict[str, str] = {}
    for name, *others in groups:
        if not name or any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
            example = next(one for split in examples.values() for one in split if name in one.labels)
            raise CarveError(
                f"{example.origin or example.image}: the attribute {name!r} is blank, or has control "
                "characters or bytes that are not UTF-8. Rename it."
            )
        if others:
            log.info("Reading %s as %r.", " and ".join(map(repr, others)), name)
        if (first := alike.setdefault(re.sub(r"(?<=\D)[ _-](?=\D)", "", name_key(name)), name)) != name:
            log.warning("%r and %r count as two attributes. If they are one, spell them alike.", first, name)
    return [group[0] for group in groups]


class _Problems:
    """Collects unreadable files, so that the user sees them together."""

    def __init__(self, examples: dict[str, list[Example]], skip: bool) -> None:
        self._examples, self._skip = examples, skip
        self._causes: dict[Path, str] = {}

    def add(self, image: Path, error: UnreadableImageError) -> None:
        self._causes[image] = error.cause

    def refuse_any(self) -> None:
        if self._causes and not self._skip:
            raise CarveError(
                f"{self._listing()}\nMend or remove them, or leave them out with --skip-unreadable, which "
                f"lists them all in {UNREADABLE}. Paths in a table are relative to the table, or to --root."
            )

    def warn(self) -> None:
        if self._causes and self._skip:
            log.warning("%s\nThey are left out.", self._listing())

    def write(self, path: Path) -> None:
        if self._causes:
            write_csv(
                path, [("image", "cause"), *((one.absolute(), why) for one, why in self._causes.items())]
            )

    def _listing(self) -> str:
        shown = dict.fromkeys(islice(self._causes, PROBLEMS_SHOWN), "")
        for example in chain(*self._examples.values()):
            if example.origin and shown.get(example.image) == "":
                shown[example.image] = f" ({example.origin})"
        lines = [f"{image}: {self._causes[image]}{origin}" for image, origin in shown.items()]
        if more := len(self._causes) - len(shown):
            lines.append(f"and {more} more")
        return f"{counted(len(self._causes), 'image')} cannot be read:\n{indented(lines)}"


def _identify_files(
    examples: dict[str, list[Example]], attributes: list[str], problems: _Problems, check_headers: bool
) -> dict[str, list[Row]]:
    column = {name_key(name): index for index, name in enumerate(attributes)}

    @cache  # rows with the same labels share one set
    def columns_of(labels: tuple[str, ...]) -> frozenset[int]:
        return frozenset(column[name_key(label)] for label in labels)

    def identify(image: Path) -> str:
        digest = image_file_digest(image)
        if check_headers:
            check_header(image)
        return digest

    rows: dict[str, list[Row]] = {name: [] for name in examples}
    with progress_bar("Checking files", sum(map(len, examples.values()))) as bar:
        for name, split in examples.items():
            digests = read_in_parallel(identify, (example.image for example in split))
            for example, digest in zip(split, digests, strict=True):
                bar.update()
                if isinstance(digest, UnreadableImageError):
                    problems.add(example.image, digest)
                else:
                    rows[name].append(Row(example.image, digest, columns_of(example.labels)))
    return rows


def _inputs_digest(rows: dict[str, list[Row]], attributes: list[str], options: PrepOptions) -> str:
    content = {
        name: [(row.file_digest, sorted(row.attributes)) for row in rows[name]] for name in sorted(rows)
    }
    return hashlib.sha256(repr((content, attributes, options.size, options.seed)).encode()).hexdigest()[:24]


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

    def finish(self) -> dict[str, SplitRecord]:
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
                self._path / REMOVED,
                indented(shown),
            )
        write_mean(self._path / folder.MEAN, self._train_sum / self._records["train"].rows)
        return dict(reversed(self._records.items()))

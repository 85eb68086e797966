"""More photos for a data folder. They join train; val, test, the answers and the cached features stay."""

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from carving.arrays import Indices, Pixels
from carving.data.folder import PICTURES, STAGED, DataFolder, finish_adding
from carving.data.images import Unreadable, has_image_suffix
from carving.data.labelled import LabelledImages, check_amount
from carving.data.pictures import Pictures, read_pictures, save_pictures
from carving.data.prep import attribute_counts, stored_checksums, write_split
from carving.data.sources import read_source, read_without_attributes
from carving.data.stores import Spool
from carving.data.tables.reading import Reading
from carving.data.walk import Walk, image_files
from carving.errors import CarveError, counted
from carving.folders import DATA, in_use
from carving.labels import MAX_ATTRIBUTES, NO, UNKNOWN, Labels, columns_of, commonest_spellings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Added:
    images: int
    unlabelled: int  # of those
    attributes: list[str]  # that are new


def read_additions(
    labelled: Sequence[Path], unlabelled: Sequence[Path], none: Sequence[Path], reading: Reading
) -> tuple[list[LabelledImages], list[Path]]:
    """The photos, and those that have no attribute. One in no attribute's folder has no labels."""

    def is_loose(path: Path) -> bool:
        return has_image_suffix(path.name) or (
            path.is_dir() and all(one.parent == path for one in Walk().images(path))
        )

    loose = [*unlabelled, *filter(is_loose, labelled)]
    parts = [read_source(path, reading, besides=none) for path in labelled if path not in loose]
    if loose:
        parts.append(LabelledImages.of((image, []) for image in image_files(loose)))
    if not parts and not none:
        raise CarveError(
            "Name the photos to add: image files, a folder of them, attribute folders or a table."
        )
    return parts, [image for folder in none for image in read_without_attributes(folder)]


def add_photos(
    path: Path, parts: Sequence[LabelledImages], none: Sequence[Path], skip_unreadable: bool
) -> Added:
    DataFolder(path)
    with in_use(path, alone=True):
        data, staged = DataFolder(path), path / STAGED
        found = commonest_spellings(+attribute_counts(parts))
        new = list(compress(found, columns_of(found, data.record.attributes) < 0))
        # One that was added by name keeps its spelling.
        new = [
            data.attributes[c] if c >= 0 else name
            for name, c in zip(new, columns_of(new, data.attributes), strict=True)
        ]
        names = [*data.record.attributes, *new]
        labels = Labels.stack(
            [
                *(part.labels.for_attributes(names) for part in parts),
                Labels(names, np.full((len(none), len(names)), NO, np.int8)),
            ]
        )
        check_amount(len(labels) + sum(split.rows for split in data.record.splits.values()), len(names))
        if len(names) > MAX_ATTRIBUTES:
            raise CarveError(
                f"That makes {len(names)} attributes, over the limit of {MAX_ATTRIBUTES}. Keep fewer."
            )
        files, unreadable = (
            [*(image for part in parts for image in part.images), *none],
            Unreadable(skip_unreadable),
        )
        with Spool(path, data.record.size) as spool:
            read, pictures = read_pictures(files, (data.record.size,) * 2, unreadable, keep=spool.add)
            unreadable.announce()
            rows = LabelledImages([files[position] for position in read], labels[read])
            kept = _new_rows(data, rows.labels, pictures)
            if len(kept):
                shutil.rmtree(staged, ignore_errors=True)  # left unfinished by a command that was killed
                staged.mkdir()
                try:
                    _stage(data, rows.take(kept), pictures[kept], lambda row: spool.image(kept[row]))
                except BaseException:
                    shutil.rmtree(staged, ignore_errors=True)
                    raise
                finish_adding(path)
    return Added(len(kept), int((~rows.labels[kept].known.any(axis=1)).sum()), new if len(kept) else [])


def _new_rows(data: DataFolder, labels: Labels, pictures: Pictures) -> Indices:
    """Without copies of val and test images, and without rows that say nothing new of their picture."""
    there, usable = data.pictures(), np.ones(len(labels), bool)
    for name in there.keys() - {"train"}:
        if (copies := pictures.find_in(there[name], not data.record.keeps_near_copies) >= 0).any():
            log.info("Left out, for being in %s: %s.", name, counted(int(copies.sum()), "image"))
            usable &= ~copies
    stored = data.stored("train").labels.for_attributes(labels.names)
    said: dict[bytes, list[np.ndarray]] = {digest: [] for digest in pictures.digests.tolist()}
    for digest, cells in zip(there["train"].digests.tolist(), stored.cells, strict=True):
        said.get(digest, []).append(cells)
    repeats = 0
    for row in np.flatnonzero(usable):
        earlier, cells = said[pictures.digests[row]], labels.cells[row]
        usable[row] = not earlier or not ((np.array(earlier) == cells).any(axis=0) | (cells == UNKNOWN)).all()
        repeats += not usable[row]
        earlier.append(cells)
    if repeats:
        log.info("Left out, for being there already: %s.", counted(repeats, "image"))
    return np.flatnonzero(usable)


def _stage(data: DataFolder, new: LabelledImages, pictures: Pictures, load: Callable[[int], Pixels]) -> None:
    staged, names, record = data.path / STAGED, new.labels.names, data.record
    there, splits = data.pictures(), dict(record.splits)
    # A store's keys cover every attribute, so a new one means writing them all again.
    for name in splits if names != record.attributes else ["train"]:
        old, more = data.stored(name), new if name == "train" else new.take([])
        rows = LabelledImages(
            [*data.sources(name), *more.images], Labels.stack([old.labels.for_attributes(names), more.labels])
        )
        order = np.random.default_rng(len(rows)).permutation(len(rows)) if more else np.arange(len(rows))
        images = (
            old.images.image(row) if row < len(old.labels) else load(row - len(old.labels)) for row in order
        )
        splits[name] = write_split(staged / name, name, rows.take(order), images, record.size)
        if more:
            there[name] = Pictures(
                *map(np.concatenate, zip(vars(there[name]).values(), vars(pictures).values(), strict=True))
            )[order]
    save_pictures(staged / PICTURES, there)
    record = replace(
        record,
        format_version=DATA.version,
        attributes=names,
        splits=splits,
        checksums=(record.checksums or stored_checksums(data.path)) | stored_checksums(staged),
        earlier=data.history,
        first_attributes=record.first_attributes or len(record.attributes),
        inputs_version=record.inputs_version or record.format_version,
    )
    DATA.write(staged, record)

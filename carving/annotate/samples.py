"""Images to annotate, each with the concepts to judge and perhaps the true ones.

A sample is a line, not an image: in WEBUPV an image recurs with different lists of concepts.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from carving.annotate import webupv
from carving.arrays import Mask
from carving.data.labelled import LabelledImages
from carving.data.sources import AS_USUAL, read_source
from carving.data.tables.reading import Reading
from carving.errors import CarveError, some_of
from carving.labels import Labels, columns_of, name_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListedLine:
    origin: str
    image_id: str
    image: Path
    columns: list[int]  # in the line's own order


def read_samples(
    truth: Path,
    lists: Path | None,
    image_folders: Sequence[Path],
    names: Sequence[str],
    reading: Reading = AS_USUAL,
) -> LabelledImages:
    """`truth` is WEBUPV ground truth if its concept `lists` are given, or else what `carve prep` reads."""
    if lists:
        return _with_ground_truth(read_concept_lists(lists, image_folders, names), truth, lists, names)
    if "groundtruth" in truth.name:
        raise CarveError(f"{truth} is WEBUPV ground truth. Also name its concept lists (see --help).")
    return samples_of(read_source(truth, reading, complete=True), names, str(truth))


def samples_of(found: LabelledImages, names: Sequence[str], source: str) -> LabelledImages:
    """Each image once, with what is known of the concepts."""
    _, first, image = np.unique(list(map(str, found.images)), return_index=True, return_inverse=True)
    labels = found.labels.united(image)[np.argsort(first)].for_attributes(names)
    if not labels.yes.any():
        raise CarveError(
            f"No image of {source} has any of the concepts, such as {names[0]!r}. Check its labels."
        )
    if others := list(compress(found.labels.names, columns_of(found.labels.names, names) < 0)):
        log.info("Left out of %s, for not being among the concepts: %s.", source, some_of(others))
    return replace(found.take(np.sort(first)), labels=labels)


def read_concept_lists(path: Path, image_folders: Sequence[Path], names: Sequence[str]) -> list[ListedLine]:
    if not image_folders:
        raise CarveError(f"{path} is a WEBUPV file, which has only IDs. Name the folder of --images.")
    column = _columns_by_key(names)
    lines = []
    for record in webupv.read_records(path):
        if not record.fields:
            raise CarveError(f"{record.origin} lists no concept after the ID. Add some, or delete the line.")
        image = webupv.find_image(record.image_id, image_folders)
        lines.append(ListedLine(record.origin, record.image_id, image, _columns(record, column)))
    if not lines:
        raise CarveError(f"{path} is empty. Each line is an image's ID and the concepts to judge.")
    return lines


def _with_ground_truth(
    lines: list[ListedLine], truth: Path, lists: Path, names: Sequence[str]
) -> LabelledImages:
    records, column = list(webupv.read_records(truth)), _columns_by_key(names)
    advice = "The ground truth must follow the concept lists line for line."
    if len(records) != len(lines):
        raise CarveError(f"{truth} has {len(records)} lines, and {lists} has {len(lines)}. {advice}")
    for record, line in zip(records, lines, strict=True):
        if record.image_id != line.image_id:
            raise CarveError(f"{record.origin} has the ID {record.image_id}, unlike {line.origin}. {advice}")
    present = _as_labels([_columns(record, column) for record in records], len(names))
    judged = _as_labels([line.columns for line in lines], len(names))
    for row, stray in np.argwhere(present & ~judged)[:1]:
        raise CarveError(
            f"{records[row].origin} has {names[stray]!r}, which {lines[row].origin} lacks. {advice}"
        )
    return LabelledImages([line.image for line in lines], Labels.of(names, present, judged))


def _columns_by_key(names: Sequence[str]) -> dict[str, int]:
    return {name_key(name): column for column, name in enumerate(names)}


def _columns(record: webupv.Record, column: dict[str, int]) -> list[int]:
    for name in record.fields:
        if name_key(name) not in column:
            raise CarveError(
                f"{record.origin}: {name[:80]!r} is not among the concepts. Correct it, or train with a "
                "list of concepts that has it."
            )
    return [column[name_key(name)] for name in record.fields]


def _as_labels(rows: Sequence[list[int]], width: int) -> Mask:
    labels = np.zeros((len(rows), width), bool)
    for row, columns in enumerate(rows):
        labels[row, columns] = True
    return labels

"""The table in which a person accepts suggested labels, and the corrected training table that follows."""

import csv
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from carving.data.entries import ABSENT_MARKS, PRESENT_MARKS, Line, mark, read_listing
from carving.data.examples import name_key
from carving.data.folder import SOURCES, DataFolder
from carving.data.tables import header_and_rows
from carving.errors import CarveError
from carving.files import write_csv
from carving.review.missing import Suggestion, first_rows, labels_by_picture

HEADER = ("image", "attribute", "score", "given", "accept")


def write_review(path: Path, suggestions: Iterable[Suggestion]) -> None:
    rows = ((one.image, one.attribute, round(one.score, 4), ";".join(one.given), "") for one in suggestions)
    write_csv(path, [HEADER, *rows])


def write_corrected(review: Path, data: DataFolder, out: Path) -> tuple[int, str]:
    """One row per training picture, with its given and accepted labels. Returns the number of new labels,
    and the command that prepares them."""
    labels, sources, names = labels_by_picture(data), data.sources("train"), np.array(data.record.attributes)
    rows = first_rows(data)
    row_of = {str(sources[row]): row for row in rows}
    column_of = {name_key(name): column for column, name in enumerate(data.record.attributes)}
    before = labels.sum()
    for line, image, attribute in _accepted(review):
        if image not in row_of or name_key(attribute) not in column_of:
            unknown = f"attribute {attribute!r}" if image in row_of else f"training image {image}"
            raise CarveError(
                f"{review}, line {line}: {data.path} has no {unknown}. Correct or delete the row."
            )
        labels[row_of[image], column_of[name_key(attribute)]] = True
    if labels.sum() == before:
        raise CarveError(
            f"{review} accepts no new label. Write yes in the accept column of those that are right."
        )
    write_csv(out, [("image", "labels"), *((sources[row], ";".join(names[labels[row]])) for row in rows)])
    command = [
        "carve",
        "prep",
        str(out),
        "--size",
        str(data.record.size),
        "--out",
        f"{data.path.resolve()}-corrected",
    ]
    for split in ("val", "test"):
        if split in data.record.splits:
            command += [f"--{split}", str(data.path.resolve() / split / SOURCES)]
    return int(labels.sum() - before), shlex.join(command)


def _accepted(path: Path) -> Iterator[tuple[int, str, str]]:
    try:
        header, *lines = list(header_and_rows(read_listing(path))) or [Line(0, [])]
    except csv.Error as error:
        raise CarveError(f"{path}, {error}. Look for a stray quotation mark there.") from None
    keys, needed = [name_key(cell) for cell in header.cells], ("image", "attribute", "accept")
    if not set(needed) <= set(keys):
        raise CarveError(
            f"{path} lacks the columns {', '.join(needed)}. Name the table from `carve missing --csv`."
        )
    for line in lines:
        image, attribute, answer = (line.cell(keys.index(key)) for key in needed)
        if mark(answer) in PRESENT_MARKS:
            yield line.number, image, attribute
        elif mark(answer) not in ABSENT_MARKS and line.cells != header.cells:
            raise CarveError(f"{path}, line {line.number}: accept is {answer!r}. Write yes, no or nothing.")

"""Label tables: `image,labels`, a 0/1 column per attribute, or a Caffe list file."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from carving.data.examples import Example, name_key, tidy
from carving.data.images import has_image_suffix
from carving.errors import CarveError
from carving.files import original_cell, read_text

SEPARATORS = ",\t;|"
HEADER_WITHIN = 30  # non-empty rows; titles and notes may stand above the header
IMAGE_HEADER = re.compile(r"(image|img|photo|picture|file|path)s?([ _-]?(file|path|name|id))*|image\\label")
LABELS_HEADER = re.compile(r"(label|attribute|tag)s?|class(es)?|categor(y|ies)")
CAFFE_LINE = re.compile(r"(.*\S)\s+([0-9]+)")
PRESENT_MARKS = (1, 255, "true", "yes", "y", "x")
ABSENT_MARKS = (0, -1, "false", "no", "n", "")


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Entry:
    line: int
    image: str  # as written
    labels: tuple[str, ...]


def read_table(path: Path, root: Path | None = None, names: Sequence[str] | None = None) -> list[Example]:
    """Images lie relative to `root`, or to the table. `names` names the class numbers of a Caffe list."""
    folder = root or path.parent
    return [
        Example(folder / entry.image.replace("\\", "/"), entry.labels, f"{path}, line {entry.line}")
        for entry in read_entries(path, names)
    ]


def read_entries(path: Path, names: Sequence[str] | None = None) -> list[Entry]:
    text = read_text(path)
    try:
        lines = _from_header_on(text)
    except csv.Error as error:
        raise CarveError(f"{path}, {error}. Look for a stray quotation mark there.") from None
    entries = _read_columns(path, lines) if lines else _read_caffe_list(path, text, names)
    if not entries:
        raise CarveError(f"{path} lists no images. Add a row for each image.")
    return entries


def read_names(path: Path) -> list[str]:
    """One name per line. Blank lines and lines that start with # are passed over."""
    names = [tidy(line) for _, line in _content_lines(read_text(path))]
    numbered = [re.fullmatch(rf"(.+?)[ ,;]+{index}", name) for index, name in enumerate(names)]
    if len(names) > 1 and all(numbered):  # as in Places205: "/a/abbey 0"
        stripped = [match[1] for match in numbered if match]
        return stripped if len(set(stripped)) == len(names) else names
    return names


def _content_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.splitlines(), start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line.strip()


def _split(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for row in reader:
            cells = [original_cell(cell.strip()) for cell in row]
            if any(cells):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {number}: {error}") from None


def _image_column(header: Line) -> int | None:
    """Of several candidates, such as `image_id` and `path`, the first that is not an id."""
    keys = [name_key(cell) for cell in header.cells]
    candidates = [column for column, key in enumerate(keys) if IMAGE_HEADER.fullmatch(key)]
    return min(candidates, key=lambda column: keys[column].endswith("id"), default=None)


def _from_header_on(text: str) -> list[Line]:
    """The header is the first row that names an image column and at least one more."""
    for separator in SEPARATORS:
        for position, line in enumerate(islice(_split(text, separator), HEADER_WITHIN)):
            if _image_column(line) is not None and sum(map(bool, line.cells)) > 1:
                return list(islice(_split(text, separator), position, None))
            if any(map(has_image_suffix, line.cells)):
                break  # already among the data
    return []


def _read_columns(path: Path, lines: list[Line]) -> list[Entry]:
    header = lines[0]
    keys = [name_key(cell) for cell in header.cells]
    image_column = _image_column(header)
    assert image_column is not None
    named = [column for column, key in enumerate(keys) if key and column != image_column]
    label_columns = [column for column in named if LABELS_HEADER.fullmatch(keys[column])]
    if len(label_columns) > 1:
        found = " and ".join(repr(header.cells[column]) for column in label_columns)
        raise CarveError(f"{path}, line {header.number}: both {found} could hold the labels. Rename one.")
    rows = [line for line in lines[1:] if line.cells != header.cells]  # joined files repeat their header
    for row in rows:
        if not row.cell(image_column):
            raise CarveError(f"{path}, line {row.number}: the image is missing. Name it, or delete the row.")
        if any("\n" in row.cell(column) for column in [image_column, *label_columns]):
            raise CarveError(
                f"{path}, line {row.number}: a quoted cell runs over several lines. "
                "Close its quotation mark, and separate labels with ';'."
            )

    if label_columns:
        # In a last column, unquoted separators spill further labels into unnamed cells.
        start = label_columns[0]
        stop = None if start == max(image_column, *named) else start + 1
        labels = [_listed_labels(row.cells[start:stop]) for row in rows]
        _refuse_other_label_separators(path, rows, labels)
    else:
        labels = [_marked_labels(path, header, row, named) for row in rows]
    return [Entry(row.number, row.cell(image_column), found) for row, found in zip(rows, labels, strict=True)]


def _listed_labels(cells: list[str]) -> tuple[str, ...]:
    return tuple(tidy(label) for cell in cells for label in cell.split(";") if label.strip())


def _refuse_other_label_separators(path: Path, rows: list[Line], labels: list[tuple[str, ...]]) -> None:
    """`a, b` may be one name. If `a` also occurs without `b`, it is far more likely a list."""
    first_line: dict[str, int] = {}
    for row, found in zip(rows, labels, strict=True):
        for label in found:
            first_line.setdefault(name_key(label), row.number)
    owners: dict[str, set[str]] = {}
    for label in first_line:
        for part in re.split(r"[,|]", label):
            owners.setdefault(part.strip(), set()).add(label)
    for label, number in first_line.items():
        parts = re.split(r"[,|]", label)
        if len(parts) > 1 and any(len(owners[part.strip()]) > 1 for part in parts):
            raise CarveError(
                f"{path}, line {number}: {label!r} looks like several labels. "
                "Separate labels with ';'. If it is one name, write it without ',' and '|'."
            )


def _marked_labels(path: Path, header: Line, row: Line, columns: list[int]) -> tuple[str, ...]:
    if len(row.cells) <= max(columns):
        raise CarveError(f"{path}, line {row.number}: fewer cells than the header has columns. Add the rest.")
    if any(row.cells[len(header.cells) :]):
        raise CarveError(
            f"{path}, line {row.number}: more cells than the header has columns. "
            "Put quotation marks around a name that holds the separator."
        )
    labels = []
    for column in columns:
        mark = _mark(row.cell(column))
        if mark in PRESENT_MARKS:
            labels.append(tidy(header.cells[column]))
        elif mark not in ABSENT_MARKS:
            raise CarveError(
                f"{path}, line {row.number}: column {header.cells[column]!r} holds {row.cell(column)!r}, "
                "not 0 or 1. Correct the cell, delete the column, or call it 'labels' if it lists attributes."
            )
    return tuple(labels)


def _mark(cell: str) -> float | str:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return cell.casefold()


def _read_caffe_list(path: Path, text: str, names: Sequence[str] | None) -> list[Entry]:
    entries: list[Entry] = []
    for number, line in _content_lines(text):
        match = CAFFE_LINE.fullmatch(line)
        if not match:
            advice = (
                "Each line of a Caffe list is an image and a class number."
                if entries
                else "A table needs a header: `image,labels`, or `image` and a column per attribute. "
                "A Caffe list has an image and a class number on each line."
            )
            raise CarveError(f"{path}, line {number}: cannot read {line[:80]!r}. {advice}")
        index = int(match[2])
        if names is not None and index >= len(names):
            raise CarveError(
                f"{path}, line {number}: class {index} has no name, since --labels lists {len(names)} "
                "and classes count from 0. Add the missing names."
            )
        entries.append(Entry(number, match[1].strip('"'), (str(index) if names is None else names[index],)))
    return entries

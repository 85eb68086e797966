"""From a file as somebody saved it to a header and rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from carving.data.images import has_image_suffix
from carving.data.labelled import MAX_ROWS
from carving.errors import CarveError
from carving.files import original_cell, read_text
from carving.labels import name_key

MAX_LINE_LENGTH = 1_000_000
LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|$)")
COMMENT = re.compile(r"#(\s|#|$)")  # but #sunset is a name
SEPARATORS = ",\t;|"
HEADER_WITHIN = 30  # non-empty rows; titles and notes may stand above the header
IMAGE_HEADER = re.compile(r"(image|img|photo|picture|file|path)s?( ?(file|path|name|id))*|image\\label")
LAST_RESORTS = ("id", "name")


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_listing(path: Path) -> str:
    """The text of a table or list, checked against the limits before any of it is parsed."""
    text = read_text(path)
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS + 1:
        raise CarveError(f"{path} is over the limit of {MAX_ROWS:,} rows. Use a part of it.")
    for number, line in enumerate(lines_of(text), start=1):
        if len(line) > MAX_LINE_LENGTH:
            raise CarveError(
                f"{path}, line {number}: over the limit of {MAX_LINE_LENGTH:,} characters. "
                "Give each image a line of its own."
            )
    return text


def lines_of(text: str) -> Iterator[str]:
    """One at a time, without the byte-order marks of joined files and the code fences of pasted ones."""
    lines = (match[1].removeprefix("\ufeff") for match in LINE.finditer(text))
    return ("" if line.startswith("```") else line for line in lines)


def content_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(map(str.strip, lines_of(text)), start=1):
        if line and not COMMENT.match(line):
            yield number, line


@dataclass(frozen=True)
class Sheet:
    """A table with a header. Each pass parses the text anew, so that no more than a row is held."""

    path: Path
    text: str
    separator: str
    header: Line
    image: int  # the column

    def fault(self, line: int, problem: str) -> CarveError:
        return CarveError(f"{self.path}, line {line}: {problem}")

    def column(self, name: str) -> int | None:
        keys = [name_key(cell) for cell in self.header.cells]
        return keys.index(name_key(name)) if name_key(name) in keys else None

    def rows(self) -> Iterator[Line]:
        for row in _split(self.path, self.text, self.separator):
            if row.number <= self.header.number or row.cells == self.header.cells:  # joined files repeat it
                continue
            if not row.cell(self.image):
                raise self.fault(row.number, "the image is missing. Name it, or delete the row.")
            self.refuse_line_breaks(row, [self.image])
            yield row

    def refuse_line_breaks(self, row: Line, columns: Iterable[int]) -> None:
        if any("\n" in row.cell(column) for column in columns):
            raise self.fault(row.number, "a quoted cell runs over several lines. Close its quotation mark.")

    def refuse_extra_cells(self, row: Line) -> None:
        if any(row.cells[len(self.header.cells) :]):
            raise self.fault(
                row.number,
                "more cells than the header has columns. Put quotation marks around a text that holds the "
                "separator.",
            )


def find_sheet(path: Path, text: str, image_column: str | None = None) -> Sheet | None:
    """The header is the first row that names an image column, or else the row above the first image, or
    else one that has a column such as `Id`. None if there is no header."""
    last_resort = None
    for separator in SEPARATORS:
        above = Line(0, [])
        lines = list(islice(_split(path, text, separator), HEADER_WITHIN))
        for line, below in zip(lines, [*lines[1:], Line(0, [])], strict=False):
            keys = [name_key(cell) for cell in line.cells]
            files = [column for column, cell in enumerate(line.cells) if has_image_suffix(cell)]
            if files:
                named = sum(bool(cell) for column, cell in enumerate(above.cells) if column != files[0])
                if named and len(line.cells) == len(above.cells) and not COMMENT.match(above.cells[0]):
                    return Sheet(path, text, separator, above, files[0])
                break
            if sum(map(bool, keys)) > 1:
                if (column := _image_column(keys, below, image_column)) is not None:
                    return Sheet(path, text, separator, line, column)
                if not last_resort and (found := [keys.index(key) for key in LAST_RESORTS if key in keys]):
                    last_resort = Sheet(path, text, separator, line, found[0])
            above = line
    return last_resort


def _image_column(keys: list[str], first_row: Line, chosen: str | None) -> int | None:
    """Of several candidates, such as `image_id` and `path`, one that holds a file's name, or is no id."""
    if chosen and name_key(chosen) in keys:
        return keys.index(name_key(chosen))
    candidates = [column for column, key in enumerate(keys) if IMAGE_HEADER.fullmatch(key)]
    return min(
        candidates,
        key=lambda c: (not has_image_suffix(first_row.cell(c)), keys[c].endswith("id")),
        default=None,
    )


def _split(path: Path, text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader((f"{line}\n" for line in lines_of(text)), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for row in reader:
            cells = [original_cell(cell.strip()) for cell in row]
            if any(cells):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise CarveError(f"{path}, line {number}: {error}. Look for a stray quotation mark there.") from None

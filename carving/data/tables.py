"""Label tables: `image,labels`, a 0/1 column per attribute, or a Caffe list file."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from carving.data.columns import Columns
from carving.data.entries import IMAGE_HEADER, Entry, Line, content_lines, lines_of, read_listing
from carving.data.examples import Example, name_key, tidy
from carving.data.images import has_image_suffix
from carving.data.lists import read_list
from carving.data.locate import FileFinder
from carving.errors import CarveError
from carving.files import original_cell

SEPARATORS = ",\t;|"
HEADER_WITHIN = 30  # non-empty rows; titles and notes may stand above the header
NUMBERED_NAMES = (r"(?P<name>.+?)[ ,;]+(?P<index>[0-9]{1,9})", r"(?P<index>[0-9]{1,9})[ ,;:]+(?P<name>.+)")


def read_table(path: Path, root: Path | None = None, names: Sequence[str] | None = None) -> list[Example]:
    """Images lie relative to `root`, or to the table. `names` names class numbers."""
    files = FileFinder(root or path.parent)
    return [
        Example(files.find(entry.image), entry.labels, f"{path}, line {entry.line}")
        for entry in read_entries(path, names)
    ]


def read_entries(path: Path, names: Sequence[str] | None = None) -> list[Entry]:
    text = read_listing(path)
    try:
        image_column = find_image_column(next(header_and_rows(text), Line(0, [])))
        if image_column is None:
            entries = read_list(path, text, names)
        else:
            entries = Columns(path, lambda: header_and_rows(text), image_column).entries(names)
    except csv.Error as error:
        raise CarveError(f"{path}, {error}. Look for a stray quotation mark there.") from None
    if not entries:
        raise CarveError(f"{path} lists no images. Add a row for each image.")
    return entries


def read_names(path: Path) -> list[str]:
    """One name per line, with or without its number. Blank lines and # comments are passed over."""
    lines = [tidy(line).rstrip(",; ") for _, line in content_lines(read_listing(path))]
    lines = [line for line in lines if line.strip('"')]
    names = (
        _by_their_numbers(lines) or _by_their_numbers(lines[1:]) or lines
    )  # numbered ones may have a header
    if not names:
        raise CarveError(f"{path} lists no names. Write one on each line.")
    return [re.sub(r'^"(.*)"$', r"\1", name) for name in names]


def _by_their_numbers(lines: list[str]) -> list[str]:
    """As in Places205's "/a/abbey 0", or in "0 abbey". Empty unless the numbers count from 0."""
    for pattern in NUMBERED_NAMES:
        names = {
            int(match["index"]): match["name"] for line in lines if (match := re.fullmatch(pattern, line))
        }
        if sorted(names) == list(range(len(lines))) and 1 < len(set(names.values())) == len(lines):
            return [names[index] for index in range(len(lines))]
    return []


def _split(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader((f"{line}\n" for line in lines_of(text)), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for row in reader:
            cells = [original_cell(cell.strip()) for cell in row]
            if any(cells):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {number}: {error}") from None


def find_image_column(header: Line) -> int | None:
    """Of several candidates, such as `image_id` and `path`, the first that is not an id."""
    keys = [name_key(cell) for cell in header.cells]
    candidates = [column for column, key in enumerate(keys) if IMAGE_HEADER.fullmatch(key)]
    return min(candidates, key=lambda column: keys[column].endswith("id"), default=None)


def _is_header(line: Line) -> bool:
    return find_image_column(line) is not None and sum(map(bool, line.cells)) > 1


def header_and_rows(text: str) -> Iterator[Line]:
    """The header is the first row that names an image column, or else the row above the first image."""
    for separator in SEPARATORS:
        lines, above = _split(text, separator), Line(0, [])
        for line in islice(lines, HEADER_WITHIN):
            if _is_header(line):
                return chain([line], lines)
            images = [column for column, cell in enumerate(line.cells) if has_image_suffix(cell)]
            if images and len(line.cells) == len(above.cells) and not above.cells[0].startswith("#"):
                above.cells[images[0]] = "image"  # whatever it was called
                if _is_header(above):
                    return chain([above, line], lines)
            if images:
                break
            above = line
    return iter([])

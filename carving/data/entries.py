"""What label tables and Caffe lists share: lines, marks and class numbers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from carving.data.examples import MAX_ROWS, name_key
from carving.errors import CarveError
from carving.files import read_text

MAX_LINE_LENGTH = 1_000_000
LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|$)")
IMAGE_HEADER = re.compile(r"(image|img|photo|picture|file|path)s?([ _-]?(file|path|name|id))*|image\\label")
PRESENT_MARKS = (1, 255, "true", "yes", "y", "x")
ABSENT_MARKS = (0, -1, "false", "no", "n", "")
MARKS = frozenset(PRESENT_MARKS + ABSENT_MARKS)


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True, slots=True)
class Entry:
    line: int
    image: str  # as written
    labels: tuple[str, ...]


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
        if line and not line.startswith("#"):
            yield number, line


@lru_cache(maxsize=1024)
def mark(cell: str) -> float | str:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return cell.casefold()


def refuse_1_beside_255(path: Path, first_line_of: dict[float | str, int]) -> None:
    if 1 in first_line_of and 255 in first_line_of:
        raise CarveError(
            f"{path}, line {first_line_of[255]}: 255 beside the 1 of line {first_line_of[1]} may mean "
            "present or unknown. Write 1 for present and 0 for anything else."
        )


def class_name(label: str, names: Sequence[str] | None, origin: str) -> str:
    """The name that `--labels` gives to a class number. Any other label is a name already."""
    if names is None or not re.fullmatch(r"[0-9]{1,9}", name_key(label)):
        return label
    index = int(name_key(label))
    if index >= len(names):
        raise CarveError(
            f"{origin}: class {index} has no name, since --labels lists {len(names)} "
            "and classes count from 0. Add the missing names."
        )
    return names[index]

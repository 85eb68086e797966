"""Caffe lists. After an image come its class numbers (`a.jpg 3 7`), or a mark per class (`a.jpg 0 1 0`)."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from carving.data.entries import (
    IMAGE_HEADER,
    MARKS,
    PRESENT_MARKS,
    Entry,
    class_name,
    content_lines,
    mark,
    refuse_1_beside_255,
)
from carving.data.examples import MAX_ATTRIBUTES, name_key, tidy
from carving.data.images import has_image_suffix
from carving.errors import CarveError

GAP = re.compile(r"[\s,;]+")


def read_list(path: Path, text: str, names: Sequence[str] | None) -> list[Entry]:
    header, start = _header(text)
    width = _marks_per_line(path, text, start)
    if width:
        columns = _column_names(path, header, names, width)
    elif header and not IMAGE_HEADER.fullmatch(name_key(header[0])):
        start = 0  # it is no header, but a line that cannot be read
    entries: list[Entry] = []
    for number, line, image, values in _rows(text, start):
        origin = f"{path}, line {number}"
        if width and len(values) == width:
            labels = [name for name, one in zip(columns, values, strict=True) if mark(one) in PRESENT_MARKS]
        elif width:
            raise CarveError(
                f"{origin}: {len(values)} marks, where others have {width}. Give each class one."
            )
        elif values and all(name_key(value).isdecimal() for value in values):
            labels = [class_name(name_key(value), names, origin) for value in values]
        else:
            advice = (
                "Each line of a Caffe list is an image and a class number."
                if entries
                else "A table needs a header: `image,labels`, or `image` and a column per attribute. "
                "A Caffe list has an image and a class number on each line."
            )
            raise CarveError(f"{origin}: cannot read {line[:80]!r}. {advice}")
        entries.append(Entry(number, image, tuple(labels)))
    return entries


def _rows(text: str, start: int) -> Iterator[tuple[int, str, str, list[str]]]:
    """From line `start` on: its number, its text, the image, and the numbers that end it."""
    for number, line in content_lines(text):
        if number >= start:
            # A path may hold spaces and end in a digit, so take the first gap after its last other character.
            gap = GAP.search(line, len(line.rstrip("0123456789e+-.,; \t\xa0")))
            end = gap.start() if gap else len(line)
            yield number, line, line[:end].strip('"'), [value for value in GAP.split(line[end:]) if value]


def _header(text: str) -> tuple[list[str], int]:
    """The words of a line above the images, if there is one, and the first image's line."""
    words: list[str] = []
    for position, (number, line, _, values) in enumerate(_rows(text, 0)):
        if values:
            return ([], 0) if any(map(has_image_suffix, words)) else (words, number)
        if words:
            break
        if position or not line.isdigit():  # CelebA's list starts with its number of images
            words = [tidy(word.strip('"')) for word in GAP.split(line) if word]
    return [], 0


def _marks_per_line(path: Path, text: str, start: int) -> int:
    """0 if the numbers are class numbers."""
    widths: set[int] = set()
    first_line_of: dict[float | str, int] = {}
    repeats = False
    for number, _, _, values in _rows(text, start):
        if len(values) > MAX_ATTRIBUTES:
            raise CarveError(
                f"{path}, line {number}: over the limit of {MAX_ATTRIBUTES} attributes. Keep fewer."
            )
        found = set(map(mark, values))
        repeats |= len(values) > max(len(found), 2)  # no image has one class several times
        for value in found:
            first_line_of.setdefault(value, number)
        widths.add(len(values))
    other = next((value for value in first_line_of if value not in MARKS), None)
    if repeats and other is not None:
        shown = f"{other:g}" if isinstance(other, float) else other
        raise CarveError(
            f"{path}, line {first_line_of[other]}: {shown} stands among marks. Write 0 or 1 there."
        )
    if other is not None or widths <= {0, 1} or widths == {1, 2}:
        return 0
    refuse_1_beside_255(path, first_line_of)
    return max(widths)


def _column_names(path: Path, header: list[str], names: Sequence[str] | None, width: int) -> Sequence[str]:
    columns = header[len(header) == width + 1 :] or names or [str(index) for index in range(width)]
    if len(columns) != width:
        raise CarveError(
            f"{path} has {width} marks on each line, but {'its header' if header else '--labels'} has "
            f"{len(columns)} names. Give one name to each column."
        )
    return columns

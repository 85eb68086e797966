"""Caffe lists. After an image come its class numbers (`a.jpg 3 7`), or a mark per class (`a.jpg 0 1 0`)."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from carving.data.images import has_image_suffix
from carving.data.labelled import Collector
from carving.data.tables.marks import MarkGrid, are_marks
from carving.data.tables.names import mark_names
from carving.data.tables.reading import Entries, Reading
from carving.data.tables.text import IMAGE_HEADER, content_lines
from carving.errors import CarveError
from carving.labels import YES, name_key, plain, tidy

GAP = re.compile(r"[\s,;]+")


def read_list(
    path: Path, text: str, reading: Reading, complete: bool, exists: Callable[[str], bool]
) -> Entries:
    def rows(start: int) -> Iterator[tuple[int, str, str, list[str]]]:
        """From that line on: its number, its text, the image, and the numbers that end it."""
        for number, line in content_lines(text):
            # A path may hold spaces and end in a digit, so take the first gap after its last other character.
            gap = GAP.search(line, len(line.rstrip("0123456789e+-.,; \t\xa0")))
            end = gap.start() if gap else len(line)
            image = line[:end].strip('"')
            if number >= start and (not line.startswith("#") or exists(image)):  # else it is commented out
                yield number, line, image, [value for value in GAP.split(line[end:]) if value]

    header, start = _header(rows(0))
    if width := are_marks(((number, values) for number, _, _, values in rows(start)), path):
        marked = ((number, image, values) for number, _, image, values in rows(start))
        names = header[len(header) == width + 1 :]
        return marks_by_position(
            path, marked, width, names, reading, complete, ["a list of images and marks"]
        )
    if header and not IMAGE_HEADER.fullmatch(name_key(header[0])):
        start = 0  # it is no header, but a line that cannot be read
    images: list[str] = []
    lines, collector = [], Collector()
    for number, line, image, values in rows(start):
        if not values or not all(plain(value).isdecimal() for value in values):
            advice = (
                "Each line of a Caffe list is an image and a class number."
                if images
                else "A table needs a header such as `image,labels`; name another with --image-column. "
                "A Caffe list has an image and a class number on each line."
            )
            raise CarveError(f"{path}, line {number}: cannot read {line[:80]!r}. {advice}")
        for value in values:
            collector.add(len(images), plain(value), YES)
        images.append(image)
        lines.append(number)
    notes = ["a list of images and class numbers"]
    return Entries(images, lines, collector.labels(len(images)), notes, only_yeses=True)


def _header(rows: Iterable[tuple[int, str, str, list[str]]]) -> tuple[list[str], int]:
    """The words of a line above the images, if there is one, and the first image's line."""
    words: list[str] = []
    for position, (number, line, _, values) in enumerate(rows):
        if values:
            return ([], 0) if any(map(has_image_suffix, words)) else (words, number)
        if words:
            break
        if position or not line.isdigit():  # CelebA's list starts with its number of images
            words = [tidy(word.strip('"')) for word in GAP.split(line) if word]
    return [], 0


def marks_by_position(
    path: Path,
    rows: Iterable[tuple[int, str, list[str]]],
    width: int,
    header: Sequence[str],
    reading: Reading,
    complete: bool,
    notes: list[str],
) -> Entries:
    """Each row is its line, its image and its marks."""
    grid = MarkGrid(path, mark_names(path, header, reading, width))
    for number, image, values in rows:
        if len(values) != width:
            raise CarveError(
                f"{path}, line {number}: {len(values)} marks, where others have {width}. Give each class one."
            )
        grid.add(number, image, values)
    return grid.entries(reading, complete, [*notes, f"{width} marks to a row, read by position"])

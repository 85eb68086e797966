"""Images with their text: an `image,text` table, or a WEBUPV scofeat file."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from carving.annotate import webupv
from carving.data.entries import Line, read_listing
from carving.data.examples import name_key
from carving.data.images import has_image_suffix
from carving.data.locate import FileFinder
from carving.data.tables import SEPARATORS, find_image_column, header_and_rows
from carving.errors import CarveError

TEXT_HEADER = re.compile(r"(text|caption|description|sentence|comment|title|alt([ _-]?text)?)s?[ _-]?[0-9]*")


@dataclass(frozen=True)
class ImageText:
    image: Path
    text: str


def read_texts(path: Path, image_folders: Sequence[Path] = ()) -> Iterator[ImageText]:
    """`image_folders` holds the images of WEBUPV IDs, or starts with the root of a table's paths."""
    if "scofeat" not in path.name.lower() and path.suffix.lower() != ".gz":
        return _read_table(path, image_folders[0] if image_folders else path.parent)
    if not image_folders:
        raise CarveError(f"{path} is a WEBUPV file, which has only IDs. Name the folder of --images.")
    return (
        ImageText(webupv.find_image(record.image_id, image_folders), " ".join(webupv.scored_words(record)))
        for record in webupv.read_records(path, webupv.SCOFEAT_FIELD)
    )


def _read_table(path: Path, root: Path) -> Iterator[ImageText]:
    try:
        yield from _read_rows(path, header_and_rows(read_listing(path)), FileFinder(root))
    except csv.Error as error:
        raise CarveError(f"{path}, {error}. Look for a stray quotation mark there.") from None


def _read_rows(path: Path, lines: Iterator[Line], files: FileFinder) -> Iterator[ImageText]:
    header = next(lines, Line(0, []))
    keys = [name_key(cell) for cell in header.cells]
    text_columns = [column for column, key in enumerate(keys) if TEXT_HEADER.fullmatch(key)]
    if not text_columns:
        raise CarveError(
            f"{path} has no header that names an `image` and a `text` column. Add one. "
            "A WEBUPV file needs `scofeat` in its name."
        )
    image_column = find_image_column(header)
    assert image_column is not None
    last_named = max(column for column, key in enumerate(keys) if key)
    for row in lines:
        if row.cells == header.cells:  # joined files repeat their header
            continue
        origin, image = f"{path}, line {row.number}", row.cell(image_column)
        spilled = row.cells[last_named + 1 :]  # what follows an unquoted separator in the text
        if not image:
            raise CarveError(f"{origin}: the image is missing. Name it, or delete the row.")
        if any(spilled) and last_named not in text_columns:
            raise CarveError(
                f"{origin}: more cells than the header has columns. Put quotation marks around the text."
            )
        text = " ".join([*map(row.cell, text_columns), *spilled])
        if "\n" in image or _swallows_rows(text):
            raise CarveError(f"{origin}: a quoted cell runs into the next rows. Close its quotation mark.")
        yield ImageText(files.find(image), text)


def _swallows_rows(text: str) -> bool:
    """A text may have several lines, but not one that looks like a row of the table."""
    later_lines = (re.split(f"[{SEPARATORS}]", line) for line in text.splitlines()[1:])
    return any(len(cells) > 1 and any(map(has_image_suffix, cells)) for cells in later_lines)

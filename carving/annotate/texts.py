"""Images with their text: an `image,text` table, or a WEBUPV scofeat file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from carving.annotate import webupv
from carving.data.images import has_image_suffix
from carving.data.tables.locate import FileFinder
from carving.data.tables.text import SEPARATORS, find_sheet, read_listing
from carving.errors import CarveError
from carving.labels import plain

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
    sheet, files = find_sheet(path, read_listing(path)), FileFinder(root)
    keys = [plain(cell) for cell in sheet.header.cells] if sheet else []
    text_columns = [column for column, key in enumerate(keys) if TEXT_HEADER.fullmatch(key)]
    if not sheet or not text_columns:
        raise CarveError(
            f"{path} has no header that names an `image` and a `text` column. Add one. "
            "A WEBUPV file needs `scofeat` in its name."
        )
    last_named = max(column for column, key in enumerate(keys) if key)
    for row in sheet.rows():
        if last_named not in text_columns:
            sheet.refuse_extra_cells(row)
        spilled = row.cells[last_named + 1 :]  # what follows an unquoted separator in the text
        text = " ".join([*map(row.cell, text_columns), *spilled])
        if _swallows_rows(text):
            raise sheet.fault(row.number, "a quoted cell runs into the next rows. Close its quotation mark.")
        yield ImageText(files.find(row.cell(sheet.image)), text)


def _swallows_rows(text: str) -> bool:
    """A text may have several lines, but not one that looks like a row of the table."""
    later_lines = (re.split(f"[{SEPARATORS}]", line) for line in text.splitlines()[1:])
    return any(len(cells) > 1 and any(map(has_image_suffix, cells)) for cells in later_lines)

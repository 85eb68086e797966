"""A Hugging Face image folder: a `metadata` table with a `file_name` column, at its top or in each split."""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from carving.data.labelled import LabelledImages
from carving.data.published.layout import Published, by_split, split_of, sub_folders
from carving.data.tables import read_sheet, read_table
from carving.data.tables.reading import Reading
from carving.data.tables.text import Line, Sheet, content_lines, read_listing
from carving.errors import CarveError
from carving.files import write_rows

FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
IMAGE = "file_name"
OBJECT_CLASSES = ("categories", "category", "labels", "label")  # in a column of detected objects


def find(folder: Path, reading: Reading) -> Published | None:
    if path := _metadata(folder, reading):
        read = cache(partial(_read, path, reading))
        splits = by_split((one.name, one) for one in sub_folders(folder) if split_of(one.name))
        if len(splits) < 2:
            return {"train": read}

        def part(split: str, complete: bool) -> tuple[LabelledImages, list[str]]:
            found, notes = read(complete)
            homes = (
                next((name for name, one in splits.items() if one in image.parents), "train")
                for image in found.images
            )
            return found.take([row for row, home in enumerate(homes) if home == split]), notes

        return {split: partial(part, split) for split in splits}
    inner = [one for one in (*sub_folders(folder), *sub_folders(folder / "data")) if split_of(one.name)]
    tables = by_split((one.name, path) for one in inner if (path := _metadata(one, reading)))
    return {split: partial(_read, path, reading) for split, path in tables.items()}


def _metadata(folder: Path, reading: Reading) -> Path | None:
    for path in (folder / name for name in FILES if not reading.ignores(name)):
        if path.is_file() and (path.suffix == ".parquet" or IMAGE in read_listing(path)[:10_000]):
            return path
    return None


def _read(path: Path, reading: Reading, complete: bool) -> tuple[LabelledImages, list[str]]:
    reading = replace(reading, image_column=reading.image_column or IMAGE)
    found, notes = (
        read_table(path, reading, complete)
        if path.suffix == ".csv"
        else read_sheet(_sheet(path), reading, complete)
    )
    return found, [f"the table {path}", *notes]


def _sheet(path: Path) -> Sheet:
    """Its records as a table's lines, so that one reader gives the columns their meaning."""
    records = dict(_records(path))
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    if IMAGE not in header:
        raise CarveError(f"{path} has no {IMAGE}. Give each record one.")
    text = io.StringIO()
    lines = (records.get(line, {}) for line in range(1, max(records) + 1))
    write_rows(text, ([_cell(record.get(key)) for key in header] for record in lines))
    return Sheet(path, text.getvalue(), ",", Line(0, header), header.index(IMAGE))


def _records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    if path.suffix == ".parquet":
        try:
            from pyarrow import parquet

            records = parquet.read_table(path).to_pylist()
        except (ImportError, ValueError) as error:
            raise CarveError(
                f"{path} cannot be read: {error}. Run `pip install pyarrow`, or save it as metadata.csv."
            ) from None
        yield from ((line, _flat(record)) for line, record in enumerate(records, start=1))
        return
    for line, text in content_lines(read_listing(path)):
        try:
            yield line, _flat(json.loads(text))
        except (ValueError, AttributeError, RecursionError):
            raise CarveError(f"{path}, line {line}: not a JSON object. Write one on each line.") from None


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    if isinstance(objects := record.get("objects"), dict):
        classes: list[object] = next((objects[key] for key in OBJECT_CLASSES if key in objects), [])
        return {IMAGE: record.get(IMAGE), "labels": list(dict.fromkeys(map(str, classes)))}
    return record


def _cell(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else " ".join(str(value).splitlines())

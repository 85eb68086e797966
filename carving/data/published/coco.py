"""COCO's instances JSON: annotations/instances_train2017.json, or train/_annotations.coco.json."""

from functools import partial
from pathlib import Path

import msgspec

from carving.data.labelled import LabelledImages
from carving.data.published.layout import Published, by_split, from_objects
from carving.data.tables.locate import FileFinder
from carving.data.tables.reading import Reading
from carving.errors import CarveError
from carving.labels import YES

MAX_BYTES = 2**31
BESIDE_IMAGES = "_annotations.coco.json"


# Only these fields are kept, so the outlines, which are most of a file, take no memory.
class _Image(msgspec.Struct):
    id: int | str
    file_name: str


class _Object(msgspec.Struct):
    image_id: int | str
    category_id: int | str


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Instances(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Object]
    categories: list[_Category]


def find(folder: Path, reading: Reading) -> Published | None:
    parts = [(_part(path), path) for path in sorted(folder.glob("annotations/instances*.json"))]
    parts += [(path.parent.name, path) for path in sorted(folder.glob(f"*/{BESIDE_IMAGES}"))]
    if (folder / BESIDE_IMAGES).is_file():
        parts = [("train", folder / BESIDE_IMAGES)]
    return {split: partial(_read, path, reading) for split, path in by_split(parts).items()}


def find_file(path: Path, reading: Reading) -> Published | None:
    return {"train": partial(_read, path, reading)} if path.suffix.lower() == ".json" else None


def _part(path: Path) -> str:
    return path.stem.removeprefix("instances").lstrip("_")


def _read(path: Path, reading: Reading, _complete: bool) -> tuple[LabelledImages, list[str]]:
    if path.stat().st_size > MAX_BYTES:
        raise CarveError(f"{path} is over the limit of {MAX_BYTES >> 30} GB. Use a part of it.")
    try:
        found = msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=_Instances)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise CarveError(
            f"{path} is not COCO's instances JSON: {error}. Name that file, or a table."
        ) from None
    rows = {image.id: row for row, image in enumerate(found.images)}
    columns = {category.id: column for column, category in enumerate(found.categories)}
    if not rows or len(rows) < len(found.images) or len(columns) < len(found.categories):
        raise CarveError(
            f"{path} lists no images, or gives two images or categories one id. Export it again."
        )
    marks: list[dict[int, int]] = [{} for _ in rows]
    for number, one in enumerate(found.annotations):
        if one.image_id not in rows or one.category_id not in columns:
            raise CarveError(
                f"{path}: annotation {number} has the image {one.image_id!r} and the category "
                f"{one.category_id!r}, and one of them is not listed. Export it again."
            )
        marks[rows[one.image_id]][columns[one.category_id]] = YES
    folder = Path(reading.root) if reading.root else _image_folder(path, found.images[0].file_name)
    files = FileFinder(folder)
    images, names = (
        [files.find(one.file_name) for one in found.images],
        [one.name for one in found.categories],
    )
    return from_objects(images, names, marks, reading), [
        f"COCO's instances in {path.name}, of images in {folder}"
    ]


def _image_folder(path: Path, first_image: str) -> Path:
    above = path.absolute().parent.parent
    places = [
        path.parent,
        above / _part(path),
        above / "images" / _part(path),
        above / "images",
        path.parent / "images",
        above,
    ]
    for folder in places:
        if FileFinder(folder).find(first_image).is_file():
            return folder
    raise CarveError(
        f"{path} lists {first_image}, which is not in {places[1]} or beside it. Name its folder with --root."
    )

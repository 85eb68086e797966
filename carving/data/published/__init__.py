"""The field's data sets, in the layouts that they are published in. docs/data.md lists them."""

from pathlib import Path

from carving.data.published import coco, hugging_face, voc, yolo
from carving.data.published.layout import Published
from carving.data.tables.reading import Reading


def find_published(path: Path, reading: Reading) -> Published | None:
    """None for a table, or a folder of attribute folders."""
    if not path.is_dir():
        return coco.find_file(path, reading)
    return next(
        (found for kind in (voc, coco, yolo, hugging_face) if (found := kind.find(path, reading))), None
    )

"""A data folder shaped like SUN's, for benchmarks and checks. Its labels mean nothing."""

from pathlib import Path

from carving.data.folder import DataFolder
from carving.data.labelled import LabelledImages
from carving.data.prep import PrepOptions, prepare
from carving.data.sources import read_source
from carving.data.synthetic import write_scenes

ATTRIBUTES = 42
VAL_PER_TRAIN_ROW = 3_056 / 22_084  # as in the paper


def generated_data(folder: Path, rows: int, size: int, attributes: int = ATTRIBUTES) -> DataFolder:
    tables = write_scenes(folder / "images", {"train": rows, "val": max(1, round(rows * VAL_PER_TRAIN_ROW))})
    examples = {
        split: LabelledImages.of(
            (image, [str(row % attributes)]) for row, image in enumerate(read_source(table).images)
        )
        for split, table in tables.items()
    }
    return prepare(examples, folder / "data", PrepOptions(size), command=[])

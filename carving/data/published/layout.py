"""What the readers of published layouts share."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from carving.data.labelled import LabelledImages, check_amount
from carving.data.tables.reading import Reading
from carving.data.walk import is_visible
from carving.errors import CarveError
from carving.labels import NO, Labels, name_key, tidy

SPLIT_NAME = re.compile(
    r"(?:(train)(?:ing)?|(val|dev)(?:id|idation|elopment)?|(test)(?:ing)?) ?(?:set|data|images|[0-9]+)?"
)

# Takes whether the split must have every label. Gives it with notes on how it was read.
Reader = Callable[[bool], tuple[LabelledImages, list[str]]]
Published = dict[str, Reader]  # by split


def split_of(name: str) -> str | None:
    match = SPLIT_NAME.fullmatch(name_key(name))
    return ("train", "val", "test")[match.lastindex - 1] if match and match.lastindex else None


def by_split(parts: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """Of parts with their names. One that names no split is train."""
    found: dict[str, Path] = {}
    for name, path in parts:
        if (split := split_of(name) or "train") in found:
            raise CarveError(
                f"{found[split]} and {path} are both the {split} split. Name one of them, and give the other "
                "splits to --val and --test."
            )
        found[split] = path
    return found


def sub_folders(folder: Path) -> list[Path]:
    return (
        sorted(one for one in folder.iterdir() if one.is_dir() and is_visible(one.name))
        if folder.is_dir()
        else []
    )


def from_objects(
    images: Sequence[Path], names: Sequence[str], marks: Sequence[Mapping[int, int]], reading: Reading
) -> LabelledImages:
    """`marks` has each image's YES and UNKNOWN by column. Every object was marked, so the rest are noes."""
    check_amount(len(images), len(names))
    cells = np.full((len(images), len(names)), NO, np.int8)
    for row, marked in enumerate(marks):
        cells[row, list(marked)] = list(marked.values())
    kept = [column for column, name in enumerate(names) if not reading.ignores(name)]
    tidied = [tidy(names[column]) for column in kept]
    return LabelledImages(list(images), Labels(tidied, cells[:, kept]).renamed(tidied))

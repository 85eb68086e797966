"""Deciding which rows go into train, val and test, and in what order."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.errors import CarveError, counted

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Row:
    image: Path
    file_digest: str  # copies of one file share it
    attributes: frozenset[int]


def arrange(splits: dict[str, list[Row]], seed: int) -> dict[str, list[Row]]:
    """Training rows shuffled once, a val split if there was none, and val and test with one row per image."""
    rng = np.random.default_rng(seed)
    splits = {name: rows if name == "test" else _labelled(name, rows) for name, rows in splits.items()}
    train = [splits["train"][index] for index in rng.permutation(len(splits["train"]))]
    if "val" not in splits:
        train, splits["val"] = _hold_out(train)
    return {"train": train} | {
        name: _once_each(name, splits[name]) for name in ("val", "test") if name in splits
    }


def merge_copies(rows: list[Row]) -> list[Row]:
    """One row per file, with the labels of all its copies."""
    merged: dict[str, Row] = {}
    for row in rows:
        first = merged.get(row.file_digest, row)
        merged[row.file_digest] = Row(first.image, row.file_digest, first.attributes | row.attributes)
    return list(merged.values())


def _labelled(name: str, rows: list[Row]) -> list[Row]:
    unlabelled = [row for row in rows if not row.attributes]
    if unlabelled:
        log.warning(
            "Left out, for having no label: %s, such as %s.",
            counted(len(unlabelled), f"{name} image"),
            unlabelled[0].image,
        )
    return [row for row in rows if row.attributes]


def _once_each(name: str, rows: list[Row]) -> list[Row]:
    merged = merge_copies(rows)
    if len(merged) < len(rows):
        log.info(
            "Merged %s: each image counts once, with all its labels.",
            counted(len(rows) - len(merged), f"repeated {name} row"),
        )
    return merged


def _hold_out(shuffled: list[Row]) -> tuple[list[Row], list[Row]]:
    """Takes whole images, with all their rows, and never the last training image of an attribute."""
    images = merge_copies(shuffled)
    left = Counter(attribute for image in images for attribute in image.attributes)
    wanted = max(1, round(HELD_OUT_SHARE * len(images)))
    held: dict[str, Row] = {}
    for image in images:
        if len(held) < wanted and all(left[attribute] > 1 for attribute in image.attributes):
            left.subtract(image.attributes)
            held[image.file_digest] = image
    if not held:
        raise CarveError("There are too few training images to hold any out. Add more, or name a --val set.")
    log.info(
        "No --val was given, so %d of the %d training images are held out as val.", len(held), len(images)
    )
    return [row for row in shuffled if row.file_digest not in held], list(held.values())

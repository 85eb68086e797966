"""Deciding which rows go into train, val and test, and in what order."""

import logging
from dataclasses import dataclass

import numpy as np

from carving.arrays import Indices, Mask
from carving.data.pictures import Pictures
from carving.errors import CarveError, counted
from carving.labels import Labels

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 1.5  # times that share, to take a family of similar pictures whole


@dataclass(frozen=True)
class Rows:
    """Some of the images that prep has read."""

    files: Indices  # into its lists of files and pictures
    labels: Labels

    def __getitem__(self, rows: Indices | Mask) -> "Rows":
        return Rows(self.files[rows], self.labels[rows])


Removal = tuple[str, int, str, int]  # a split and the file that left it; the split and file of its copy


def arrange(splits: dict[str, Rows], pictures: Pictures, seed: int, is_library: bool) -> dict[str, Rows]:
    """Training rows shuffled once. Val, test and a library have one row per picture."""
    train = _consistent(splits["train"], pictures)
    train = _merged(train, pictures)[0] if is_library else train
    train = train[np.random.default_rng(seed).permutation(len(train.files))]
    others = {name: _once_each(name, splits[name], pictures) for name in ("val", "test") if name in splits}
    return {"train": train} | others


def without_copies(
    splits: dict[str, Rows], pictures: Pictures, near: bool
) -> tuple[dict[str, Rows], list[Removal]]:
    """No picture in two splits. With `near`, a resized or re-saved copy counts as the same picture."""
    arranged, removals = dict(splits), []
    for name, other in (("val", "test"), ("train", "test"), ("train", "val")):
        if {name, other} <= arranged.keys():
            files, their_files = arranged[name].files, arranged[other].files
            copies = pictures[files].find_in(pictures[their_files], near)
            removals += [
                (name, files[row], other, their_files[copies[row]]) for row in np.flatnonzero(copies >= 0)
            ]
            arranged[name] = arranged[name][copies < 0]
    return arranged, removals


def check_none_is_empty(splits: dict[str, Rows]) -> None:
    for name, rows in splits.items():
        if not len(rows.files):
            raise CarveError(
                f"No {name} image is left: each is unreadable, unlabelled or also in another split. "
                "Give train, val and test their own images."
            )


def _consistent(rows: Rows, pictures: Pictures) -> Rows:
    """A picture keeps its training rows, as in the paper. They share their noes, and a yes beats a no."""
    _, groups = pictures[rows.files].groups()
    outvoted = rows.labels.empty_rows & rows.labels.united(groups).yes[groups].any(axis=1)
    if outvoted.any():
        log.info(
            "%s said to have no attribute also have a label, which counts.",
            counted(int(outvoted.sum()), "image"),
        )
        rows, groups = rows[~outvoted], groups[~outvoted]
    return Rows(
        rows.files, Labels.of(rows.labels.names, rows.labels.yes, rows.labels.united(groups).no[groups])
    )


def _merged(rows: Rows, pictures: Pictures) -> tuple[Rows, Indices]:
    first, groups = pictures[rows.files].groups()
    return Rows(rows.files[first], rows.labels.united(groups)), groups


def _once_each(name: str, rows: Rows, pictures: Pictures) -> Rows:
    merged, _ = _merged(rows, pictures)
    if repeats := len(rows.files) - len(merged.files):
        log.info(
            "Merged %s: each image counts once, with all its labels.",
            counted(repeats, f"repeated {name} row"),
        )
    return merged


def with_val(splits: dict[str, Rows], pictures: Pictures) -> dict[str, Rows]:
    """If there is none, whole pictures leave train, with all their rows. Similar ones stay together.
    Only those that have a label count towards its size."""
    if "val" in splits:
        return splits
    shuffled = splits["train"]
    images, groups = _merged(shuffled, pictures)
    yes, own = images.labels.yes, pictures[images.files]
    counts = np.asarray(images.labels.known.any(axis=1))
    wanted = max(1, round(HELD_OUT_SHARE * counts.sum()))
    held = _held_out(yes, counts, own.families(as_copies=False), wanted)
    if 2 * (count := counts[held].sum()) < wanted and (
        counts[parted := _held_out(yes, counts, own.families(as_copies=True), wanted)].sum() > count
    ):
        held = parted
        log.info(
            "Most pictures are so alike that val has to resemble train, which flatters its figures. For "
            "honest ones, give --val the photos of another day or place."
        )
    if not yes[held].any():
        raise CarveError("There are too few labelled images to hold any out. Add more, or name a --val set.")
    log.info(
        "No --val was given, so %d of the %d training images are held out as val.", held.sum(), len(held)
    )
    return {"train": shuffled[~held[groups]], "val": images[held]} | {
        name: rows for name, rows in splits.items() if name != "train"
    }


def _held_out(yes: Mask, counts: Mask, families: Indices, wanted: int) -> Mask:
    """Whole families in the order of their first rows, but never an attribute's last training image."""
    members: dict[int, list[int]] = {}
    for row, family in enumerate(families.tolist()):
        members.setdefault(family, []).append(row)
    left, held, count = yes.sum(axis=0), np.zeros(len(yes), bool), 0
    for rows in members.values():
        if count >= wanted:
            break
        taken, size = yes[rows].sum(axis=0), int(counts[rows].sum())
        fits = count + size <= max(MOST_HELD_OUT * wanted, wanted + 1) and len(rows) <= len(yes) / 2
        if size and fits and (left > taken)[taken > 0].all():
            left, held[rows], count = left - taken, True, count + size
    return held

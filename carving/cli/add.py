"""Add photos to a data folder's training images. PHOTOS are image files or a folder of them, which have no
labels, or anything that `carve prep` reads. Photos that the folder has already are recognised, also after
they were moved or retouched, and keep their answers. For a photo library, name its folder again: that takes
in the new photos, and the keywords that were changed or deleted."""

import argparse
from pathlib import Path

from carving import api
from carving.cli.options import add_reading_options, keywords
from carving.errors import counted, some_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("photos", type=Path, nargs="*", metavar="PHOTOS")
    add(
        "--unlabelled",
        type=Path,
        action="append",
        metavar="DIR",
        help="photos without labels; the names of its sub-folders are ignored",
    )
    add("--none", type=Path, action="append", metavar="DIR", help="photos that have none of the attributes")
    add("--skip-unreadable", action="store_true", help="leave such images out, and go on")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    added = api.add(**keywords(arguments))
    print(
        f"Added {counted(added.images, 'image')} to {arguments.data}, {added.unlabelled} of them without a "
        "label."
    )
    if added.known:
        print(f"{counted(added.known, 'photo')} had been taken in before.")
    if added.changed:
        print(f"With other labels or keywords now, or retouched: {counted(added.changed, 'photo')}.")
    if added.deleted:
        print(f"Deleted, and a no from now on: {counted(added.deleted, 'keyword')}.")
    if added.gone:
        print(f"Gone from the library: {counted(added.gone, 'photo')}. It still learns from its copies.")
    if added.removed:
        print(f"No longer learnt: {some_of(added.removed)}. `carve attributes --restore` undoes that.")
    if added.moved:
        print(f"It now knows where {counted(added.moved, 'photo')} moved to.")
    if added.attributes:
        print(
            f"New attributes: {some_of(added.attributes)}. A run on a backbone, such as --net best, takes "
            "them up. A Caffe net needs a new run."
        )
    if added.attributes and added.changed:
        print("If that is an attribute under a new name, join the two with `carve attributes --merge`.")
    if added.images or added.changed or added.removed or added.attributes:
        print("To update a run, give its `carve train` command again.")

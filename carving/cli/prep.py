"""Turn labelled images into a data folder. TRAIN, V and T are each a folder with one sub-folder per
attribute, or a table: `image,labels` (several joined by ;), a 0/1 column per attribute, or a Caffe list."""

import argparse
import logging
from pathlib import Path

from carving import api
from carving.cli.console import print_table
from carving.cli.options import keywords

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("train", type=Path, metavar="TRAIN", help="training images; one label each is enough")
    parser.add_argument(
        "--val", type=Path, metavar="V", help="picks the snapshot (default: a tenth of TRAIN)"
    )
    parser.add_argument(
        "--test", type=Path, metavar="T", help="images with all their labels, for `carve eval`"
    )
    parser.add_argument("--root", type=Path, help="where the tables' paths start (default: at each table)")
    parser.add_argument("--labels", type=Path, help="names for class numbers 0, 1, ..., one per line")
    parser.add_argument("--seed", type=int, default=0, help="for the shuffle and the held-out images")
    add_output_arguments(parser)


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Shared with the scripts in data_prep/."""
    parser.add_argument("--out", type=Path, required=True, metavar="DATA", help="the data folder to write")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--size", type=int, default=256, help="stored width and height (default: 256)")
    size.add_argument("--net", metavar="NAME|FOLDER", help="use the size that this net needs")
    parser.add_argument("--skip-unreadable", action="store_true", help="leave such images out, and go on")


def run(arguments: argparse.Namespace) -> None:
    print_counts(api.prep(**keywords(arguments)))


def print_counts(data: Path) -> None:
    found = api.describe_data(data)
    counts = zip(found.attributes, *found.yes.values(), strict=True)
    print_table([("attribute", *found.rows), *counts, ("(rows)", *found.rows.values())])
    print(f"{data}: {len(found.attributes)} attributes, images of {found.size} x {found.size} pixels.")
    if unseen := [
        name for name, count in zip(found.attributes, found.yes["train"], strict=True) if not count
    ]:
        log.warning(
            "No training image has %s, so no net can learn that. Check the spelling.", ", ".join(unseen)
        )

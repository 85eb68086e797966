"""Turn labelled images into a data folder. TRAIN, V and T are each a folder with one sub-folder per
attribute, or a table: `image,labels` (several joined by ;), a 0/1 column per attribute, or a Caffe list."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from carving.cli.console import print_table
from carving.data.examples import Example, name_key
from carving.data.folder import DataFolder
from carving.data.prep import PrepOptions, prepare
from carving.data.sources import read_source
from carving.data.tables import read_names
from carving.errors import counted
from carving.training.net_folder import NetFolder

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
    parser.add_argument("--seed", type=seed, default=0, help="for the shuffle and the held-out images")
    add_output_arguments(parser)


def seed(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("choose 0 or more")
    return int(text)


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Shared with the scripts in data_prep/."""
    parser.add_argument("--out", type=Path, required=True, metavar="DATA", help="the data folder to write")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--size", type=int, default=256, help="stored width and height (default: 256)")
    size.add_argument("--net", metavar="NAME|FOLDER", help="use the size that this net needs")
    parser.add_argument("--skip-unreadable", action="store_true", help="leave such images out, and go on")


def run(arguments: argparse.Namespace) -> None:
    names = read_names(arguments.labels) if arguments.labels else None
    examples = {
        split: read_source(source, arguments.root, names)
        for split in ("train", "val", "test")
        if (source := getattr(arguments, split))
    }
    if names:
        _warn_of_unused(names, arguments.labels, examples)
    command = ["carve", "prep", str(arguments.train.absolute())]
    for option in ("val", "test", "root", "labels"):
        if path := getattr(arguments, option):
            command += [f"--{option}", str(path.absolute())]
    if arguments.seed:
        command += ["--seed", str(arguments.seed)]
    prepare_and_report(examples, arguments, command, arguments.seed)


def _warn_of_unused(names: list[str], path: Path, examples: dict[str, list[Example]]) -> None:
    """A title above the names, or classes that count from 1, would shift every name without an error."""
    used = {name_key(label) for split in examples.values() for example in split for label in example.labels}
    if unused := [name for name in names if name_key(name) not in used]:
        log.warning(
            "No image has %s of %s, such as %r. Check that its first line, %r, names class 0.",
            counted(len(unused), "name"),
            path,
            unused[0],
            names[0],
        )


def prepare_and_report(
    examples: dict[str, list[Example]], arguments: argparse.Namespace, command: Sequence[str], seed: int = 0
) -> DataFolder:
    size = NetFolder(arguments.net).image_size if arguments.net else arguments.size
    if arguments.skip_unreadable:
        command = [*command, "--skip-unreadable"]
    data = prepare(examples, arguments.out, PrepOptions(size, seed, arguments.skip_unreadable), command)
    print_counts(data)
    return data


def print_counts(data: DataFolder) -> None:
    record = data.record
    counts = {split: data.split(split).labels.sum(axis=0) for split in record.splits}
    print_table(
        [
            ("attribute", *counts),
            *zip(record.attributes, *counts.values(), strict=True),
            ("(rows)", *(split.rows for split in record.splits.values())),
        ]
    )
    print(
        f"{data.path}: {len(record.attributes)} attributes, images of {record.size} x {record.size} pixels."
    )
    if unseen := [name for name, count in zip(record.attributes, counts["train"], strict=True) if not count]:
        log.warning(
            "No training image has %s, so no net can learn that. Check the spelling.", ", ".join(unseen)
        )

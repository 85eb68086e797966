"""Options that several commands have."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from carving import api
from carving.errors import CarveError


def add_engine_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine", choices=api.ENGINE_NAMES, default="auto", help="what runs the net (default: auto)"
    )


def add_snapshot_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--snapshot",
        metavar="best|last|EPOCH",
        help="which of a run's snapshots (default: the best on val); most epochs need train --keep-snapshots",
    )


def add_released_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a released model, in place of RUN").add_argument
    add("--deploy", type=Path, metavar="P", help="its deploy.prototxt")
    add("--weights", type=Path, metavar="W", help="its .caffemodel")
    add("--labels", type=Path, metavar="L", help="the names of its outputs, one per line")
    add(
        "--mean",
        metavar="M",
        help="a .binaryproto or .npy file, or a value per channel: 104,117,123 (BGR), or 0",
    )
    add("--rgb", action="store_true", default=None, help="it takes RGB, and --mean is in that order too")
    add("--scale", type=float, help="multiplies the pixels (0 to 255) after the mean is subtracted")
    add(
        "--size",
        type=int,
        help="resize to this before the centre crop (default: the mean's size, if it has one)",
    )
    add(
        "--average",
        action="store_true",
        default=None,
        help="if the output blob has maps, score the mean of each",
    )
    add("--output", metavar="BLOB", help="the blob to read (default: the last Softmax or Sigmoid output)")


def released_files(arguments: argparse.Namespace) -> api.ReleasedFiles | None:
    given = {
        field.name: value
        for field in fields(api.ReleasedFiles)
        if (value := getattr(arguments, field.name)) is not None
    }
    if not given:
        return None
    if not {"deploy", "weights"} <= set(given):
        raise CarveError(
            f"--{next(iter(given))} is for a released model, which needs both --deploy and --weights."
        )
    return api.ReleasedFiles(**given)


class Once(argparse.Action):
    """For an option that argparse would let a second use silently replace."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, value: Any, option: Any = None
    ) -> None:
        if getattr(namespace, self.dest) not in (self.default, value):
            parser.error(f"{option} is given twice. Give it once; `carve compare --nets A,B` compares nets.")
        setattr(namespace, self.dest, value)


class Assign(argparse.Action):
    """Gathers the uses of `--option NAME=VALUE` in a dictionary."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, value: Any, option: Any = None
    ) -> None:
        name, _, given = value.partition("=")
        setattr(namespace, self.dest, {**(getattr(namespace, self.dest) or {}), name.strip(): given})


def listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "how to read the labels; a message names the one that your input needs"
    ).add_argument
    add(
        "--keywords",
        action=argparse.BooleanOptionalAction,
        default=None,
        help="the labels are the keywords that the photos carry",
    )
    add("--root", metavar="DIR", help="where the tables' paths start (default: at each table)")
    add("--labels", metavar="FILE", help="names for class numbers, one per line")
    add("--first-class", type=int, metavar="N", help="the class number of the first name in --labels")
    add("--image-column", metavar="NAME", help="the column that names the image")
    add("--label-columns", type=listed, metavar="A,B", help="the columns that list attributes")
    add(
        "--categories",
        type=listed,
        metavar="A,B",
        help="columns that each hold one value of a question, such as a sleeve's length; B? may have none",
    )
    add("--answer-column", metavar="NAME", help="the column that says yes or no to the row's attribute")
    add("--ignore", type=listed, metavar="A,B", help="columns, sub-folders or keywords to pass over")
    add("--only", type=listed, metavar="A,B", help="the attributes or keywords to learn")
    add(
        "--separator",
        metavar="S",
        help="what stands between the labels in a cell: a character, space or none",
    )
    add(
        "--unknown",
        metavar="MARK",
        help="the mark in a table that means 'nobody looked': 0, -1, 255 or blank",
    )
    add(
        "--empty",
        choices=("skip", "none"),
        help="what to do with a training row that has no label: skip it (default), or take it to have none "
        "of the attributes",
    )
    add(
        "--subfolders",
        choices=("ignore", "labels"),
        help="whether the names of folders inside an attribute's folder are labels too",
    )


def keywords(arguments: argparse.Namespace, *left_out: str) -> dict[str, Any]:
    """The options that were given, as `api` takes them."""
    return {
        name: value for name, value in vars(arguments).items() if value is not None and name not in left_out
    }


def add_cluster_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cluster",
        metavar="N|ADDRESS",
        help="spread the work over N local workers, each with a card if there are any, or over those of "
        "the Dask scheduler at ADDRESS",
    )

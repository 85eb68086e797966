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


def add_released_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a released model, in place of RUN").add_argument
    add("--deploy", type=Path, metavar="P", help="its deploy.prototxt")
    add("--weights", type=Path, metavar="W", help="its .caffemodel")
    add("--labels", type=Path, metavar="L", help="the names of its outputs, one per line")
    add("--mean", metavar="M", help="a .binaryproto or .npy file, or a value per channel: 104,117,123 (BGR)")
    add("--scale", type=float, help="multiplies the pixels (0 to 255) after the mean is subtracted")
    add(
        "--size",
        type=int,
        help="resize to this before the centre crop (default: the mean's size, if it has one)",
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


def keywords(arguments: argparse.Namespace, *left_out: str) -> dict[str, Any]:
    """The options that were given, as `api` takes them."""
    return {
        name: value for name, value in vars(arguments).items() if value is not None and name not in left_out
    }

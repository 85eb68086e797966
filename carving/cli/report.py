"""Write one self-contained HTML page about a run, a comparison or an annotator, and each of its figures
as PDF and PNG."""

import argparse
from pathlib import Path

from carving import api
from carving.cli.options import add_engine_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folder",
        type=Path,
        metavar="FOLDER",
        help="the --out of `carve train`, `compare` or `annotate train`",
    )
    add("--out", type=Path, metavar="DIR", help="(default: report/ inside that folder)")
    add("--data", type=Path, help="the data folder, if it has moved since training")
    add(
        "--truth",
        type=Path,
        metavar="TABLE",
        help="every label of the training images, to measure how well the hidden ones are found",
    )
    add_engine_option(parser)


def run(arguments: argparse.Namespace) -> None:
    print(api.report(**vars(arguments)))

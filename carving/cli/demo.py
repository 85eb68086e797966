"""Draw synthetic landscapes with several attributes each, give each training image one label, carve
alexnet-mini on them, score it and write its report. Nothing is downloaded."""

import argparse
import shlex
from pathlib import Path

from carving import api
from carving.cli.eval import print_scores
from carving.cli.options import add_engine_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="(default: runs/demo)"
    )
    add_engine_option(parser)


def run(arguments: argparse.Namespace) -> None:
    scores, guessed, page = api.demo(**vars(arguments))
    print_scores(scores, "synthetic test images")
    print(f"Label frequencies alone score {guessed.precision_at_k:.3f} and {guessed.map:.3f}.")
    print(f"\nThe images are drawn, so this shows only that the toolkit works.\nThe report is {page}")
    image = arguments.out / "images/test/0000.png"
    print("Next:", shlex.join(["carve", "predict", str(arguments.out / "run"), str(image)]))

"""Set a run's yes-or-no thresholds from images that have all their labels. Without this, a run uses the ones
that it found from its val labels. Use images that it was not trained on, and keep the test images out."""

import argparse
from pathlib import Path

from carving.cli.options import add_engine_option
from carving.engines import open_scoring_engine
from carving.training.calibration import fit_thresholds
from carving.training.run_folder import THRESHOLDS, RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument(
        "labelled", type=Path, metavar="LABELLED", help="a table or folder, as for `carve prep`"
    )
    add_engine_option(parser)


def run(arguments: argparse.Namespace) -> None:
    trained = RunFolder.open(arguments.run)
    with open_scoring_engine(arguments.engine) as engine:
        images = fit_thresholds(trained, arguments.labelled, engine)
    print(f"Wrote {trained.path / THRESHOLDS}, from {images} images. `predict` and `eval` now use it.")

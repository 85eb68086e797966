"""CAMIT-NSAD (Shankar, Garg and Cipolla, CVPR 2015) -> a data folder.

NSAD_DIR must hold the files below. The script was written without the download at hand, so arrange them
like this, or name them yourself with `carve prep`.

  train/<pair>/*.jpg   one folder per noun-attribute pair, such as beaches-sunset
  val/<pair>/*.jpg
  test.csv             every pair of each test image, in any form that `carve prep` reads
"""

import argparse
import logging
import sys
from pathlib import Path

from common import prepare_and_report

from carving.cli.console import print_table, run_reporting_errors
from carving.cli.prep import add_output_arguments
from carving.data.folder import DataFolder
from carving.data.labelled import LabelledImages
from carving.data.sources import read_source
from carving.errors import CarveError

log = logging.getLogger("carving.nsad")

PAPER_ROWS = {"train": 46_008, "val": 2_104, "test": 2_967}
PAPER_PAIRS = 22
MIN_TRAIN_ROWS = 500
LAYOUT = {"train": "train", "val": "val", "test": "test.csv"}


def read_nsad(nsad_dir: Path) -> dict[str, LabelledImages]:
    if absent := [name for name in LAYOUT.values() if not (nsad_dir / name).exists()]:
        raise CarveError(f"{nsad_dir} has no {absent[0]}. Arrange the files as `nsad.py --help` shows.")
    return {split: read_source(nsad_dir / name, complete=split == "test") for split, name in LAYOUT.items()}


def print_beside_paper(data: DataFolder) -> None:
    labels = {split: data.split(split).labels.yes for split in PAPER_ROWS}
    several = {split: int((labels[split].sum(axis=1) > 1).sum()) for split in labels}
    fewest = labels["train"].sum(axis=0).min()
    exact = [
        ("pairs", len(data.record.attributes), PAPER_PAIRS),
        *((f"{split} rows", len(labels[split]), rows) for split, rows in PAPER_ROWS.items()),
        ("train and val rows with several labels", several["train"] + several["val"], 0),
    ]
    at_least = [
        ("fewest training rows of a pair", fewest, MIN_TRAIN_ROWS),
        ("test rows with several labels", several["test"], 1),
    ]
    print()
    print_table(
        [("", "here", "paper"), *exact, *((what, n, f"{paper} or more") for what, n, paper in at_least)]
    )
    differences = [what for what, here, paper in exact if here != paper]
    differences += [what for what, here, paper in at_least if here < paper]
    if differences:
        log.warning("This differs from the paper's CAMIT-NSAD in: %s.", "; ".join(differences))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("nsad_dir", type=Path, metavar="NSAD_DIR")
    add_output_arguments(parser)
    arguments = parser.parse_args()
    command = [sys.executable, str(Path(__file__).absolute()), str(arguments.nsad_dir.absolute())]
    print_beside_paper(prepare_and_report(read_nsad(arguments.nsad_dir), arguments, command))


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

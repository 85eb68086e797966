"""Pascal VOC 2012 or COCO 2014, as published -> the single-positive protocol of Cole et al. (CVPR 2021).

A fifth of the official train split becomes val, with all its labels. The rest keep one true label each, drawn
uniformly. The official val split is the test set. Images with no label are left out, and a class with only
difficult objects counts as absent.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from common import one_label_each, prepare_and_report

from carving.cli.console import run_reporting_errors
from carving.cli.prep import add_output_arguments
from carving.data.labelled import LabelledImages
from carving.data.sources import AS_USUAL, open_source
from carving.data.tables import table_rows
from carving.errors import CarveError
from carving.outputs import outputs

VAL_SHARE = 0.2


def official_splits(folder: Path) -> tuple[LabelledImages, LabelledImages]:
    readers = open_source(folder, AS_USUAL)
    if not {"train", "val"} <= readers.keys():
        raise CarveError(f"{folder} has no train and val splits. Name VOCdevkit/VOC2012, or COCO's folder.")
    train, val = (readers[name](True).completed() for name in ("train", "val"))
    return train.take(np.flatnonzero(train.labels.yes.any(axis=1))), val.take(
        np.flatnonzero(val.labels.yes.any(axis=1))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--draw", type=int, default=1200, metavar="SEED", help="for val and the kept labels")
    parser.add_argument(
        "--weak-val", action="store_true", help="val keeps one label too, unlike the protocol's"
    )
    parser.add_argument("--truth", type=Path, metavar="FILE", help="write the hidden labels there")
    add_output_arguments(parser)
    arguments = parser.parse_args()
    (truth,) = outputs(hidden_labels=arguments.truth)
    complete, test = official_splits(arguments.folder)
    rng = np.random.default_rng(abs(arguments.draw))
    val, train = np.split(rng.permutation(len(complete)), [round(VAL_SHARE * len(complete))])
    weak = one_label_each(complete, rng)
    command = [sys.executable, str(Path(__file__).absolute()), str(arguments.folder.absolute())]
    command += ["--draw", str(arguments.draw), *["--weak-val"] * arguments.weak_val]
    splits = {
        "train": weak.take(train),
        "val": (weak if arguments.weak_val else complete).take(val),
        "test": test,
    }
    prepare_and_report(splits, arguments, command)
    if truth:
        truth.write_table(table_rows(complete, complete=True))


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

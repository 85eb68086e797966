"""UC Merced Land Use with complete labels -> a weakly supervised data folder.

UCM_DIR holds Images/<scene>/<name>.tif (Yang and Newsam, ACM GIS 2010) and LandUse_Multilabeled.txt
(Chaudhuri, Demir, Chaudhuri and Bruzzone, IEEE TGRS 2018), as published.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from common import prepare_and_report

from carving.cli.console import run_reporting_errors
from carving.cli.prep import add_output_arguments
from carving.data.examples import Example
from carving.data.images import find_images
from carving.data.tables import read_entries
from carving.errors import CarveError
from carving.files import write_csv

TABLE = "LandUse_Multilabeled.txt"
IMAGES = 2100
TRAIN_END, VAL_END = 1350, 1500
FOLDS = 3


def find(ucm_dir: Path, name: str) -> Path:
    """Each archive unpacks into a folder of its own, so look one level down too."""
    found = [*ucm_dir.glob(name), *sorted(ucm_dir.glob(f"*/{name}"))]
    if not found:
        raise CarveError(f"{ucm_dir} has no {name}. UCM_DIR must hold both Images/ and {TABLE}.")
    return found[0]


def read_ucmerced(ucm_dir: Path) -> list[Example]:
    """Every image with all its labels, in the table's order."""
    table, folder = find(ucm_dir, TABLE), find(ucm_dir, "Images")
    entries = read_entries(table)
    if len(entries) != IMAGES or not all(entry.labels for entry in entries):
        raise CarveError(f"{table} is not the published table of {IMAGES} labelled images. Fetch it again.")
    files = {path.stem: path for path in find_images(folder)}
    return [
        Example(files.get(entry.image, folder / entry.image), entry.labels, f"{table}, line {entry.line}")
        for entry in entries
    ]


def split(complete: list[Example]) -> dict[str, list[Example]]:
    """The benchmark's split. Each train and val image keeps one of its true labels, drawn uniformly."""
    rng = np.random.default_rng(0)
    shuffled = [complete[index] for index in rng.permutation(len(complete))]
    weak = [Example(one.image, (str(rng.choice(one.labels)),), one.origin) for one in shuffled[:VAL_END]]
    return {"train": weak[:TRAIN_END], "val": weak[TRAIN_END:], "test": shuffled[VAL_END:]}


def fold(complete: list[Example], number: int) -> dict[str, list[Example]]:
    """For choosing a method without the test images: a part of train and val takes their place."""
    benchmark = split(complete)
    weak, every_label = benchmark["train"] + benchmark["val"], {one.image: one for one in complete}
    rest = [one for row, one in enumerate(weak) if row % FOLDS != number]
    held_out = [every_label[one.image] for one in weak[number::FOLDS]]
    return {"train": rest[: -len(rest) // 10], "val": rest[-len(rest) // 10 :], "test": held_out}


def write_truth(complete: list[Example], path: Path) -> None:
    """Every label of the train and val images, for --truth."""
    test = {one.image for one in split(complete)["test"]}
    rows = [(one.image.absolute(), ";".join(one.labels)) for one in complete if one.image not in test]
    write_csv(path, [("image", "labels"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ucm_dir", type=Path, metavar="UCM_DIR")
    parser.add_argument("--fold", type=int, choices=range(FOLDS), help="cross-validate inside train and val")
    parser.add_argument("--truth", type=Path, metavar="FILE", help="write the hidden labels there")
    add_output_arguments(parser)
    arguments = parser.parse_args()
    command = [sys.executable, str(Path(__file__).absolute()), str(arguments.ucm_dir.absolute())]
    complete = read_ucmerced(arguments.ucm_dir)
    if arguments.fold is None:
        prepare_and_report(split(complete), arguments, command)
    else:
        prepare_and_report(
            fold(complete, arguments.fold), arguments, [*command, "--fold", str(arguments.fold)]
        )
    if arguments.truth:
        write_truth(complete, arguments.truth)


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

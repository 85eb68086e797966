"""The SUN Attributes Dataset (Patterson and Hays, CVPR 2012) -> DEEP-CARVING's weakly supervised data folder.

SUN_DIR holds the two published archives, unpacked: SUNAttributeDB/ and images/.
"""

import argparse
import difflib
import sys
from pathlib import Path

import numpy as np
import scipy.io
from common import prepare_and_report
from numpy.random import Generator
from scipy.io.matlab import MatReadError

from carving.arrays import Mask
from carving.cli.console import print_table, run_reporting_errors
from carving.cli.prep import add_output_arguments
from carving.data.download import download, unpack
from carving.data.folder import DataFolder
from carving.data.labelled import LabelledImages
from carving.data.tables.names import read_names
from carving.errors import CarveError
from carving.labels import Labels, name_key

URL = "https://cs.brown.edu/people/gmpatter/Attributes"
ARCHIVES = {"SUNAttributeDB": "SUNAttributeDB.tar.gz", "images": "SUNAttributeDB_Images.tar.gz"}
ATTRIBUTES = Path(__file__).with_name("sad_attributes.txt")

STRONG = 0.5  # labels are shares of three votes; two or more mean strong presence
MIN_TRAIN_ROWS = 150
PAPER_ROWS = {"train": 22_084, "val": 3_056, "test": 5_618}
SUN_IMAGES = 14_340


def fetch(sun_dir: Path, url: str) -> None:
    for folder, archive in ARCHIVES.items():
        if not (sun_dir / folder).is_dir():
            print(f"Fetching {url}/{archive}", file=sys.stderr)
            download(f"{url}/{archive}", sun_dir / archive)
            unpack(sun_dir / archive, sun_dir / folder)


def read_matrix(path: Path, key: str) -> np.ndarray:
    try:
        return np.asarray(scipy.io.loadmat(str(path), squeeze_me=True)[key])
    except (MatReadError, KeyError, ValueError, OSError) as error:
        raise CarveError(
            f"{path} does not hold SUN's {key!r} ({error}). Unpack SUNAttributeDB again."
        ) from None


def read_sun(sun_dir: Path, attribute_list: Path) -> tuple[list[Path], list[str], Mask]:
    """The images, the chosen attributes, and where each is strongly present."""
    for folder, archive in ARCHIVES.items():
        if not (sun_dir / folder).is_dir():
            raise CarveError(f"{sun_dir} has no folder {folder}. Unpack {archive} there, or pass --download.")
    database = sun_dir / "SUNAttributeDB"
    known = [str(name) for name in read_matrix(database / "attributes.mat", "attributes")]
    column = {name_key(name).replace(" ", ""): index for index, name in enumerate(known)}
    chosen: dict[int, str] = {}
    for name in read_names(attribute_list):
        index = column.get(name_key(name).replace(" ", ""))
        if index is None:
            closest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise CarveError(f"{attribute_list}: SUN has no attribute {name!r}. Did you mean {closest!r}?")
        chosen[index] = known[index]
    images = [sun_dir / "images" / str(name) for name in read_matrix(database / "images.mat", "images")]
    votes = read_matrix(database / "attributeLabels_continuous.mat", "labels_cv")
    return images, list(chosen.values()), votes[:, list(chosen)] > STRONG


def split_images(strong: Mask, rng: Generator) -> dict[str, np.ndarray]:
    """By image, in the paper's proportions. An image with none of the attributes is left out."""
    images = rng.permutation(np.flatnonzero(strong.any(axis=1)))
    ends = np.cumsum(list(PAPER_ROWS.values())) * len(images) // sum(PAPER_ROWS.values())
    return dict(zip(PAPER_ROWS, np.split(images, ends[:-1]), strict=True))


def weak_labels(strong: Mask, min_rows: int, rng: Generator) -> Mask:
    """One label per image, and a second only where an attribute cannot otherwise reach `min_rows`."""
    given = np.zeros_like(strong)
    for attribute in np.argsort(strong.sum(axis=0), kind="stable"):  # the rarest have the least choice
        candidates = rng.permutation(np.flatnonzero(strong[:, attribute]))
        unused_first = np.argsort(given[candidates].sum(axis=1), kind="stable")
        given[candidates[unused_first[:min_rows]], attribute] = True
    for image in np.flatnonzero(~given.any(axis=1)):
        given[image, rng.choice(np.flatnonzero(strong[image]))] = True
    return given


def make_examples(images: list[Path], names: list[str], strong: Mask) -> dict[str, LabelledImages]:
    rng = np.random.default_rng(0)
    members = split_images(strong, rng)
    examples = {}
    for split, min_rows in (("train", MIN_TRAIN_ROWS), ("val", 0)):
        rows, attributes = np.nonzero(weak_labels(strong[members[split]], min_rows, rng))
        given = Labels.of(names, attributes[:, None] == np.arange(len(names)))
        examples[split] = LabelledImages([images[image] for image in members[split][rows]], given)
    truth = Labels.of(names, strong[members["test"]]).completed()
    return examples | {"test": LabelledImages([images[image] for image in members["test"]], truth)}


def print_beside_paper(data: DataFolder) -> None:
    rows = {split: data.record.splits[split].rows for split in PAPER_ROWS}
    repeats = sum(rows[split] - len(set(data.split(split).images.digests())) for split in rows)
    paper_total = sum(PAPER_ROWS.values())
    counts = data.split("train").labels.yes.sum(axis=0)
    print()
    print_table(
        [
            ("", "here", "paper"),
            *((f"{split} rows", rows[split], PAPER_ROWS[split]) for split in rows),
            ("rows that repeat an image", repeats, f"{paper_total - SUN_IMAGES} or more"),
            ("fewest training rows of an attribute", counts.min(), MIN_TRAIN_ROWS),
        ]
    )
    print(f"The paper's {paper_total} rows come from {SUN_IMAGES} images. Here no image is in two splits.")
    print(
        f"So an epoch, and with it the run, has {rows['train'] / PAPER_ROWS['train']:.0%} of the paper's "
        "iterations."
    )
    for name, count in zip(data.record.attributes, counts, strict=True):
        if count < MIN_TRAIN_ROWS:
            print(f"{name} has only {count} training rows: SUN has no more training images of it.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sun_dir", type=Path, metavar="SUN_DIR")
    parser.add_argument("--download", action="store_true", help="fetch what SUN_DIR lacks (1.8 GB; resumes)")
    parser.add_argument("--url", default=URL, help="the address of the folder that has the archives")
    parser.add_argument("--attributes", type=Path, default=ATTRIBUTES, help="one name per line")
    add_output_arguments(parser)
    arguments = parser.parse_args()

    if arguments.download:
        fetch(arguments.sun_dir, arguments.url.rstrip("/"))
    examples = make_examples(*read_sun(arguments.sun_dir, arguments.attributes))
    command = [sys.executable, str(Path(__file__).absolute()), str(arguments.sun_dir.absolute())]
    command += ["--attributes", str(arguments.attributes.absolute())]
    print_beside_paper(prepare_and_report(examples, arguments, command))


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

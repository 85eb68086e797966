"""CAMIT-NSAD (Shankar, Garg and Cipolla, CVPR 2015) -> a data folder.

This script was written without the download at hand. It expects in NSAD_DIR, or in one folder below it:

  train/<pair>/*.jpg   one folder per noun-attribute pair, such as beaches-sunset or beaches/sunset
  val/<pair>/*.jpg
  test/*.jpg, and test.csv with every pair of each image

Each split may instead be any table or Caffe list that `carve prep` reads, beside its folder or inside it.
Class numbers take their names from labels.txt.
"""

import argparse
import logging
import re
import sys
from dataclasses import replace
from pathlib import Path

from carving.cli.console import print_table, run_reporting_errors
from carving.cli.prep import add_output_arguments, prepare_and_report
from carving.data.examples import Example, name_key
from carving.data.folder import DataFolder
from carving.data.images import has_image_suffix, is_visible
from carving.data.locate import FileFinder
from carving.data.sources import read_source
from carving.data.tables import read_entries, read_names, read_table
from carving.errors import CarveError, counted

log = logging.getLogger("carving.nsad")

PAPER_ROWS = {"train": 46_008, "val": 2_104, "test": 2_967}
PAPER_PAIRS = 22
MIN_TRAIN_ROWS = 500
SPLIT_WORDS = {
    "train": {"train", "training"},
    "val": {"val", "valid", "validation"},
    "test": {"test", "testing"},
}
NAME_WORDS = {"labels", "classes", "categories", "attributes", "pairs", "names", "synset"}
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
LAYOUT = "Arrange the files as `nsad.py --help` shows, or name them yourself with `carve prep`."


def words(name: str) -> list[str]:
    """Of "beaches_sunset", "Sunset Beaches" or "sunsetBeaches"."""
    return re.findall(r"[^\W_]+", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def entries_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_visible(path.name))


def listing(folder: Path) -> str:
    names = [path.name + "/" * path.is_dir() for path in entries_in(folder)]
    return ", ".join(names[:8] + ["..."] * (len(names) > 8)) or "nothing"


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and path.is_file() and "readme" not in path.name.lower()


def named_after(split: str, folder: Path) -> list[Path]:
    return [path for path in entries_in(folder) if SPLIT_WORDS[split].intersection(words(path.stem))]


def only(paths: list[Path], what: str) -> Path | None:
    if len(paths) > 1:
        raise CarveError(f"Both {paths[0]} and {paths[1]} could be {what}. Move one of them away.")
    return paths[0] if paths else None


def find_root(nsad_dir: Path) -> Path:
    """An archive unpacks into a folder of its own, so look one level down too."""
    if not nsad_dir.is_dir():
        raise CarveError(f"{nsad_dir} is not a folder. Unpack CAMIT-NSAD, and name its folder.")
    for folder in (nsad_dir, *filter(Path.is_dir, entries_in(nsad_dir))):
        if any(path.is_dir() or is_table(path) for path in named_after("train", folder)):
            return folder
    raise CarveError(f"{nsad_dir} has no train folder or table. It holds {listing(nsad_dir)}. {LAYOUT}")


def find_names(root: Path) -> list[str] | None:
    of_splits = {path for split in SPLIT_WORDS for path in named_after(split, root)}
    files = [
        path for path in entries_in(root) if is_table(path) and NAME_WORDS.intersection(words(path.stem))
    ]
    path = only([path for path in files if path not in of_splits], "the names of the classes")
    return read_names(path) if path else None


def read_split(root: Path, split: str, names: list[str] | None) -> list[Example]:
    found = named_after(split, root)
    folder = only(list(filter(Path.is_dir, found)), f"the {split} folder")
    tables = list(filter(is_table, [*found, *(entries_in(folder) if folder else [])]))
    if table := only(tables, f"the {split} labels"):
        first = read_entries(table, names)[0].image
        places = [table.parent, folder or root, *filter(Path.is_dir, entries_in(root))]
        places += filter(Path.is_dir, entries_in(folder)) if folder else []
        start = next((place for place in places if FileFinder(place).find(first).is_file()), table.parent)
        return read_table(table, start, names)
    if not folder:
        raise CarveError(f"{root} has no {split} folder or table. It holds {listing(root)}. {LAYOUT}")
    groups = list(filter(Path.is_dir, entries_in(folder)))
    if len(groups) < 2:
        raise CarveError(
            f"{folder} has neither a folder per pair nor a label table ({', '.join(TABLE_SUFFIXES)}). "
            f"It holds {listing(folder)}, and {root} holds {listing(root)}. {LAYOUT}"
        )
    if len(groups) >= PAPER_PAIRS or any(
        has_image_suffix(path.name) for one in groups for path in entries_in(one)
    ):
        return read_source(folder, names=names)
    return [
        replace(example, labels=(f"{noun.name}-{example.labels[0]}",))
        for noun in groups
        for example in read_source(noun)
    ]


def read_nsad(nsad_dir: Path) -> dict[str, list[Example]]:
    """Every pair is spelled as in train, whatever the order of its words in val and test."""
    root = find_root(nsad_dir)
    names = find_names(root)
    examples = {split: read_split(root, split, names) for split in PAPER_ROWS}
    pairs = {tuple(sorted(words(label))): label for label in labels_of(examples["train"])}
    for split in ("val", "test"):
        spelled = {label: pairs.get(tuple(sorted(words(label))), "") for label in labels_of(examples[split])}
        if unknown := [label for label, pair in spelled.items() if not pair]:
            raise CarveError(
                f"The {split} labels in {root} name {counted(len(unknown), 'pair')} that train lacks: "
                f"{', '.join(unknown)}. Train has: {', '.join(pairs.values())}. "
                "Spell them alike, or name the class numbers in labels.txt, one per line."
            )
        examples[split] = [
            replace(example, labels=tuple(spelled[label] for label in example.labels))
            for example in examples[split]
        ]
    return examples


def labels_of(examples: list[Example]) -> list[str]:
    return sorted({label for example in examples for label in example.labels})


def print_beside_paper(data: DataFolder) -> None:
    labels = {split: data.split(split).labels for split in PAPER_ROWS}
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

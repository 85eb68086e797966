"""ImageCLEF 2014's WEBUPV collection -> an annotator, its development scores and a submission for each rule.

CLEF_DIR holds, at any depth and gzipped or not: the training *_textual.scofeat, the development set's
*_conceptlists.txt and *_groundtruth.txt, the test set's *_conceptlists.txt, and folders named images/.
"""

import argparse
import os
import sys
from fnmatch import fnmatch
from pathlib import Path

from carving import api
from carving.annotate.concepts import Concept, read_concepts
from carving.annotate.samples import read_concept_lists
from carving.annotate.webupv import read_records
from carving.cli.annotate import add_model_options, model_keywords, print_annotator
from carving.cli.console import run_reporting_errors
from carving.data.walk import is_visible
from carving.errors import CarveError, indented
from carving.labels import name_key


def survey(clef_dir: Path) -> tuple[list[Path], list[Path]]:
    """The folders of images, which are too large to walk, and the files outside them."""
    if not clef_dir.is_dir():
        raise CarveError(f"{clef_dir} is not a folder. Name the one that the collection was unpacked in.")
    image_folders: list[Path] = []
    files: list[Path] = []
    for parent, folders, names in os.walk(clef_dir, followlinks=True):
        image_folders += [Path(parent, name) for name in folders if name == "images"]
        folders[:] = [name for name in folders if name != "images" and is_visible(name)]
        files += [Path(parent, name) for name in names if is_visible(name)]
    if not image_folders:
        raise CarveError(f"{clef_dir} has no folder named images. Unpack the collection's images there.")
    return sorted(image_folders), sorted(files)


def find(clef_dir: Path, files: list[Path], pattern: str) -> list[Path]:
    """A file that was unpacked beside its archive counts once."""
    found = {path.name.removesuffix(".gz"): path for path in reversed(files)}
    matches = [path for name, path in found.items() if fnmatch(name, pattern)]
    if not matches:
        raise CarveError(f"{clef_dir} has no file {pattern}. Unpack the whole collection there.")
    return sorted(matches)


def find_one(clef_dir: Path, files: list[Path], pattern: str) -> Path:
    matches = find(clef_dir, files, pattern)
    if len(matches) > 1:
        raise CarveError(
            f"Several files match {pattern}:\n{indented(matches)}\nKeep one release in {clef_dir}."
        )
    return matches[0]


def listed_concepts(*lists: Path) -> list[Concept]:
    names = {name_key(name): name for path in lists for line in read_records(path) for name in line.fields}
    return [Concept(names[key]) for key in sorted(names)]


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clef_dir", type=Path, metavar="CLEF_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="ANNOTATOR", help="the folder to write")
    parser.add_argument("--concepts", type=Path, help="with synonyms (default: those of the concept lists)")
    add_model_options(parser)
    options = model_keywords(parser.parse_args(words))
    clef_dir = options.pop("clef_dir")
    images, files = survey(clef_dir)
    dev, dev_lists, test_lists = (
        find_one(clef_dir, files, pattern)
        for pattern in ("*dev*_groundtruth.txt", "*dev*_conceptlists.txt", "*test*_conceptlists.txt")
    )
    texts = find(clef_dir, files, "*train*_textual.scofeat")  # 2014's collection has train and train2
    concepts = (
        read_concepts(options.pop("concepts"))
        if "concepts" in options
        else listed_concepts(dev_lists, test_lists)
    )
    read_concept_lists(test_lists, images, [concept.name for concept in concepts])  # before hours of training
    annotator = api.annotate(texts, concepts, dev=dev, dev_lists=dev_lists, images=images, **options)
    print_annotator(annotator)
    for rule in api.RULES:
        path = annotator / f"submission-{rule}.txt"
        api.annotate_submit(annotator, test_lists, path, images=images, rule=rule, engine=options["engine"])
        print(f"Wrote {path}")


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

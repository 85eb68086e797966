"""Score every attribute of new images with a run's best snapshot, preprocessed exactly as in `carve eval`."""

import argparse
from pathlib import Path

import numpy as np

from carving.cli.options import add_engine_option
from carving.data.images import find_images
from carving.engines import open_engine
from carving.errors import CarveError, counted, indented
from carving.files import write_csv
from carving.training.run_folder import RunFolder

SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder from `carve train`")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument(
        "--csv", type=Path, metavar="FILE", help=f"write every score there (default: print the top {SHOWN})"
    )
    add_engine_option(parser)


def run(arguments: argparse.Namespace) -> None:
    trained = RunFolder.open(arguments.folder)
    paths = _image_files(arguments.images)
    if arguments.csv and arguments.csv.is_dir():
        raise CarveError(
            f"--csv {arguments.csv} is a folder. Name a file, such as {arguments.csv}/scores.csv."
        )
    with open_engine(arguments.engine) as engine:
        tagger = trained.tagger(engine)
        read, scores, errors = tagger.score_files(paths)
    if not arguments.csv:
        for path, row in zip(read, scores, strict=True):
            top = np.argsort(-row, kind="stable")[:SHOWN]
            print(f"{path}: " + ", ".join(f"{tagger.attributes[column]} {row[column]:.2f}" for column in top))
    elif read:
        rows = ((path, *row) for path, row in zip(read, scores, strict=True))
        write_csv(arguments.csv, [("image", *tagger.attributes), *rows])
        print(f"Wrote the scores of {counted(len(read), 'image')} to {arguments.csv}")
    if errors:
        raise CarveError(f"{counted(len(errors), 'image')} cannot be read or scored:\n{indented(errors)}")


def _image_files(named: list[Path]) -> list[Path]:
    paths = []
    for path in named:
        found = find_images(path) if path.is_dir() else [path]
        if not found:
            raise CarveError(f"{path} holds no images. Name image files, or a folder that has some.")
        paths += found
    return list(dict.fromkeys(paths))

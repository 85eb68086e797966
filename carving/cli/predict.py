"""Score every attribute of new images with a run's best snapshot or a released model. Images are
preprocessed exactly as in `carve eval`."""

import argparse
from pathlib import Path

import numpy as np

from carving.cli.options import add_engine_option, add_released_options, open_scoring_engine, released_files
from carving.data.images import find_images
from carving.errors import CarveError, counted, indented
from carving.files import write_csv
from carving.models.released import released_tagger
from carving.training.run_folder import RunFolder

SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (RUN | --deploy P --weights W) IMAGE_OR_FOLDER... [options]"
    parser.add_argument("paths", type=Path, nargs="+", metavar="RUN, IMAGE_OR_FOLDER")
    parser.add_argument(
        "--csv", type=Path, metavar="FILE", help=f"write every score there (default: print the top {SHOWN})"
    )
    add_engine_option(parser)
    add_released_options(parser)


def run(arguments: argparse.Namespace) -> None:
    model = released_files(arguments) or RunFolder.open(arguments.paths.pop(0))
    paths = _image_files(arguments.paths)
    if arguments.csv and arguments.csv.is_dir():
        raise CarveError(
            f"--csv {arguments.csv} is a folder. Name a file, such as {arguments.csv}/scores.csv."
        )
    with open_scoring_engine(arguments) as engine:
        tagger = model.tagger(engine) if isinstance(model, RunFolder) else released_tagger(model, engine)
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
    if not named:
        raise CarveError("Name the images to score, after the run folder.")
    paths = []
    for path in named:
        found = find_images(path) if path.is_dir() else [path]
        if not found:
            raise CarveError(f"{path} holds no images. Name image files, or a folder that has some.")
        paths += found
    return list(dict.fromkeys(paths))

"""Name the attributes of new images with a run's best snapshot, an annotator or a released model. Images are
preprocessed exactly as in `carve eval`."""

import argparse
from itertools import chain
from pathlib import Path

import numpy as np

from carving.annotate import is_annotator, open_annotator
from carving.arrays import Floats
from carving.cli.options import add_engine_option, add_released_options, open_scoring_engine, released_files
from carving.data.images import find_images
from carving.engines.base import Engine
from carving.errors import CarveError, counted, indented
from carving.files import write_csv
from carving.models.released import ReleasedFiles, released_tagger
from carving.models.tagger import Tagger
from carving.training.run_folder import RunFolder

SHOWN = 5  # of a model without thresholds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (RUN | --deploy P --weights W) IMAGE_OR_FOLDER... [options]"
    parser.add_argument("paths", type=Path, nargs="+", metavar="RUN, IMAGE_OR_FOLDER")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write every score there")
    parser.add_argument(
        "--tags", type=Path, metavar="FILE", help="write every yes or no there, as a table for `carve prep`"
    )
    add_engine_option(parser)
    add_released_options(parser)


def run(arguments: argparse.Namespace) -> None:
    model = released_files(arguments) or arguments.paths.pop(0)
    if isinstance(model, Path) and not is_annotator(model):
        model = RunFolder.open(model)
    paths = _image_files(arguments.paths)
    for table in (arguments.csv, arguments.tags):
        if table and table.is_dir():
            raise CarveError(f"{table} is a folder. Name a file, such as {table}/scores.csv.")
    if arguments.tags and isinstance(model, ReleasedFiles):
        raise CarveError("A released model has no thresholds, so it gives no yes or no. Use --csv.")
    with open_scoring_engine(arguments) as engine:
        tagger = open_tagger(model, engine)
        read, scores, errors = tagger.score_files(paths)
    if read:
        _show(arguments, tagger, read, scores)
    if errors:
        raise CarveError(f"{counted(len(errors), 'image')} cannot be read or scored:\n{indented(errors)}")


def open_tagger(model: RunFolder | ReleasedFiles | Path, engine: Engine) -> Tagger:
    if isinstance(model, Path):
        return open_annotator(model, engine)
    return model.tagger(engine) if isinstance(model, RunFolder) else released_tagger(model, engine)


def _show(arguments: argparse.Namespace, tagger: Tagger, paths: list[Path], scores: Floats) -> None:
    decisions = tagger.decide(scores)
    for table, kind, values in (
        (arguments.csv, "scores", scores),
        (arguments.tags, "tags", None if decisions is None else decisions.astype(int)),
    ):
        if table and values is not None:
            # In a table, a relative path starts at the table.
            rows = ((path.absolute(), *row) for path, row in zip(paths, values, strict=True))
            write_csv(table, chain([("image", *tagger.attributes)], rows))
            print(f"Wrote the {kind} of {counted(len(paths), 'image')} to {table}")
    if arguments.csv or arguments.tags:
        return
    for number, (path, row) in enumerate(zip(paths, scores, strict=True)):
        order = np.argsort(-row, kind="stable")
        said = order[:SHOWN] if decisions is None else order[decisions[number, order]]
        print(f"{path}: " + (", ".join(f"{tagger.attributes[c]} {row[c]:.2f}" for c in said) or "(none)"))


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

"""Name the attributes of new images with a run's best snapshot, an annotator or a released model. Images are
preprocessed exactly as in `carve eval`."""

import argparse
from itertools import chain
from pathlib import Path

from carving import api
from carving.cli.options import add_engine_option, add_released_options, released_files
from carving.errors import CarveError, counted, indented
from carving.files import write_csv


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
    released = released_files(arguments)
    for table in (arguments.csv, arguments.tags):
        if table and table.is_dir():
            raise CarveError(f"{table} is a folder. Name a file, such as {table}/scores.csv.")
    if arguments.tags and released:
        raise CarveError("A released model has no thresholds, so it gives no yes or no. Use --csv.")
    found = api.predict(released or arguments.paths.pop(0), arguments.paths, engine=arguments.engine)
    if found.images and (arguments.csv or arguments.tags):
        _write(found, arguments.csv, arguments.tags)
    else:
        for image, tags in found.tags().items():
            print(
                f"{image}: " + (", ".join(f"{name} {score:.2f}" for name, score in tags.items()) or "(none)")
            )
    if found.unreadable:
        count = counted(len(found.unreadable), "image")
        raise CarveError(f"{count} cannot be read or scored:\n{indented(found.unreadable)}")


def _write(found: api.Predictions, scores: Path | None, tags: Path | None) -> None:
    marks = None if found.decisions is None else found.decisions.astype(int)
    for table, kind, values in ((scores, "scores", found.scores), (tags, "tags", marks)):
        if table and values is not None:
            # In a table, a relative path starts at the table.
            rows = ((path.absolute(), *row) for path, row in zip(found.images, values, strict=True))
            write_csv(table, chain([("image", *found.attributes)], rows))
            print(f"Wrote the {kind} of {counted(len(found.images), 'image')} to {table}")

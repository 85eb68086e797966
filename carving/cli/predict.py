"""Name the attributes of new images with a run's best snapshot, an annotator or a released model. Images are
preprocessed exactly as in `carve eval`."""

import argparse
import sys
from pathlib import Path

from carving import api
from carving.cli.options import add_engine_option, add_released_options, released_files
from carving.errors import CarveError, counted, indented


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
    found = api.predict(
        model, arguments.paths, csv=arguments.csv, tags=arguments.tags, engine=arguments.engine
    )
    tables = {kind: path for kind, path in (("scores", arguments.csv), ("tags", arguments.tags)) if path}
    said = sys.stderr if any(path.parts[:2] == ("/", "dev") for path in tables.values()) else sys.stdout
    for kind, table in tables.items() if found.images else ():
        print(f"Wrote the {kind} of {counted(len(found.images), 'image')} to {table}", file=said)
    if not (arguments.csv or arguments.tags):
        for image, tags in found.tags().items():
            print(f"{image}:", ", ".join(f"{name} {score:.2f}" for name, score in tags.items()) or "(none)")
    if found.unreadable:
        count = counted(len(found.unreadable), "image")
        raise CarveError(f"{count} cannot be read or scored:\n{indented(found.unreadable)}")

"""Name the attributes of new images with a run, an annotator, a released model, or their names alone.
Images are preprocessed exactly as in `carve eval`."""

import argparse
import sys
from pathlib import Path

from carving import api
from carving.cli import xmp
from carving.cli.console import refuse_unreadable
from carving.cli.options import (
    add_cluster_option,
    add_engine_option,
    add_released_options,
    add_snapshot_option,
    released_files,
)
from carving.errors import CarveError, counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s (RUN | --names A;B | --groups FILE | --deploy P --weights W) IMAGE_OR_FOLDER... [options]"
    )
    parser.add_argument("paths", type=Path, nargs="+", metavar="RUN, IMAGE_OR_FOLDER")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write every score there")
    parser.add_argument(
        "--tags", type=Path, metavar="FILE", help="write every yes or no there, as a table for `carve prep`"
    )
    xmp.add_xmp_options(parser)
    parser.add_argument(
        "--names",
        metavar="A;B",
        help="in place of RUN: tag from these names alone; `A: a phrase` describes one",
    )
    parser.add_argument(
        "--groups",
        type=Path,
        metavar="FILE",
        help="in place of RUN, with or without --names: names of which a photo has only one, by group, as "
        "`sleeve: long sleeve; short sleeve`. `neckline?:` may have none.",
    )
    parser.add_argument("--net", default=api.Names.net, metavar="NAME", help="the model that reads --names")
    parser.add_argument(
        "--explain",
        type=Path,
        metavar="DIR",
        help="write there where each tag is, and the training images most like it",
    )
    parser.add_argument("--data", type=Path, help="for --explain: the run's data folder, if it has moved")
    add_snapshot_option(parser)
    add_engine_option(parser)
    add_cluster_option(parser)
    add_released_options(parser)


def run(arguments: argparse.Namespace) -> None:
    model = _model(arguments)
    tables = {kind: path for kind, path in (("scores", arguments.csv), ("tags", arguments.tags)) if path}
    said = sys.stderr if any(path.parts[:2] == ("/", "dev") for path in tables.values()) else sys.stdout
    opening = {"snapshot": arguments.snapshot, "engine": arguments.engine}
    options = {name: getattr(arguments, name) for name in ("csv", "tags", "cluster", *xmp.OPTIONS)}
    keywords = xmp.KeywordReport(arguments, said) if arguments.xmp else None
    scored, unreadable = [], []
    for found in api.predict_in_parts(model, arguments.paths, **options, **opening):
        scored += found.images
        unreadable += found.unreadable
        if keywords:
            keywords.show(found)
        for image, tags in () if tables or keywords else found.tags().items():
            print(f"{image}:", ", ".join(f"{name} {score:.2f}" for name, score in tags.items()) or "(none)")
        sys.stdout.flush()
    for kind, table in tables.items() if scored else ():
        print(f"Wrote the {kind} of {counted(len(scored), 'image')} to {table}", file=said)
    if keywords and scored:
        keywords.finish()
    if arguments.explain and scored:
        for one in api.explain(model, scored, out=arguments.explain, data=arguments.data, **opening):
            if one.similar:
                print(f"{one.image}: {one.attribute}, as in {', '.join(map(str, one.similar))}", file=said)
        print(f"Wrote the heat maps to {arguments.explain}", file=said)
    refuse_unreadable(unreadable)


def _model(arguments: argparse.Namespace) -> Path | api.ReleasedFiles | api.Names:
    """A run is taken from the front of the paths."""
    released = released_files(arguments)
    if arguments.names is None and arguments.groups is None:
        return released or arguments.paths.pop(0)
    if released:
        raise CarveError("--names and --groups tag without a trained model. Leave them out, or --deploy.")
    if len(arguments.paths) > 1 and (arguments.paths[0] / "run.json").is_file():
        raise CarveError(
            f"{arguments.paths[0]} is a run, with its own names. Leave out --names and --groups."
        )
    return api.Names(arguments.names or (), arguments.net, arguments.groups)

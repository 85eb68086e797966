"""Name the attributes of new images with a run, an annotator, a released model, or their names alone.
Images are preprocessed exactly as in `carve eval`."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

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

Model = Path | api.ReleasedFiles | api.Names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s (RUN | --names A;B | --groups FILE | --deploy P --weights W) IMAGE_OR_FOLDER... [options]"
    )
    # These stay strings, since a Path cannot tell `-` from `./-`.
    parser.add_argument(
        "paths", nargs="*", metavar="RUN, IMAGE_OR_FOLDER", help="`-` is an image on standard input"
    )
    parser.add_argument(
        "--list",
        dest="listed",
        metavar="FILE",
        help="a file that names the images, one to a line or with NULs between them; `-` is standard input",
    )
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each image")
    parser.add_argument("--csv", metavar="FILE", help="write every score there; `-` is standard output")
    parser.add_argument(
        "--tags", metavar="FILE", help="write every yes or no there, as a table for `carve prep`; or `-`"
    )
    parser.add_argument(
        "--top",
        type=int,
        metavar="N",
        help="in place of tags, list the N best matches for each phrase in --names, or each attribute of RUN",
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
    parser.add_argument(
        "--net",
        metavar="NAME",
        help="the model that reads --names (default: siglip2-base, or fast if that saw more of the photos)",
    )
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
    opening = {"snapshot": arguments.snapshot, "engine": arguments.engine}
    refuse_unreadable((_tag if arguments.top is None else _find)(model, arguments, opening))


def _tag(model: Model, arguments: argparse.Namespace, opening: dict[str, Any]) -> Sequence[Exception]:
    tables = {kind: path for kind, path in (("scores", arguments.csv), ("tags", arguments.tags)) if path}
    if arguments.json and {"-", "/dev/stdout"} & set(tables.values()):
        raise CarveError("--json takes standard output. Give the table a file, or leave --json out.")
    if arguments.explain and "-" in arguments.paths:
        raise CarveError("--explain names its pictures after the files. Name the image's file, and not `-`.")
    is_piped = arguments.json or any(path == "-" or path.startswith("/dev/") for path in tables.values())
    said = sys.stderr if is_piped else sys.stdout
    options = {name: getattr(arguments, name) for name in ("listed", "csv", "tags", "cluster", *xmp.OPTIONS)}
    keywords = xmp.KeywordReport(arguments, said) if arguments.xmp else None
    scored, unreadable = [], []
    with closing(api.predict_in_parts(model, arguments.paths, **options, **opening)) as parts:
        for found in parts:
            scored += found.images
            unreadable += found.unreadable
            if keywords:
                keywords.show(found)
            if arguments.json:
                _print_json(found, arguments.xmp)
            elif not (tables or keywords):
                for image, tags in found.tags().items():
                    words = ", ".join(f"{name} {score:.2f}" for name, score in tags.items())
                    print(f"{image}: {words or '(none)'}")
            sys.stdout.flush()
    for kind, table in tables.items() if scored else ():
        if table != "-":
            print(f"Wrote the {kind} of {counted(len(scored), 'image')} to {table}", file=said)
    if keywords and scored:
        keywords.finish()
    if arguments.explain and scored:
        for one in api.explain(model, scored, out=arguments.explain, data=arguments.data, **opening):
            if one.similar:
                print(f"{one.image}: {one.attribute}, as in {', '.join(map(str, one.similar))}", file=said)
        print(f"Wrote the heat maps to {arguments.explain}", file=said)
    return unreadable


def _print_json(found: api.Predictions[Path], with_added: bool) -> None:
    """In ASCII, so that any terminal passes it on, and any name can be told, even one that is not UTF-8."""
    lines: dict[str, dict[str, object]] = {}
    for image, tags in found.tags().items():
        lines[str(image)] = {"tags": {name: _short(chance) for name, chance in tags.items()}}
        if with_added:
            lines[str(image)]["added"] = found.added.get(image, [])
    for error in found.unreadable:
        lines.setdefault(str(error.path), {"tags": {}})["error"] = error.cause
    for name, line in lines.items():
        print(json.dumps({"image": name} | line))


def _short(score: float) -> float:
    """To the digits that float32 has."""
    return float(f"{score:.7g}")


def _find(model: Model, arguments: argparse.Namespace, opening: dict[str, Any]) -> Sequence[Exception]:
    for name in ("csv", "tags", "explain", "groups", *xmp.OPTIONS):
        if getattr(arguments, name):
            raise CarveError(f"--top only lists photos. Leave it out, or --{name.replace('_', '-')}.")
    options = {name: getattr(arguments, name) for name in ("top", "listed", "cluster")}
    names = None if isinstance(model, api.Names) else arguments.names
    found = api.find(model, arguments.paths, names=names, **options, **opening)
    for name, matches in found.best.items():
        for rank, (image, score) in enumerate(matches.items(), start=1):
            line = {"image": str(image), "name": name, "rank": rank, "score": _short(score)}
            print(json.dumps(line) if arguments.json else f"{image}: {name} {score:.4f}")
    return found.unreadable


def _model(arguments: argparse.Namespace) -> Model:
    """A run is taken from the front of the paths."""
    released, paths = released_files(arguments), arguments.paths
    has_names = arguments.names is not None or arguments.groups is not None
    if released:
        if has_names and arguments.top is None:
            raise CarveError("--names and --groups tag without a trained model. Leave them out, or --deploy.")
        return released
    if has_names and not (arguments.top is not None and paths and api.is_model(paths[0])):
        return api.Names(arguments.names or (), arguments.net, arguments.groups)
    if not paths:
        raise CarveError("Name a run and then the images, or give --names in the place of a run.")
    if arguments.net:
        raise CarveError(f"--net is for --names without a run. {paths[0]} has its own net: leave --net out.")
    return Path(paths.pop(0))

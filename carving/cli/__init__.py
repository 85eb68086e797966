"""The `carve` command. Each sub-command is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

import carving
from carving.cli.console import run_reporting_errors

COMMANDS = {
    "demo": "draw synthetic images, carve a small net on them and score it",
    "prep": "turn folders or label tables into a data folder",
    "train": "train a net on a data folder, or resume its run",
    "eval": "score a run on its test images",
    "predict": "score the attributes of new images",
    "doctor": "check the installation, and say how to mend it",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    return run_reporting_errors(lambda: _run(words))


def _run(words: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="carve", description=carving.__doc__)
    parser.add_argument("--version", action="version", version=f"deep-carving {carving.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if words[:1] == [name]:  # importing only this one keeps `carve --help` quick
            module = import_module(f"carving.cli.{name}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    arguments = parser.parse_args(words or ["--help"])
    arguments.run(arguments)

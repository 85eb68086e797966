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
    "add": "add new photos to a data folder, or tell it of moved and changed ones",
    "attributes": "list, rename, merge or remove a data folder's attributes",
    "train": "train a tagger on a data folder, or resume or update its run",
    "eval": "score a run on its test images",
    "predict": "score the attributes of new images",
    "untag": "take back the keywords that `predict --xmp` added to a photo library",
    "export": "write a run's tagger as one ONNX file, or as a folder for plain Caffe",
    "extract": "write a model's features or layer outputs for some images to HDF5",
    "compare": "train several methods or nets with several seeds, and compare their scores",
    "report": "write an HTML page and figures for a run, comparison or annotator",
    "review": "answer the yes-or-no questions that teach a run the most",
    "missing": "rank the labels that the training set probably lacks",
    "thresholds": "set a run's yes-or-no thresholds from fully labelled images",
    "annotate": "learn a tagger from the text around images",
    "convert": "turn a pretrained ResNet into a Caffe net",
    "doctor": "check the installation, and say how to mend it",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    return run_reporting_errors(lambda: _run(words))


def _run(words: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="carve", description=carving.__doc__)
    parser.add_argument("--version", action="version", version=f"deep-carving {carving.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    parsers = {name: commands.add_parser(name, help=summary) for name, summary in COMMANDS.items()}
    if not words or words[0] not in parsers:
        parser.parse_args(words or ["--help"])  # prints help, the version or an error, and exits
    module = import_module(f"carving.cli.{words[0]}")  # only this one, which keeps `carve --help` quick
    command = parsers[words[0]]
    command.description = module.__doc__
    module.add_arguments(command)
    module.run(command.parse_intermixed_args(words[1:]))

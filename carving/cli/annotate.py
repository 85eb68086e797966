"""Learn a tagger from the text around images, with no labelled training image. TEXTS is an `image,text` table
or a WEBUPV scofeat file. An image gets every concept that its text mentions."""

import argparse
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

from carving import api
from carving.cli.console import print_table
from carving.cli.options import add_cluster_option, add_engine_option, add_reading_options, keywords
from carving.cli.prep import add_output_arguments, print_counts
from carving.errors import CarveError, counted

CAFFE_OPTIONS = ("deploy", "weights", "mean", "scale", "blob", "rgb")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # argparse cannot intermix options and positionals across sub-commands.
    parser.parse_intermixed_args = parser.parse_args  # type: ignore[method-assign]
    steps = parser.add_subparsers(metavar="STEP", required=True)
    for name, add_options, step, summary in (
        (
            "labels",
            _add_labels_options,
            _labels,
            "count the labels that the texts give, or save them as a table",
        ),
        ("train", _add_train_options, _train, "train a tagger on those labels, and tune its thresholds"),
        ("eval", _add_eval_options, _eval, "print ImageCLEF's three measures for each rule"),
        ("submit", _add_submit_options, _submit, "write ImageCLEF's submission file"),
        ("prep", _add_prep_options, _prep, "turn those labels into a data folder for `carve train`"),
    ):
        options = steps.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add_options(options)
        options.add_argument(
            "--images",
            type=Path,
            action="append",
            default=[],
            metavar="DIR",
            help="the images of WEBUPV's IDs (may be repeated), or where the paths of TEXTS start",
        )
        options.set_defaults(step=step)


def run(arguments: argparse.Namespace) -> None:
    vars(arguments).pop("step")(arguments)


def _add_text_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("texts", type=Path, nargs="+", metavar="TEXTS", help="an `image,text` table, or WEBUPV scofeat files")
    add("--concepts", type=Path, required=True, metavar="C", help="one to a line: `field[: synonym, ...]`")
    add(
        "--no-synonyms",
        dest="synonyms",
        action="store_false",
        help="use only the concepts' own names, as the paper does",
    )


def _add_labels_options(parser: argparse.ArgumentParser) -> None:
    _add_text_options(parser)
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write an `image,labels` table there")


def _add_prep_options(parser: argparse.ArgumentParser) -> None:
    _add_text_options(parser)
    parser.add_argument("--val", type=Path, metavar="V", help="as for `carve prep`")
    parser.add_argument("--test", type=Path, metavar="T", help="as for `carve prep`")
    add_output_arguments(parser)
    add_reading_options(parser)


def _add_train_options(parser: argparse.ArgumentParser) -> None:
    _add_text_options(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="ANNOTATOR", help="the folder to write")
    add("--dev", type=Path, metavar="D", help="images with all their labels, to tune the thresholds on")
    add("--dev-lists", type=Path, metavar="L", help="the concept lists, if D is WEBUPV ground truth")
    add = parser.add_argument_group("without --dev, to learn when to say nothing").add_argument
    add("--unlabelled", type=Path, action="append", metavar="DIR", help="photos that have no text")
    add("--none", type=Path, action="append", metavar="DIR", help="photos that show none of the concepts")
    add_model_options(parser)
    add_cluster_option(parser)
    add_reading_options(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Shared with the scripts in data_prep/."""
    add = parser.add_argument
    add("--rule", choices=api.RULES, help="how to decide yes or no (default: calibrated)")
    add(
        "--normalisation",
        choices=api.NORMALISATIONS,
        help="of the scores of run1 and run2 (default: sample)",
    )
    add("--decay", type=float, help="the L2 penalty, 1 / C (default: 0.1)")
    add("--skip-unreadable", action="store_true", help="leave such training images out, and go on")
    add("--backbone", metavar="NAME", help="a short name or a timm model (default: dinov2-small)")
    add_engine_option(parser)
    add = parser.add_argument_group("a Caffe net, in place of --backbone").add_argument
    add("--deploy", type=Path, metavar="P", help="its deploy.prototxt")
    add("--weights", type=Path, metavar="W", help="its .caffemodel")
    add("--mean", metavar="M", help="a .binaryproto or .npy file, or a value per channel: 104,117,123 (BGR)")
    add("--rgb", action="store_true", default=None, help="it takes RGB, and --mean is in that order too")
    add("--scale", type=float, help="multiplies the pixels (0 to 255) after the mean is subtracted")
    add("--blob", help="the features (default: the last hidden layer, such as fc7)")


def _add_eval_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("annotator", type=Path, metavar="ANNOTATOR")
    add("truth", type=Path, metavar="TRUTH", help="images with all their labels, as for `carve prep`")
    add("--lists", type=Path, metavar="L", help="the concept lists, if TRUTH is WEBUPV ground truth")
    add("--json", action="store_true", help="print JSON, with scores from 0 to 1")
    add_engine_option(parser)
    add_reading_options(parser)


def _add_submit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("annotator", type=Path, metavar="ANNOTATOR")
    add("lists", type=Path, metavar="LISTS", help="WEBUPV concept lists: `ID concept ...`")
    add("--out", type=Path, required=True, metavar="FILE", help="the submission to write")
    add("--rule", choices=api.RULES, help="(default: the one chosen in training)")
    add_engine_option(parser)


def _labels(arguments: argparse.Namespace) -> None:
    found = api.annotate_labels(**keywords(arguments))
    _print_mentions(found.mentions(), len(found.found), f"{found.dropped} without one")


def _prep(arguments: argparse.Namespace) -> None:
    print_counts(api.annotate_prep(**keywords(arguments)))


def _train(arguments: argparse.Namespace) -> None:
    print_annotator(api.annotate(**model_keywords(arguments)))


def model_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """With a Caffe net's options gathered as the backbone."""
    options = keywords(arguments)
    if given := {name: options.pop(name) for name in CAFFE_OPTIONS if name in options}:
        if arguments.backbone or not {"deploy", "weights"} <= set(given):
            raise CarveError(
                f"--{next(iter(given))} is for a Caffe net, which needs --deploy and --weights, "
                "not --backbone."
            )
        options["backbone"] = api.CaffeFeatures(**given)
    return options


def print_annotator(path: Path) -> None:
    found = api.describe_annotator(path)
    others = f"it also learnt from {found.others} without one"
    _print_mentions(
        found.mentions, found.images, others if found.others else f"{found.dropped} without one, and dropped"
    )
    _print_silence(found)
    if found.rules:
        print()
        _print_measures(found.rules)
        print(f"On the {counted(found.samples, 'development sample')} that the rules were tuned on.")
    print(f"{path} is ready for `carve predict`, with the rule {found.rule}.")


def _eval(arguments: argparse.Namespace) -> None:
    found = api.annotate_eval(**keywords(arguments, "json"))
    if arguments.json:
        print(api.to_json({"samples": found.samples, "rules": found.rules}), end="")
    else:
        _print_measures(found.rules)
        print(f"{counted(found.samples, 'sample')}, {counted(found.concepts, 'concept')}")


def _submit(arguments: argparse.Namespace) -> None:
    print(f"Wrote {counted(api.annotate_submit(**keywords(arguments)), 'line')} to {arguments.out}")


def _print_mentions(mentions: Mapping[str, int], images: int, rest: str) -> None:
    print_table([("concept", "images"), *mentions.items()])
    print(f"{counted(images, 'image')} with a concept; {rest}.")


def _print_silence(found: api.AnnotatorSummary) -> None:
    if unmentioned := [name for name in found.silent if not found.mentions[name]]:
        print(f"No tags, since no text mentions them: {', '.join(unmentioned)}.")
    if unlearnt := [name for name in found.silent if found.mentions[name]]:
        print(
            f"No tags, since held-out photos do not predict their mentions: {', '.join(unlearnt)}. "
            "Add synonyms, or more photos."
        )
    if not found.rules and not found.others:
        print("It saw no photo without a concept, so it will tag most of those too. Add some with --none.")


def _print_measures(measures: Mapping[str, api.Measures]) -> None:
    rows = [(name, *(f"{value:.3f}" for value in astuple(found))) for name, found in measures.items()]
    print_table([("rule", *api.MEASURE_NAMES), *rows])

"""Learn a tagger from the text around images, with no labelled training image. TEXTS is an `image,text` table
or a WEBUPV scofeat file. An image gets every concept that its text mentions."""

import argparse
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path

from carving.annotate import evaluation
from carving.annotate.concepts import Concept, read_concepts
from carving.annotate.folder import BACKBONE, DEVELOPMENT, TEST, AnnotatorFolder, Scored, write_scored
from carving.annotate.labels import TextLabels, label_by_text
from carving.annotate.measures import MEASURE_NAMES, Measures
from carving.annotate.samples import read_concept_lists, read_samples
from carving.annotate.texts import read_texts
from carving.annotate.thresholds import DEFAULT_RULE, NORMALISATIONS, RULES
from carving.annotate.training import AnnotatorOptions, check_request, train_annotator
from carving.cli.console import print_table
from carving.cli.options import add_engine_option
from carving.cli.prep import add_output_arguments, prepare_and_report
from carving.data.sources import read_source
from carving.engines import open_scoring_engine
from carving.errors import CarveError, counted
from carving.files import locked, to_json, write_csv
from carving.models.backbones import DEFAULT_BACKBONE, Backbone, needs_engine, open_backbone
from carving.models.backbones.caffe_blob import CaffeBackbone

log = logging.getLogger(__name__)

CAFFE_OPTIONS = ("deploy", "weights", "mean", "scale", "blob")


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
    arguments.step(arguments)


def _add_text_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("texts", type=Path, metavar="TEXTS", help="an `image,text` table, or a WEBUPV scofeat file")
    add("--concepts", type=Path, required=True, metavar="C", help="one to a line: `field[: synonym, ...]`")
    add("--no-synonyms", action="store_true", help="use only the concepts' own names, as the paper does")


def _add_labels_options(parser: argparse.ArgumentParser) -> None:
    _add_text_options(parser)
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write an `image,labels` table there")


def _add_prep_options(parser: argparse.ArgumentParser) -> None:
    _add_text_options(parser)
    parser.add_argument("--val", type=Path, metavar="V", help="as for `carve prep`")
    parser.add_argument("--test", type=Path, metavar="T", help="as for `carve prep`")
    add_output_arguments(parser)


def _add_train_options(parser: argparse.ArgumentParser) -> None:
    _add_text_options(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="ANNOTATOR", help="the folder to write")
    add("--dev", type=Path, metavar="D", help="images with all their labels, to tune the thresholds on")
    add("--dev-lists", type=Path, metavar="L", help="the concept lists, if D is WEBUPV ground truth")
    add_model_options(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Shared with the scripts in data_prep/."""
    add, usual = parser.add_argument, AnnotatorOptions()
    add("--rule", choices=RULES, help=f"how to decide yes or no (default: {DEFAULT_RULE})")
    add(
        "--normalisation",
        choices=NORMALISATIONS,
        default=usual.normalisation,
        help="of the scores of run1 and run2 (default: %(default)s)",
    )
    add("--decay", type=float, default=usual.decay, help="the L2 penalty, 1 / C (default: %(default)s)")
    add("--skip-unreadable", action="store_true", help="leave such training images out, and go on")
    add("--backbone", metavar="NAME", help=f"a short name or a timm model (default: {DEFAULT_BACKBONE})")
    add_engine_option(parser)
    add = parser.add_argument_group("a Caffe net, in place of --backbone").add_argument
    add("--deploy", type=Path, metavar="P", help="its deploy.prototxt")
    add("--weights", type=Path, metavar="W", help="its .caffemodel")
    add("--mean", metavar="M", help="a .binaryproto or .npy file, or a value per channel: 104,117,123 (BGR)")
    add("--scale", type=float, help="multiplies the pixels (0 to 255) after the mean is subtracted")
    add("--blob", help="the features (default: the last hidden layer, such as fc7)")


def _add_eval_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("annotator", type=Path, metavar="ANNOTATOR")
    add("truth", type=Path, metavar="TRUTH", help="images with all their labels, as for `carve prep`")
    add("--lists", type=Path, metavar="L", help="the concept lists, if TRUTH is WEBUPV ground truth")
    add("--json", action="store_true", help="print JSON, with scores from 0 to 1")
    add_engine_option(parser)


def _add_submit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("annotator", type=Path, metavar="ANNOTATOR")
    add("lists", type=Path, metavar="LISTS", help="WEBUPV concept lists: `ID concept ...`")
    add("--out", type=Path, required=True, metavar="FILE", help="the submission to write")
    add("--rule", choices=RULES, help="(default: the one chosen in training)")
    add_engine_option(parser)


def _labels(arguments: argparse.Namespace) -> None:
    if arguments.csv:
        _check_output("--csv", arguments.csv, arguments.texts, arguments.concepts)
    texts = _text_labels(arguments, _concepts(arguments))
    print_mentions(texts)
    if arguments.csv:
        rows = [(example.image.absolute(), ";".join(example.labels)) for example in texts.examples()]
        write_csv(arguments.csv, [("image", "labels"), *rows])


def _prep(arguments: argparse.Namespace) -> None:
    others = {split: read_source(path) for split in ("val", "test") if (path := getattr(arguments, split))}
    texts = _text_labels(arguments, _concepts(arguments))
    print(_kept(texts))
    command = ["carve", "annotate", "prep", str(arguments.texts.absolute())]
    paths = [(option, getattr(arguments, option)) for option in ("concepts", *others)]
    for option, path in [*paths, *(("images", folder) for folder in arguments.images)]:
        command += [f"--{option}", str(path.absolute())]
    if arguments.no_synonyms:
        command.append("--no-synonyms")
    prepare_and_report({"train": texts.examples(), **others}, arguments, command)


def _train(arguments: argparse.Namespace) -> None:
    if arguments.dev_lists and not arguments.dev:
        raise CarveError("--dev-lists needs its ground truth. Name that with --dev.")
    train_and_report(arguments, _concepts(arguments))


def train_and_report(arguments: argparse.Namespace, concepts: list[Concept]) -> AnnotatorFolder:
    options, names = model_options(arguments), [concept.name for concept in concepts]
    check_request(arguments.out, options, bool(arguments.dev))
    development = arguments.dev and read_samples(arguments.dev, arguments.dev_lists, arguments.images, names)
    with chosen_backbone(arguments) as backbone:
        texts = _text_labels(arguments, concepts)
        print_mentions(texts)
        annotator = train_annotator(texts, development, backbone, arguments.out, options)
    if scored := annotator.scored(DEVELOPMENT):
        print()
        print_measures(evaluation.measure_annotator(annotator, scored))
        print(f"On the {counted(len(scored.logits), 'development sample')} that the rules were tuned on.")
    print(f"{annotator.path} is ready for `carve predict`, with the rule {annotator.record.inputs.rule}.")
    return annotator


def _eval(arguments: argparse.Namespace) -> None:
    annotator = AnnotatorFolder.open(arguments.annotator)
    samples = read_samples(arguments.truth, arguments.lists, arguments.images, annotator.names)
    with saved_backbone(annotator, arguments) as backbone:
        scored = Scored(evaluation.logits_of(annotator, backbone, samples.images), samples.truth)
    measures = evaluation.measure_annotator(annotator, scored)
    if arguments.json:
        print(to_json({"samples": len(samples.images), "rules": measures}), end="")
    else:
        print_measures(measures)
        concepts = int(samples.truth.judged.any(axis=0).sum())
        print(f"{counted(len(samples.images), 'sample')}, {counted(concepts, 'concept')}")
    try:
        with locked(annotator.path):
            write_scored(annotator.path, TEST, scored)
    except (OSError, CarveError):  # somebody else's annotator, or one in use, can still be scored
        log.warning("These scores cannot be saved in %s, so its report will lack them.", annotator.path)


def _submit(arguments: argparse.Namespace) -> None:
    annotator = AnnotatorFolder.open(arguments.annotator)
    rule = annotator.rule(arguments.rule)
    _check_output("--out", arguments.out, arguments.lists)
    lines = read_concept_lists(arguments.lists, arguments.images, annotator.names)
    with saved_backbone(annotator, arguments) as backbone:
        evaluation.submit(annotator, backbone, rule, lines, arguments.out)
    print(f"Wrote {counted(len(lines), 'line')} to {arguments.out}")


def _check_output(option: str, path: Path, *inputs: Path) -> None:
    if path.is_dir() or path.resolve() in [one.resolve() for one in inputs]:
        raise CarveError(
            f"{option} {path} is {'a folder' if path.is_dir() else 'an input'}. Name a new file."
        )


def _concepts(arguments: argparse.Namespace) -> list[Concept]:
    concepts = read_concepts(arguments.concepts)
    return [Concept(concept.name) for concept in concepts] if arguments.no_synonyms else concepts


def _text_labels(arguments: argparse.Namespace, concepts: list[Concept]) -> TextLabels:
    return label_by_text(read_texts(arguments.texts, arguments.images), concepts)


def model_options(arguments: argparse.Namespace) -> AnnotatorOptions:
    return AnnotatorOptions(
        arguments.decay, arguments.normalisation, arguments.rule, arguments.skip_unreadable
    )


@contextmanager
def chosen_backbone(arguments: argparse.Namespace) -> Iterator[Backbone]:
    given = {name: value for name in CAFFE_OPTIONS if (value := getattr(arguments, name)) is not None}
    if not given:
        yield open_backbone(arguments.backbone or DEFAULT_BACKBONE)
        return
    if arguments.backbone or not {"deploy", "weights"} <= set(given):
        raise CarveError(
            f"--{next(iter(given))} is for a Caffe net, which needs --deploy and --weights, not --backbone."
        )
    with open_scoring_engine(arguments.engine) as engine:
        backbone = CaffeBackbone(engine, **given)
        mean = f"the mean {arguments.mean}" if arguments.mean else "no --mean"
        log.info(
            "Features: %d from %r, at %d pixels, with %s.", backbone.width, backbone.blob, backbone.size, mean
        )
        yield backbone


@contextmanager
def saved_backbone(annotator: AnnotatorFolder, arguments: argparse.Namespace) -> Iterator[Backbone]:
    if needs_engine(annotator.path / BACKBONE):
        with open_scoring_engine(arguments.engine) as engine:
            yield annotator.backbone(engine)
    else:
        yield annotator.backbone(None)


def print_mentions(texts: TextLabels) -> None:
    print_table([("concept", "images"), *zip(texts.names, texts.labels.sum(axis=0), strict=True)])
    print(_kept(texts), flush=True)


def _kept(texts: TextLabels) -> str:
    return f"{counted(len(texts.images), 'image')} with a concept; {texts.dropped} without one, and dropped."


def print_measures(measures: Mapping[str, Measures]) -> None:
    rows = [(name, *(f"{value:.3f}" for value in astuple(found))) for name, found in measures.items()]
    print_table([("rule", *MEASURE_NAMES), *rows])

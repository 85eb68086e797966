"""UC Merced with its captions -> three annotators, and their scores on the benchmark's test images.

UCM_DIR holds what ucmerced.py needs, and captions.csv: `image,text` rows (Qu, Li, Tao and Lu, CITS 2016).
Training sees the captions of the training images alone. The val images, with all their labels, are the
development set, except for five concepts that are drawn to be new.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np
import ucmerced

from carving.annotate.concepts import Concept, read_concepts
from carving.annotate.evaluation import BASELINE, logits_of, measure_baseline, measure_rules
from carving.annotate.folder import TEST, AnnotatorFolder, Scored, write_scored
from carving.annotate.labels import TextLabels, label_by_text
from carving.annotate.measures import MEASURE_NAMES, Measures, measure
from carving.annotate.rules import RULES, tune_rules
from carving.annotate.samples import samples_of
from carving.annotate.texts import ImageText, read_texts
from carving.annotate.training import AnnotatorOptions, train_annotator
from carving.backbones import DEFAULT_BACKBONE, open_features
from carving.cli.annotate import add_model_options, model_keywords
from carving.cli.console import print_table, run_reporting_errors
from carving.data.images import Unreadable
from carving.data.labelled import LabelledImages
from carving.data.pictures import THUMBNAIL, read_pictures
from carving.engines import ScoringEngine
from carving.errors import CarveError
from carving.folders import locked
from carving.labels import Labels

CONCEPTS = Path(__file__).with_name("ucm_concepts.txt")
NEW_CONCEPTS = 5
SEEDS = (0, 1, 2)
FOLDS = 5


def complete_splits(ucm_dir: Path) -> dict[str, LabelledImages]:
    """The benchmark's images with all their labels, less any training image that test has a copy of."""
    complete = ucmerced.read_ucmerced(ucm_dir)
    order, _ = ucmerced.draw_split(complete)
    train, val, test = map(complete.take, np.split(order, [ucmerced.TRAIN_END, ucmerced.VAL_END]))
    ours, theirs = (read_pictures(one.images, (THUMBNAIL, THUMBNAIL), Unreadable()) for one in (train, test))
    return {"train": train.take(ours[0][ours[1].find_in(theirs[1]) < 0]), "val": val, "test": test}


def training_labels(captions: Path, train: LabelledImages, concepts: list[Concept]) -> dict[str, TextLabels]:
    """By the name of each annotator. The ceiling's text is the list of an image's true labels."""
    images = {image.stem: image for image in train.images}
    texts = [
        ImageText(images[one.image.stem], one.text)
        for one in read_texts(captions)
        if one.image.stem in images
    ]
    if not texts:
        raise CarveError(f"{captions} names none of the training images, such as {train.images[0].name}.")
    bare = [Concept(concept.name) for concept in concepts]
    truth = [ImageText(image, label) for image, labels in train for label in labels]
    return {
        "captions": label_by_text(texts, bare),
        "synonyms": label_by_text(texts, concepts),
        "all-labels": label_by_text(truth, bare),
    }


def without_new_concepts(truth: Labels, seed: int) -> Labels:
    known = np.random.default_rng(seed).permutation(truth.yes.shape[1]) >= NEW_CONCEPTS
    return Labels(truth.names, truth.cells * known)


def on_test(annotator: AnnotatorFolder, val: Scored, test: Scored, seed: int) -> dict[str, Measures]:
    """The rules are tuned again with this seed's new concepts. Nothing else is random."""
    known = without_new_concepts(val.truth, seed)
    rules = tune_rules(val.logits, known, annotator.record.inputs.normalisation)
    return {BASELINE: measure_baseline(annotator, known, test.truth), **measure_rules(rules, test)}


def cross_validated(annotator: AnnotatorFolder, val: Scored, seed: int) -> dict[str, Measures]:
    """Each development image is judged, on all concepts, by rules that were tuned on the other folds."""
    known = without_new_concepts(val.truth, seed)
    folds = np.random.default_rng(seed).permutation(len(val.logits)) % FOLDS
    scores = {name: np.zeros_like(val.logits) for name in RULES}
    said = {name: np.zeros_like(known.yes) for name in RULES}
    for held in (folds == fold for fold in range(FOLDS)):
        others = known[~held]
        for name, rule in tune_rules(
            val.logits[~held], others, annotator.record.inputs.normalisation
        ).items():
            scores[name][held] = rule.scaling(val.logits[held])
            said[name][held] = rule.decide(scores[name][held])
    return {name: measure(scores[name], said[name], val.truth) for name in RULES}


def table_rows(source: str, draws: list[dict[str, Measures]]) -> Iterator[list[str]]:
    for rule in draws[0]:
        percent = 100 * np.array([astuple(draw[rule]) for draw in draws])
        yield [f"{source}, {rule}", *(f"{one.mean():.1f} +- {one.std(ddof=1):.1f}" for one in percent.T)]


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ucm_dir", type=Path, metavar="UCM_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets a folder per annotator")
    parser.add_argument("--captions", type=Path, help="(default: captions.csv in UCM_DIR)")
    add_model_options(parser)
    arguments = parser.parse_args(words)
    splits, concepts = complete_splits(arguments.ucm_dir), read_concepts(CONCEPTS)
    names = [concept.name for concept in concepts]
    val, test = (samples_of(splits[split], names, split) for split in ("val", "test"))
    development = LabelledImages(val.images, without_new_concepts(val.labels, SEEDS[0]))
    captions = arguments.captions or ucmerced.find(arguments.ucm_dir, "captions.csv")
    val_table = [[f"development, {FOLDS} folds", *MEASURE_NAMES]]
    test_table = [[f"test, {len(test.images)} images", *MEASURE_NAMES]]
    chosen = model_keywords(arguments)
    options = AnnotatorOptions(
        **{one.name: chosen[one.name] for one in fields(AnnotatorOptions) if one.name in chosen}
    )
    with ScoringEngine(arguments.engine) as engine:
        backbone = open_features(chosen.get("backbone", DEFAULT_BACKBONE), engine)
        for source, texts in training_labels(captions, splits["train"], concepts).items():
            out = arguments.out / source
            print(f"\n{out}")
            print_table([("concept", "images"), *texts.mentions().items()])
            annotator = train_annotator(texts, development, backbone, out, options)
            scored_val, scored_test = (
                Scored(logits_of(annotator, backbone, split.images), split.labels) for split in (val, test)
            )
            with locked(out):
                write_scored(out, TEST, scored_test)
            val_table += table_rows(source, [cross_validated(annotator, scored_val, seed) for seed in SEEDS])
            test_table += table_rows(
                source, [on_test(annotator, scored_val, scored_test, seed) for seed in SEEDS]
            )
    for table in (val_table, test_table):
        print()
        print_table(table)
    print(
        f"\nIn percent: mean +- standard deviation over {len(SEEDS)} draws of the {NEW_CONCEPTS} new "
        f"concepts.\nThe annotators in {arguments.out} have the first draw's thresholds."
    )


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

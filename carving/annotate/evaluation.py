"""Scoring an annotator's rules on images whose truth is known, and annotating concept lists."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.annotate import webupv
from carving.annotate.folder import DEVELOPMENT, TEST, AnnotatorFolder, Scored, write_scored
from carving.annotate.identities import small_pictures
from carving.annotate.measures import Measures, measure
from carving.annotate.regression import all_logits
from carving.annotate.rules import Rule, best_threshold
from carving.annotate.samples import ListedLine
from carving.arrays import Floats
from carving.backbones.base import Backbone
from carving.backbones.features import centre_features
from carving.data.images import Unreadable
from carving.data.labelled import LabelledImages
from carving.errors import CarveError
from carving.folders import locked
from carving.labels import Labels
from carving.models.folder import TRAINED_ON, not_among
from carving.outputs import Output

log = logging.getLogger(__name__)

BASELINE = "frequency"


@dataclass(frozen=True)
class AnnotatorSummary:
    rule: str  # the one that `carve predict` uses
    mentions: dict[str, int]  # each concept's training images
    images: int
    dropped: int  # for a text that mentions no concept
    samples: int  # that were measured
    concepts: int  # that those were judged on
    rules: dict[str, Measures]  # and the frequency baseline
    others: int  # images with no concept that it also learnt from
    silent: list[str]  # concepts that it never tags


def summarise(annotator: AnnotatorFolder, scored: Scored | None) -> AnnotatorSummary:
    record = annotator.record
    return AnnotatorSummary(
        record.inputs.rule,
        dict(zip(annotator.names, record.mentions, strict=True)),
        record.images,
        record.dropped,
        samples=len(scored.logits) if scored else 0,
        concepts=int(scored.truth.known.any(axis=0).sum()) if scored else 0,
        rules=measure_annotator(annotator, scored) if scored else {},
        others=record.others,
        silent=annotator.silent,
    )


def score_test_set(annotator: AnnotatorFolder, backbone: Backbone, samples: LabelledImages) -> Scored:
    """Without the images that it was trained on. Also saves the scores, for the report."""
    if trained := annotator.seen().get("train"):
        rows, pictures = small_pictures(samples.images, unreadable := Unreadable(), samples.origin)
        unreadable.refuse()
        fresh = rows[not_among(pictures, trained, TRAINED_ON, "sample")]
        if not len(fresh):
            raise CarveError(
                f"{annotator.path} was trained on every one of these images. Score it on others."
            )
        samples = samples.take(fresh)
    scored = Scored(logits_of(annotator, backbone, samples.images), samples.labels)
    try:
        with locked(annotator.path):
            write_scored(annotator.path, TEST, scored)
    except (OSError, CarveError):  # somebody else's annotator, or one in use, can still be scored
        log.warning("These scores cannot be saved in %s, so its report will lack them.", annotator.path)
    return scored


def logits_of(annotator: AnnotatorFolder, backbone: Backbone, images: Sequence[Path]) -> Floats:
    unreadable = Unreadable()
    _, features = centre_features(backbone, images, unreadable)
    unreadable.refuse()
    return all_logits(annotator.regression(), features)


def measure_rules(rules: Mapping[str, Rule], scored: Scored) -> dict[str, Measures]:
    scores = {name: rule.scaling(scored.logits) for name, rule in rules.items()}
    return {
        name: measure(scores[name], rule.decide(scores[name]), scored.truth) for name, rule in rules.items()
    }


def measure_baseline(annotator: AnnotatorFolder, development: Labels, truth: Labels) -> Measures:
    """Never looks at an image. A concept scores its share of the development set or, if new, of the texts."""
    judged = development.known.sum(axis=0)
    in_texts = np.array(annotator.record.mentions) / annotator.record.images
    shares = np.where(judged, development.yes.sum(axis=0) / judged.clip(1), in_texts).astype(np.float32)
    threshold = best_threshold(np.broadcast_to(shares, development.yes.shape), development)
    scores = np.broadcast_to(shares, truth.yes.shape)
    return measure(scores, scores >= np.float32(threshold), truth)


def measure_annotator(annotator: AnnotatorFolder, scored: Scored) -> dict[str, Measures]:
    development = annotator.scored(DEVELOPMENT)
    baseline = {BASELINE: measure_baseline(annotator, development.truth, scored.truth)} if development else {}
    return baseline | measure_rules(annotator.record.rules, scored)


def submit(
    annotator: AnnotatorFolder, backbone: Backbone, rule: Rule, lines: Sequence[ListedLine], out: Output
) -> None:
    scores = rule.scaling(logits_of(annotator, backbone, [line.image for line in lines]))
    rows = zip(lines, scores, rule.decide(scores), strict=True)
    webupv.write_submission(
        out, ((line.image_id, row[line.columns], decided[line.columns]) for line, row, decided in rows)
    )

"""Scoring an annotator's rules on images whose truth is known, and annotating concept lists."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.annotate import webupv
from carving.annotate.folder import DEVELOPMENT, TEST, AnnotatorFolder, Scored, write_scored
from carving.annotate.image_features import ImageFeatures
from carving.annotate.measures import Measures, Truth, measure
from carving.annotate.rules import Rule, best_threshold
from carving.annotate.samples import ListedLine, Samples
from carving.arrays import Floats
from carving.backbones import Backbone
from carving.errors import CarveError
from carving.folders import locked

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


def summarise(annotator: AnnotatorFolder, scored: Scored | None) -> AnnotatorSummary:
    record = annotator.record
    return AnnotatorSummary(
        record.inputs.rule,
        dict(zip(annotator.names, record.mentions, strict=True)),
        record.images,
        record.dropped,
        samples=len(scored.logits) if scored else 0,
        concepts=int(scored.truth.judged.any(axis=0).sum()) if scored else 0,
        rules=measure_annotator(annotator, scored) if scored else {},
    )


def score_test_set(annotator: AnnotatorFolder, backbone: Backbone, samples: Samples) -> Scored:
    """Also saves the scores, for the report."""
    scored = Scored(logits_of(annotator, backbone, samples.images), samples.truth)
    try:
        with locked(annotator.path):
            write_scored(annotator.path, TEST, scored)
    except (OSError, CarveError):  # somebody else's annotator, or one in use, can still be scored
        log.warning("These scores cannot be saved in %s, so its report will lack them.", annotator.path)
    return scored


def logits_of(annotator: AnnotatorFolder, backbone: Backbone, images: Sequence[Path]) -> Floats:
    return annotator.regression().all_logits(ImageFeatures(backbone).of_all(images))


def measure_rules(rules: Mapping[str, Rule], scored: Scored) -> dict[str, Measures]:
    scores = {name: rule.scaling(scored.logits) for name, rule in rules.items()}
    return {
        name: measure(scores[name], rule.decide(scores[name]), scored.truth) for name, rule in rules.items()
    }


def measure_baseline(annotator: AnnotatorFolder, development: Truth, truth: Truth) -> Measures:
    """Never looks at an image. A concept scores its share of the development set or, if new, of the texts."""
    judged = development.judged.sum(axis=0)
    in_texts = np.array(annotator.record.mentions) / annotator.record.images
    shares = np.where(judged, development.present.sum(axis=0) / judged.clip(1), in_texts).astype(np.float32)
    threshold = best_threshold(np.broadcast_to(shares, development.present.shape), development)
    scores = np.broadcast_to(shares, truth.present.shape)
    return measure(scores, scores >= np.float32(threshold), truth)


def measure_annotator(annotator: AnnotatorFolder, scored: Scored) -> dict[str, Measures]:
    development = annotator.scored(DEVELOPMENT)
    baseline = {BASELINE: measure_baseline(annotator, development.truth, scored.truth)} if development else {}
    return baseline | measure_rules(annotator.record.rules, scored)


def submit(
    annotator: AnnotatorFolder, backbone: Backbone, rule: Rule, lines: Sequence[ListedLine], path: Path
) -> None:
    scores = rule.scaling(logits_of(annotator, backbone, [line.image for line in lines]))
    rows = zip(lines, scores, rule.decide(scores), strict=True)
    webupv.write_submission(
        path, ((line.image_id, row[line.columns], decided[line.columns]) for line, row, decided in rows)
    )

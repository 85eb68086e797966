"""Scoring an annotator's rules on images whose truth is known, and annotating concept lists."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from carving.annotate import webupv
from carving.annotate.folder import DEVELOPMENT, AnnotatorFolder, Scored
from carving.annotate.image_features import ImageFeatures
from carving.annotate.measures import Measures, Truth, measure
from carving.annotate.samples import ListedLine
from carving.annotate.thresholds import Rule, best_threshold
from carving.arrays import Floats
from carving.models.backbones import Backbone

BASELINE = "frequency"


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

"""Scores for multi-label predictions. `scores` and `truth` are (images, attributes).

A tie never helps: precision at K takes the expected value over all orders of the tied attributes, average
precision treats tied images as one threshold, and a tied label gets the worst of the tied ranks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from carving.arrays import Floats, Labels


@dataclass(frozen=True)
class AttributeScores:
    """NaN marks a score that is undefined: an attribute never picked, or never present."""

    name: str
    positives: int
    precision_at_k: float  # of the images with this attribute among their top K, the share that have it
    recall_at_k: float
    average_precision: float


@dataclass(frozen=True)
class Scores:
    images: int
    images_without_labels: int  # K = 0: left out of precision at K, negatives in average precision
    precision_at_k: float  # hits / K, averaged over images
    pooled_precision_at_k: float  # all hits / all K
    map: float  # over the attributes that some image has
    attributes: list[AttributeScores]


def top_k_share(scores: Floats, k: np.ndarray) -> Floats:
    """The chance that each attribute is among its image's top `k[image]`: 0 or 1, except in a tie."""
    descending = np.sort(scores, axis=1)[:, ::-1]
    cut = np.take_along_axis(descending, np.maximum(k - 1, 0)[:, None], axis=1)  # (images, 1)
    above, tied = scores > cut, scores == cut
    places_left = k - above.sum(axis=1)
    share: Floats = above + tied * (places_left / tied.sum(axis=1))[:, None]
    return share


def average_precision(scores: Floats, truth: Labels) -> float:
    """For one attribute: the mean, over its positives, of the precision at that positive's score."""
    positives = np.sort(scores[truth])
    if not positives.size:
        return np.nan
    retrieved = scores.size - np.searchsorted(np.sort(scores), positives)
    relevant = positives.size - np.searchsorted(positives, positives)
    return float(np.mean(relevant / retrieved))


def mean_label_rank(scores: Floats, given: Labels) -> float:
    """The mean rank of the given labels among their image's attributes; 1 is best.

    It needs no negative labels, so it can score a val set that has one label per image.
    """
    images, attributes = np.nonzero(given)
    return float((scores[images] >= scores[images, attributes][:, None]).sum(axis=1).mean())


def score(scores: Floats, truth: Labels, names: Sequence[str]) -> Scores:
    """The paper's precision at K, where K is the image's number of true attributes, and mAP."""
    k = truth.sum(axis=1)
    picked = top_k_share(scores, k)
    hits = picked * truth
    attributes = [
        AttributeScores(
            name=name,
            positives=int(truth[:, column].sum()),
            precision_at_k=_ratio(hits[:, column].sum(), picked[:, column].sum()),
            recall_at_k=_ratio(hits[:, column].sum(), truth[:, column].sum()),
            average_precision=average_precision(scores[:, column], truth[:, column]),
        )
        for column, name in enumerate(names)
    ]
    present = [attribute.average_precision for attribute in attributes if attribute.positives]
    labelled = k > 0
    return Scores(
        images=len(truth),
        images_without_labels=int((~labelled).sum()),
        precision_at_k=_ratio((hits.sum(axis=1)[labelled] / k[labelled]).sum(), labelled.sum()),
        pooled_precision_at_k=_ratio(hits.sum(), k.sum()),
        map=_ratio(sum(present), len(present)),
        attributes=attributes,
    )


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan

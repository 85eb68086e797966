"""From scores to yes or no.

A net that saw one of an image's K labels scores a true attribute near 1 / K, so 0.5 is no threshold. But the
labels given to held-out images are a fair sample of the true ones. Their mean score is the level that
"present" has for each attribute, and half of it is the threshold (after Elkan and Noto, KDD 2008).
"""

from collections.abc import Sequence

import numpy as np

from carving.arrays import Floats, Labels

PRIOR_IMAGES = 10  # an attribute's level starts from the mean over all attributes, worth this many images
SHARES = np.linspace(0.05, 1, 20)  # of the level, to try on fully labelled images
ENOUGH_POSITIVES = 50  # for an attribute to have a share of its own


def decide(scores: Floats, thresholds: Sequence[float]) -> Labels:
    return scores >= np.asarray(thresholds, np.float32)


def weak_thresholds(scores: Floats, given: Labels) -> list[float]:
    """From held-out images with some of their labels. It reads no negative."""
    return [float(level / 2) for level in _levels(scores, given)]


def labelled_thresholds(scores: Floats, truth: Labels) -> list[float]:
    """From held-out images with all their labels: the share of the level that gives the best F1."""
    levels = _levels(scores, truth)
    said = (scores >= share * levels for share in SHARES)
    counts = np.array([[2 * (one & truth).sum(axis=0), one.sum(axis=0) + truth.sum(axis=0)] for one in said])
    right, tried = counts[:, 0], counts[:, 1]  # (shares, attributes); F1 is their ratio
    shared = (right.sum(axis=1) / tried.sum(axis=1)).argmax()
    own = (right / np.maximum(tried, 1)).argmax(axis=0)
    return list(map(float, levels * SHARES[np.where(truth.sum(axis=0) >= ENOUGH_POSITIVES, own, shared)]))


def _levels(scores: Floats, positives: Labels) -> Floats:
    overall = scores[positives].mean()
    levels: Floats = ((scores * positives).sum(axis=0) + PRIOR_IMAGES * overall) / (
        positives.sum(axis=0) + PRIOR_IMAGES
    )
    return levels

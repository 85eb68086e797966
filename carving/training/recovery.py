"""How well scores find the hidden positives: the true labels of training images that were not given."""

from dataclasses import dataclass

import numpy as np

from carving.arrays import Floats, Labels
from carving.metrics import average_precision


@dataclass(frozen=True)
class Recovery:
    """Means over the attributes that have both a hidden positive and a negative."""

    auc: float  # chance is 0.5
    mean_ap: float
    chance_ap: float  # what equal scores get: the share of positives among the labels not given


def recovery(scores: Floats, given: Labels, truth: Labels) -> Recovery | None:
    """All are (rows, attributes). None if nothing is hidden."""
    measured = []
    for column in range(given.shape[1]):
        unknown = ~given[:, column]
        values, hidden = scores[:, column][unknown], truth[:, column][unknown]
        if hidden.any() and not hidden.all():
            measured.append((_auc(values, hidden), average_precision(values, hidden), hidden.mean()))
    return Recovery(*map(float, np.mean(measured, axis=0))) if measured else None


def _auc(scores: Floats, truth: Labels) -> float:
    """The chance that a positive outscores a negative; a tie counts half."""
    negatives, positives = np.sort(scores[~truth]), np.sort(scores[truth])
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / (2 * negatives.size))

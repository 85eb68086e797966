"""ImageCLEF's three measures. Arrays are (samples, concepts), and 0 / 0 counts as 0.

A concept that is not on a sample's list is unknown, and does not count.
"""

from dataclasses import dataclass

import numpy as np

from carving.arrays import Floats, Mask
from carving.labels import Labels

BY_CONCEPT, BY_SAMPLE = 0, 1  # the axis to sum over
MEASURE_NAMES = ("MF-samples", "MF-concepts", "MAP-samples", "precision", "recall")  # the fields of Measures


@dataclass(frozen=True)
class Rates:
    """For each sample, or for each concept."""

    precision: Floats
    recall: Floats
    f: Floats


@dataclass(frozen=True)
class Measures:
    mf_samples: float
    mf_concepts: float
    map_samples: float
    precision: float  # these two are means over the samples
    recall: float


def rates(decisions: Mask, truth: Labels, axis: int) -> Rates:
    said = (decisions & truth.known).sum(axis)
    hits, present = (decisions & truth.yes).sum(axis), truth.yes.sum(axis)
    return Rates(hits / said.clip(1), hits / present.clip(1), 2 * hits / (said + present).clip(1))


def mean_f(decisions: Mask, truth: Labels) -> tuple[float, float]:
    """MF-samples, and MF-concepts over the concepts that are on some list."""
    by_concept = rates(decisions, truth, BY_CONCEPT).f[truth.known.any(axis=0)]
    return float(rates(decisions, truth, BY_SAMPLE).f.mean()), float(by_concept.mean())


def map_samples(scores: Floats, truth: Labels) -> float:
    lines = zip(scores, truth.yes, truth.known, strict=True)
    return float(
        np.mean([_average_precision(row[judged], present[judged]) for row, present, judged in lines])
    )


def _average_precision(scores: Floats, present: Mask) -> float:
    """The organisers break ties at random. This is the mean over all the orders that they might draw."""
    _, group, tied = np.unique(-scores, return_inverse=True, return_counts=True)
    true = np.bincount(group, present)
    # For each rank: the size of its tie, the true concepts in it, and all and the true concepts above it.
    size, within, above, true_above = np.repeat(
        [tied, true, tied.cumsum() - tied, true.cumsum() - true], tied, axis=1
    )
    rank = np.arange(1, len(scores) + 1)
    hits_if_true = true_above + 1 + (rank - above - 1) * (within - 1) / (size - 1).clip(1)
    return float((within / size * hits_if_true / rank).sum() / max(present.sum(), 1))


def measure(scores: Floats, decisions: Mask, truth: Labels) -> Measures:
    by_sample = rates(decisions, truth, BY_SAMPLE)
    return Measures(
        *mean_f(decisions, truth),
        map_samples(scores, truth),
        float(by_sample.precision.mean()),
        float(by_sample.recall.mean()),
    )

"""What a net is trained on before any carving."""

import numpy as np

from carving.arrays import Floats, Labels

PRESENT = 0.95
UNKNOWN = 0.05

# The field's defaults were tuned on about 20 attributes. More attributes do not mean more positives per
# image, so whatever stands for the chance that an unknown label is positive shrinks beyond that.
TUNED_ATTRIBUTES = 20


def dilution(attributes: int) -> float:
    return min(1, TUNED_ATTRIBUTES / attributes)


def soft_targets(given: Labels) -> Floats:
    """(rows, attributes), for the sigmoid loss: the paper's p_r in equation 3."""
    return np.where(given, PRESENT, UNKNOWN).astype(np.float32)


def class_indices(given: Labels) -> Floats:
    """(rows,), for the softmax loss. It takes one label, so a row with several gets one at random."""
    lots = np.random.default_rng(0).random(given.shape)
    indices: Floats = np.where(given, lots, -1).argmax(axis=1).astype(np.float32)
    return indices


def hard_targets(given: Labels) -> Floats:
    """Assume negative (Cole et al., CVPR 2021): 1 and 0."""
    return given.astype(np.float32)


def smoothed_targets(given: Labels) -> Floats:
    """Assume negative with label smoothing (the same paper): 0.9 and a diluted 0.1."""
    return np.where(given, 0.9, 0.1 * dilution(given.shape[1])).astype(np.float32)

"""What a net is trained on before any carving."""

import numpy as np

from carving.arrays import Floats
from carving.labels import Labels

PRESENT = 0.95
NOT_GIVEN = 0.05
ABSENT = 0.0  # a known no
NO_CLASS = -1  # the ignore_label of the softmax loss
UNLABELLED = -2  # that of the others, for a row of which nothing is known

# The field's defaults were tuned on about 20 attributes. More attributes do not mean more positives per
# image, so whatever stands for the chance that an unknown label is positive shrinks beyond that.
TUNED_ATTRIBUTES = 20


def dilution(attributes: int) -> float:
    return min(1, TUNED_ATTRIBUTES / attributes)


def with_known(guesses: Floats | float, given: Labels, present: float = PRESENT) -> Floats:
    """(rows, attributes). A method decides only the unknown cells."""
    return np.where(given.yes, present, np.where(given.no, ABSENT, guesses)).astype(np.float32)


def soft_targets(given: Labels) -> Floats:
    """For the sigmoid loss: the paper's p_r in equation 3."""
    return with_known(NOT_GIVEN, given)


def hard_targets(given: Labels) -> Floats:
    """Assume negative (Cole et al., CVPR 2021): 1 and 0."""
    return with_known(0, given, present=1)


def smoothed_targets(given: Labels) -> Floats:
    """Assume negative with label smoothing (the same paper): 0.9 and a diluted 0.1."""
    return with_known(0.1 * dilution(len(given.names)), given, present=0.9)


def three_valued_targets(given: Labels) -> Floats:
    """For the losses that tell a no from an unknown themselves: 1, -1 and 0."""
    return given.cells.astype(np.float32)


def class_indices(given: Labels, none_class: bool = False) -> Floats:
    """(rows,), for the softmax loss. It takes one label, so a row with several gets one at random.

    With `none_class`, the net has one more output, for the images that have no attribute.
    """
    lots = np.random.default_rng(0).random(given.cells.shape)
    otherwise = np.where(given.empty_rows & none_class, len(given.names), NO_CLASS)
    return np.where(given.yes.any(axis=1), np.where(given.yes, lots, -1).argmax(axis=1), otherwise).astype(
        np.float32
    )

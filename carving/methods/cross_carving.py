"""Cross-carving: pseudo-labels from a teacher that has not seen the row's label.

    q[r, m]    the teacher's chance that row r would be given the label m       (teacher.py)
    c[r, m]    the chance of m among the rows that share r's given label
    e[r, m]    q^0.8 c^0.2 / sqrt(the row's largest q), over its mean at the given labels

    p[r, m]  = 0.95 for a yes, 0 for a no, and otherwise a rising function of e[r, m]

An image with K attributes is given each only once in K times. The two divisions undo that squeeze, for the
row and for the data set, so e is near 1 for a true attribute and near 0 for others.
"""

import numpy as np
from scipy.special import expit

from carving.arrays import Floats
from carving.labels import Labels
from carving.methods.targets import PRESENT, with_known
from carving.methods.teacher import Teacher

CO_OCCURRENCE_WEIGHT = 0.2
LEAST_SHARE = 0.02  # of an even share: the teacher's noise goes below zero
MIDPOINT, STEEPNESS = 0.7, 5


def pseudo_labels(teacher: Teacher, given: Labels) -> Floats:
    yes = given.yes
    q = np.maximum(teacher.left_out(yes), LEAST_SHARE / yes.shape[1])
    labels = yes / np.maximum(yes.sum(axis=1, keepdims=True), 1).astype(np.float32)
    pairs = labels.T @ q  # (attributes, attributes)
    pairs += pairs.T
    c = labels @ (pairs / np.maximum(pairs.sum(axis=1, keepdims=True), 1e-12))
    c[~yes.any(axis=1)] = labels.mean(axis=0)
    e = q ** (1 - CO_OCCURRENCE_WEIGHT) * c**CO_OCCURRENCE_WEIGHT / np.sqrt(q.max(axis=1, keepdims=True))
    e /= e[yes].mean()
    floor = expit(-STEEPNESS * MIDPOINT)  # so that no evidence means 0
    p = PRESENT * (expit(STEEPNESS * (e - MIDPOINT)) - floor) / (1 - floor)
    return with_known(p, given)


def likelihoods(teacher: Teacher, given: Labels) -> Floats:
    """From 0 to 1: what the other rows' pseudo-labels say of each row. That averages their noise away."""
    scores: Floats = expit(6 * (teacher.left_out(pseudo_labels(teacher, given)) - 0.5))
    return scores

"""From the chance that a text mentions a concept to the chance that the image shows it.

Texts leave out much of what they show, and more of some concepts than of others. So each concept's logit z
gets a line of its own, fitted on the development set:

    P(present) = sigmoid((a + a_c) z + b + b_c)

The concept's own a_c and b_c are drawn towards 0. One with few examples thus stays near the shared line, and
one that the development set lacks takes that line.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from carving.arrays import Floats
from carving.labels import Labels

# The standard deviations of the Gaussian priors, on (slope, offset).
SHARED_SPREAD = np.array([3.0, 10.0])
OWN_SPREAD = np.array([0.3, 1.0])
LOGIT_LIMIT = 30.0


def fit_lines(logits: Floats, truth: Labels) -> tuple[Floats, Floats]:
    """Each concept's slope and offset."""
    concepts = logits.shape[1]
    learnt = np.isfinite(logits).all(axis=0)  # else every text, or none, mentions it
    counted = truth.known & learnt
    column, z, present = np.nonzero(counted)[1], logits[counted], truth.yes[counted]

    def lines(draws: Floats) -> Floats:
        """(concepts, 2), from the shared and the own parameters in units of their priors."""
        pairs = draws.reshape(-1, 2)
        return np.asarray([1, 0] + pairs[0] * SHARED_SPREAD + pairs[1:] * OWN_SPREAD)

    def loss_and_gradient(draws: Floats) -> tuple[float, Floats]:
        slope, offset = lines(draws)[column].T
        odds = slope * z + offset
        errors = expit(odds) - present
        sums = np.column_stack([np.bincount(column, part, concepts) for part in (errors * z, errors)])
        gradient = np.vstack([sums.sum(axis=0) * SHARED_SPREAD, sums * OWN_SPREAD]).ravel()
        return (np.logaddexp(0, odds) - present * odds).sum() + draws @ draws / 2, gradient + draws

    found = minimize(loss_and_gradient, np.zeros(2 * concepts + 2), jac=True, method="L-BFGS-B")
    slopes, offsets = lines(found.x).T
    # A concept that was not learnt scores the same on every image: its share of the development set.
    share = truth.yes.sum(axis=0) / truth.known.sum(axis=0).clip(1)
    with np.errstate(divide="ignore"):
        constant = (np.log(share) - np.log1p(-share)).clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    return np.where(learnt, slopes, 0), np.where(learnt, offsets, constant)


def calibrated(logits: Floats, slopes: Floats, offsets: Floats) -> Floats:
    return np.asarray(expit(slopes * logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT) + offsets))

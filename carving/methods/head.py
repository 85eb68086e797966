"""Fitting a linear head. If it keeps the attributes' names inside, it learns only their correction.

    logit[r, m] = (a + a[m]) . o[r, m] + x[r] . W[m] + b[m]        o: the name's opinions;  x: the features

All attributes share a, so one with five examples still gets it. Decay draws a[m] and W to 0, and a faintly.
Where the names mean nothing, a goes to 0 too, and an ordinary linear head is left. Without names, o has no
entries.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from carving.arrays import Floats, Indices, Mask, Planes, plus_weighted, row_blocks, slopes_of
from carving.cores import on_free_cores
from carving.groups import NO_GROUPS, Groups
from carving.methods import SOFTMAX, Loss
from carving.methods.lbfgs import minimise
from carving.methods.targets import NO_CLASS

DECAY, OWN_DECAY, BIAS_DECAY = 0.1, 30.0, 0.1  # against the summed cost, so more rows outweigh them
SHARED_DECAY = 0.3  # on a. A handful of photos that the names tell apart would drive it to infinity.
NAMELESS_DECAY = 0.2  # in place of DECAY; it was better in cross-validation on objects and on attributes
PASSES, TOLERANCE = 160, 1e-6
SCHEDULE_STEPS = 4  # for a loss that changes over a run
BLOCK_CELLS = 2**19  # rows x attributes at a time, so that no temporary grows with the rows
AXES, AXIS_ROWS = 64, 8192  # how many of the features' principal axes are found, and on how many rows


@dataclass(frozen=True)
class HeadRows:
    """Some images as the head's formula takes them."""

    x: Floats  # (rows, features), with a mean of 0 and a mean square norm of 1
    opinions: Planes = ()

    def __getitem__(self, rows: Indices | Mask | slice) -> "HeadRows":
        return HeadRows(self.x[rows], [plane[rows] for plane in self.opinions])


Taught = tuple[HeadRows, Floats]  # with the loss's own targets


@dataclass(frozen=True)
class HeadWeights:
    features: Floats  # W: (features, attributes)
    opinions: Floats  # a + a[m]: (attributes, kinds)
    bias: Floats

    def logits(self, rows: HeadRows) -> Floats:
        """Export traces this on tensors."""
        return plus_weighted(rows.x @ self.features + self.bias, rows.opinions, self.opinions)


@on_free_cores()
def fit_head(
    parts: Sequence[Taught], attributes: int, loss: Loss, decay: float = DECAY, groups: Groups = NO_GROUPS
) -> tuple[HeadWeights, float]:
    """Also returns the cost per row. With `groups` the targets are chances, and each group is a softmax.

    A rare attribute bends the cost far less than a common one, and a few axes of the features bend it far
    more than the rest. The search is told both, which halves its passes. It cannot be for a loss in PyTorch.
    """
    size, first = max(BLOCK_CELLS // attributes, 1024), parts[0][0]  # fewer rows would slow the products
    blocks = [(part[one], targets[one]) for part, targets in parts for one in row_blocks(len(targets), size)]
    rows, features, kinds = sum(len(part.x) for part, _ in parts), first.x.shape[1], len(first.opinions)
    sizes = features * attributes, kinds, attributes * kinds, attributes  # W, a, a[m], b
    curvature = np.repeat(np.array([1 / 64, attributes, 1, 1 / 9], np.float32), sizes)
    point = np.repeat(np.array([0, 0, 0, -math.log(attributes)], np.float32), sizes)
    evened, variance = _evening(first.x, 0 if loss.function else AXES)

    def unpacked(point: Floats) -> tuple[HeadWeights, Floats]:
        weights, shared, own, bias = np.split(point, np.cumsum(sizes)[:-1])
        own = own.reshape(attributes, kinds)
        return HeadWeights(evened(weights.reshape(-1, attributes)), shared + own, bias), own

    def cost_and_gradient(point: Floats, progress: float) -> tuple[float, Floats]:
        head, own = unpacked(point)
        spread = groups.centred(head.bias)
        shared = head.opinions[0] - own[0]
        decayed = (head.features, decay), (shared, SHARED_DECAY), (own, OWN_DECAY), (spread, BIAS_DECAY)
        cost = sum(strength / 2 * float(np.square(part).sum()) for part, strength in decayed)
        by_feature = decay * head.features
        slopes, bends = np.zeros((2, attributes, kinds + 1))  # by each opinion's weight, and by the bias
        for block, targets in blocks:
            found, errors, bend = _cost_and_errors(loss, head.logits(block), targets, progress, groups)
            cost += found
            by_feature += block.x.T @ errors
            planes = [*block.opinions, np.ones((len(errors), 1), np.float32)]
            slopes += slopes_of(errors, planes)
            if bend is not None:
                bends += slopes_of(bend, list(map(np.square, planes)))
        if not loss.function:  # the search reads it at each step
            for_features = np.tile(variance * bends[:, -1] + decay, features)
            others = (
                bends[:, :-1].sum(axis=0) + SHARED_DECAY,
                bends[:, :-1] + OWN_DECAY,
                bends[:, -1] + BIAS_DECAY,
            )
            curvature[:] = np.concatenate([for_features, *others], axis=None) / rows
        gradient = [
            evened(by_feature),
            slopes[:, :-1].sum(axis=0) + SHARED_DECAY * shared,
            slopes[:, :-1] + OWN_DECAY * own,
            slopes[:, -1] + BIAS_DECAY * spread,
        ]
        return cost / rows, np.concatenate(gradient, axis=None, dtype=np.float32) / np.float32(rows)

    steps = SCHEDULE_STEPS if loss.function else 1
    for step in range(steps):
        search = minimise(point, curvature, TOLERANCE)
        trial = next(search)
        with suppress(StopIteration):
            for _ in range(PASSES // steps):
                trial = search.send(cost_and_gradient(trial, (step + 1) / steps))
    return unpacked(point)[0], cost_and_gradient(point, 1)[0]


def _evening(x: Floats, count: int) -> tuple[Callable[[Floats], Floats], float]:
    """A symmetric map of the weights, under which no axis of x varies much more than the rest; and the
    variance of those. The axes come from two power iterations (Halko et al., 2011)."""
    floor, x = 1 / max(len(x), 1), x[:: len(x) // AXIS_ROWS + 1]  # below the floor, decay is what counts
    if not (count := min(count, *x.shape)):
        return lambda weights: weights, floor
    axes: Floats = np.random.default_rng(0).standard_normal((x.shape[1], count), np.float32)
    for _ in range(2):
        axes = np.linalg.qr(x.T @ (x @ axes))[0]
    _, spreads, turn = np.linalg.svd(x @ axes, full_matrices=False)
    axes, variances = axes @ turn.T, spreads**2 / len(x) + floor
    shrinking = np.sqrt(variances[-1] / variances)[:, None] - 1
    return lambda weights: weights + axes @ (shrinking * (axes.T @ weights)), float(variances[-1])


def _cost_and_errors(
    loss: Loss, logits: Floats, targets: Floats, progress: float, groups: Groups
) -> tuple[float, Floats, Floats | None]:
    """The summed cost, its gradient by the logits and, where that is known, its second derivative."""
    p = None
    if loss.function:  # these are written in PyTorch, for the torch engine
        costs, errors = loss.with_gradient(logits, targets, progress)
    elif loss is SOFTMAX:  # the last class is "none of these", with a logit of 0
        log_p, counts = log_softmax(np.pad(logits, ((0, 0), (0, 1))), axis=1), (targets != NO_CLASS)[:, None]
        wanted = targets[:, None] == np.arange(log_p.shape[1])
        p = np.exp(log_p[:, :-1]) * counts
        costs, errors = -log_p[wanted], p - wanted[:, :-1]
    else:
        odds = np.exp(logits := logits.clip(-75, 75))
        totals = 1 + groups.totals(odds)
        p = odds / totals
        costs = np.log(totals[:, groups.one_of_each]).sum(axis=1) - np.vecdot(targets, logits)
        errors = p - targets
    # Subnormal numbers slow a matrix product down many times.
    errors = (errors * (abs(errors) > 1e-20)).astype(np.float32, copy=False)
    return float(costs.sum(dtype=np.float64)), errors, None if p is None else p * (1 - p)

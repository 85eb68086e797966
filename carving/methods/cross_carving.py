"""Cross-carving: the chance of each unknown label, from witnesses that have not seen the row's own label.

    logit[r, m] = (a + a[m]) . f[r, m] + b[m]        f: the witnesses    (witnesses.py)

The chance p that the image has the attribute is its sigmoid or, in a group, the softmax with "none". An image
with K attributes is given each only once in K times, so the weights are fitted to how the labels came about
(draws.py), which needs no guess at K. The pseudo-label is the chance given that draw: an image that was given
`dog` is a little less likely to also show a cat, or it might have been given that.

Labels fix the ratios of the chances, and hardly their level. Groups and answers fix that. Without them, a
prior says that each image's likeliest attribute is nearly certain.

Photos that nobody labelled may have no attribute. Their logits fall where labelled photos are scarce among
similar ones, by as much as the answers about them bear out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from carving.arrays import Floats, Indices, Mask, Planes, plus_weighted, row_blocks, slopes_of
from carving.groups import Groups, chances_of
from carving.labels import Labels
from carving.methods.draws import Draws
from carving.methods.leave_one_out import LeaveOneOut
from carving.methods.witnesses import NameOpinions, borrowed, nearby_answers, own_witnesses

OWN_DECAY, SHARED_DECAY = 30.0, 0.1  # on a[m] and on a
NAMELESS_DECAY = 0.004  # more decay on a, per row, without names: q alone is overconfident
FITTED_CELLS = 400_000  # rows x attributes; the weights are few, and training rows are shuffled
BLOCK_CELLS = 2**15  # at a time, so that the likelihood's temporaries stay in the cache
ITERATIONS = 80
SCARCE_BELOW, SCARCITY_LOGIT = 0.8, 6.0  # of the usual share of labelled photos; and the fall if it is 0


@dataclass(frozen=True)
class Recipe:
    borrows: bool  # whether the other attributes are witnesses
    level_prior: float  # the weight, for each row, of the log of its largest chance
    bias_decay: float  # on b[m] less the mean of its kind


# A net's responses were shaped by the very labels, so no witness is quite blind to them, and less is asked.
FOR_FROZEN_FEATURES, FOR_A_NET = Recipe(True, 0.2, 2.0), Recipe(False, 0, 0.1)


@dataclass(frozen=True)
class Chances:
    """(rows, attributes)"""

    before: Floats  # p: without the row's own labels
    after: Floats  # given those, so 1 and 0 where it has them


@dataclass(frozen=True)
class Predicted:
    """What no answer changes."""

    labelled: LeaveOneOut
    held_out: Floats  # (rows, attributes): its prediction of the stored labels
    everything: LeaveOneOut  # it learns from the unlabelled rows too, if there are many
    scarcity: Floats  # (rows,): for an unlabelled row, from 0 to 1 where no similar row has a label

    @classmethod
    def of(cls, labelled: LeaveOneOut, everything: LeaveOneOut | None, stored: Labels) -> "Predicted":
        has_label, scarcity = np.asarray(stored.yes.any(axis=1)), np.zeros(len(stored), np.float32)
        if everything:
            share = everything.left_out(has_label[:, None])[:, 0]
            usual = SCARCE_BELOW * max(share[has_label].mean(), has_label.mean())
            scarcity = (1 - share / usual).clip(0, 1) * stored.unknown.all(axis=1)
        return cls(labelled, labelled.left_out(stored.yes), everything or labelled, scarcity)


@dataclass(frozen=True)
class _Block:
    """Some rows."""

    witnesses: Planes
    offsets: Floats  # (rows, 1)
    draws: Draws
    prior: Floats  # (rows,)

    def logits(self, weights: Floats, bias: Floats) -> Floats:
        return plus_weighted(bias + self.offsets, self.witnesses, weights)


def chances(
    predicted: Predicted,
    given: Labels,
    stored: Labels,
    recipe: Recipe,
    groups: Groups,
    names: NameOpinions | None,
    by_name: Mask,
) -> Chances:
    """`stored` is `given` without the answers. `by_name` marks the attributes that only their names show."""
    drawn, answered = stored.yes & given.yes, given.cells != stored.cells
    # A row that has noes was labelled on purpose, so only one of its yeses counts as a random draw.
    draws = np.where(stored.no.any(axis=1), drawn.any(axis=1), drawn.sum(axis=1))
    # An attribute that was never drawn is rare, unless something else shows that it was only not on offer.
    unoffered = ~drawn.any(axis=0) & (by_name | given.yes.any(axis=0))
    held_out = predicted.held_out if np.array_equal(drawn, stored.yes) else predicted.labelled.left_out(drawn)
    witnesses = _witnesses(held_out.clip(0), drawn, unoffered, recipe, names)
    if answered.any():
        witnesses.append(nearby_answers(predicted.everything, given, answered))
    offsets = -SCARCITY_LOGIT * predicted.scarcity[:, None]
    if predicted.scarcity.any():
        witnesses.append(offsets / 4)

    prior, size = np.float32(recipe.level_prior) * (draws > 0), BLOCK_CELLS // drawn.shape[1] + 1

    def block_of(rows: Indices | slice) -> _Block:
        likelihood = Draws(given[rows], draws[rows], ~unoffered, groups)
        return _Block([plane[rows] for plane in witnesses], offsets[rows], likelihood, prior[rows])

    # Answered rows come first, since they are few and say the most. Rows without any label say nothing.
    fitted, order = (
        max(FITTED_CELLS // drawn.shape[1], 2048),
        np.argsort(~answered.any(axis=1), kind="stable"),
    )
    rows = np.sort(order[given[order].known.any(axis=1)][:fitted])
    decay = SHARED_DECAY + (0 if names else NAMELESS_DECAY * len(rows))
    blocks = [block_of(rows[part]) for part in row_blocks(len(rows), size)]
    weights, bias = _fit(blocks, drawn.shape[1], len(witnesses), groups, decay, recipe)
    before, after = np.empty((2, *drawn.shape), np.float32)
    for part in row_blocks(len(given), size):
        logits = (block := block_of(part)).logits(weights, bias)
        before[part], after[part] = chances_of(logits, groups.members), block.draws(logits)[2]
    if names:
        np.minimum(after, names.chances, out=after, where=by_name & ~given.known.any(axis=0))
    settled = groups.settled(given)
    np.copyto(after, settled.yes, where=settled.known)
    return Chances(before, after)


def _witnesses(
    q: Floats, drawn: Mask, unoffered: Mask, recipe: Recipe, names: NameOpinions | None
) -> list[Floats]:
    """All but the answers."""
    others = borrowed(q, drawn, names) if recipe.borrows and drawn.any() else []
    if names and drawn.any():
        q[:, unoffered] = names.chances[:, unoffered] * q[drawn].mean()
    return [*own_witnesses(q), *(names.opinions if names else []), *others]


def _fit(
    blocks: Sequence[_Block], attributes: int, kinds: int, groups: Groups, decay: float, recipe: Recipe
) -> tuple[Floats, Floats]:
    """a + a[m], and b[m]."""
    rows = max(sum(len(block.prior) for block in blocks), 1)
    shared_step, bias_step = attributes**-0.5, 3.0  # so that one step of the search moves all alike

    def unpacked(point: Floats) -> tuple[Floats, Floats, Floats]:
        shared, own, bias = np.split(point.astype(np.float32), [kinds, kinds * (1 + attributes)])
        return shared_step * shared, own.reshape(attributes, kinds), bias_step * bias - math.log(attributes)

    def cost_and_gradient(point: Floats) -> tuple[float, Floats]:
        shared, own, bias = unpacked(point)
        weights, spread = np.asfortranarray(shared + own), groups.centred(bias)
        cost = float(OWN_DECAY * np.square(own).sum() + decay * shared @ shared) / 2
        cost += float(recipe.bias_decay * spread @ spread) / 2
        by_weight, by_bias = np.zeros(own.shape), np.zeros(attributes)
        for block in blocks:
            found, errors, _ = block.draws(logits := block.logits(weights, bias))
            if block.prior.any():
                doubt, slopes = _doubt_of_the_likeliest(logits, groups, block.draws.in_draw)
                found, errors = found + float(block.prior @ doubt), errors + block.prior[:, None] * slopes
            cost += found
            by_weight += slopes_of(errors, block.witnesses)
            by_bias += errors.sum(axis=0)
        gradient = [
            shared_step * (by_weight.sum(axis=0) + decay * shared),
            (by_weight + OWN_DECAY * own).ravel(),
            bias_step * (by_bias + recipe.bias_decay * spread),
        ]
        return cost / rows, np.concatenate(gradient, dtype=np.float64) / rows

    start = np.zeros(kinds * (1 + attributes) + attributes)
    found = minimize(
        cost_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS, "ftol": 1e-6}
    )
    shared, own, bias = unpacked(found.x)
    return shared + own, bias


def _doubt_of_the_likeliest(logits: Floats, groups: Groups, in_draw: Mask) -> tuple[Floats, Floats]:
    """Minus the log of each row's largest chance, and its gradient. Nothing would hold down the chance of an
    attribute outside the draw, so those do not count."""
    p = chances_of(logits, groups.members)
    is_top = (np.arange(p.shape[1]) == (p * in_draw).argmax(axis=1)[:, None]).astype(p.dtype)
    return -np.log(np.vecdot(p, is_top)), p * groups.totals(is_top) - is_top

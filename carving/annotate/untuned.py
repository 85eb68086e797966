"""An annotator with no development set: its rule is fitted to the texts of held-out photos.

The regression gives the chance p that a text mentions a concept. Held-out photos whose text does are a fair
sample of those that show it, so their mean p is the level of "present" (Elkan and Noto, KDD 2008). The score

    sigmoid(z - logit(SHARE * level))

of the logit z passes 0.5 at a share of that level. A concept whose held-out mentions do not stand out from
the other photos has no such level: it keeps p as its score, and gets no tags.
"""

import math

import numpy as np
from scipy.special import expit, logit

from carving.annotate.calibration import LOGIT_LIMIT
from carving.annotate.others import MENTIONED, NONE, UNMENTIONED
from carving.annotate.regression import Examples
from carving.annotate.rules import Rule, Scaling
from carving.arrays import Floats, Indices, Mask
from carving.models.decide import NEVER
from carving.models.head import Head

REPEATED_CELLS = 20_000_000  # rows x concepts, at most, once rows are repeated
FOLDS = 5
ENOUGH_HELD_OUT = 50_000  # rows; a large collection needs only one fold for that
SHARE = 0.3
PRIOR_MENTIONS = 30  # a concept's level starts from the mean over all concepts, worth this many mentions
# A photo without a label often shows a concept. So together, those with one weigh at least this much more.
LABELLED_WEIGHT = 8
# (mentions, standard errors). Mentions at random pass about once in 100. That takes more than the normal
# distribution's 2.33, since the folds have learnt from each other.
NEEDED = (10, 30), (2.33, 3.0)
FEWEST_RIVALS = 10


def fit_untuned(
    examples: Examples, kinds: Indices, families: Indices, stands_for: float, decay: float
) -> tuple[Head, Rule]:
    """`kinds` and `stands_for` are as in others.py, and similar pictures share a number in `families`."""
    mentions, labelled = examples.labels.yes, kinds <= NONE
    wanted = math.ceil(LABELLED_WEIGHT * (~labelled).sum() / labelled.sum())
    repeats = max(1, min(wanted, REPEATED_CELLS // mentions.size))

    def fit(used: Mask) -> Head:
        """A row's weight is how often it is listed."""
        rows = [np.flatnonzero(used), np.tile(np.flatnonzero(used & labelled), repeats - 1)]
        return examples.fit(np.concatenate(rows), decay * repeats)

    folds = folds_of(mentions, families)
    logits, held = np.zeros(mentions.shape, np.float32), np.zeros(len(kinds), bool)
    for fold in (folds == number for number in range(FOLDS)):
        if fold.any() and not fold.all() and held.sum() < ENOUGH_HELD_OUT:
            logits[fold] = examples.logits(fit(~fold), np.flatnonzero(fold))
            held |= fold
    return fit(np.ones(len(kinds), bool)), rule_of(logits[held], mentions[held], kinds[held], stands_for)


def folds_of(mentions: Mask, families: Indices) -> Indices:
    """Each row's fold. A family stays whole, and a rare concept is spread evenly."""
    by_rarity = np.argsort(mentions.sum(axis=0), kind="stable")
    rarest = np.where(mentions.any(axis=1), mentions[:, by_rarity].argmax(axis=1), len(by_rarity))
    _, family = np.unique(families, return_inverse=True)
    of_family = np.full(family.max() + 1, len(by_rarity))
    np.minimum.at(of_family, family, rarest)
    shuffled = np.random.default_rng(0).permutation(len(of_family))
    return np.asarray(np.argsort(np.lexsort((shuffled, of_family)))[family] % FOLDS)


def rule_of(logits: Floats, mentions: Mask, kinds: Indices, stands_for: float = 1) -> Rule:
    """From held-out photos."""
    logits = logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    learnt = np.array([_is_learnt(*one, kinds, stands_for) for one in zip(logits.T, mentions.T, strict=True)])
    sums, counts = expit(logits).sum(axis=0, dtype=np.float64, where=mentions), mentions.sum(axis=0)
    usual = sums[learnt].sum() / counts[learnt].sum() if learnt.any() else 1
    levels = (sums + PRIOR_MENTIONS * usual) / (counts + PRIOR_MENTIONS)
    offsets = np.where(learnt, -logit(SHARE * levels), 0)
    scaling = Scaling("calibrated", slopes=[1.0] * len(learnt), offsets=offsets.tolist())
    return Rule(scaling, np.where(learnt, 0.5, NEVER).tolist())


def _is_learnt(logits: Floats, mentioned: Mask, kinds: Indices, stands_for: float) -> bool:
    """A word may be strewn over all texts, or over those that mention a concept. So the mentions must stand
    out among both. Only where texts give too few rivals do the photos that have none count."""
    crowds = (
        np.select([kinds == MENTIONED, kinds == UNMENTIONED], [1, stands_for]),
        1.0 * (kinds == MENTIONED),
    )
    large = [weights for weights in crowds if np.count_nonzero(weights[~mentioned]) >= FEWEST_RIVALS]
    needed = np.interp(mentioned.sum(), *NEEDED)
    return all(
        standing_out(logits[mentioned], logits[~mentioned], weights[~mentioned]) >= needed
        for weights in large or [np.ones(len(kinds))]
    )


def standing_out(scores: Floats, rivals: Floats, weights: Floats) -> float:
    """Mann and Whitney's test, with weighted rivals: by how many standard errors the scores are higher."""
    if not len(scores) or not weights.any():
        return 0
    order = np.argsort(rivals)
    below = np.append(0, weights[order].cumsum()) / weights.sum()
    beaten = np.mean([below[np.searchsorted(rivals[order], scores, side)] for side in ("left", "right")])
    ours, theirs = len(scores), weights.sum() ** 2 / (weights**2).sum()
    return float((beaten - 0.5) / math.sqrt((ours + theirs + 1) / (12 * ours * theirs)))

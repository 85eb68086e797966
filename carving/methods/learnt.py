"""Which attributes a tagger has not learnt, by how its held-out scores rank the labels that were given.

    z = how many standard errors the images that were given a label stand above the others

An attribute that most images have cannot stand out much, and neither can one with three examples. So each is
held to the z that it would have if it were learnt as well as the others are. It fails if no effect at all is
three times as likely as that, which is so below z / 2 - log(3) spread^2 / z.

Nothing tells an attribute that nearly every image has from a frequent label that is given at random. It is
taken for the first only where images have many attributes. Where they have few, a true attribute stands out
clearly, so the benefit of the doubt ends with a handful of examples.

A photo library's keywords get no benefit of the doubt: many are names or events that no picture shows, and
their tags go into the owner's files. See `unearned`.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc

from carving.arrays import Floats, Mask
from carving.labels import Labels
from carving.methods.witnesses import NameOpinions
from carving.metrics import places

SPREAD = 1.5  # of z under labels that were given at random: rows that are left out learn from each other
CERTAIN = 3.0  # a z that always suffices
FEW_EXAMPLES, CLEAR = 6, 2.5  # from that many, the least z rises to this
ENOUGH_LABELS = 100  # to expect that some effect shows, over all attributes
COMMON, MANY = 0.6, 5.0  # a share of the images; and other attributes to an image
TELLING_NAMES, SELECTIVE = 0.65, 1 / 3  # the names' AUC on the given labels; the share of photos that fit one
# The z that 1 in 2,000 random keywords reaches: by the other rows' labels, and by the name.
EARNED, EARNED_BY_NAME = 4.0, 3.3
LEAST_AUC = 0.65  # in a large library, the faintest link between a name and a kind of photo has a high z
BY_LUCK = 0.01  # that so many of a person's answers are yes, if half of all photos have the keyword
KEYWORD_CHANCE = 0.7  # the least for a tag: a wrong keyword is more trouble than a missing one


def unlearnt(held_out: Sequence[Floats], yes: Mask, shares: Floats) -> Mask:
    """`held_out` has one or more kinds of score. `shares` are how many of the images have each attribute."""
    counts, standing, errors = yes.sum(axis=0), [_standing(scores, yes) for scores in held_out], _errors(yes)
    z, overall = np.max(standing, axis=0) / errors, np.sum(standing, axis=1).max()
    if counts.sum() >= ENOUGH_LABELS and overall < CERTAIN * math.hypot(*errors):
        return np.asarray((z < CERTAIN) & (counts > 0))
    perfect = counts * (1 - shares.clip(0, COMMON)) / 2
    expected = (overall / max(perfect.sum(), 1e-6) * perfect / errors).clip(1e-6)
    needed = np.minimum(expected / 2 - math.log(3) * SPREAD**2 / expected, CERTAIN)
    among_many = shares.sum() - shares >= MANY
    needed = np.where(
        among_many | (counts < FEW_EXAMPLES), needed, np.maximum(needed, (counts / 5).clip(0, CLEAR))
    )
    return np.asarray((z < needed) & ~(among_many & (shares >= COMMON)))


def unearned(
    held_out: Floats, names: NameOpinions | None, stored: Labels, given: Labels, personal: Mask | bool = False
) -> Mask:
    """The keywords that neither the pictures nor a person's answers, which `given` has, put beyond doubt.

    Its photos must stand out twice. Among all photos, a keyword stands out if only a kind of photo gets any
    keyword. Among those that have one, it stands out if it alone is also put on other kinds.
    A `personal` name's photos may stand out, as those of a friend who skis do, so only answers count for it.
    """
    earned = np.zeros(len(stored.names), bool)
    for scores, needed in [(held_out, EARNED), *([(names.contrasts, EARNED_BY_NAME)] if names else [])]:
        stands_out = np.ones_like(earned)
        for rows in (stored.known.any(axis=1), slice(None)):
            standing, errors = _standing(scores[rows], stored.yes[rows]), _errors(stored.yes[rows])
            stands_out &= (standing >= needed * errors) & (0.5 + standing / (12 * errors**2) >= LEAST_AUC)
        earned |= stands_out
    yeses, answers = (given.yes & ~stored.yes).sum(axis=0), (given.cells != stored.cells).sum(axis=0)
    return np.asarray((~earned | personal) & ((yeses == 0) | (bdtrc(yeses - 1, answers, 0.5) > BY_LUCK)))


def shown_by_name(names: NameOpinions, yes: Mask) -> Mask:
    """The attributes that no image was given, and whose names can be trusted: the other names fit their
    labels, and this one does not fit nearly every photo."""
    rows = yes.any(axis=1)
    telling = 0.5 + _standing(names.contrasts[rows], yes[rows]).sum() / max(yes.sum(), 1) >= TELLING_NAMES
    return np.asarray(~yes.any(axis=0) & telling & ((names.chances > 0.5).mean(axis=0) <= SELECTIVE))


def _errors(yes: Mask) -> Floats:
    """The standard error of `_standing` under labels that were given at random."""
    counts = yes.sum(axis=0)
    return np.asarray(np.sqrt(counts * (1 - counts / max(len(yes), 1)) / 12).clip(1e-6))


def _standing(scores: Floats, yes: Mask) -> Floats:
    """For each attribute, the sum over its yeses of the share of the images below, less a half."""
    return np.asarray(((places(scores.T, yes.T).T / max(len(yes), 1) - 0.5) * yes).sum(axis=0))

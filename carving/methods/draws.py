"""How likely a row's labels are, if it was given d of its image's K attributes, drawn evenly.

Each group, and each attribute outside a group, is one independent question. A row's labels allow some of its
answers, and h is the chance that the answer is an attribute, given that it is allowed. The likelihood is

    prod over questions of P(an allowed answer)  *  E[1 / C(K, d)]  /  P(some attribute)^0.95

    E[1 / C(K, d)] = d * integral over t from 0 to 1 of
                     (1 - t)^(d - 1) t^-d prod over questions of (1 - h + h t)

The last factor of the first line says that only images with an attribute get a label. At its full power the
level of the chances is nearly free, and may sink to 0.
"""

import numpy as np

from carving.arrays import Floats, Indices, Mask
from carving.groups import Groups
from carving.labels import Labels

SELECTION = 0.95
LOGIT_LIMIT = 30.0
# Gauss's rule in sqrt(1 - t): with many attributes, all of the integral lies near t = 1.
_roots, _weights = np.polynomial.legendre.leggauss(8)
NODES = (1 - ((_roots + 1) / 2) ** 2).astype(np.float32)
WEIGHTS = (_weights * (_roots + 1) / 2).astype(np.float32)


class Draws:
    """Some rows' labels. `draws` is each row's d, and `in_draw` marks the attributes that could be drawn."""

    def __init__(self, given: Labels, draws: Indices, in_draw: Mask, groups: Groups) -> None:
        given, self._totals = groups.settled(given), groups.totals
        self._draws, self.in_draw, self._first = draws, in_draw, groups.one_of_each
        self._allowed = (~given.no).astype(np.float32)
        # A required group has a value only in an image that is known to have some attribute.
        needed = groups.required & given.yes.any(axis=1, keepdims=True) & (self._totals(self._allowed) > 0)
        self._none_allowed = (self._totals(given.yes.astype(np.float32)) == 0) & ~needed
        d = draws.clip(1)
        self._constants = np.outer(np.log1p(-NODES), d - 1) - np.outer(np.log(NODES), d)  # (nodes, rows)
        self._constants += np.log(np.outer(WEIGHTS, d))

    def __call__(self, logits: Floats) -> tuple[float, Floats, Floats]:
        """Minus the log-likelihood, its gradient, and each label's chance given its row's labels."""
        odds = np.exp(logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT))  # against "none", whose odds are 1
        everything, allowed = 1 + self._totals(odds), self._totals(odds * self._allowed) + self._none_allowed
        p, if_allowed = odds / everything, odds * self._allowed / allowed
        cost = np.log(everything / allowed)[:, self._first].sum(dtype=np.float64)

        was_drawn = self._draws > 0
        counts = self.in_draw & was_drawn[:, None]
        factors = self._totals(if_allowed * counts) * (NODES - 1)[:, None, None]  # (nodes, rows, columns)
        factors += 1
        terms = np.log(factors[:, :, self._first]).sum(axis=2) + self._constants
        log_draw = np.logaddexp.reduce(terms, axis=0)
        shares = np.exp(terms - log_draw).astype(logits.dtype).T[:, None]  # (rows, 1, nodes)
        sums = np.hstack([shares * NODES, shares]) @ np.reciprocal(factors, out=factors).transpose(1, 0, 2)
        after = if_allowed * np.where(counts, sums[:, 0], sums[:, 1])
        cost -= log_draw[was_drawn].sum()

        undrawn = odds * ~self.in_draw
        nothing = 1 + self._totals(undrawn)
        log_none = -np.log1p(self._totals(odds - undrawn) / nothing)[:, self._first].sum(axis=1, dtype=float)
        some, selected = -np.expm1(np.minimum(log_none, -1e-30)), SELECTION * was_drawn
        odds_of_none = (selected * np.exp(log_none) / some).astype(logits.dtype)[:, None]
        errors = p - after + odds_of_none * (p - undrawn / nothing)
        return float(cost + selected @ np.log(some)), errors, after.clip(0, 1)

"""What speaks for each label of a row, without that row's own label.

    q[r, m]    the chance that row r would be given the label m, by the other rows    (leave_one_out.py)

- q itself: log(q + 0.1 / M), sqrt(q / the row's largest q) and sqrt(q).
- The answers about similar rows.
- The opinions of the attribute's name.
- The other attributes. A bird with a black back often has black wings, so an attribute with few examples
  borrows from those whose q or names go with its label, and from those whose names fit the same photos.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from carving.arrays import Floats, Mask, Planes
from carving.labels import Labels
from carving.methods.leave_one_out import LeaveOneOut, without_own_row

ANSWER_DOUBT = 0.1  # the weight of "no answer nearby"
BORROWING_RIDGE = 8.0  # per row


@dataclass(frozen=True)
class NameOpinions:
    """What the attributes' names say of each row, before any training."""

    opinions: Planes  # standardised
    chances: Floats  # (rows, attributes)

    @cached_property
    def contrasts(self) -> Floats:
        """(rows, attributes): how much better a name fits the row than the other names do."""
        found = (self.opinions[0] + self.opinions[1]) / 2
        return np.asarray(found - found.mean(axis=1, keepdims=True))


def own_witnesses(q: Floats) -> Planes:
    roots = np.sqrt(q / (q.max(axis=1, keepdims=True) + 1e-6)), np.sqrt(q)
    found = [np.log(q + 0.1 / q.shape[1]), *roots]
    for plane in found:
        plane -= plane.mean(dtype=np.float64)
        plane /= plane.std() + 1e-6
    return found


def nearby_answers(predictor: LeaveOneOut, given: Labels, answered: Mask) -> Floats:
    """(rows, attributes). One without answers has 0."""
    asked, found = answered.any(axis=0), np.zeros(answered.shape, np.float32)
    answers = np.hstack([(answered & kind)[:, asked] for kind in (given.yes, given.no)])
    yes, no = np.split(predictor.left_out(answers).clip(0), 2, 1)
    found[:, asked] = 3 * ((yes - no) / (yes + no + ANSWER_DOUBT))
    return found


def borrowed(q: Floats, drawn: Mask, names: NameOpinions | None) -> Planes:
    """One witness, or three with names."""
    labelled = np.asarray(drawn.any(axis=1))
    rate = drawn[labelled].mean(axis=0, dtype=np.float32)
    labels, guesses = ((one - rate) / np.sqrt(rate + 0.1 / len(rate)) for one in (drawn, q))
    labels *= labelled[:, None]
    found = [_left_out_regression(_standardised(guesses.copy(), 0), labels, labelled)]
    if names:
        fits = _standardised(names.contrasts.copy(), 0)
        alike = fits.T @ fits / len(fits)
        np.fill_diagonal(alike, 0)
        found += [_left_out_regression(fits, labels, labelled), guesses @ alike]
    return [_standardised(one) for one in found]


def _left_out_regression(x: Floats, targets: Floats, taught: Mask) -> Floats:
    """Ridge regression on the taught rows, as it would predict each row without that row."""
    gram = _gram(x[taught]) + BORROWING_RIDGE * taught.sum() * np.eye(x.shape[1])
    solved = x @ np.linalg.inv(gram).astype(np.float32)
    leverage = (np.vecdot(solved, x) * taught)[:, None]
    return without_own_row(solved @ (x.T @ targets), leverage, targets)


def _gram(x: Floats) -> Floats:
    return x.T @ x


def _standardised(values: Floats, axis: int | None = None) -> Floats:
    """In place."""
    values -= values.mean(axis=0, dtype=np.float64)
    values /= values.std(axis) + 1e-6
    return values

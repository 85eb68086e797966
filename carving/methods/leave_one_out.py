"""Predicting each row's label unseen: kernel ridge regression, with each row left out in turn.

    k(a, b) = the sum over views of weight * exp(2 (cos(a, b) - 1))
    q[r]    = (fit[r] - h[r] t[r]) / (1 - h[r])        t: the targets, centred;  h: the row's leverage

The second line is exactly what a fit without row r predicts, so one fit serves all rows. The function is a
weighted sum of k(., landmark). Up to LANDMARKS rows that is exact, and beyond it time grows linearly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import scipy.linalg

from carving.arrays import Floats, Mask, row_blocks
from carving.labels import Labels

LANDMARKS = 2048
# Blocks of embedded rows, of up to 16 MB each, that are kept during a prediction, and from one to the next.
KEPT_DURING, KEPT_BETWEEN = 64, 8
RIDGES = (0.25, 0.5, 1, 2, 4, 8)
SECOND_OPINION_WEIGHTS = (0, 0.5)
WHITENING = 0.3  # each principal direction is divided by its spread to this power

View = Callable[[list[int]], Floats]  # some rows -> their features


class LeaveOneOut:
    """The first view is the net's. Any others are a second opinion, which counts only if it helps."""

    def __init__(self, views: Sequence[View], given: Labels, every_row: bool = False) -> None:
        """It learns from the rows that were given a label or have none, and predicts the others too."""
        self.taught = taught = np.asarray(given.yes.any(axis=1) | given.empty_rows | every_row)
        self._taught, self._untaught = (
            [rows[block] for block in row_blocks(len(rows), LANDMARKS)]
            for rows in (np.flatnonzero(taught).tolist(), np.flatnonzero(~taught).tolist())
        )
        landmarks = self._taught[0]  # training rows are shuffled, so these are a fair sample
        self._views = views
        self._kernels = [_Kernel(view(landmarks)) for view in views]
        targets = (given.yes[landmarks] - given.yes[taught].mean(axis=0)).astype(np.float32)
        self._choice = _choose([kernel.among_landmarks() for kernel in self._kernels], targets)
        # By a block's first row. The landmarks' own embedding follows from their eigenvectors.
        self._kept: dict[int, Floats] = {landmarks[0]: self._choice.embedding * self._choice.variances}

    def left_out(self, targets: Floats | Mask) -> Floats:
        """(rows, attributes): each row's targets, as all the other rows predict them."""
        mean, (root, leverages) = targets[self.taught].mean(axis=0).astype(np.float32), self._solution
        found: Floats = (targets - mean).astype(np.float32, copy=False)
        moments = sum(self._embedded(rows).T @ found[rows] for rows in self._taught)
        weights = scipy.linalg.cho_solve((root, True), np.asarray(moments), check_finite=False)
        for rows, leverage in zip(self._taught, leverages, strict=True):
            found[rows] = without_own_row(self._embedded(rows) @ weights, leverage, found[rows])
        for rows in self._untaught:
            found[rows] = self._embedded(rows) @ weights
        self._kept = dict(islice(self._kept.items(), KEPT_BETWEEN))
        found += mean
        return found

    @cached_property
    def _solution(self) -> tuple[Floats, list[Floats]]:
        """What no target changes: the Gram matrix's Cholesky factor, and each block's leverages."""
        gram = np.diag(self._choice.variances.astype(np.float64) + self._choice.ridge)  # of the landmarks
        for x in map(self._embedded, self._taught[1:]):
            gram += x.T @ x
        root = scipy.linalg.cholesky(gram, lower=True).astype(np.float32)
        solved = (
            scipy.linalg.solve_triangular(root, x.T, lower=True, check_finite=False).T
            for x in map(self._embedded, self._taught)
        )
        return root, [np.vecdot(x, x)[:, None] for x in solved]

    def _embedded(self, rows: list[int]) -> Floats:
        """Features whose inner products are the kernel."""
        if rows[0] in self._kept:
            return self._kept[rows[0]]
        parts = zip(self._choice.weights, self._kernels, self._views, strict=True)
        similar = np.sum([weight * kernel(view(rows)) for weight, kernel, view in parts if weight], axis=0)
        embedded: Floats = similar @ self._choice.embedding
        if len(self._kept) < KEPT_DURING:
            self._kept[rows[0]] = embedded
        return embedded


def without_own_row(fit: Floats, leverage: Floats, targets: Floats) -> Floats:
    return (fit - leverage * targets) / (1 - leverage)


class _Kernel:
    """One view's similarity to the landmarks.

    Histograms and ReLU means, which are never negative, compare best by their square roots, standardised and
    partly whitened. A backbone's signed features are taken as they are.
    """

    def __init__(self, landmarks: Floats) -> None:
        self._projection: Floats | None = None
        self._mean = landmarks.mean(axis=0)
        if landmarks.min() >= 0:
            roots = np.sqrt(landmarks)
            self._mean, spread = roots.mean(axis=0), roots.std(axis=0)
            scale = 1 / (spread + 0.1 * spread.mean() + 1e-12)  # a map that barely fires is not blown up
            x = (roots - self._mean) * scale
            variances, directions = _eigen(x.T @ x)
            self._projection = scale[:, None] * directions * variances ** (-WHITENING / 2)
        self._landmarks = self._unit(landmarks)

    def _unit(self, features: Floats) -> Floats:
        if self._projection is None:
            x = features - self._mean
        else:
            x = (np.sqrt(np.maximum(features, 0)) - self._mean) @ self._projection
        unit: Floats = x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-12)
        return unit

    def among_landmarks(self) -> Floats:
        return self._similarity(self._landmarks)

    def __call__(self, features: Floats) -> Floats:
        return self._similarity(self._unit(features))

    def _similarity(self, unit: Floats) -> Floats:
        return np.exp(2 * (unit @ self._landmarks.T - 1))


@dataclass(frozen=True)
class _Choice:
    error: float
    weights: list[float]  # of the views
    ridge: float
    embedding: Floats  # (landmarks, directions): the inverse root of the landmarks' kernel
    variances: Floats  # (directions,): its eigenvalues


def _choose(kernels: Sequence[Floats], targets: Floats) -> _Choice:
    """The ridge and the views' weights that best predict the landmarks' left-out labels."""
    choices = []
    others = len(kernels) - 1
    for second in SECOND_OPINION_WEIGHTS if others else [0]:
        weights = [1 - second, *[second / max(others, 1)] * others]
        values, vectors = _eigen(np.tensordot(np.array(weights, np.float32), kernels, 1))
        projected, squares, embedding = vectors.T @ targets, vectors**2, vectors / np.sqrt(values)
        for ridge in RIDGES:
            kept = (values / (values + ridge))[:, None]
            predicted = without_own_row(vectors @ (kept * projected), squares @ kept, targets)
            error = float(np.square(predicted - targets).mean())
            choices.append(_Choice(error, weights, ridge, embedding, values))
    return min(choices, key=lambda choice: choice.error)


def _eigen(symmetric: Floats) -> tuple[Floats, Floats]:
    """Without the directions that are only rounding error."""
    values, vectors = scipy.linalg.eigh(symmetric, driver="evd")
    real = values > 1e-6 * values[-1]
    return values[real], vectors[:, real]

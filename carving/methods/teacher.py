"""A teacher that has not seen the row's label: kernel ridge regression, with each row left out in turn.

    k(a, b) = the sum over views of weight * exp(2 (cos(a, b) - 1))
    q[r]    = (fit[r] - h[r] t[r]) / (1 - h[r])        t: the given labels, centred;  h: the row's leverage

The second line is exactly what a fit without row r predicts, so one fit serves all rows. The function is a
weighted sum of k(., landmark). Up to LANDMARKS rows that is exact, and beyond it time grows linearly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from carving.arrays import Floats, Labels

LANDMARKS = 2048
RIDGES = (0.25, 0.5, 1, 2, 4, 8)
SECOND_OPINION_WEIGHTS = (0, 0.5)
WHITENING = 0.3  # each principal direction is divided by its spread to this power

# Rows -> one array (rows, features) per view. The first is the net's; any others are a second opinion.
Views = Callable[[slice], Sequence[Floats]]


def held_out_shares(views: Views, given: Labels) -> Floats:
    """(rows, attributes): the chance that each attribute would be the row's given label. Noise can make one
    slightly negative."""
    rows = len(given)
    # Training rows are shuffled, so the first ones are a fair sample.
    blocks = [slice(start, start + LANDMARKS) for start in range(0, rows, LANDMARKS)]
    mean = given.mean(axis=0)
    targets = (given - mean).astype(np.float32)
    kernels = [_Kernel(features) for features in views(blocks[0])]
    choice = _choose([kernel.among_landmarks() for kernel in kernels], targets[blocks[0]])

    def embedded(block: slice) -> Floats:
        """Features whose inner products are the kernel."""
        parts = zip(choice.weights, kernels, views(block), strict=True)
        similar: Floats = sum(weight * kernel(features) for weight, kernel, features in parts if weight)
        return similar @ choice.embedding

    gram = choice.ridge * np.eye(choice.embedding.shape[1])
    moments = np.zeros((len(gram), given.shape[1]))
    for block in blocks:
        x = embedded(block)
        gram += x.T @ x
        moments += x.T @ targets[block]
    inverse = np.linalg.inv(gram).astype(np.float32)

    shares = np.empty(given.shape, np.float32)
    for block in blocks:
        x = embedded(block)
        solved = x @ inverse
        leverage = (solved * x).sum(axis=1, keepdims=True)
        shares[block] = mean + _left_out(solved @ moments.astype(np.float32), leverage, targets[block])
    return shares


def _left_out(fit: Floats, leverage: Floats, targets: Floats) -> Floats:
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


def _choose(kernels: Sequence[Floats], targets: Floats) -> _Choice:
    """The ridge and the views' weights that best predict the landmarks' left-out labels."""
    choices = []
    others = len(kernels) - 1
    for second in SECOND_OPINION_WEIGHTS if others else [0]:
        weights = [1 - second, *[second / max(others, 1)] * others]
        values, vectors = _eigen(sum(w * kernel for w, kernel in zip(weights, kernels, strict=True)))
        projected, embedding = vectors.T @ targets, vectors / np.sqrt(values)
        for ridge in RIDGES:
            kept = (values / (values + ridge))[:, None]
            predicted = _left_out(vectors @ (kept * projected), vectors**2 @ kept, targets)
            choices.append(_Choice(float(np.square(predicted - targets).mean()), weights, ridge, embedding))
    return min(choices, key=lambda choice: choice.error)


def _eigen(symmetric: Floats) -> tuple[Floats, Floats]:
    """Without the directions that are only rounding error."""
    values, vectors = scipy.linalg.eigh(symmetric, driver="evd")
    real = values > 1e-6 * values[-1]
    return values[real], vectors[:, real]

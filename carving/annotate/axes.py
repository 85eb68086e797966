"""The features' principal axes. Along them a linear model's Hessian is nearly diagonal.

They set only how fast the fit converges, not where, so estimates of the leading ones are enough.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg

from carving.arrays import Floats

POWER_STEPS = 2


@dataclass(frozen=True)
class Axes:
    """A vector's coordinates are its parts along the axes, and then what is left of it."""

    leading: Floats  # (rank, width), orthonormal
    variances: Floats  # (rank + width): of the features along each coordinate

    @classmethod
    def of(cls, rows: Floats, rank: int) -> Self:
        """By subspace iteration, starting from some of the centred `rows`."""
        basis = rows[:: len(rows) // rank][:rank].T  # (width, rank)
        for _ in range(POWER_STEPS):
            basis, _ = scipy.linalg.qr(rows.T @ (rows @ basis), mode="economic")
        projected = rows @ basis
        sums, turn = scipy.linalg.eigh(projected.T @ projected, driver="evd")
        width = rows.shape[1]
        rest = (np.einsum("ij,ij->", rows, rows, dtype=np.float64) - sums.sum()) / max(width - rank, 1)
        return cls((basis @ turn).T, np.append(sums, np.full(width, rest)).clip(0) / len(rows))

    def coordinates(self, vectors: Floats) -> Floats:
        vectors = vectors.astype(np.float32)
        along = vectors @ self.leading.T
        return np.hstack([along, vectors - along @ self.leading])

    def vectors(self, coordinates: Floats) -> Floats:
        along, rest = np.split(coordinates.astype(np.float32), [len(self.leading)], axis=1)
        return np.asarray((along - rest @ self.leading.T) @ self.leading + rest)

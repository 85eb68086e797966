"""Algorithm 1 of DEEP-CARVING (Shankar, Garg and Cipolla, CVPR 2015): pseudo-labels from conv responses.

    v[r, f]    the mean response of feature map f to image r                     (rows, maps)
    h[m, f]    the mean of v[r, f] over the rows labelled m                      (attributes, maps)

    z[r, m, f] = 0.95               if row r is labelled m
                 v[r, f] / h[m, f]  if gamma * h[m, f] <= v[r, f] <= h[m, f]
                 0.05               otherwise

    p[r, m]    the mean of z[r, m, f] over f                                     (rows, attributes)

The paper does not say what v / h is when h is not positive, or when no row is labelled m. Both give 0.05.
"""

import numpy as np

from carving.arrays import Floats, Labels
from carving.methods.targets import PRESENT, UNKNOWN

BLOCK_ELEMENTS = 2**16  # responses handled at a time: the temporaries stay in the CPU's cache


def pseudo_labels(responses: Floats, given: Labels, gamma: float) -> Floats:
    """p from v. Works on a block of rows and one attribute at a time, so z is never built."""
    maps = responses.shape[1]
    block_rows = max(1, BLOCK_ELEMENTS // maps)
    blocks = [slice(start, start + block_rows) for start in range(0, len(responses), block_rows)]

    totals = np.zeros((given.shape[1], maps))
    for block in blocks:
        totals += given[block].T.astype(np.float64) @ responses[block]
    h = totals / np.maximum(given.sum(axis=0), 1)[:, None]
    lower = np.where(h > 0, gamma * h, np.inf)  # no response reaches an infinite bound
    inverse = np.divide(1, h, out=np.zeros_like(h), where=h > 0)

    p = np.empty(given.shape, np.float32)
    for block in blocks:
        v = responses[block].astype(np.float64)
        for m in range(len(h)):
            within = (lower[m] <= v) & (v <= h[m])  # (block rows, maps)
            outside = maps - np.count_nonzero(within, axis=1)
            p[block, m] = ((v * within) @ inverse[m] + UNKNOWN * outside) / maps
    p[given] = PRESENT
    return p

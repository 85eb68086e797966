"""Names for the kinds of array that pass between modules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # (channels, height, width) or a batch of those; BGR, as Caffe stores them
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
# Several values for each row and attribute, an array for each kind: (rows, attributes), or (rows, 1) if all
# attributes share it. NumPy is slow along a short last axis, and joining them would double their memory.
Planes = Sequence[Floats]


def row_blocks(rows: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, rows, size)]


def slopes_of(errors: Floats, planes: Planes) -> Floats:
    """(attributes, kinds): the gradient by `plus_weighted`'s weights, from that by its result."""
    return np.array([np.einsum("rm,rm->m", errors, plane) for plane in planes]).T


def plus_weighted(start: Floats, planes: Planes, weights: Floats) -> Floats:
    """`weights` is (attributes, kinds). Export traces this on tensors."""
    for kind, plane in enumerate(planes):
        start = start + plane * weights[:, kind]
    return start


@dataclass(frozen=True)
class Workspace:
    """Where heavy arithmetic runs. Its arrays need only NumPy's operators, indexing and `sum`."""

    put: Callable[[Floats], Any]  # to float64, there
    get: Callable[[Any], Floats]
    block_elements: int  # a good size to work on at a time


HOST = Workspace(lambda array: array.astype(np.float64), np.asarray, block_elements=2**16)  # stays in cache

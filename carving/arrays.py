"""Names for the kinds of array that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # (channels, height, width) or a batch of those; BGR, as Caffe stores them
Floats = NDArray[np.floating[Any]]
Labels = NDArray[np.bool_]  # (rows, attributes): True where an attribute is known to be present

"""Caffe's DataTransformer, on the device: subtract the mean, crop, mirror, scale.

uint8 (N, C, H, W) -> float (N, C, crop height, crop width)
"""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from carving.arrays import Floats


class Transform:
    def __init__(
        self,
        mean: Floats,
        scale: float,
        crop: tuple[int, int],
        device: torch.device,
        dtype: torch.dtype,
        order: torch.memory_format,
    ) -> None:
        self._mean = torch.tensor(mean, dtype=torch.float32, device=device)
        self._scale, self._crop, self._dtype, self._order = scale, crop, dtype, order

    def centred(self, images: Tensor) -> Tensor:
        """For a mean that is already cropped."""
        (height, width), (top, left) = self._crop, self._margins(images) // 2
        return self._finish(images[..., top : top + height, left : left + width], self._mean)

    def augmented(self, images: Tensor, rng: Generator, random_crop: bool, mirror: bool) -> Tensor:
        """For a mean of the stored size, which is cropped and mirrored with each image."""
        count, margins = len(images), self._margins(images)
        corners = (
            rng.integers(margins + 1, size=(count, 2)) if random_crop else np.tile(margins // 2, (count, 1))
        )
        flips = np.flatnonzero(rng.integers(2, size=count) if mirror else [])
        top, left, flipped = (
            torch.tensor(values, dtype=torch.long).to(images.device, non_blocking=True)
            for values in (*corners.T, flips)
        )
        # unfold gives a view of every possible crop, so one indexing step gathers the chosen ones.
        every_crop = (images - self._mean).unfold(2, self._crop[0], 1).unfold(3, self._crop[1], 1)
        crops = every_crop[torch.arange(count, device=images.device), :, top, left]
        crops[flipped] = crops[flipped].flip(3)
        return self._finish(crops)

    def _margins(self, images: Tensor) -> np.ndarray:
        return np.subtract(images.shape[2:], self._crop)

    def _finish(self, crops: Tensor, mean: Tensor | None = None) -> Tensor:
        if mean is not None:
            crops = crops - mean
        if self._scale != 1:
            crops = crops.mul_(self._scale)
        return crops.to(self._dtype).contiguous(memory_format=self._order)

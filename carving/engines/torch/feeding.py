"""Getting stored images to the device, as uint8. A store that fits is held there; any other is streamed."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, count, islice, repeat
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from carving.arrays import Pixels
from carving.data.stores import ImageStore

UPLOAD_ROWS = 256


class DeviceImages:
    def __init__(self, device: torch.device, budget_bytes: int) -> None:
        self.device, self._budget = device, budget_bytes
        self._held: dict[Path, tuple[ImageStore, Tensor]] = {}

    def held(self, images: Iterable[Pixels]) -> Tensor | None:
        """The whole store as (rows, C, H, W), uploaded on first use; None if it must be streamed."""
        if not isinstance(images, ImageStore):
            return None
        path = images.path.resolve()
        if path in self._held and self._held[path][0].identity == images.identity:
            return self._held[path][1]
        self._held.pop(path, None)
        first = torch.tensor(next(iter(images)))
        if (
            len(images) * first.nbytes + sum(tensor.nbytes for _, tensor in self._held.values())
            > self._budget
        ):
            return None
        whole = first.new_empty((len(images), *first.shape), device=self.device)
        for part, batch in zip(whole.split(UPLOAD_ROWS), self.streamed(images, UPLOAD_ROWS), strict=True):
            part.copy_(batch)
        self._held[path] = images, whole
        return whole

    def batches(self, images: Iterable[Pixels], size: int) -> Iterable[Tensor]:
        """Every image once. The last batch may be short."""
        whole = self.held(images)
        return self.streamed(images, size) if whole is None else whole.split(size)

    def streamed(self, images: Iterable[Pixels], size: int) -> Iterator[Tensor]:
        """The next batch is read while the current one is in use."""
        source = iter(images)

        def read() -> Tensor | None:
            rows = list(islice(source, size))
            if not rows:
                return None
            batch = torch.from_numpy(np.stack(rows))
            return batch.pin_memory() if self.device.type == "cuda" else batch

        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(read)
            while (batch := coming.result()) is not None:
                coming = reader.submit(read)
                yield batch.to(self.device, non_blocking=True)


@dataclass(frozen=True)
class Feeder:
    """What the data layers of one stage draw on."""

    folder: Path  # relative paths start here
    images: DeviceImages
    dtype: torch.dtype
    rng: Generator  # crops and mirrors: on the host, so that they are the same on every device

    @property
    def device(self) -> torch.device:
        return self.images.device

    def open(self, source: str) -> ImageStore:
        return ImageStore(self.folder / source)

    def endless_rows(self, rows: int, size: int) -> Iterator[Tensor]:
        for start in count(step=size):
            yield torch.arange(start, start + size, device=self.device) % rows

    def endless_batches(self, store: ImageStore, size: int) -> Iterator[Tensor]:
        whole = self.images.held(store)
        if whole is None:
            return self.images.streamed(chain.from_iterable(repeat(store)), size)
        return (whole[rows] for rows in self.endless_rows(len(whole), size))

"""What turns images into fixed features, for a head to learn from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from carving.arrays import Floats, Pixels
from carving.backbones.hardware import Hardware
from carving.files import batched, to_json, write_text

FORMAT_VERSION = 2
RECIPE_VERSION = 1  # of the file in which each kind describes its net
MANIFEST = "backbone.json"
JOINED_BATCH = 128


@dataclass(frozen=True)
class BackboneRecord:
    format_version: int
    name: str
    identity: str
    size: int
    blocks: list[int]
    weights: str | None = None  # the digest of a pretrained net's
    precision: str = "auto"  # as `train` was given it


class Backbone(ABC):
    name: str
    identity: str  # changes whenever the features would: weights, blob, size, preprocessing
    size: int  # the side of the square that it looks at
    blocks: list[int]  # the widths of the groups of features that are normalised one by one
    stored: np.dtype[Any] = np.dtype("<f4")  # in the cache
    precision = "float32"  # that it computes in

    @property
    def width(self) -> int:
        return sum(self.blocks)

    @abstractmethod
    def feature_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        """For each batch (images, width). The images are BGR squares of any size."""

    def on(self, hardware: Hardware) -> Self:
        """The same backbone, with the identity that it has there."""
        return self

    def traceable(self) -> Any:
        """If it is a PyTorch net: a module on the CPU, from RGB levels to features."""
        return None

    def record(self) -> BackboneRecord:
        return BackboneRecord(FORMAT_VERSION, self.name, self.identity, self.size, self.blocks)

    def save(self, folder: Path) -> None:
        """Writes all that `load_backbone` needs. A backbone with weights writes those first."""
        write_text(folder / MANIFEST, to_json(self.record()))


class NamedBackbone(Backbone):
    """One that can place a text among its images.

    Its first block is the whole image and its second holds `grid` x `grid` windows, row by row: each a unit
    vector of the first block's width. Any other blocks know nothing of text.
    """

    grid: int

    @abstractmethod
    def embed(self, texts: Sequence[str]) -> Floats:
        """(texts, the first block's width), as unit vectors."""


class JoinedBackbone(NamedBackbone):
    """A backbone that knows names, with the features of others joined on."""

    def __init__(self, first: NamedBackbone, others: Sequence[Backbone]) -> None:
        self._first, self.parts = first, [first, *others]
        self.name, self.identity = (
            "+".join(getattr(part, key) for part in self.parts) for key in ("name", "identity")
        )
        self.size, self.grid, self.stored = max(part.size for part in self.parts), first.grid, first.stored
        self.precision = first.precision
        self.blocks = [block for part in self.parts for block in part.blocks]

    def feature_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        for batch in batched(images, JOINED_BATCH):
            yield np.hstack(
                [np.concatenate(list(part.feature_batches(batch))) for part in self.parts]
            ).astype(self.stored)

    def on(self, hardware: Hardware) -> Self:
        return type(self)(self._first.on(hardware), [part.on(hardware) for part in self.parts[1:]])

    def embed(self, texts: Sequence[str]) -> Floats:
        return self._first.embed(texts)

    def save(self, folder: Path) -> None:
        for number, part in enumerate(self.parts):
            part.save(folder / str(number))
        super().save(folder)

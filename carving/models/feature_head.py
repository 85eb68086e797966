"""A small Caffe net on a frozen backbone's features, as a tagger."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from carving.arrays import Floats, Labels, Pixels
from carving.data.stores import ImageStore, read_labels, write_labels
from carving.models.backbones.base import Backbone
from carving.models.backbones.cache import Features, cached_features
from carving.models.caffe_net import CaffeTagger
from carving.models.tagger import Tagger


@dataclass(frozen=True)
class Scaling:
    """(features - mean) * scale. On the training images every block then has the same mean square norm,
    and the blocks together have 1, so one solver suits every backbone."""

    mean: Floats
    scale: Floats

    @classmethod
    def fit(cls, batches: Iterable[Floats], blocks: Sequence[int]) -> Self:
        rows, sums, squares = 0, np.zeros(sum(blocks)), np.zeros(sum(blocks))
        for batch in batches:
            rows += len(batch)
            sums += batch.sum(axis=0, dtype=np.float64)
            squares += np.square(batch, dtype=np.float64).sum(axis=0)
        mean = sums / rows
        variances = np.add.reduceat(squares / rows - mean**2, np.cumsum([0, *blocks[:-1]]))
        scales = (len(blocks) * np.where(variances > 1e-12, variances, np.inf)) ** -0.5
        return cls(mean.astype(np.float32), np.repeat(scales, blocks).astype(np.float32))

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(*read_labels(path, "mean_and_scale"))

    def write(self, path: Path) -> None:
        write_labels(path, np.stack([self.mean, self.scale]), "mean_and_scale")

    def inputs(self, batches: Iterable[Floats]) -> Iterator[np.ndarray]:
        """Row after row, as (features, 1, 1)."""
        for batch in batches:
            yield from ((batch - self.mean) * self.scale).astype(np.float32)[:, :, None, None]


def stored_features(backbone: Backbone, images: ImageStore) -> Features:
    """Blocks of rows, from the cache. Only the images that it lacks go through the backbone."""
    return cached_features(backbone, images.digests(), images.image)


@dataclass
class HeadTagger(Tagger):
    backbone: Backbone
    scaling: Scaling
    head: CaffeTagger

    def __post_init__(self) -> None:
        self.attributes, self.image_size = self.head.attributes, self.head.image_size

    def score_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        return self.head.score_batches(self._inputs(images))

    def responses(self, images: Iterable[Pixels], count: int, blobs: Sequence[str]) -> Floats:
        return self.head.responses(self._inputs(images), count, blobs)

    def decide(self, scores: Floats) -> Labels | None:
        return self.head.decide(scores)

    def _inputs(self, images: Iterable[Pixels]) -> Iterator[np.ndarray]:
        if isinstance(images, ImageStore):
            return self.scaling.inputs(stored_features(self.backbone, images))
        return self.scaling.inputs(self.backbone.feature_batches(images))

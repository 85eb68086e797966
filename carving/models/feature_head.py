"""A head on a frozen backbone's features, as a tagger."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from carving.arrays import Floats, Pixels
from carving.backbones.base import Backbone
from carving.backbones.cache import FeatureCache
from carving.backbones.features import stored_features
from carving.data.stores import ImageStore, picture_digest, read_labels, write_labels
from carving.models.tagger import CaffeTagger, Tagger, gather


@dataclass(frozen=True)
class Standardiser:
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

    def __call__(self, batch: Floats) -> Floats:
        return ((batch - self.mean) * self.scale).astype(np.float32)

    def inputs(self, batches: Iterable[Floats]) -> Iterator[np.ndarray]:
        """Row after row, as (features, 1, 1)."""
        for batch in batches:
            yield from self(batch)[:, :, None, None]


@dataclass
class FeatureTagger(Tagger):
    backbone: Backbone
    head: Callable[[Iterable[Floats]], Iterator[Floats]]  # batches of features -> batches of scores
    attributes: list[str]
    image_size: tuple[int, int]
    thresholds: Sequence[float] | None = None
    keeps_aspect: bool = False
    likeness: Callable[[Floats], Floats] = np.asarray  # a batch of features, as `features` gives them

    def score_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        return self.head(self._batches(images))

    def cached_score_batches(self, images: Sequence[Pixels]) -> Iterator[Floats]:
        """Pictures are known by their pixels, so those that were trained on are there already."""
        if not self._cache.is_writable:
            return self.score_batches(images)
        digests = list(map(picture_digest, images))
        self._cache.add((digests[row], images[row]) for row in self._cache.missing(digests))
        return self.head(self._cache.features(digests))

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(self.backbone)

    def features(self, images: Iterable[Pixels], count: int) -> Floats:
        return gather(map(self.likeness, self._batches(images)), count, "Reading features")

    def _batches(self, images: Iterable[Pixels]) -> Iterable[Floats]:
        if isinstance(images, ImageStore):
            return stored_features(self.backbone, images)
        return self.backbone.feature_batches(images)


@dataclass
class HeadTagger(FeatureTagger):
    """Its head is a Caffe net."""

    net: CaffeTagger = field(kw_only=True)
    standardiser: Standardiser = field(kw_only=True)

    @classmethod
    def of(cls, backbone: Backbone, standardiser: Standardiser, net: CaffeTagger) -> Self:
        def head(batches: Iterable[Floats]) -> Iterator[Floats]:
            return net.score_batches(standardiser.inputs(batches))

        return cls(
            backbone,
            head,
            net.attributes,
            net.image_size,
            net.thresholds,
            likeness=standardiser,
            net=net,
            standardiser=standardiser,
        )

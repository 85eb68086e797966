"""Taggers that start from a frozen backbone's features: what they share, and a trained head."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from carving.arrays import Floats, Pixels
from carving.backbones.base import Backbone, NamedBackbone
from carving.backbones.features import pixel_features, stored_features
from carving.data.parts import StoredImages
from carving.models.decide import Decider, Outputs
from carving.models.head import Head, converted
from carving.models.names import embeddings_in
from carving.models.odds import head_log_odds
from carving.models.tagger import Tagger, gather


class FeatureTagger(Tagger):
    backbone: Backbone

    def kept(self) -> Backbone:
        return self.backbone

    def traced(self, as_tensor: Callable[[Floats], Any]) -> Callable[[Any], Outputs]:
        """`from_features` on tensors, for export."""
        raise NotImplementedError

    def likeness(self, features: Floats) -> Floats:
        """A batch of the backbone's features, as `features` gives them."""
        return features

    def window_directions(self) -> Floats | None:
        """(attributes, width), if the backbone has windows: what each attribute looks for in them."""
        return None

    def output_batches(self, images: Iterable[Pixels]) -> Iterator[Outputs]:
        return map(self.from_features, self._batches(images))

    def uncached_output_batches(self, images: Iterable[Pixels]) -> Iterator[Outputs]:
        batches = self.backbone.feature_batches(images)
        return (self.from_features(batch.astype(np.float32, copy=False)) for batch in batches)

    def features(self, images: Iterable[Pixels], count: int) -> Floats:
        return gather(map(self.likeness, self._batches(images)), count, "Reading features")

    def heat(self, image: Pixels) -> Floats:
        if (directions := self.window_directions()) is None:
            return super().heat(image)
        assert isinstance(self.backbone, NamedBackbone)
        windows = embeddings_in(next(iter(self._batches([image]))), self.backbone.blocks)[0, 1:]
        return np.asarray((directions @ windows.T).reshape(-1, self.backbone.grid, self.backbone.grid))

    def _batches(self, images: Iterable[Pixels]) -> Iterable[Floats]:
        if isinstance(images, StoredImages):
            return stored_features(self.backbone, images)
        return pixel_features(self.backbone, images)


@dataclass
class HeadTagger(FeatureTagger):
    backbone: Backbone
    head: Head
    attributes: list[str]
    columns: list[int]  # the head's output for each attribute
    image_size: tuple[int, int]
    decider: Decider | None

    def from_features(self, features: Floats) -> Outputs:
        return self.head.outputs(self.head.inputs(features)).columns(self.columns)

    def strengths(self, features: Floats) -> Floats:
        return head_log_odds(self.head.logits(self.head.inputs(features)), self.head.members)[:, self.columns]

    def traced(self, as_tensor: Callable[[Floats], Any]) -> Callable[[Any], Outputs]:
        return replace(self, head=converted(self.head, as_tensor)).from_features

    def likeness(self, features: Floats) -> Floats:
        return self.head.standardiser(self.head.inputs(features).x)

    def window_directions(self) -> Floats | None:
        return self.head.window_directions()[self.columns] if self.head.names else None

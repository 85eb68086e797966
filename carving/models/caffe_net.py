"""A Caffe net as a tagger."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from carving.arrays import Floats, Pixels
from carving.data.stores import ImageStore
from carving.engines.base import Engine, Model
from carving.errors import CarveError
from carving.models.tagger import Tagger, gather


@dataclass
class CaffeTagger(Tagger):
    engine: Engine
    model: Model
    score_blob: str
    attributes: list[str]
    image_size: tuple[int, int]

    def score_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        for scores in self.engine.forward(self.model, images, [self.score_blob]):
            if not np.isfinite(scores).all():
                raise CarveError(
                    f"{self.model.weights} gives scores that are NaN or infinite: its training diverged. "
                    "Train again with a lower base_lr."
                )
            yield scores

    def responses(self, images: ImageStore, blobs: Sequence[str]) -> Floats:
        """(images, maps): each image's mean response in every feature map of the named blobs."""
        return gather(self.engine.forward(self.model, images, blobs), len(images), "Reading conv responses")

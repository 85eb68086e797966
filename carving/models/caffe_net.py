"""A Caffe net as a tagger."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from carving.arrays import Floats, Labels, Pixels
from carving.engines.base import Engine, Model
from carving.errors import CarveError
from carving.methods.thresholds import decide
from carving.models.tagger import Tagger, gather

SMALLEST_CROP_SHARE = 0.75
LUMA = np.array([0.114, 0.587, 0.299], np.float32)  # of blue, green and red


def crop_fits(crop: int, size: int) -> bool:
    """Whether a crop shows most of the picture."""
    return SMALLEST_CROP_SHARE * size <= crop <= size


def _grey(image: Pixels) -> Pixels:
    return np.asarray(np.rint(np.tensordot(LUMA, image, 1))[None], np.uint8)


@dataclass
class CaffeTagger(Tagger):
    engine: Engine
    model: Model
    score_blob: str
    attributes: list[str]
    image_size: tuple[int, int]
    thresholds: Sequence[float] | None = None

    def score_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        if self.model.input_shape[1] == 1:
            images = map(_grey, images)
        for scores in self.engine.forward(self.model, images, [self.score_blob]):
            if not np.isfinite(scores).all():
                raise CarveError(
                    f"{self.model.weights} gives scores that are NaN or infinite: its training diverged. "
                    "Train again with a lower base_lr."
                )
            yield scores

    def decide(self, scores: Floats) -> Labels | None:
        return None if self.thresholds is None else decide(scores, self.thresholds)

    def responses(self, images: Iterable[Pixels], count: int, blobs: Sequence[str]) -> Floats:
        """(images, maps): each image's mean response in every feature map of the named blobs."""
        return gather(self.engine.forward(self.model, images, blobs), count, "Reading responses")

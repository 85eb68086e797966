"""What every model is to `eval` and `predict`, and a Caffe net as one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.arrays import Floats, Mask, Pixels
from carving.data.images import UnreadableImageError, load_centre_square, load_image, read_in_parallel, resize
from carving.engines.base import Engine, Model
from carving.methods.thresholds import decide
from carving.progress import Progress

HEAT_GRID = 5  # crops to a side, each a third of it


@dataclass(frozen=True)
class Predictions:
    images: list[Path]  # those that could be read
    attributes: list[str]
    scores: Floats  # (images, attributes)
    decisions: Mask | None  # the same shape; a released model has none
    unreadable: list[UnreadableImageError]

    def tags(self, fallback: int = 5) -> dict[Path, dict[str, float]]:
        """Each image's attributes with their scores, best first. Without decisions, the best `fallback`."""
        tags = {}
        for row, (image, scores) in enumerate(zip(self.images, self.scores, strict=True)):
            order = np.argsort(-scores, kind="stable")
            said = order[:fallback] if self.decisions is None else order[self.decisions[row, order]]
            tags[image] = {self.attributes[column]: float(scores[column]) for column in said}
        return tags

    def table(self, values: Floats | Mask) -> Iterator[Sequence[object]]:
        """Of the scores or the decisions. Paths are absolute: in a table, others start at the table."""
        yield ("image", *self.attributes)
        for image, row in zip(self.images, values, strict=True):
            yield (image.absolute(), *(row.astype(int) if row.dtype == bool else row))


class Tagger(ABC):
    attributes: list[str]
    image_size: tuple[int, int]  # (height, width) that images are resized to, before any crop
    thresholds: Sequence[float] | None = None
    keeps_aspect = False  # an image is cut to its centre square, and not squashed

    @abstractmethod
    def score_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        """For each batch (images, attributes), between 0 and 1."""

    def decide(self, scores: Floats) -> Mask | None:
        """Yes or no for each of the scores (images, attributes); None from a model without thresholds."""
        return None if self.thresholds is None else decide(scores, self.thresholds)

    def features(self, images: Iterable[Pixels], count: int) -> Floats:
        """(images, features): what the model tells images apart by."""
        return self.scores(images, count)

    def heat(self, image: Pixels) -> Floats:
        """(attributes, rows, columns): higher where the attribute is. Here, the scores of enlarged crops."""
        _, height, width = image.shape
        rows, columns = (np.linspace(0, side, HEAT_GRID + 2).round().astype(int) for side in (height, width))
        crops = [
            resize(image[:, top : max(bottom, top + 1), left : max(right, left + 1)], height, width)
            for top, bottom in zip(rows, rows[2:], strict=False)
            for left, right in zip(columns, columns[2:], strict=False)
        ]
        return np.concatenate(list(self.score_batches(crops))).T.reshape(-1, HEAT_GRID, HEAT_GRID)

    def load(self, path: Path) -> Pixels:
        """An image file as the model saw its training images."""
        return (
            load_centre_square(path, self.image_size[0])
            if self.keeps_aspect
            else load_image(path, *self.image_size)
        )

    def scores(self, images: Iterable[Pixels], count: int) -> Floats:
        return gather(self.score_batches(images), count, "Scoring")

    def readable(
        self, paths: Sequence[Path], read: list[Path], errors: list[UnreadableImageError]
    ) -> Iterator[Pixels]:
        """Notes each path in `read`, or what is wrong with it in `errors`."""
        for path, image in zip(paths, read_in_parallel(self.load, paths), strict=True):
            if isinstance(image, UnreadableImageError):
                errors.append(image)
            else:
                read.append(path)
                yield image

    def predict(self, paths: Sequence[Path]) -> Predictions:
        read: list[Path] = []
        errors: list[UnreadableImageError] = []
        scores = self.scores(self.readable(paths, read, errors), len(paths)).reshape(-1, len(self.attributes))
        return Predictions(read, self.attributes, scores, self.decide(scores), errors)


@dataclass
class CaffeTagger(Tagger):
    engine: Engine
    model: Model
    score_blob: str
    attributes: list[str]
    image_size: tuple[int, int]
    thresholds: Sequence[float] | None = None
    keep_alive: object = None  # what holds the weights on the disk
    feature_blobs: Sequence[str] = ()

    def score_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        batches = self.engine.outputs(self.model, images, [self.score_blob])
        return (batch[:, : len(self.attributes)] for batch in batches)  # a softmax may also score "none"

    def features(self, images: Iterable[Pixels], count: int) -> Floats:
        return self.responses(images, count, self.feature_blobs or [self.score_blob])

    def responses(self, images: Iterable[Pixels], count: int, blobs: Sequence[str]) -> Floats:
        """(images, maps): each image's mean response in every feature map of the named blobs."""
        return gather(self.engine.outputs(self.model, images, blobs), count, "Reading responses")


def gather(batches: Iterable[Floats], at_most: int, description: str) -> Floats:
    """Stacks batches as they come, with a progress bar and without a second copy."""
    rows = np.empty((0, 0), np.float32)
    filled = 0
    with Progress(description, at_most) as bar:
        for batch in batches:
            if not filled:
                rows = np.empty((at_most, batch.shape[1]), np.float32)
            rows[filled : filled + len(batch)] = batch
            filled += len(batch)
            bar.update(len(batch))
    return rows[:filled]

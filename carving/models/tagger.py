"""What every model is to `eval` and `predict`, and a Caffe net as one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from carving.arrays import Floats, Mask, Pixels
from carving.data.images import (
    Picture,
    UnreadableImageError,
    load_centre_square,
    load_image,
    read_in_parallel,
    resize,
)
from carving.engines.base import Engine, Model
from carving.methods.thresholds import decide
from carving.progress import Progress

HEAT_GRID = 5  # crops to a side, each a third of it


CHUNK = 128  # images that are decoded at a time

Key = TypeVar("Key", bound=Path | int)


@dataclass(frozen=True)
class Predictions(Generic[Key]):
    images: list[Key]  # those that could be read; one that has no file stands as its position
    attributes: list[str]
    scores: Floats  # (images, attributes)
    decisions: Mask | None  # the same shape; a released model has none
    unreadable: list[UnreadableImageError]

    def tags(self, fallback: int = 5) -> dict[Key, dict[str, float]]:
        """Each image's attributes with their scores, best first. Without decisions, the best `fallback`."""
        tags = {}
        for row, (image, scores) in enumerate(zip(self.images, self.scores, strict=True)):
            order = np.argsort(-scores, kind="stable")
            said = order[:fallback] if self.decisions is None else order[self.decisions[row, order]]
            tags[image] = {self.attributes[column]: float(scores[column]) for column in said}
        return tags

    def rows(self, values: Floats | Mask) -> Iterator[Sequence[object]]:
        """Of the scores or the decisions. Paths are absolute: in a table, others start at the table."""
        cells: np.ndarray = values.astype(int) if values.dtype == bool else values
        names = [image.absolute() if isinstance(image, Path) else image for image in self.images]
        return ((names[row], *cells[row]) for row in range(len(names)))


def joined(parts: Sequence[Predictions[Key]]) -> Predictions[Key]:
    decisions = [part.decisions for part in parts if part.decisions is not None]
    return Predictions(
        [image for part in parts for image in part.images],
        parts[0].attributes,
        np.concatenate([part.scores for part in parts]),
        np.concatenate(decisions) if decisions else None,
        [error for part in parts for error in part.unreadable],
    )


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

    def load(self, path: Picture) -> Pixels:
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

    def cached_score_batches(self, images: Sequence[Pixels]) -> Iterator[Floats]:
        """`score_batches`, through the feature cache if the model has features."""
        return self.score_batches(images)

    def predictions(
        self, images: list[Key], batches: Iterable[Floats], errors: list[UnreadableImageError]
    ) -> Predictions[Key]:
        scores = np.concatenate(
            [np.empty((0, len(self.attributes)), np.float32), *(batches if images else ())]
        )
        return Predictions(images, self.attributes, scores, self.decide(scores), errors)

    def predict(self, paths: Sequence[Path]) -> Iterator[Predictions[Path]]:
        """A few at a time, so that memory does not grow with their number."""
        with Progress("Scoring", len(paths)) as bar:
            for chunk in (paths[start : start + CHUNK] for start in range(0, len(paths), CHUNK)):
                read: list[Path] = []
                errors: list[UnreadableImageError] = []
                images = list(self.readable(chunk, read, errors))
                found = self.predictions(read, self.cached_score_batches(images), errors)
                bar.update(len(chunk))
                yield found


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

"""What every model is to `eval` and `predict`, and a Caffe net as one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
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
from carving.models.decide import Decider, Outputs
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
    added: dict[Key, list[str]] = field(default_factory=dict)  # the keywords that `xmp` writes, by image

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
        {image: words for part in parts for image, words in part.added.items()},
    )


class Tagger(ABC):
    attributes: list[str]
    image_size: tuple[int, int]  # (height, width) that images are resized to, before any crop
    decider: Decider | None = None  # a released model has none
    keeps_aspect = False  # an image is cut to its centre square, and not squashed

    @abstractmethod
    def output_batches(self, images: Iterable[Pixels]) -> Iterator[Outputs]:
        """The scores lie between 0 and 1."""

    def decide(self, outputs: Outputs) -> Mask | None:
        return self.decider(outputs) if self.decider else None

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
        return self.scores(crops, len(crops)).T.reshape(-1, HEAT_GRID, HEAT_GRID)

    def load(self, path: Picture) -> Pixels:
        """An image file as the model saw its training images."""
        return (
            load_centre_square(path, self.image_size[0])
            if self.keeps_aspect
            else load_image(path, *self.image_size)
        )

    def outputs(self, images: Iterable[Pixels], count: int) -> Outputs:
        parts = []
        with Progress("Scoring", count) as bar:
            for part in self.output_batches(images):
                parts.append(part)
                bar.update(len(part.scores))
        return Outputs.joined(parts, len(self.attributes))

    def scores(self, images: Iterable[Pixels], count: int) -> Floats:
        return self.outputs(images, count).scores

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

    def cached_output_batches(self, images: Sequence[Pixels]) -> Iterator[Outputs]:
        """`output_batches`, through the feature cache if the model has features."""
        return self.output_batches(images)

    def predictions(
        self, images: list[Key], batches: Iterable[Outputs], errors: list[UnreadableImageError]
    ) -> Predictions[Key]:
        outputs = Outputs.joined(batches if images else (), len(self.attributes))
        return Predictions(images, self.attributes, outputs.scores, self.decide(outputs), errors)

    def predict(self, paths: Sequence[Path]) -> Iterator[Predictions[Path]]:
        """A few at a time, so that memory does not grow with their number."""
        with Progress("Scoring", len(paths)) as bar:
            for chunk in (paths[start : start + CHUNK] for start in range(0, len(paths), CHUNK)):
                read: list[Path] = []
                errors: list[UnreadableImageError] = []
                images = list(self.readable(chunk, read, errors))
                found = self.predictions(read, self.cached_output_batches(images), errors)
                bar.update(len(chunk))
                yield found


@dataclass
class CaffeTagger(Tagger):
    engine: Engine
    model: Model
    score_blob: str
    attributes: list[str]
    image_size: tuple[int, int]
    decider: Decider | None = None
    columns: list[int] | None = None  # the net's output for each attribute, unless these are the first ones
    keep_alive: object = None  # what holds the weights on the disk
    feature_blobs: Sequence[str] = ()
    whole_mean: Floats | None = None  # before the crop

    @property
    def score_columns(self) -> list[int]:
        """A softmax may also score "none", and a removed attribute keeps its output."""
        return self.columns or list(range(len(self.attributes)))

    def output_batches(self, images: Iterable[Pixels]) -> Iterator[Outputs]:
        batches = self.engine.outputs(self.model, images, [self.score_blob])
        return (Outputs(batch[:, self.score_columns]) for batch in batches)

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

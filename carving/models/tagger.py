"""What every model is to `eval` and `predict`, and a Caffe net as one."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from carving.arrays import Floats, Mask, Pixels
from carving.backbones.base import Backbone
from carving.backbones.features import FilePart, file_parts
from carving.data.images import UnreadableImageError, resize
from carving.data.known_files import Loader
from carving.engines.base import Engine, Model
from carving.files import STANDARD
from carving.models.decide import Decider, Outputs
from carving.models.net_scores import NetScores
from carving.progress import Progress

PIPED = Path(STANDARD)  # stands for the image on standard input
HEAT_GRID = 5  # crops to a side, each a third of it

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
        names = [
            image.absolute() if isinstance(image, Path) and image != PIPED else image for image in self.images
        ]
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

    def uncached_output_batches(self, images: Iterable[Pixels]) -> Iterator[Outputs]:
        """For images that will not come again."""
        return self.output_batches(images)

    @abstractmethod
    def kept(self) -> Backbone:
        """What the cache keeps of each file, as its features."""

    @abstractmethod
    def from_features(self, features: Floats) -> Outputs: ...

    def strengths(self, features: Floats) -> Floats:
        """(images, attributes): what to order images by. Unlike the scores, it need not end at 1."""
        return self.from_features(features).scores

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

    @property
    def load(self) -> Loader:
        """Gives an image file as the model saw its training images."""
        return Loader(*self.image_size, self.keeps_aspect)

    def outputs(self, images: Iterable[Pixels], count: int) -> Outputs:
        parts = []
        with Progress("Scoring", count) as bar:
            for part in self.output_batches(images):
                parts.append(part)
                bar.update(len(part.scores))
        return Outputs.joined(parts, len(self.attributes))

    def scores(self, images: Iterable[Pixels], count: int) -> Floats:
        return self.outputs(images, count).scores

    def file_parts(self, paths: Sequence[Path], doing: str = "Scoring") -> Iterator[FilePart]:
        return file_parts(self.kept(), paths, self.load, doing)

    def predictions(
        self, images: list[Key], batches: Iterable[Outputs], errors: list[UnreadableImageError]
    ) -> Predictions[Key]:
        outputs = Outputs.joined(batches if images else (), len(self.attributes))
        return Predictions(images, self.attributes, outputs.scores, self.decide(outputs), errors)

    def predict(self, paths: Sequence[Path]) -> Generator[Predictions[Path], None, None]:
        """A few at a time, so that memory does not grow with their number."""
        for part in self.file_parts(paths):
            read, errors = [paths[row] for row in part.read], list(part.errors.values())
            yield self.predictions(read, map(self.from_features, part.features), errors)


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

    def kept(self) -> Backbone:
        return NetScores(self.engine, self.model, self.score_blob, self.score_columns, self.image_size)

    def from_features(self, features: Floats) -> Outputs:
        return Outputs(np.split(features, 2, axis=1)[0])

    def strengths(self, features: Floats) -> Floats:
        return np.split(features, 2, axis=1)[1]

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

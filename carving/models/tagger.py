"""What `eval` and `predict` need of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from carving.arrays import Floats, Labels, Pixels
from carving.data.images import UnreadableImageError, load_image, read_in_parallel
from carving.progress import progress_bar


class Tagger(ABC):
    attributes: list[str]
    image_size: tuple[int, int]  # (height, width) that images are resized to, before any crop

    @abstractmethod
    def score_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        """For each batch (images, attributes), between 0 and 1."""

    def decide(self, scores: Floats) -> Labels | None:
        """Yes or no for each of the scores (images, attributes); None from a model without thresholds."""
        return None

    def load(self, path: Path) -> Pixels:
        """An image file as the model saw its training images."""
        return load_image(path, *self.image_size)

    def scores(self, images: Iterable[Pixels], count: int) -> Floats:
        return gather(self.score_batches(images), count, "Scoring")

    def score_files(self, paths: Sequence[Path]) -> tuple[list[Path], Floats, list[UnreadableImageError]]:
        """The files that could be read, their scores, and what is wrong with the others."""
        read: list[Path] = []
        errors: list[UnreadableImageError] = []

        def readable() -> Iterator[Pixels]:
            images = read_in_parallel(self.load, paths)
            for path, image in zip(paths, images, strict=True):
                if isinstance(image, UnreadableImageError):
                    errors.append(image)
                else:
                    read.append(path)
                    yield image

        return read, self.scores(readable(), len(paths)), errors


def gather(batches: Iterable[Floats], at_most: int, description: str) -> Floats:
    """Stacks batches as they come, with a progress bar and without a second copy."""
    rows = np.empty((0, 0), np.float32)
    filled = 0
    with progress_bar(description, at_most) as bar:
        for batch in batches:
            if not filled:
                rows = np.empty((at_most, batch.shape[1]), np.float32)
            rows[filled : filled + len(batch)] = batch
            filled += len(batch)
            bar.update(len(batch))
    return rows[:filled]

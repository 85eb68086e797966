"""Training labels from text: an image gets every concept that its text mentions."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from carving.annotate.concepts import Concept, ConceptFinder
from carving.annotate.texts import ImageText
from carving.arrays import Labels
from carving.data.examples import MAX_ROWS, Example
from carving.errors import CarveError
from carving.progress import progress_bar

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextLabels:
    concepts: list[Concept]
    images: list[Path]  # those with a concept
    labels: Labels
    dropped: int  # images whose text mentions none

    @property
    def names(self) -> list[str]:
        return [concept.name for concept in self.concepts]

    def mentions(self) -> dict[str, int]:
        return dict(zip(self.names, self.labels.sum(axis=0).tolist(), strict=True))

    def examples(self) -> list[Example]:
        names = self.names
        return [
            Example(image, tuple(names[column] for column in np.flatnonzero(row)))
            for image, row in zip(self.images, self.labels, strict=True)
        ]


def label_by_text(texts: Iterable[ImageText], concepts: Sequence[Concept]) -> TextLabels:
    """An image may have several texts. The words of one concept must share a text."""
    finder = ConceptFinder(concepts)
    found: dict[str, tuple[int, ...]] = {}  # strings and tuples take a third of the memory of paths and sets
    with progress_bar("Reading texts", None, "texts") as bar:
        for one in texts:
            image = str(one.image)
            found[image] = tuple(finder.columns(one.text).union(found.get(image, ())))
            if len(found) > MAX_ROWS:
                raise CarveError(f"The texts are over the limit of {MAX_ROWS:,} images. Use a part of them.")
            bar.update()
    if not found:
        raise CarveError("The file of texts lists no images. Add a line for each image.")
    kept = {image: columns for image, columns in found.items() if columns}
    if not kept:
        raise CarveError(
            f"None of the texts of the {len(found)} images mentions a concept, such as {concepts[0].name!r}. "
            "Check that the texts and the concepts belong together, or give the concepts synonyms."
        )
    labels = np.zeros((len(kept), len(concepts)), bool)
    for row, columns in enumerate(kept.values()):
        labels[row, columns] = True
    if unmentioned := [concept.name for concept in compress(concepts, labels.sum(axis=0) == 0)]:
        log.warning(
            "No text mentions %s, so nothing can be learnt of that. Add synonyms: `field: farmland`.",
            ", ".join(unmentioned),
        )
    return TextLabels(list(concepts), list(map(Path, kept)), labels, len(found) - len(kept))

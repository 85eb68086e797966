"""Images with every one of their labels. Weakly supervised training never reads them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from carving.arrays import Labels
from carving.data.examples import name_key
from carving.data.folder import DataFolder
from carving.data.images import UnreadableImageError, load_image, read_in_parallel
from carving.data.sources import read_source
from carving.data.stores import picture_digest
from carving.errors import CarveError, counted
from carving.progress import progress_bar


class LabelledPictures:
    """Anything that `carve prep` reads. Pictures are known by their digest at `size`, wherever they lie."""

    def __init__(self, source: Path, attributes: Sequence[str], size: int) -> None:
        self.files: dict[str, Path] = {}
        self.unreadable: list[UnreadableImageError] = []
        self._columns: dict[str, set[int]] = {}
        self._width = len(attributes)
        column = {name_key(name): index for index, name in enumerate(attributes)}
        examples = read_source(source)
        digests = read_in_parallel(lambda one: picture_digest(load_image(one.image, size, size)), examples)
        with progress_bar("Reading labelled images", len(examples)) as bar:
            for example, digest in zip(examples, digests, strict=True):
                bar.update()
                if unknown := [label for label in example.labels if name_key(label) not in column]:
                    raise CarveError(
                        f"{example.origin or example.image}: {unknown[0]!r} is not one of the attributes. "
                        f"Use only these: {', '.join(attributes)}."
                    )
                if isinstance(digest, UnreadableImageError):
                    self.unreadable.append(digest)
                else:
                    self.files.setdefault(digest, example.image)
                    self._columns.setdefault(digest, set()).update(
                        column[name_key(n)] for n in example.labels
                    )

    def labels(self, digests: Sequence[str]) -> Labels:
        labels = np.zeros((len(digests), self._width), bool)
        for row, digest in enumerate(digests):
            labels[row, list(self._columns[digest])] = True
        return labels


def read_truth(source: Path, data: DataFolder) -> Labels:
    """The hidden truth: (training rows, attributes)."""
    pictures = LabelledPictures(source, data.record.attributes, data.record.size)
    rows, unreadable = data.split("train").images.digests(), pictures.unreadable
    if absent := [row for row, digest in enumerate(rows) if digest not in pictures.files]:
        raise CarveError(
            f"{source} lacks {counted(len(absent), 'training image')} of {data.path}, such as "
            f"{data.sources('train')[absent[0]]}. List every one, with all its labels."
            + (
                f" It has {counted(len(unreadable), 'unreadable image')}: {unreadable[0]}"
                if unreadable
                else ""
            )
        )
    return pictures.labels(rows)

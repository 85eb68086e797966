"""The hidden truth: every label of the training images. Weakly supervised training never reads it."""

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


def read_truth(source: Path, data: DataFolder) -> Labels:
    """(training rows, attributes). `source` is anything that `carve prep` reads; images match by content."""
    examples, size = read_source(source), data.record.size
    column = {name_key(name): index for index, name in enumerate(data.record.attributes)}
    digests = read_in_parallel(lambda one: picture_digest(load_image(one.image, size, size)), examples)
    columns_of: dict[str, set[int]] = {}
    unreadable = []
    with progress_bar("Matching the truth", len(examples)) as bar:
        for example, digest in zip(examples, digests, strict=True):
            bar.update()
            if unknown := [label for label in example.labels if name_key(label) not in column]:
                raise CarveError(
                    f"{example.origin or example.image}: {data.path} has no attribute {unknown[0]!r}. "
                    f"Use only its own: {', '.join(data.record.attributes)}."
                )
            if isinstance(digest, UnreadableImageError):
                unreadable.append(digest)
            else:
                columns_of.setdefault(digest, set()).update(column[name_key(name)] for name in example.labels)

    rows = data.split("train").images.digests()
    if absent := [row for row, digest in enumerate(rows) if digest not in columns_of]:
        raise CarveError(
            f"{source} lacks {counted(len(absent), 'training image')} of {data.path}, such as "
            f"{data.sources('train')[absent[0]]}. List every one, with all its labels."
            + (
                f" It has {counted(len(unreadable), 'unreadable image')}: {unreadable[0]}"
                if unreadable
                else ""
            )
        )
    truth = np.zeros((len(rows), len(column)), bool)
    for row, digest in enumerate(rows):
        truth[row, list(columns_of[digest])] = True
    return truth

"""Matching a caffemodel with a net. Caffe itself silently leaves an unmatched layer at its random start."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.errors import CarveError, indented, some_of
from carving.formats.caffemodel import Shapes, Weights, fits, read_caffemodel

log = logging.getLogger(__name__)

LUMA = np.array([0.114, 0.587, 0.299], np.float32)  # the grey of blue, green and red


@dataclass(frozen=True)
class Match:
    path: Path
    loaded: Weights  # in the net's shapes
    new: list[str]  # the layers that start from their fillers
    replaced: list[str]  # for each head of another width, a sentence
    unused: list[str]

    def announce(self) -> None:
        groups = {"loaded": list(self.loaded), "new": self.new, "unused": self.unused}
        lines = [f"{kind}: {some_of(names, 30) or 'none'}" for kind, names in groups.items()]
        log.info("Layers from %s\n%s", self.path, indented([*lines, *self.replaced]))


def match_weights(path: Path, shapes: Shapes, copy: Path | None = None) -> Match:
    """Every layer in `shapes` must be filled from the file, which is read from its `copy` if it has one."""
    advice = "Use the prototxt that belongs to these weights, or check that the file is complete."
    return _match(path, read_caffemodel(copy or path), shapes, (), advice)


def match_for_training(path: Path, shapes: Shapes, may_be_new: Collection[str]) -> Match:
    stored = read_caffemodel(path)
    first = next(iter(shapes))
    filters = stored[first][0] if first in stored else None
    if (
        filters is not None
        and filters.ndim == len(shapes[first][0]) == 4
        and (filters.shape[1], shapes[first][0][1]) == (1, 3)
    ):
        # Data folders are in colour. These filters give, on colour, what the stored ones give on grey.
        stored[first][0] = filters * LUMA[:, None, None]
        log.info("%s was trained on grey images, so its filters are spread over the three colours.", first)
    advice = (
        "Use the net that belongs to these weights. To train some layers from scratch, pass --new-layers."
    )
    match = _match(path, stored, shapes, may_be_new, advice)
    if not match.loaded:
        raise CarveError(f"{path} fills no layer of this net. {advice}")
    return match


def _match(path: Path, stored: Weights, shapes: Shapes, may_be_new: Collection[str], advice: str) -> Match:
    loaded: Weights = {}
    new, replaced, faults = [], [], []
    for name, wanted in shapes.items():
        blobs = stored.get(name)
        if blobs and fits(blobs, wanted):
            loaded[name] = [blob.reshape(shape) for blob, shape in zip(blobs, wanted, strict=True)]
            continue
        found = _describe([blob.shape for blob in blobs]) if blobs else "nothing"
        mismatch = f"the net needs {_describe(wanted)}, and the file has {found}"
        if name not in may_be_new:
            faults.append(f"{name}: {mismatch}")
            continue
        new.append(name)
        if blobs:
            replaced.append(f"{name} is replaced by a new one: {mismatch}")
    unused = [name for name in stored if name not in shapes]
    if faults:
        raise CarveError(
            f"{path} does not fill these layers:\n{indented(faults[:12])}\n"
            f"Layers are matched by name; the file's unused ones are: {some_of(unused) or 'none'}. " + advice
        )
    return Match(path, loaded, new, replaced, unused)


def _describe(shapes: list[tuple[int, ...]]) -> str:
    return " + ".join("x".join(map(str, shape)) or "1" for shape in shapes)

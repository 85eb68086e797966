"""Matching a caffemodel with a net. Caffe itself silently leaves an unmatched layer at its random start."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from carving.errors import CarveError, indented
from carving.formats.caffemodel import Shapes, Weights, fits, read_caffemodel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Match:
    path: Path
    loaded: Weights  # in the net's shapes
    new: list[str]  # heads that the file lacks
    replaced: list[str]  # for each head of another width, a sentence
    unused: list[str]

    def announce(self) -> None:
        groups = {"loaded": list(self.loaded), "new": self.new, "unused": self.unused}
        lines = [f"{kind}: {', '.join(names) or 'none'}" for kind, names in groups.items()]
        log.info("Layers from %s\n%s", self.path, indented([*lines, *self.replaced]))


def match_weights(path: Path, shapes: Shapes, heads: Collection[str] = ()) -> Match:
    """Every layer in `shapes` must be filled from the file, except that `heads` may start afresh."""
    stored = read_caffemodel(path)
    loaded: Weights = {}
    new, replaced, faults = [], [], []
    for name, wanted in shapes.items():
        blobs = stored.get(name)
        if blobs and fits(blobs, wanted):
            loaded[name] = [blob.reshape(shape) for blob, shape in zip(blobs, wanted, strict=True)]
            continue
        found = _describe([blob.shape for blob in blobs]) if blobs else "nothing"
        mismatch = f"the net needs {_describe(wanted)}, and the file has {found}"
        if name not in heads:
            faults.append(f"{name}: {mismatch}")
            continue
        new.append(name)
        if blobs:
            replaced.append(f"{name} is replaced by a new head: {mismatch}")
    unused = [name for name in stored if name not in loaded]
    if faults:
        raise CarveError(
            f"{path} does not fill these layers:\n{indented(faults)}\n"
            f"Layers are matched by name; the file's unused ones are: {', '.join(unused) or 'none'}. "
            "Use the prototxt that belongs to these weights, or check that the file is complete."
        )
    return Match(path, loaded, new, replaced, unused)


def _describe(shapes: list[tuple[int, ...]]) -> str:
    return " + ".join("x".join(map(str, shape)) or "1" for shape in shapes)

"""A model's blobs for some images, as one HDF5 file."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from carving.arrays import Floats, Pixels
from carving.data.images import UnreadableImageError, read_in_parallel
from carving.errors import CarveError, some_of
from carving.models.feature_tagger import FeatureTagger
from carving.models.tagger import CaffeTagger, Tagger
from carving.outputs import Output
from carving.progress import Progress

PATHS = "image_paths"


def extract(
    tagger: Tagger, paths: Sequence[Path], names: Sequence[str], out: Output
) -> tuple[int, list[UnreadableImageError]]:
    """Each blob is a data set under its name. Returns the number of images, and those left out."""
    offered = (
        list(tagger.engine.blob_shapes(tagger.model.net))
        if isinstance(tagger, CaffeTagger)
        else ["features", "scores"]
    )
    names = list(dict.fromkeys(names))
    if unknown := [name for name in names if name not in offered]:
        raise CarveError(
            f"The model has no blob {unknown[0]!r}. Choose from: {some_of(reversed(offered), 40)}."
        )
    if not names or any(other.startswith(f"{name}/") or other == PATHS for name in names for other in names):
        raise CarveError("Name one or more blobs with --blob. Two such as `a` and `a/b` need a file each.")
    read: list[Path] = []
    errors: list[UnreadableImageError] = []
    with (
        out.replacing() as path,
        _LateFailingFile(path, "w+") as stream,
        h5py.File(stream, "w") as file,
    ):
        for batch in _batches(tagger, paths, names, read, errors):
            for name, values in batch.items():
                if name not in file:
                    shape = values.shape[1:]
                    rows = max(1, 2**18 // values[0].size)
                    file.create_dataset(
                        name, (0, *shape), np.float32, maxshape=(None, *shape), chunks=(rows, *shape)
                    )
                file[name].resize(len(file[name]) + len(values), axis=0)
                file[name][-len(values) :] = values
            stream.check()
        file.create_dataset(PATHS, data=[bytes(one.absolute()) for one in read], dtype=h5py.string_dtype())
    return len(read), errors


class _LateFailingFile(io.FileIO):
    """Keeps a full disk from HDF5, which crashes the process when it cannot write a chunk."""

    _failure: OSError | None = None

    def write(self, content: Any) -> int:
        left = whole = memoryview(content).cast("B")
        try:
            while left and not self._failure:
                left = left[super().write(left) :]
        except OSError as error:
            self._failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return 0

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def __exit__(self, *raised: Any) -> None:
        self.close()
        self.check()


def _batches(
    tagger: Tagger,
    paths: Sequence[Path],
    names: Sequence[str],
    read: list[Path],
    errors: list[UnreadableImageError],
) -> Iterator[dict[str, Floats]]:
    """Notes each path in `read`, or what is wrong with it in `errors`."""

    def readable() -> Iterator[Pixels]:
        with Progress("Extracting", len(paths)) as bar:
            for path, image in zip(paths, bar.over(read_in_parallel(tagger.load, paths)), strict=True):
                if isinstance(image, UnreadableImageError):
                    errors.append(image)
                else:
                    read.append(path)
                    yield image

    if isinstance(tagger, CaffeTagger):
        yield from tagger.engine.blobs(tagger.model, readable(), names)
        return
    assert isinstance(tagger, FeatureTagger)
    for part in tagger.file_parts(paths, "Extracting"):
        read += [paths[row] for row in part.read]
        errors += part.errors.values()
        for block in part.features:
            yield {
                name: tagger.likeness(block) if name == "features" else tagger.from_features(block).scores
                for name in names
            }

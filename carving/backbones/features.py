"""The features of stored images, of pixels and of files, through the cache."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from carving.arrays import Floats, Pixels
from carving.backbones import open_backbone
from carving.backbones.base import Backbone
from carving.backbones.cache import FeatureCache, Features, cached_features
from carving.data.images import Unreadable, UnreadableImageError
from carving.data.known_files import KnownFiles, Loader
from carving.data.parts import StoredImages
from carving.data.stores import picture_digest
from carving.methods.leave_one_out import View
from carving.progress import Progress

CHUNK = 128  # images that are scored together. It is fixed, since it can change a score's last bits.


def stored_features(backbone: Backbone, images: StoredImages) -> Features:
    return cached_features(backbone, images.digests(), images.image)


def pixel_features(backbone: Backbone, images: Iterable[Pixels]) -> Iterator[Floats]:
    """In blocks, as they come. Pictures are known by their pixels."""
    cache, waiting, given = FeatureCache(backbone), deque[str](), 0

    def pairs() -> Iterator[tuple[str, Pixels]]:
        for image in images:
            waiting.append(picture_digest(image))
            yield waiting[-1], image

    for ready in cache.adding(pairs()):
        while ready >= given + CHUNK:
            given += CHUNK
            yield from cache.features([waiting.popleft() for _ in range(CHUNK)])
    yield from cache.features(list(waiting))


@dataclass(frozen=True)
class FilePart:
    read: list[int]  # the positions of the files that can be read
    features: Features  # of those
    errors: dict[int, UnreadableImageError]  # by position


def file_parts(backbone: Backbone, files: Sequence[Path], load: Loader, doing: str) -> Iterator[FilePart]:
    """A few files at a time, in order. One that is unchanged since its features were kept is not opened."""
    cache = FeatureCache(backbone)
    known = KnownFiles(load, cache.disk)
    digests = known.digests(files)
    listed = [digest for digest in digests if digest]
    lost = {listed[row] for row in cache.missing(listed)}
    new = [row for row, digest in enumerate(digests) if not digest or digest in lost]
    errors: dict[int, UnreadableImageError] = {}
    handed: list[int] = []  # the positions of the pictures that the cache has been given

    def pictures() -> Generator[tuple[str, Pixels], None, None]:
        with closing(known.learn(load.with_digest, [files[row] for row in new])) as decoded:
            for row, found in zip(new, decoded, strict=True):
                bar.update()
                if isinstance(found, UnreadableImageError):
                    digests[row], errors[row] = None, found
                else:
                    digests[row] = found[0]
                    handed.append(row)
                    yield found

    def finished() -> Generator[int, None, None]:
        """Again and again, a position before which all files are done."""
        yield new[0] if new else 0
        with closing(pictures()) as source, closing(cache.adding(source)) as steps:
            for count in filter(None, steps):
                yield handed[count] if count < len(handed) else handed[-1] + 1
        yield len(files) + CHUNK

    start = 0
    with Progress(doing, len(files)) as bar, closing(finished()) as positions:
        unchanged = np.ones(len(files), bool)
        unchanged[new] = False
        for done in positions:
            while start < len(files) and start + CHUNK <= done:
                rows, start = range(start, min(start + CHUNK, len(files))), start + CHUNK
                found = {row: digest for row in rows if (digest := digests[row])}
                bar.update(int(unchanged[rows].sum()))
                faults = {row: errors.pop(row) for row in rows if row in errors}
                yield FilePart(list(found), cache.features(list(found.values())), faults)


def file_features(
    backbone: Backbone, files: Sequence[Path], load: Loader, unreadable: Unreadable
) -> tuple[list[int], Features]:
    """The positions of the files that can be read, and their features."""
    parts = list(file_parts(backbone, files, load, "Computing features"))
    unreadable.note(files, {row: error for part in parts for row, error in part.errors.items()})
    cache = parts[0].features.cache if parts else FeatureCache(backbone)
    digests = [digest for part in parts for digest in part.features.digests]
    return [row for part in parts for row in part.read], cache.features(digests)


def centre_features(
    backbone: Backbone, files: Sequence[Path], unreadable: Unreadable
) -> tuple[list[int], Features]:
    return file_features(backbone, files, Loader(backbone.size, backbone.size, keeps_aspect=True), unreadable)


def descriptor_views(images: StoredImages) -> list[View]:
    """The low-level descriptors, as a second opinion for cross-carving.

    No label has shaped them, so they err where a net does not. Only the rows that are asked for are computed.
    """
    backbone, digests = open_backbone("low-level-normalised"), images.digests()

    @lru_cache(maxsize=1)
    def described(rows: tuple[int, ...]) -> Floats:
        wanted = [digests[row] for row in rows]
        return cached_features(backbone, wanted, lambda index: images.image(rows[index])).array()

    def view(start: int, stop: int) -> View:
        return lambda rows: described(tuple(rows))[:, start:stop]

    return [view(start, stop) for start, stop in pairwise(np.cumsum([0, *backbone.blocks]))]

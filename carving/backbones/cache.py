"""Features on disk, keyed by backbone and image content.

Each backbone has a folder of shards: HDF5 files with the datasets `digests` and `features`. A shard gets a
name of its own, appears whole and never changes, so commands can share the cache and be killed at any time.
Its name ends in its checksum, which is verified before its first use.
"""

import hashlib
import logging
import os
import re
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from carving.arrays import Floats, Pixels
from carving.backbones import spread
from carving.backbones.base import Backbone
from carving.errors import CarveError
from carving.files import cache_folder, file_checksum, partial_name, write_arrays
from carving.progress import Progress

log = logging.getLogger(__name__)

BLOCK_BYTES = 64 * 2**20  # the most that is read, or waits to be written, at a time
SHARD_SECONDS = 30  # the most work that an interruption loses
ABANDONED_SECONDS = 3600  # writing a shard takes seconds, so a partial one of this age has no writer


def cached_features(backbone: Backbone, digests: Sequence[str], load: Callable[[int], Pixels]) -> "Features":
    """A row for each digest. `load(i)` is called in increasing i, and only for rows that are not cached."""
    cache = FeatureCache(backbone)
    if missing := cache.missing(digests):
        with Progress("Computing features", len(missing)) as bar:
            cache.add((digests[row], load(row)) for row in bar.over(missing))
    return cache.features(digests)


@dataclass(frozen=True)
class _Shard:
    path: Path
    offset: int  # where in the file the features start, row after row


@dataclass(frozen=True)
class Features:
    """Rows of the cache. Each iteration reads them again, in order, as blocks (rows, width)."""

    width: int
    shards: list[_Shard]
    stored: np.dtype[Any]
    places: NDArray[np.int64]  # (rows, 2): which shard, and which row of it

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Floats]:
        rows = max(1, BLOCK_BYTES // (self.width * 4))
        return (self._read(self.places[start : start + rows]) for start in range(0, len(self), rows))

    def take(self, rows: NDArray[np.integer] | slice) -> "Features":
        return replace(self, places=self.places[rows])

    def array(self) -> Floats:
        """All rows in memory at once."""
        return self._read(self.places)

    def _read(self, places: NDArray[np.int64]) -> Floats:
        """Straight from the files: h5py is slow on scattered rows, and mapped pages count as memory used."""
        block = np.empty((len(places), self.width), self.stored)
        for index in np.unique(places[:, 0]):
            shard, targets = self.shards[index], np.flatnonzero(places[:, 0] == index)
            rows = places[targets, 1]
            breaks = np.flatnonzero((np.diff(targets) != 1) | (np.diff(rows) != 1)) + 1
            with shard.path.open("rb") as file:
                for start, stop in zip([0, *breaks], [*breaks, len(rows)], strict=True):
                    run = block[targets[start] : targets[start] + stop - start]
                    file.seek(shard.offset + int(rows[start]) * block.strides[0])
                    if file.readinto(run.data.cast("B")) != run.nbytes:
                        raise CarveError(f"{shard.path} is cut short. Run the same command again.")
        return block.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Shelf:
    """Stands in for a backbone, for rows that do not come from images."""

    name: str
    identity: str
    width: int
    stored: np.dtype[Any] = Backbone.stored


class FeatureCache:
    def __init__(self, backbone: Backbone | Shelf, root: Path | None = None) -> None:
        self._backbone = backbone
        label = re.sub(r"[^\w.-]", "_", backbone.name.removeprefix("timm/"))[-80:]
        key = hashlib.sha256(backbone.identity.encode()).hexdigest()[:24]
        self.folder = (root or cache_folder()) / "features" / f"{label}-{key}"
        self._shards: list[_Shard] = []
        self._places: dict[str, tuple[int, int]] = {}
        self._whole: set[Path] = set()
        self._damaged: set[Path] = set()
        self._index_all()
        for path in self.folder.glob(partial_name(Path("*")).name):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                    path.unlink()

    @property
    def is_writable(self) -> bool:
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
        return os.access(self.folder, os.W_OK)

    def _index_all(self) -> None:
        self._shards, self._places = [], {}
        for path in sorted(self.folder.glob("[!.]*-*-*.h5")):  # oldest first, so that a row never changes
            if path not in self._damaged:
                self._index(path)

    def _discard(self, path: Path) -> None:
        log.warning("%s is damaged, so its features are computed again.", path)
        self._damaged.add(path)
        with suppress(OSError):
            path.unlink()

    def __contains__(self, digest: str) -> bool:
        while (
            digest in self._places and (path := self._shards[self._places[digest][0]].path) not in self._whole
        ):
            if path.is_file() and path.stem.endswith(f"-{file_checksum(path):08x}"):
                self._whole.add(path)
            else:
                self._discard(path)
                self._index_all()
        return digest in self._places

    def missing(self, digests: Sequence[str]) -> list[int]:
        """The first position of each digest that is not cached."""
        first: dict[str, int] = {}
        for row, digest in enumerate(digests):
            if digest not in self:
                first.setdefault(digest, row)
        return list(first.values())

    def features(self, digests: Sequence[str]) -> Features:
        places = np.array([self._places[digest] for digest in digests], np.int64).reshape(-1, 2)
        return Features(self._backbone.width, self._shards, self._backbone.stored, places)

    def add(self, images: Iterable[tuple[str, Pixels]]) -> None:
        """Computes and stores the features of (digest, image) pairs."""
        assert isinstance(self._backbone, Backbone)
        waiting: deque[str] = deque()

        def pixels() -> Iterator[Pixels]:
            for digest, image in images:
                waiting.append(digest)
                yield image

        for rows in _in_shards(spread.feature_batches(self._backbone, pixels())):
            self.store([waiting.popleft() for _ in rows], rows)

    def store(self, digests: Sequence[str], rows: Floats) -> None:
        """Writes one shard."""
        if not np.isfinite(rows).all():
            raise CarveError(f"{self._backbone.name} gives NaN or infinite features. Check its weights.")
        name = f"{time.time_ns():020d}-{uuid.uuid4().hex[:12]}"
        unnamed = partial_name(self.folder / f"{name}.h5")
        try:
            keys = np.array([digest.encode() for digest in digests])
            write_arrays(unnamed, digests=keys, features=rows.astype(self._backbone.stored, copy=False))
            path = unnamed.rename(self.folder / f"{name}-{file_checksum(unnamed):08x}.h5")
        except OSError as error:
            raise CarveError(
                f"Features cannot be written to {self.folder}: {error.strerror}. "
                "Make room there, or name another folder in CARVING_CACHE."
            ) from None
        self._whole.add(path)
        self._index(path)

    def _index(self, path: Path) -> None:
        try:
            with h5py.File(path, "r", locking=False) as shard:
                digests, features = [digest.decode() for digest in shard["digests"][:]], shard["features"]
                offset = features.id.get_offset()
                if (features.shape, features.dtype) != (
                    (len(digests), self._backbone.width),
                    self._backbone.stored,
                ):
                    raise ValueError
        except (OSError, KeyError, ValueError, RuntimeError):
            self._discard(path)
            return
        for row, digest in enumerate(digests):
            self._places.setdefault(digest, (len(self._shards), row))
        self._shards.append(_Shard(path, offset))


def _in_shards(batches: Iterable[Floats]) -> Iterator[Floats]:
    """Whole batches only: a resumed command then forms the same batches, and gets the same last bits."""
    held: list[Floats] = []
    size, since = 0, time.monotonic()
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= BLOCK_BYTES or time.monotonic() - since >= SHARD_SECONDS:
            yield np.concatenate(held)
            held, size, since = [], 0, time.monotonic()
    if held:
        yield np.concatenate(held)

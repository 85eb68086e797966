"""Features in the cache, by tower and by picture. The towers of a joined backbone are kept apart, so that
every net that has one of them finds its rows."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from carving.arrays import Floats, Pixels, row_blocks
from carving.backbones import spread
from carving.backbones.base import Backbone, JoinedBackbone
from carving.data.cache_store import Store
from carving.errors import CarveError
from carving.files import short_digest
from carving.progress import Progress

BLOCK_BYTES = 64 * 2**20  # the most that is read, or waits to be written, at a time
SAVE_SECONDS = 1  # the most finished work that a kill loses
LOOKED_UP_AT_ONCE = 8
MOST_PASSED_OVER = 512  # images that a tower may pass over, while they wait in memory for another


def cached_features(backbone: Backbone, digests: Sequence[str], load: Callable[[int], Pixels]) -> "Features":
    """A row for each digest. `load(i)` is called in increasing i, and only for rows that are not cached."""
    cache = FeatureCache(backbone)
    missing = cache.missing(digests)
    with Progress("Computing features", len(missing)) as bar:
        cache.add((digests[row], load(row)) for row in bar.over(missing))
    return cache.features(digests)


@dataclass(frozen=True)
class Shelf:
    """Stands in for a backbone, for rows that do not come from images."""

    name: str
    identity: str
    width: int
    stored: np.dtype[Any] = Backbone.stored


class _Tower:
    def __init__(self, net: Backbone | Shelf) -> None:
        self.net, self.prefix = net, f"{short_digest(net.identity.encode())[:16]}/"

    def contents(self, digests: Sequence[str], rows: Floats) -> dict[str, bytes]:
        rows = rows.astype(self.net.stored, copy=False)
        if not np.isfinite(rows).all():
            raise CarveError(f"{self.net.name} gives NaN or infinite features. Check its weights.")
        return {self.prefix + digest: row.tobytes() for digest, row in zip(digests, rows, strict=True)}


@dataclass(frozen=True)
class Features:
    """Rows of the cache, which stay there for as long as this lives. Each iteration reads them again, in
    order, as blocks (rows, width)."""

    cache: "FeatureCache"
    digests: NDArray[np.object_]

    @property
    def width(self) -> int:
        return self.cache.width

    def __len__(self) -> int:
        return len(self.digests)

    def __iter__(self) -> Iterator[Floats]:
        rows = max(1, BLOCK_BYTES // (self.width * 4))
        return (self.take(block).array() for block in row_blocks(len(self), rows))

    def take(self, rows: NDArray[np.integer] | slice) -> "Features":
        return replace(self, digests=self.digests[rows])

    def array(self) -> Floats:
        """All rows in memory at once."""
        return self.cache.rows(self.digests.tolist())


class FeatureCache:
    def __init__(self, backbone: Backbone | Shelf, root: Path | None = None) -> None:
        nets = backbone.parts if isinstance(backbone, JoinedBackbone) else [backbone]
        self.width, self._stored = backbone.width, backbone.stored
        self.disk, self._towers = Store(root), list(map(_Tower, nets))

    @property
    def is_empty(self) -> bool:
        return not all(self.disk.has_any(tower.prefix) for tower in self._towers)

    def missing(self, digests: Sequence[str]) -> list[int]:
        """The first position of each digest that is not cached."""
        lacking = set().union(*(self._lacking(tower, digests) for tower in self._towers))
        first: dict[str, int] = {}
        for row, digest in enumerate(digests):
            if digest in lacking:
                first.setdefault(digest, row)
        return list(first.values())

    def _lacking(self, tower: _Tower, digests: Iterable[str]) -> set[str]:
        keys = {tower.prefix + digest: digest for digest in digests}
        for key, _ in self.disk.read(list(keys)):
            del keys[key]
        return set(keys.values())

    def features(self, digests: Sequence[str]) -> Features:
        """Of digests that `missing` has found, or that were stored since."""
        return Features(self, np.array(digests, object))

    def rows(self, digests: Sequence[str]) -> Floats:
        """The towers' rows side by side, all rounded as the backbone rounds them."""
        places: dict[str, list[int]] = {}
        for row, digest in enumerate(digests):
            places.setdefault(digest, []).append(row)
        block, start = np.empty((len(digests), self.width), self._stored), 0
        for tower in self._towers:
            own, start = block[:, start : start + tower.net.width], start + tower.net.width
            left = {tower.prefix + digest: rows for digest, rows in places.items()}
            for key, content in self.disk.read_again(list(left)):
                for row in left.pop(key):
                    own[row] = np.frombuffer(content, tower.net.stored)
            if left:
                self.disk.examine()
                raise CarveError(f"{self.disk.folder} has lost features in use. Run the same command again.")
        return block.astype(np.float32, copy=False)

    def store(self, digests: Sequence[str], rows: Floats) -> None:
        """For a shelf, or a single tower."""
        (tower,) = self._towers
        self.disk.write(tower.contents(digests, rows))

    def add(self, images: Iterable[tuple[str, Pixels]]) -> None:
        """Computes and stores what it lacks of these (digest, image) pairs."""
        deque(self.adding(images), maxlen=0)

    def adding(self, images: Iterable[tuple[str, Pixels]]) -> Generator[int, None, None]:
        """`add`, step by step. After each it yields how many of the first pairs can be read."""
        with self.disk.job():
            yield from _Job(self.disk, self._towers, self._lacking, images).steps()


class _Lane:
    """A tower's share of a job. Its images wait, are computed, and then wait to be saved."""

    def __init__(self, tower: _Tower) -> None:
        self.tower = tower
        self.images: deque[Pixels] = deque()
        self.uncomputed: deque[tuple[int, str]] = deque()  # each one's number in the job, and its digest
        self.unsaved: dict[str, int] = {}  # the same for those, and for the computed ones, in order
        self.batches: Iterator[Floats] | None = None
        self.passed_over = 0  # since its last batch


class _Job:
    """Each tower gets one long stream of the images that it lacks, and the one that is furthest behind goes
    next. Whole batches are saved: a resumed command then forms the same ones, and gets the same last bits."""

    def __init__(
        self,
        disk: Store,
        towers: Sequence[_Tower],
        lacking: Callable[[_Tower, Iterable[str]], set[str]],
        images: Iterable[tuple[str, Pixels]],
    ) -> None:
        self._disk, self._lacking, self._source = disk, lacking, iter(images)
        self._lanes, self._taken = list(map(_Lane, towers)), 0
        self._computed: dict[str, bytes] = {}

    def steps(self) -> Iterator[int]:
        size, saved = 0, time.monotonic()
        try:
            while (busy := [lane for lane in self._lanes if lane.uncomputed]) or self._take():
                if busy:
                    size += self._compute(min(busy, key=lambda lane: lane.uncomputed[0][0]))
                if size >= BLOCK_BYTES or (size and time.monotonic() - saved >= SAVE_SECONDS):
                    self._save()
                    size, saved = 0, time.monotonic()
                yield min(next(iter(lane.unsaved.values()), self._taken) for lane in self._lanes)
        finally:
            self._save()
            for lane in self._lanes:
                getattr(lane.batches, "close", lambda: None)()
        yield self._taken

    def _take(self) -> bool:
        """Hands the next images to the towers that lack them. False at the end."""
        pairs = list(islice(self._source, LOOKED_UP_AT_ONCE))
        for lane in self._lanes:
            lacking = self._lacking(lane.tower, (digest for digest, _ in pairs))
            for number, (digest, image) in enumerate(pairs, self._taken):
                if digest in lacking and digest not in lane.unsaved:
                    lane.images.append(image)
                    lane.uncomputed.append((number, digest))
                    lane.unsaved[digest] = number
                else:
                    lane.passed_over += 1
        self._taken += len(pairs)
        return bool(pairs)

    def _stream(self, lane: _Lane) -> Iterator[Pixels]:
        while lane.images or (lane.passed_over < MOST_PASSED_OVER and self._take()):
            if lane.images:
                yield lane.images.popleft()

    def _compute(self, lane: _Lane) -> int:
        """One batch. Returns its size in bytes."""
        assert isinstance(lane.tower.net, Backbone)
        lane.passed_over = 0
        lane.batches = lane.batches or spread.feature_batches(lane.tower.net, self._stream(lane))
        if (rows := next(lane.batches, None)) is None:
            assert len(lane.images) == len(lane.uncomputed), "a tower must give a row for each image"
            lane.batches = None
            return 0
        self._computed |= lane.tower.contents([lane.uncomputed.popleft()[1] for _ in rows], rows)
        return rows.nbytes

    def _save(self) -> None:
        computed, self._computed = self._computed, {}
        self._disk.write(computed)
        for lane in self._lanes:
            lane.unsaved = {digest: number for number, digest in lane.uncomputed}

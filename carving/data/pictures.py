"""Pictures known by their content: the same pixels, a copy that was resized or saved again, or only similar.

Similar pictures have nearly the same perceptual hash (the signs of 16 x 16 low frequencies), and nearly the
same colours on an 8 x 8 grid. So do two shirts of one shop, or two frames of one camera. Their greys on a
32 x 32 grid tell those from a copy: resizing disturbs every edge a little, and another print one place a lot.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from carving.arrays import Indices, Mask, Pixels
from carving.data.images import Unreadable, UnreadableImageError, load_with_thumbnail, resize_square
from carving.data.known_files import KnownFiles, Loader
from carving.data.stores import picture_digest
from carving.files import read_arrays, write_arrays
from carving.progress import Progress

THUMBNAIL = 64
HASH_SIDE, HASH_BITS, GRID, FINE_GRID = 16, 256, 8, 32
HASH, COLOURS, GREYS = slice(0, 32), slice(32, 224), slice(224, 1248)  # the bytes of a fingerprint
MOST_BITS = 56  # copies of real photos differ in up to about 40 bits, and other photos in 70 or more
MOST_LEVELS, MOST_COPY_LEVELS = 24, 12  # in any cell and colour
PLAIN_BITS, PLAIN_LEVELS = 64, 4  # a hash with fewer ones is mostly ties, so the colours alone must tell
SPREAD_CELLS = 32  # a copy's spread is the difference that this many of its greys reach
MOST_SPREAD, MOST_SHIFT = 16, 1  # levels; the shift is that of the mean grey
PEAK_FLOOR, PEAK_FACTOR = 2, 4  # a copy's largest difference is at most floor + factor x spread
PROBES, SAMPLE = 48, 4096
CANDIDATES = 16  # for one picture in one probe


@dataclass(frozen=True)
class Pictures:
    digests: NDArray[np.bytes_]  # `picture_digest`, which depends on the size that it was taken at
    fingerprints: NDArray[np.uint8]  # (pictures, bytes)

    @classmethod
    def of(cls, identities: Iterable[tuple[str, bytes]]) -> "Pictures":
        digests, fingerprints = bytearray(), bytearray()
        for digest, fingerprint in identities:
            digests += digest.encode()
            fingerprints += fingerprint
        return cls(
            np.frombuffer(digests, "S24"), np.frombuffer(fingerprints, np.uint8).reshape(-1, GREYS.stop)
        )

    @classmethod
    def joined(cls, parts: Sequence["Pictures"]) -> "Pictures":
        return cls(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    def __len__(self) -> int:
        return len(self.digests)

    def digest_list(self) -> list[str]:
        return [digest.decode() for digest in self.digests.tolist()]

    def __getitem__(self, rows: Indices | Mask | list[int]) -> "Pictures":
        return Pictures(self.digests[rows], self.fingerprints[rows])

    def groups(self) -> tuple[Indices, Indices]:
        """The first row of each picture, in order, and each row's place among those."""
        _, first, inverse = np.unique(self.digests, return_index=True, return_inverse=True)
        return np.sort(first), np.argsort(np.argsort(first))[inverse]

    def find_in(self, others: "Pictures", near: bool = True) -> Indices:
        """For each picture, the row of a copy among the `others`, or -1."""
        row_of = {digest: row for row, digest in enumerate(others.digests.tolist())}
        found = np.array([row_of.get(digest, -1) for digest in self.digests.tolist()], np.intp)
        for rows, theirs in self._candidates(others) if near and len(self) and len(others) else ():
            rows, theirs = rows[found[rows] < 0], theirs[found[rows] < 0]
            copies = self._alike(rows, others, theirs, as_copies=True)
            found[rows[copies]] = theirs[copies]
        return found

    def families(self, as_copies: bool) -> Indices:
        """For each picture, a number that it shares with those that are similar to it, or are its copies."""
        family: Indices = np.arange(len(self))
        for rows, theirs in self._candidates(self):
            apart = family[rows] != family[theirs]
            rows, theirs = rows[apart], theirs[apart]
            if (alike := self._alike(rows, self, theirs, as_copies)).any():
                links = (family[rows[alike]], family[theirs[alike]])
                graph = coo_array((alike[alike], links), shape=(len(self), len(self)))
                family = connected_components(graph, directed=False)[1][family].astype(np.intp)
        return family

    def has_hash_near(self, row: int, others: "Pictures", their_row: int) -> bool:
        """Whatever their colours are."""
        flipped = self.fingerprints[row, HASH] ^ others.fingerprints[their_row, HASH]
        return bool(np.bitwise_count(flipped).sum() <= MOST_BITS)

    def nearest(self, picture: "Pictures", count: int, besides: "Pictures") -> Indices:
        """The rows whose hashes are closest to that one picture's, in an even sample."""
        rows = np.arange(0, len(self), len(self) // SAMPLE + 1)
        rows = rows[~np.isin(self.digests[rows], besides.digests)]
        flipped = np.bitwise_count(self.fingerprints[rows, HASH] ^ picture.fingerprints[0, HASH]).sum(axis=1)
        return np.asarray(rows[np.argsort(flipped)[:count]])

    def _candidates(self, others: "Pictures") -> Iterator[tuple[Indices, Indices]]:
        """Pairs of rows to compare, since all pairs would take quadratic time.

        Each probe pairs those that agree in a few random bits: so many that other photos seldom do, while a
        copy agrees in some probe. Of a crowd that agrees, it takes the nearest along a random direction.
        """
        width = int(np.clip(np.log2(len(others) + 1), 6, 20))
        rng = np.random.default_rng(0)
        directions = rng.choice(np.array([-1, 1], np.float32), (FINE_GRID**2, PROBES))
        hashes, their_hashes = (np.ascontiguousarray(one.fingerprints[:, HASH].T) for one in (self, others))
        for along, their_along in zip(self._along(directions), others._along(directions), strict=True):
            bits = rng.choice(HASH_BITS, width, replace=False)
            keys, their_places = _keys(hashes, bits) << 20, (_keys(their_hashes, bits) << 20) + their_along
            order = np.argsort(their_places, kind="stable")
            first, place, end = (
                np.searchsorted(their_places[order], keys + one) for one in (0, along, 2**20)
            )
            first = np.maximum(first, np.minimum(place - CANDIDATES // 2, end - CANDIDATES))
            rows = np.arange(len(self))
            for step in range(min(CANDIDATES, (end - first).max())):
                rows = rows[first[rows] + step < end[rows]]
                yield rows, order[first[rows] + step]

    def _along(self, directions: NDArray[np.float32]) -> NDArray[np.int32]:
        """(directions, pictures), from 0 to under 2**20."""
        blocks = np.array_split(self.fingerprints[:, GREYS], len(self) // 4096 + 1)
        return np.concatenate([(block @ directions + 2**19).astype(np.int32) for block in blocks]).T

    def _alike(self, rows: Indices, others: "Pictures", theirs: Indices, as_copies: bool) -> Mask:
        flipped = self.fingerprints[rows, HASH] ^ others.fingerprints[theirs, HASH]
        alike: Mask = np.bitwise_count(flipped).sum(axis=1) <= MOST_BITS
        ours = self.fingerprints[rows[alike], COLOURS].astype(np.int16)
        is_plain = np.bitwise_count(self.fingerprints[rows[alike], HASH]).sum(axis=1) < PLAIN_BITS
        levels = abs(ours - others.fingerprints[theirs[alike], COLOURS]).max(axis=1)
        most = MOST_COPY_LEVELS if as_copies else MOST_LEVELS
        alike[alike] = levels <= np.where(is_plain, PLAIN_LEVELS, most)
        if as_copies and alike.any():
            greys = self.fingerprints[rows[alike], GREYS], others.fingerprints[theirs[alike], GREYS]
            alike[alike] = _differ_as_copies_do(*greys)
        return alike


def _keys(hashes: NDArray[np.uint8], bits: Indices) -> Indices:
    """Those bits of (bytes, pictures), as a number for each picture."""
    keys = np.zeros(hashes.shape[1], np.intp)
    for bit in bits:
        keys = 2 * keys + (hashes[bit // 8] >> bit % 8 & 1)
    return keys


def _differ_as_copies_do(ours: NDArray[np.uint8], theirs: NDArray[np.uint8]) -> Mask:
    """(pairs, greys) each. Where one has no greys, a similar picture is taken for a copy."""
    differences = cv2.absdiff(ours, theirs)
    least_spread = (
        differences.max(axis=1, keepdims=True).astype(np.int16) - PEAK_FLOOR - 1
    ) // PEAK_FACTOR + 1
    means = ours.mean(axis=1), theirs.mean(axis=1)
    confirmed = (
        ((differences >= least_spread).sum(axis=1) >= SPREAD_CELLS)
        & ((differences > MOST_SPREAD).sum(axis=1) < SPREAD_CELLS)
        & (abs(means[0] - means[1]) <= MOST_SHIFT)
    )
    return np.asarray(confirmed | (np.minimum(*means) == 0))


def fingerprint(image: Pixels) -> bytes:
    small = Image.fromarray(np.ascontiguousarray(resize_square(image, THUMBNAIL)[::-1].transpose(1, 2, 0)))
    bits = imagehash.phash(small, HASH_SIDE).hash
    colours, greys = small.reduce(THUMBNAIL // GRID), small.convert("L").reduce(THUMBNAIL // FINE_GRID)
    return np.packbits(bits).tobytes() + colours.tobytes() + greys.tobytes()


def read_pictures(
    files: Sequence[Path],
    size: tuple[int, int],
    unreadable: Unreadable,
    origin: Callable[[int], str] = lambda _: "",
    keep: Callable[[Pixels], object] = lambda _: None,
) -> tuple[Indices, Pictures]:
    """The positions of the files that can be read, and their pictures. `keep` gets each one's pixels."""
    positions, failed = [], dict[int, UnreadableImageError]()

    def read(file: Path) -> tuple[str, tuple[Pixels, bytes]]:
        pixels, thumbnail = load_with_thumbnail(file, *size, THUMBNAIL)
        return picture_digest(pixels), (pixels, fingerprint(thumbnail))

    def identities() -> Iterator[tuple[str, bytes]]:
        with Progress("Reading images", len(files)) as bar:
            for position, found in enumerate(bar.over(KnownFiles(Loader(*size)).learn(read, files))):
                if isinstance(found, UnreadableImageError):
                    failed[position] = found
                else:
                    positions.append(position)
                    keep(found[1][0])
                    yield found[0], found[1][1]

    pictures = Pictures.of(identities())
    unreadable.note(files, failed, origin)
    return np.array(positions, np.intp), pictures


def save_pictures(path: Path, splits: Mapping[str, Pictures]) -> None:
    write_arrays(
        path, **{f"{name}_{part}": array for name, one in splits.items() for part, array in vars(one).items()}
    )


def load_pictures(path: Path) -> dict[str, Pictures]:
    arrays = read_arrays(path)
    names = [name.removesuffix("_digests") for name in arrays if name.endswith("_digests")]

    def widened(stored: NDArray[np.uint8]) -> NDArray[np.uint8]:  # formats 1 and 2 have no greys
        return np.pad(stored, ((0, 0), (0, GREYS.stop - stored.shape[1])))

    return {
        name: Pictures(arrays[f"{name}_digests"], widened(arrays[f"{name}_fingerprints"])) for name in names
    }

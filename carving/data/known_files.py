"""What an unchanged image file gave the last time, so that it need not be read again."""

import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import carving
from carving.arrays import Pixels
from carving.data.cache_store import Store
from carving.data.images import (
    Picture,
    Unreadable,
    UnreadableImageError,
    file_stamp,
    load_centre_square,
    load_image,
    read_in_parallel,
)
from carving.data.stores import picture_digest
from carving.files import batched, short_digest
from carving.progress import Progress

R = TypeVar("R")

SAVE_SECONDS = 1
# A second change within one tick of the file system's clock would leave the times as they are.
FINE_TICK, COARSE_TICK = 50 * 10**6, 3 * 10**9  # nanoseconds
GROUP = 8  # files that a thread reads in one go, so that the threads get a whole batch ahead of the net


@dataclass(frozen=True)
class Loader:
    """How a file becomes the pixels that a model sees."""

    height: int
    width: int
    keeps_aspect: bool = False  # it is cut to its centre square, and not squashed

    def __call__(self, picture: Picture) -> Pixels:
        if self.keeps_aspect:
            return load_centre_square(picture, self.height)
        return load_image(picture, self.height, self.width)

    def with_digest(self, file: Path) -> tuple[str, Pixels]:
        image = self(file)
        return picture_digest(image), image

    def digest(self, file: Path) -> str:
        return picture_digest(self(file))

    def __str__(self) -> str:
        return f"{self.height}x{self.width}{' centre' * self.keeps_aspect}"


class KnownFiles:
    """A digest for each file. `view` says of what: with a `Loader`, it is the `picture_digest`."""

    def __init__(self, view: Loader | str, store: Store | None = None) -> None:
        self._view, self._store = f"{carving.__version__} {view}", store or Store()

    def digests(self, files: Sequence[Path]) -> list[str | None]:
        """None for a file that is new, or has changed."""
        keys = list(map(self._key, files))
        found = dict(self._store.read([key for key in keys if key]))
        return [found[key].decode() if key in found else None for key in keys]

    def learn(
        self, read: Callable[[Path], tuple[str, R]], files: Sequence[Path]
    ) -> Generator[tuple[str, R] | UnreadableImageError, None, None]:
        """`read` of each file in order, or its error. The digest that it gives first is remembered."""

        def attempt(file: Path) -> tuple[str | None, tuple[str, R] | UnreadableImageError]:
            before = self._key(file)
            try:
                found = read(file)
            except UnreadableImageError as error:
                error.__context__ = None  # its frames would keep the store, and so its entries, in use
                return None, error.with_traceback(None)
            return before if before == self._key(file) else None, found

        groups = batched(files, min(GROUP, 1 + len(files) // GROUP**2))
        unsaved: dict[str, bytes] = {}
        saved = time.monotonic()
        try:
            for group in read_in_parallel(lambda some: list(map(attempt, some)), groups):
                assert isinstance(group, list)
                unsaved |= {
                    key: found[0].encode() for key, found in group if key and isinstance(found, tuple)
                }
                if time.monotonic() - saved >= SAVE_SECONDS:
                    self._store.write(unsaved)
                    unsaved, saved = {}, time.monotonic()
                yield from (found for _, found in group)
        finally:
            self._store.write(unsaved)

    def each(
        self,
        digest_of: Callable[[Path], str],
        files: Sequence[Path],
        unreadable: Unreadable,
        doing: str,
        origin: Callable[[int], str] = lambda _: "",
    ) -> list[str | None]:
        """Remembered, or else worked out now. None for a file that cannot be read."""
        digests, errors = self.digests(files), {}
        new = [row for row, digest in enumerate(digests) if not digest]
        read = self.learn(lambda file: (digest_of(file), None), [files[row] for row in new])
        with Progress(doing, len(new)) as bar, closing(read):
            for row, found in zip(new, bar.over(read), strict=True):
                if isinstance(found, UnreadableImageError):
                    errors[row] = found
                else:
                    digests[row] = found[0]
        unreadable.note(files, errors, origin)
        return digests

    def _key(self, file: Path) -> str | None:
        """None if the file's times cannot be trusted yet."""
        try:
            now, stamp, found = time.time_ns(), file_stamp(file), file.stat()
        except (OSError, ValueError, UnreadableImageError):
            return None
        if abs(now - found.st_ctime_ns) < (FINE_TICK if found.st_ctime_ns % 10**7 else COARSE_TICK):
            return None
        return f"file/{short_digest(os.fsencode(f'{self._view} {stamp} {found.st_ino} {file.absolute()}'))}"

"""Models that take seconds to make, kept in the cache folder: a tower's weights, and its conversions."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

from carving.files import cache_folder, partial_name, short_digest

MOST_KEPT = 12  # `best` and `fast` together take six


def kept(key: object, fill: Callable[[Path], None]) -> Path:
    """The folder of that key. It appears whole, and of several processes only one fills it."""
    if (folder := cache_folder() / "models" / short_digest(repr(key).encode())).is_dir():
        with suppress(OSError):
            os.utime(folder)
        return folder
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(folder.parent, os.W_OK):
        folder = _scratch() / folder.name
    with FileLock(folder.with_name(".lock"), is_singleton=True):
        if not folder.is_dir():
            _make_room(folder.parent)
            partial = partial_name(folder)
            try:
                partial.mkdir()
                fill(partial)
                partial.rename(folder)
            finally:
                discard(partial)
    return folder


def discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _make_room(parent: Path) -> None:
    """Those that were used longest ago go, and what a killed process has left."""
    by_age = sorted(parent.glob("[!.]*"), key=lambda folder: -folder.stat().st_mtime)
    for folder in [*by_age[MOST_KEPT - 1 :], *parent.glob(partial_name(Path("*")).name)]:
        discard(folder)


@cache
def _scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="carving-"))
    atexit.register(discard, folder)
    return folder

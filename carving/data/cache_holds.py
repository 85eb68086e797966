"""Which commands are using the cache. Each holds a lock file that is named after the time at which it began.

Call `hold` and `oldest` only while the cache is locked for writing. A file that is there but not locked is
then surely that of a killed command.
"""

import uuid
from contextlib import suppress
from pathlib import Path

import filelock

RUNNING = "running"  # their folder

_held: dict[Path, filelock.BaseFileLock] = {}  # by this process


def hold(cache: Path, began: int) -> Path:
    """Returns what to `release`."""
    (cache / RUNNING).mkdir(exist_ok=True)
    oldest(cache)
    _lock(path := cache / RUNNING / f"{began}-{uuid.uuid4().hex}")
    return path


def release(path: Path) -> None:
    if lock := _held.pop(path, None):
        lock.release()
        with suppress(OSError):
            path.unlink()


def release_all() -> None:
    for path in list(_held):
        release(path)


def oldest(cache: Path) -> int:
    """When the oldest running command began. The files of killed ones are removed."""
    times = [2**63 - 1]
    for path in cache.glob(f"{RUNNING}/{'[0-9]' * 19}-*"):
        try:
            _lock(path)
            release(path)
        except OSError:  # which filelock's Timeout is
            times.append(int(path.name.partition("-")[0]))
    return min(times)


def _lock(path: Path) -> None:
    if path in _held:
        raise filelock.Timeout(str(path))
    lock = filelock.FileLock(path, thread_local=False)
    lock.acquire(blocking=False)
    _held[path] = lock

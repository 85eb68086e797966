"""Keeps a computation's threads together on the free cores, while other programs hold some. Linux only.

They wait for each other inside each small product, so one that shares a core with another program makes a
step several times slower. Among themselves they take turns at little cost. Their number, and so a result's
bits, stay the same.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from carving import process as this_process

LOOK_SECONDS = 0.1
USER_TIME, SYSTEM_TIME, LAST_CORE = 11, 12, 36  # in /proc/PID/stat, after the name


@dataclass(frozen=True)
class Usage:
    """In seconds so far."""

    now: float
    idle: dict[int, float]  # by core
    ours: float  # of this process, and of the one that computes


def cores_to_use(before: Usage, after: Usage, used: set[int], current: int) -> set[int]:
    """`used` are the cores that the computation has now, and `current` is where it last ran."""
    elapsed = after.now - before.now
    idle = {core: (after.idle[core] - seconds) / elapsed for core, seconds in before.idle.items()}
    taken = round(len(idle) - sum(idle.values()) - (after.ours - before.ours) / elapsed)
    if taken <= 0 or any(idle[core] > 0.5 for core in idle.keys() - used):
        return set(idle)
    ranked = sorted(idle, key=lambda core: (core != current, core not in used, -idle[core]))
    return set(ranked[: max(len(idle) - taken, 1)])


class CoreKeeper:
    def __init__(self, process: int) -> None:
        self._process, self._folder = process, Path(f"/proc/{process}")
        self._last: Usage | None = None
        self._cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()

    def look(self) -> None:
        if self._last and time.monotonic() - self._last.now < LOOK_SECONDS:
            return
        with suppress(OSError, LookupError):  # another system, or the process or a core has gone
            fields, tick = (
                (self._folder / "stat").read_text().rpartition(")")[2].split(),
                os.sysconf("SC_CLK_TCK"),
            )
            lines = {words[0]: words for words in map(str.split, Path("/proc/stat").read_text().splitlines())}
            idle = {core: sum(map(int, lines[f"cpu{core}"][4:6])) / tick for core in self._cores}
            ours = time.process_time()
            if self._process != os.getpid():
                ours += (int(fields[USER_TIME]) + int(fields[SYSTEM_TIME])) / tick
            before, self._last, used = (
                self._last,
                Usage(time.monotonic(), idle, ours),
                os.sched_getaffinity(self._process),
            )
            if before and (cores := cores_to_use(before, self._last, used, int(fields[LAST_CORE]))) != used:
                self._move_to(cores)

    def release(self) -> None:
        with suppress(OSError):
            self._move_to(self._cores)

    def _move_to(self, cores: set[int]) -> None:
        for thread in (self._folder / "task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)


def has_every_core() -> bool:
    """Whether the number of threads is the libraries' own choice."""
    return not {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"} & os.environ.keys()


@contextmanager
def on_free_cores() -> Iterator[None]:
    """For work in this process, if that is the toolkit's own."""
    if not (this_process.is_ours and has_every_core()):
        yield
        return
    keeper, has_ended = CoreKeeper(os.getpid()), threading.Event()

    def watch() -> None:
        keeper.look()
        while not has_ended.wait(LOOK_SECONDS):
            keeper.look()

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join()
        keeper.release()

"""Keeps Caffe's threads together on the free cores, while other programs hold some. Linux only.

OpenBLAS's threads wait for each other inside each of Caffe's small products, so one that shares a core with
another program makes a step several times slower. Among themselves they take turns at no cost. Their number,
and so a result's bits, stay the same.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

LOOK_SECONDS = 0.2
USER_TIME, SYSTEM_TIME, LAST_CORE = 11, 12, 36  # in /proc/PID/stat, after the name


@dataclass(frozen=True)
class Usage:
    """In seconds so far."""

    now: float
    idle: dict[int, float]  # by core
    ours: float  # of this process and of Caffe's


def cores_to_use(before: Usage, after: Usage, used: set[int], current: int) -> set[int]:
    """`used` are the cores that Caffe has now, and `current` is where it last ran."""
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

    def look(self) -> None:
        """Call it between requests."""
        if self._last and time.monotonic() - self._last.now < LOOK_SECONDS:
            return
        with suppress(OSError, LookupError):  # another system, or the process or a core has gone
            fields, tick = (
                (self._folder / "stat").read_text().rpartition(")")[2].split(),
                os.sysconf("SC_CLK_TCK"),
            )
            lines = {words[0]: words for words in map(str.split, Path("/proc/stat").read_text().splitlines())}
            idle = {core: sum(map(int, lines[f"cpu{core}"][4:6])) / tick for core in os.sched_getaffinity(0)}
            ours = time.process_time() + (int(fields[USER_TIME]) + int(fields[SYSTEM_TIME])) / tick
            before, self._last, used = (
                self._last,
                Usage(time.monotonic(), idle, ours),
                os.sched_getaffinity(self._process),
            )
            if before and (cores := cores_to_use(before, self._last, used, int(fields[LAST_CORE]))) != used:
                for thread in (self._folder / "task").iterdir():
                    os.sched_setaffinity(int(thread.name), cores)

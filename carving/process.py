"""Threads and memory in the toolkit's own processes. A program that only scores through `api` keeps its own.

By default a thread that waits for the others spins. While another program holds a core, it burns the time
that they need, so ours soon sleep. Their number never follows the load, since it can change a result's bits.
"""

import ctypes
import math
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h

is_ours = False


def take_over() -> None:
    """Before NumPy or PyTorch is imported, since they read their settings when they load."""
    global is_ours
    is_ours = True
    os.environ.update(thread_settings(os.environ))


def keep_freed_memory() -> None:
    """By default glibc returns each large block to the system, and every step faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def thread_settings(environment: Mapping[str, str], root: Path = Path("/")) -> dict[str, str]:
    """The variables to add to an environment. What the user has set stays."""
    settings = {"OPENBLAS_THREAD_TIMEOUT": "16"}  # 2^16 cycles
    if "OMP_WAIT_POLICY" not in environment:
        settings |= {"GOMP_SPINCOUNT": "500", "KMP_BLOCKTIME": "0"}
    # The libraries count the cores that they may run on, but not a container's share of them.
    if (quota := min(_quotas(root), default=0)) and quota < len(os.sched_getaffinity(0)):
        settings["OMP_NUM_THREADS"] = str(math.ceil(quota))
    return {name: value for name, value in settings.items() if name not in environment}


def _quotas(root: Path) -> Iterator[float]:
    """In cores: those of this process's control groups, of version 1 or 2, and of their parents."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="replace").splitlines():
            _, controllers, path = line.split(":", 2)
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for group in (own := Path(path.lstrip("/")), *own.parents):
                folder = root / "sys/fs/cgroup" / controllers / group
                with suppress(OSError, ValueError):  # no limit reads "max", or -1
                    quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                    if quota > 0:
                        yield quota / period

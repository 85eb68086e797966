"""`--cluster N`: a scheduler in this process, and N worker processes.

They are not Dask's LocalCluster, whose processes would run a user's script again as they start.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import dask.config
from dask.system import CPU_COUNT
from distributed import Scheduler, Security, SpecCluster

from carving.cluster.serve import KEY, UNWATCHED, WithoutHttp, security
from carving.errors import CarveError, counted

THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
WORKERS_TO_A_CORE = 2
# With this process's import path. PYTHONPATH would also reach Caffe's Python.
PROGRAM = (
    "import json, sys; sys.path[:], *settings = json.loads(sys.argv[1]); "
    "from carving.cluster.serve import serve; serve(*settings)"
)


class _Scheduler(WithoutHttp, Scheduler):
    pass


def shares(count: int, cards: Sequence[str]) -> list[dict[str, str]]:
    """Each worker's environment: its card, and its part of the cores, or fewer if the user has set that."""
    if count > max(WORKERS_TO_A_CORE * CPU_COUNT, len(cards)):
        raise CarveError(
            f"--cluster {count} is too many workers for {counted(CPU_COUNT, 'core')}. Choose "
            f"{len(cards) or CPU_COUNT}, or give a scheduler's address as HOST:PORT."
        )
    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = max(1, min(CPU_COUNT // count, int(asked) if asked.isdecimal() else CPU_COUNT))
    return [
        dict.fromkeys(THREAD_SETTINGS, str(threads))
        | ({"CUDA_VISIBLE_DEVICES": cards[number % len(cards)]} if cards else {})
        for number in range(count)
    ]


class LocalWorkers:
    """One that is killed is started again. The stack ends them all."""

    def __init__(self, environments: Sequence[dict[str, str]], stack: ExitStack) -> None:
        self._scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="carve-", ignore_cleanup_errors=True))
        )
        made = Security.temporary()
        (self._scratch / KEY).write_text(made.tls_client_key + made.tls_client_cert)
        self.security = security(self._scratch)
        options = {"host": "127.0.0.1", "port": 0, "protocol": "tls", "security": self.security}
        settings = {"temporary-directory": str(self._scratch), "distributed.scheduler.worker-ttl": None}
        with dask.config.set(UNWATCHED | settings):
            cluster = SpecCluster(scheduler={"cls": _Scheduler, "options": options}, security=self.security)
        self.address: str = stack.enter_context(cluster).scheduler_address
        self.failure: str | None = None  # why one could not start
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._changing, self._is_closed = threading.Lock(), False
        stack.callback(self._close)
        for number, environment in enumerate(environments):
            threading.Thread(target=self._keep_up, args=(number, environment), daemon=True).start()

    def _keep_up(self, number: int, environment: dict[str, str]) -> None:
        log = self._scratch / f"{number}.log"
        settings = [[str(Path(one).absolute()) for one in sys.path], self.address, str(self._scratch)]
        try:
            while True:
                with self._changing:
                    if self._is_closed:
                        return
                    with log.open("wb") as output:
                        self._processes[number] = process = subprocess.Popen(
                            [sys.executable, "-P", "-c", PROGRAM, json.dumps([*settings, os.getpid()])],
                            stdin=subprocess.DEVNULL,
                            stdout=output,
                            stderr=output,
                            env=os.environ | environment | {"TMPDIR": str(self._scratch)},
                            start_new_session=True,  # Ctrl-C is for the command, which then ends them
                        )
                if process.wait() > 0:
                    self.failure = log.read_text(errors="replace").strip().rpartition("\n")[2] or "it ended"
                    return
        except OSError as error:
            self.failure = str(error)

    def _close(self) -> None:
        """At once: a worker holds nothing that is not on the disk or can be computed again."""
        with self._changing:
            self._is_closed = True
        for process in self._processes.values():
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with its Caffe
            process.wait()

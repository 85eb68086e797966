"""The program of one local worker."""

import asyncio
import os
import shutil
import threading
import time
from pathlib import Path

import dask.config
from distributed import Security, Worker

KEY = "key.pem"  # in the scratch folder, with its certificate
# These watch the process for a dashboard, at a cost of some percent of a core.
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.diagnostics.nvml": False,
}


class WithoutHttp:
    """Even with no dashboard, Dask's servers open a port for their HTTP routes."""

    def start_http_server(self, *_: object, **__: object) -> None:
        pass


class _Worker(WithoutHttp, Worker):
    pass


def security(scratch: Path) -> Security:
    """Every user of a machine can reach its loopback address, so each side must show the command's key."""
    key = str(scratch / KEY)
    files = {
        f"tls_{role}_{part}": key for role in ("client", "scheduler", "worker") for part in ("key", "cert")
    }
    return Security(require_encryption=True, tls_ca_file=key, **files)


def serve(scheduler: str, scratch: str, command: int) -> None:
    """`command` is the id of the process that it works for."""

    def end_with_the_command() -> None:
        while os.getppid() == command:
            time.sleep(0.1)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    async def work() -> None:
        worker = await _Worker(
            scheduler,
            host="127.0.0.1",
            protocol="tls",
            security=security(Path(scratch)),
            nthreads=1,
            memory_limit=0,
            local_directory=scratch,
        )
        await worker.finished()

    threading.Thread(target=end_with_the_command, daemon=True).start()
    try:
        with dask.config.set(UNWATCHED):
            asyncio.run(work())
    finally:
        time.sleep(1)  # if the scheduler went with the command, the thread now removes the scratch folder

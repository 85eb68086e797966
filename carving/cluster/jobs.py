"""A worker's side of a job. It runs one at a time, however many threads it has: there is one card."""

import asyncio
import logging
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Reschedule, Status, get_worker

from carving.cluster.kept import forget
from carving.errors import CarveError
from carving.progress import watched

_busy = threading.Lock()


class _UnwantedError(BaseException):
    """Its command or its worker is ending. Like Ctrl-C, it passes through `except Exception`."""


class _ToClient(logging.Handler):
    def __init__(self, topic: str, label: str) -> None:
        super().__init__()
        self._worker, self._topic, self._label = get_worker(), topic, label

    def emit(self, record: logging.LogRecord) -> None:
        line = record.getMessage().strip().encode(errors="backslashreplace").decode()
        self._worker.log_event(self._topic, [record.levelno, self._label, line])


def run_job(job: bytes, key: str, topic: str, label: str) -> bytes:
    """Its result and its error. Both ways they go as bytes, so that the scheduler need not open them."""
    worker = get_worker()
    task = worker.state.tasks[key]

    def check() -> None:
        # Dask cannot stop a thread, and a run would keep its folder locked for hours.
        if task.state == "cancelled" or worker.status in (Status.closing, Status.closed):
            raise _UnwantedError

    with _busy, _logging_to(_ToClient(topic, label)), watched(check):
        try:
            check()
            return pickle.dumps((pickle.loads(job)(), None))
        except (CarveError, OSError) as error:
            error.__cause__ = error.__context__ = None  # which may not pickle
            return pickle.dumps((None, error.with_traceback(None)))
        except _UnwantedError:
            raise Reschedule from None


@contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    log = logging.getLogger("carving")
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


async def answer(question: bytes) -> object:
    """Beside any job, and without holding up the worker's messages."""
    return await asyncio.to_thread(lambda: pickle.loads(question)())


def release() -> None:
    """Drops all that is kept, once the job at hand has ended. It returns at once."""

    def when_idle() -> None:
        with _busy:
            forget()

    threading.Thread(target=when_idle, daemon=True).start()

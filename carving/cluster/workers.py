"""The command's side: sending jobs, and waiting for them. Dask repeats a job whose worker is lost."""

import itertools
import logging
import pickle
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from distributed import Client, Future, KilledWorker

from carving.cluster import jobs, remote
from carving.cluster.local import LocalWorkers, shares
from carving.errors import CarveError, counted

log = logging.getLogger(__name__)

T = TypeVar("T")

FIRST_WORKER_SECONDS = 10
IDLE_SECONDS = 120  # without any worker, once the work has begun
LOOK_SECONDS = 0.5
AHEAD = 3  # jobs of a stream that are sent for each worker
DASK_LOGGERS = ("distributed", "tornado")
GO_ON = "Run the same command again to go on."


class Workers:
    """Local ones start with the first job. A scheduler is called at once. `cards` are for local workers."""

    def __init__(self, cluster: int | str, cards: Sequence[str] = ()) -> None:
        self.cluster, self.is_local = cluster, isinstance(cluster, int)
        self._shares = shares(cluster, cards) if isinstance(cluster, int) else []
        self._stack, self._topic = ExitStack(), f"carve-{uuid.uuid4().hex}"
        self._local: LocalWorkers | None = None
        self._news: SimpleQueue[Sequence[Any] | None] = SimpleQueue()  # a line of a log, or a job's end
        self._said: set[str] = set()
        self._present: set[str] = set()
        self._numbers = itertools.count()  # of the jobs: left to itself, Dask takes the newest first
        self._looked, self._last_seen = 0.0, time.monotonic()

    def __enter__(self) -> Self:
        with ExitStack() as failing:
            failing.push(self)
            while not (self.is_local or self._present):
                self._look(FIRST_WORKER_SECONDS)
                self._listen(0 if self._present else LOOK_SECONDS)
            failing.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def _client(self) -> Client:
        self._stack.enter_context(_dask_silenced())
        if isinstance(self.cluster, str):
            address, security = self.cluster, None
            remote.check_answers(address)
        else:
            log.info("Starting %s.", counted(self.cluster, "worker"))
            self._local = LocalWorkers(self._shares, self._stack)
            address, security = self._local.address, self._local.security
        with warnings.catch_warnings(action="ignore"):  # a table of the packages that differ
            client = Client(address, timeout=remote.ANSWER_SECONDS, security=security, set_as_default=False)
        self._stack.callback(self._leave, client)
        client.subscribe_topic(self._topic, lambda event: self._news.put(event[1]))
        if not self.is_local:
            remote.check_scheduler(client)
        self._last_seen = time.monotonic()
        return client

    def _leave(self, client: Client) -> None:
        with suppress(Exception):  # the scheduler may be gone
            if not self.is_local and client.status == "running":
                client.run(jobs.release, on_error="ignore", callback_timeout=remote.ANSWER_SECONDS)
        with suppress(Exception):
            client.close(timeout=remote.ANSWER_SECONDS)

    @contextmanager
    def _connection(self) -> Iterator[Client]:
        client = self._client
        try:
            if client.status != "running":
                raise CancelledError
            yield client
        except (OSError, CancelledError):
            raise CarveError(f"The connection to --cluster {self.cluster} is lost. {GO_ON}") from None

    def _look(self, patience: float = IDLE_SECONDS) -> None:
        """Notes which workers there are, and checks the new ones."""
        with self._connection() as client:
            present = set(client.nthreads())
            if not self.is_local and (new := list(present - self._present)):
                remote.check_workers(client, new)
        self._present, self._looked = present, time.monotonic()
        if self._local and self._local.failure:
            raise CarveError(
                f"A worker cannot start: {self._local.failure}. Mend that, or leave out --cluster."
            )
        if present:
            self._last_seen = self._looked
        elif self._looked - self._last_seen > patience:
            raise CarveError(
                f"--cluster {self.cluster} has had no workers for {patience:.0f} seconds. Once it has one, "
                "run the same command again."
            )

    def _listen(self, seconds: float) -> None:
        """Waits for news, and passes on the workers' lines. One that they all say is shown once."""
        with suppress(Empty):
            while True:
                if news := self._news.get(timeout=seconds):
                    level, label, line = news
                    if label:
                        log.log(level, "[%s] %s", label, line)
                    elif line not in self._said:
                        self._said.add(line)
                        log.log(level, "%s", line)
                seconds = 0

    @property
    def count(self) -> int:
        """Of those that are there now. A first job is sent even if there is none."""
        return len(self._present) or 1

    def submit(self, job: Callable[[], object], label: str = "") -> Future[bytes]:
        """The job must pickle. `label` goes before each line that it logs."""
        key = f"carve-{uuid.uuid4().hex}"
        with self._connection() as client, warnings.catch_warnings(action="ignore"):  # that a batch is large
            future: Future[bytes] = client.submit(
                jobs.run_job,
                pickle.dumps(job),
                key,
                self._topic,
                label,
                key=key,
                priority=-next(self._numbers),
            )
        future.add_done_callback(lambda _: self._news.put(None))
        return future

    def first_of(self, futures: Collection[Future[bytes]]) -> Future[bytes] | None:
        """One that has ended, or None after a moment."""
        if not any(future.done() for future in futures):
            self._listen(LOOK_SECONDS)
        if time.monotonic() - self._looked >= LOOK_SECONDS:
            self._look()
        return next((future for future in futures if future.done()), None)

    def result(self, future: Future[bytes]) -> Any:
        """Waits for it. A job's error is raised here."""
        while not self.first_of([future]) or (outcome := self._fetched(future)) is None:
            pass
        future.release()
        self._listen(0)
        value, error = pickle.loads(outcome)
        if error:
            raise error
        return value

    def _fetched(self, future: Future[bytes]) -> bytes | None:
        """None if it was lost with its worker, and is not there again yet."""
        if future.status == "error":
            self._look()  # a worker that has just come may lack the toolkit
        try:
            with self._connection(), suppress(TimeoutError):
                return future.result(timeout=IDLE_SECONDS / 4)
        except KilledWorker:
            raise CarveError(
                "One worker after another died of the same job, most likely for lack of memory. Use fewer "
                f"workers, or give each more. {GO_ON}"
            ) from None
        return None

    def ask_each(self, question: Callable[[], T]) -> list[T]:
        """The answers of the workers that have one."""
        with self._connection() as client:
            return list(client.run(jobs.answer, pickle.dumps(question), on_error="ignore").values())

    def run(self, job: Callable[[], T], label: str = "") -> T:
        found: T = self.result(self.submit(job, label))
        return found

    def in_order(self, stream: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Their results. Only a few jobs are taken from the stream before their turn."""
        sent: deque[Future[bytes]] = deque()
        try:
            for job in stream:
                sent.append(self.submit(job))
                while sent and (len(sent) >= AHEAD * self.count or sent[0].done()):
                    yield self.result(sent.popleft())
            while sent:
                yield self.result(sent.popleft())
        finally:
            for future in sent:
                future.release()


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """Its loggers have handlers of their own. Whatever matters comes to the user as one `CarveError`."""
    names = [name for name in list(logging.root.manager.loggerDict) if name.startswith(DASK_LOGGERS)]
    usual = {one: (one.handlers, one.propagate) for one in map(logging.getLogger, names)}
    for logger in usual:
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        for logger, (handlers, propagates) in usual.items():
            logger.handlers, logger.propagate = handlers, propagates

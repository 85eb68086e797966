"""What a worker does for a comparison. It opens the command's files by the command's own paths."""

import socket
import time
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import filelock

from carving.cluster.kept import kept
from carving.compare.ledger import Entry
from carving.compare.scoring import Unscored
from carving.compare.trainer import Entrant, Outcome, outcome_of, warm_ups_of
from carving.data.answers import Answer
from carving.data.folder import DataFolder
from carving.engines import ScoringEngine
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.files import short_digest, to_json
from carving.training.forecast import announce_forecast
from carving.training.net_plan import NetPlan
from carving.training.options import TrainOptions
from carving.training.plan import open_training_engine, plan_for
from carving.training.run import Run

TOKEN = ".workers"  # in the comparison's folder, while a command has workers
LOCK_SECONDS = 60  # for a worker that has lost its job to let go of the run


@dataclass(frozen=True)
class SentData:
    """A data folder as the command saw it."""

    path: Path
    record: str  # a digest
    answers: list[Answer]

    @classmethod
    def of(cls, data: DataFolder) -> Self:
        return cls(data.path, short_digest(to_json(data.record).encode()), data.answers)

    def open(self) -> DataFolder:
        if not self.path.is_dir():
            raise _unshared(self.path.absolute())
        data = DataFolder(self.path)
        data.answers = self.answers
        if self.of(data).record != self.record:
            raise CarveError(f"{self.path} has changed during the comparison. Run the same command again.")
        return data


@dataclass(frozen=True)
class SentPlan:
    """An `Entrant`, whose plan holds open files and a researcher's code."""

    data: SentData
    out: Path
    options: TrainOptions
    inputs: Path
    net: str | None

    @classmethod
    def of(cls, run: Entrant) -> Self:
        plan = run.plan
        assert isinstance(plan, NetPlan)
        return cls(SentData.of(plan.data), plan.out, plan.options, plan.inputs, run.net)


@dataclass(frozen=True)
class Errand:
    """A job: `work`, called with this and the arguments."""

    folder: Path  # the command's working folder
    out: Path
    token: str
    engine_name: str
    precision: str
    work: Callable[..., Any]
    arguments: tuple[object, ...]

    def __call__(self) -> Any:
        if not self.folder.is_dir():
            raise _unshared(self.folder)
        with chdir(self.folder):
            if not (self.out / TOKEN).is_file() or (self.out / TOKEN).read_text() != self.token:
                raise _unshared(self.out.absolute())
            end = time.monotonic() + LOCK_SECONDS
            while True:
                try:
                    return self.work(self, *self.arguments)
                except CarveError as error:
                    if not isinstance(error.__context__, filelock.Timeout) or time.monotonic() > end:
                        raise
                time.sleep(1)

    def entrant(self, sent: SentPlan) -> Entrant:
        plan = plan_for(self.data(sent.data), sent.out, sent.options)
        assert isinstance(plan, NetPlan)
        plan.inputs = sent.inputs
        return Entrant(plan, sent.net, "")

    def data(self, sent: SentData) -> DataFolder:
        return kept((self.token, sent.path), lambda _: sent.open())

    def engine(self, decisive: SentPlan) -> Engine:
        def opened() -> Engine:
            return open_training_engine([self.entrant(decisive).plan], self.engine_name, self.precision)

        return kept((self.token, "training"), lambda stack: stack.enter_context(opened()))


def forecast(errand: Errand, decisive: SentPlan, sent: Sequence[SentPlan]) -> None:
    runs, engine = list(map(errand.entrant, sent)), errand.engine(decisive)
    announce_forecast([one.plan for one in runs], engine, warm_ups_of(runs, errand.out).copied_stages())


def warm_up(errand: Errand, decisive: SentPlan, group: Sequence[SentPlan]) -> None:
    runs = list(map(errand.entrant, group))
    warm_ups_of(runs, errand.out).provide(runs[0].plan, errand.engine(decisive))


def train(errand: Errand, decisive: SentPlan, sent: SentPlan) -> Outcome:
    return outcome_of(errand.entrant(sent).plan, errand.engine(decisive))


def score(errand: Errand, name: str, data: SentData, blank: Entry) -> Entry:
    engine = kept(
        (errand.token, "scoring"), lambda stack: stack.enter_context(ScoringEngine(errand.engine_name))
    )
    return Unscored(Run.open(errand.out / name), name, errand.data(data), blank).scored(engine)


def _unshared(path: Path) -> CarveError:
    return CarveError(
        f"The worker on {socket.gethostname()} does not share {path} with this command. `compare --cluster` "
        "needs its working folder, data, nets and --out on a file system that all see at the same paths."
    )

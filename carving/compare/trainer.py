"""Training and scoring a comparison's runs in this process."""

import logging
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from carving.compare.ledger import Entry
from carving.compare.scoring import Unscored
from carving.engines import ScoringEngine
from carving.engines.base import Engine
from carving.training.forecast import announce_forecast
from carving.training.learner import NotLearningError, Plan
from carving.training.net_plan import NetPlan
from carving.training.plan import open_training_engine, train
from carving.training.warm_up import WarmUps

log = logging.getLogger(__name__)

Outcome = Path | NotLearningError


@dataclass(frozen=True)
class Entrant:
    """A run of the table."""

    plan: Plan
    net: str | None  # as in its row's key
    title: str


def warm_ups_of(runs: Sequence[Entrant], out: Path) -> WarmUps:
    nets = [(one.net, one.plan) for one in runs if one.net is not None and isinstance(one.plan, NetPlan)]
    return WarmUps(nets, out / "warm-ups")


def outcome_of(plan: Plan, engine: Engine) -> Outcome:
    try:
        return train(plan, engine).path
    except NotLearningError as error:
        return error


class Trainer:
    def __init__(self, out: Path, engine_name: str, precision: str) -> None:
        self.out, self.engine_name, self.precision = out, engine_name, precision

    def train(self, runs: Sequence[Entrant]) -> Generator[tuple[Path, Outcome]]:
        """Each run's folder and what came of it, as it ends."""
        plans, warm_ups = [one.plan for one in runs], warm_ups_of(runs, self.out)
        with open_training_engine(plans, self.engine_name, self.precision) as engine:
            announce_forecast(plans, engine, warm_ups.copied_stages())
            for number, one in enumerate(runs, 1):
                warm_ups.provide(one.plan, engine)
                log.info("\nRun %d of %d: %s", number, len(runs), one.title)
                yield one.plan.out, outcome_of(one.plan, engine)

    def score(self, runs: Sequence[Unscored]) -> Iterator[Entry]:
        """In any order."""
        with ScoringEngine(self.engine_name) as engine:
            yield from (one.scored(engine) for one in runs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

"""Training and scoring a comparison's Caffe nets on workers, which write the run folders themselves.

Heads are fitted here, where the feature cache is. The workers compute their features.
"""

import logging
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from carving.compare import errands
from carving.compare.errands import Errand, SentPlan
from carving.compare.ledger import Entry
from carving.compare.scoring import Unscored
from carving.compare.trainer import Entrant, Outcome, Trainer, warm_ups_of
from carving.files import write_text
from carving.progress import Progress
from carving.training.net_files import provide_store
from carving.training.net_plan import NetPlan
from carving.training.net_run import NetRun
from carving.training.plan import staged

if TYPE_CHECKING:
    from carving.cluster.workers import Workers

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Job:
    title: str
    work: Callable[[], object]
    run: Path | None = None  # None for a warm-up
    after: "_Job | None" = None


class Crew(Trainer):
    def __init__(self, out: Path, engine_name: str, precision: str, workers: "Workers") -> None:
        super().__init__(out, engine_name, precision)
        self._workers, self._token = workers, uuid.uuid4().hex
        write_text(out / errands.TOKEN, self._token)

    def __exit__(self, *_: object) -> None:
        (self.out / errands.TOKEN).unlink(missing_ok=True)

    def _job(self, work: Callable[..., Any], *arguments: object) -> Callable[[], Any]:
        return Errand(Path.cwd(), self.out, self._token, self.engine_name, self.precision, work, arguments)

    def train(self, runs: Sequence[Entrant]) -> Generator[tuple[Path, Outcome]]:
        nets = [one for one in runs if isinstance(one.plan, NetPlan)]
        jobs = self._jobs(nets) if nets else []  # first, so that an engine's refusal comes early
        yield from super().train([one for one in runs if one not in nets])
        with Progress("Training", len(nets), "runs") as bar:
            done = 0
            for job, outcome in self._in_turn(jobs):
                if job.run:
                    done += 1
                    log.info("Run %d of %d has ended: %s", done, len(nets), job.title)
                    bar.update()
                    yield job.run, outcome

    def _jobs(self, nets: Sequence[Entrant]) -> list[_Job]:
        sent, warm_ups = {one.plan: SentPlan.of(one) for one in nets}, warm_ups_of(nets, self.out)
        # All runs get one kind of engine, and a loss that Caffe lacks decides which.
        decisive = sent[max(sent, key=lambda plan: bool(plan.method.loss.function))]
        self._workers.run(self._job(errands.forecast, decisive, list(sent.values())), "for one worker")
        for split in ("train", "val"):
            for plan in {plan.store(split): plan for plan in staged(sent)}.values():
                provide_store(plan, split)  # once, since the runs share it
        jobs, warming = [], {}
        for one in nets:
            group = tuple(warm_ups.group_of(one.plan))
            if group and group not in warming:
                work = self._job(errands.warm_up, decisive, [sent[plan] for plan in group])
                warming[group] = _Job(f"warm-up, seed {one.plan.options.seed}", work)
                jobs.append(warming[group])
            work = self._job(errands.train, decisive, sent[one.plan])
            jobs.append(_Job(one.title, work, one.plan.out, warming.get(group)))
        return jobs

    def _in_turn(self, jobs: Sequence[_Job]) -> Iterator[tuple[_Job, Any]]:
        """A free worker gets the first job that can start."""
        waiting, ended = list(jobs), set[_Job]()
        running: dict[Any, _Job] = {}  # by future
        while waiting or running:
            ready = [job for job in waiting if not job.after or job.after in ended]
            for job in ready[: max(0, self._workers.count - len(running))]:
                waiting.remove(job)
                running[self._workers.submit(job.work, job.title)] = job
            if future := self._workers.first_of(running):
                ended.add(job := running.pop(future))
                yield job, self._workers.result(future)

    def score(self, runs: Sequence[Unscored]) -> Iterator[Entry]:
        yield from super().score([one for one in runs if not isinstance(one.run, NetRun)])
        score = partial(self._job, errands.score)
        yield from self._workers.in_order(
            score(one.name, errands.SentData.of(one.data), one.blank)
            for one in runs
            if isinstance(one.run, NetRun)
        )

"""Training a warm-up once for all the runs that share it. Each ends as if it had trained its own."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from carving.engines.base import Engine
from carving.files import folder_name, partial_name
from carving.methods import SIGMOID
from carving.training.learner import NotLearningError, Plan
from carving.training.net import NetLearner
from carving.training.net_plan import NetPlan
from carving.training.net_run import NetRun

log = logging.getLogger(__name__)


class WarmUps:
    """For the plans that begin alike: with one net, solver and seed, and the sigmoid loss."""

    def __init__(self, plans: Iterable[tuple[str, NetPlan]], folder: Path) -> None:
        """Each plan comes with a name for its net."""
        groups: dict[str, list[NetPlan]] = {}
        for net, plan in plans:
            if plan.method.loss is SIGMOID and not (plan.method.needs_truth or plan.method.needs_teacher):
                solver = [f"{name}={value}" for name, value in sorted(plan.options.solver.items())]
                name = folder_name(" ".join([net, *solver, f"seed-{plan.settings.seed}"]).strip())
                groups.setdefault(name, []).append(plan)
        self._groups, self._folder = {name: one for name, one in groups.items() if len(one) > 1}, folder

    def group_of(self, plan: Plan) -> Sequence[Plan]:
        """The plans that share its warm-up, with itself. It may have none."""
        return next((group for group in self._groups.values() if plan in group), [])

    def copied_stages(self) -> dict[Path, int]:
        """For the forecast: how many stages each run copies. One run of each group is charged for them."""
        return {
            plan.out: sum(not stage.round for stage in plan.stages)
            for group in self._groups.values()
            for plan in sorted(group, key=lambda plan: (plan.out.exists(), plan.settings.carve_start))[:-1]
        }

    def provide(self, plan: Plan, engine: Engine) -> None:
        """Starts the run folders of the plan's group, if it has one."""
        for name in [name for name, group in self._groups.items() if plan in group]:
            with suppress(NotLearningError):  # each of its runs will say so
                self._share(name, self._groups.pop(name), engine)

    def _share(self, name: str, plans: Sequence[NetPlan], engine: Engine) -> None:
        if all(plan.out.exists() for plan in plans):
            return
        shorter: NetRun | None = None  # a longer warm-up goes on from a shorter one
        for plan in sorted(plans, key=lambda plan: plan.settings.carve_start):
            start, seed = plan.settings.carve_start, plan.settings.seed
            out = self._folder / f"{name}-epoch-{start}"
            if plan.out.exists() and not out.exists():
                continue
            if not shorter or shorter.path != out:
                log.info("\nThe shared warm-up of %s with seed %d, to epoch %d", plan.net.name, seed, start)
                options = replace(plans[0].options, method="sigmoid", carve_start=start)
                warm_up = plan.varied(plan.data, out, options)
                if shorter and not out.exists():
                    _fork(shorter, warm_up)
                shorter = NetLearner(out, engine, warm_up).fit(plan.data, warm_up_only=True)
            if not plan.out.exists():
                _fork(shorter, plan)


def _fork(source: NetRun, plan: NetPlan) -> None:
    partial = partial_name(plan.out)
    shutil.rmtree(partial, ignore_errors=True)  # left by a command that was killed
    shutil.copytree(source.path, partial)
    NetRun(partial, replace(source.record, settings=plan.settings)).save()
    partial.rename(plan.out)

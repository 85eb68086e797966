"""Training a warm-up once for all the runs that share it. Each ends as if it had trained its own."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from carving.engines.base import Engine
from carving.files import partial_name
from carving.methods import SIGMOID
from carving.training.loop import train
from carving.training.plan import Plan
from carving.training.run import RunFolder

log = logging.getLogger(__name__)


def share_warm_up(plans: Sequence[Plan], folder: Path, engine: Engine) -> None:
    """Starts the run folders of the plans that begin as the first does: on its net, with the sigmoid loss."""
    sharing = [
        plan
        for plan in plans
        if plan.options.net == plans[0].options.net
        and plan.method.loss is SIGMOID
        and not (plan.method.needs_truth or plan.method.needs_teacher or plan.knows_names)
    ]
    if len(sharing) < 2 or all(plan.out.exists() for plan in sharing):
        return
    shorter: RunFolder | None = None  # a longer warm-up goes on from a shorter one
    for plan in sorted(sharing, key=lambda plan: plan.settings.carve_start):
        start = plan.settings.carve_start
        out = folder / f"seed-{plan.settings.seed}-epoch-{start}"
        if plan.out.exists() and not out.exists():
            continue
        if not shorter or shorter.path != out:
            log.info("\nThe shared warm-up of seed %d, to epoch %d", plan.settings.seed, start)
            warm_up = Plan(
                plan.data, out, replace(plans[0].options, seed=plan.settings.seed, carve_start=start)
            )
            if shorter and not out.exists():
                _fork(shorter, warm_up)
            shorter = train(warm_up, engine, warm_up_only=True)
        if not plan.out.exists():
            _fork(shorter, plan)


def _fork(source: RunFolder, plan: Plan) -> None:
    partial = partial_name(plan.out)
    shutil.rmtree(partial, ignore_errors=True)  # left by a command that was killed
    shutil.copytree(source.path, partial)
    RunFolder(partial, replace(source.record, settings=plan.settings)).save()
    partial.rename(plan.out)

"""Training a warm-up once for all the runs that share it. Each ends as if it had trained its own."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from carving.engines.base import Engine
from carving.files import partial_name
from carving.methods import SIGMOID
from carving.training.driver import run_job
from carving.training.job import Job
from carving.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def share_warm_up(jobs: Sequence[Job], folder: Path, engine: Engine) -> None:
    """Starts the run folders of the jobs that begin as the first does: on its net, with the sigmoid loss."""
    sharing = [
        job
        for job in jobs
        if job.options.net == jobs[0].options.net
        and job.method.loss is SIGMOID
        and not job.method.needs_truth
    ]
    if len(sharing) < 2 or all(job.out.exists() for job in sharing):
        return
    shorter: RunFolder | None = None  # a longer warm-up goes on from a shorter one
    for job in sorted(sharing, key=lambda job: job.settings.carve_start):
        start = job.settings.carve_start
        out = folder / f"seed-{job.settings.seed}-epoch-{start}"
        if job.out.exists() and not out.exists():
            continue
        if not shorter or shorter.path != out:
            log.info("\nThe shared warm-up of seed %d, to epoch %d", job.settings.seed, start)
            warm_up = Job(job.data, out, replace(jobs[0].options, seed=job.settings.seed, carve_start=start))
            if shorter and not out.exists():
                _fork(shorter, warm_up)
            shorter = run_job(warm_up, engine, warm_up_only=True)
        if not job.out.exists():
            _fork(shorter, job)


def _fork(source: RunFolder, job: Job) -> None:
    partial = partial_name(job.out)
    shutil.rmtree(partial, ignore_errors=True)  # left by a command that was killed
    shutil.copytree(source.path, partial)
    RunFolder(partial, replace(source.record, settings=job.settings)).save()
    partial.rename(job.out)

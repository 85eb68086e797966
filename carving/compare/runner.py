"""Trains every row with every seed, scores them, and writes the results. The same call resumes."""

import filecmp
import logging
import math
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from carving.compare.results import FORMAT_VERSION, MANIFEST, Comparison, Trial, summarise, write_comparison
from carving.compare.rows import BASELINE, FINETUNE, FINETUNE_NET, Plan, folder_name, plan_rows
from carving.compare.warm_up import share_warm_up
from carving.data.folder import DataFolder
from carving.engines import open_scoring_engine
from carving.engines.base import Engine
from carving.files import check_is_ours, locked, partial_name
from carving.metrics import Scores
from carving.models.evaluation import evaluate, evaluate_frequencies, split_to_score
from carving.training.driver import run_job
from carving.training.engine_choice import open_training_engine
from carving.training.finetune import write_finetune_net
from carving.training.job import Job
from carving.training.net_folder import NetFolder
from carving.training.run_folder import BACKBONE, RunFolder

log = logging.getLogger(__name__)


def compare(
    data: DataFolder, out: Path, plan: Plan, engine_name: str = "auto", precision: str = "auto"
) -> Comparison:
    rows = plan_rows(plan, out)
    split = split_to_score(data, plan.split)
    first = plan.training.seed or 0
    seeds = range(first, first + plan.seeds)
    net, images = NetFolder(plan.training.net).name, len(data.split(split).labels)
    comparison = Comparison(FORMAT_VERSION, net, data.record.attributes, split, images, BASELINE, rows=[])
    check_is_ours(out, MANIFEST, "comparison")
    with locked(out):
        if not (out / MANIFEST).exists():
            write_comparison(out, comparison)
        if plan.finetune and FINETUNE in rows:
            write_finetune_net(plan.finetune.deploy, out / FINETUNE_NET, plan.finetune.mean)
        jobs = {  # all are checked before any is trained
            (name, seed): Job(
                data, out / "runs" / folder_name(name) / f"seed-{seed}", replace(options, seed=seed)
            )
            for seed in seeds
            for name, options in rows.items()
            if options
        }
        with open_training_engine(
            [job.settings.method for job in jobs.values()], engine_name, precision
        ) as engine:
            runs = _train(jobs, out, engine)

        trials: dict[str, list[Trial]] = {name: [] for name in rows}
        with open_scoring_engine(engine_name) as engine:
            for name in rows:
                for seed in seeds:
                    run = runs.get((name, seed))
                    scores = (
                        evaluate(run.tagger(engine), data, split)
                        if run
                        else evaluate_frequencies(data, split)
                    )
                    trials[name].append(_trial(seed, str(run.path.relative_to(out)) if run else None, scores))
        summaries = [
            summarise(name, trials[name], None if name == BASELINE else trials[BASELINE]) for name in rows
        ]
        comparison = replace(comparison, rows=summaries)
        write_comparison(out, comparison)
    return comparison


def _train(jobs: dict[tuple[str, int], Job], out: Path, engine: Engine) -> dict[tuple[str, int], RunFolder]:
    runs: dict[tuple[str, int], RunFolder] = {}
    warmed_up = set()
    for (name, seed), job in jobs.items():
        if seed not in warmed_up:
            siblings = [
                other for (row, its_seed), other in jobs.items() if its_seed == seed and row != BASELINE
            ]
            share_warm_up([jobs[BASELINE, seed], *siblings], out / "warm-ups", engine)
            warmed_up.add(seed)
        log.info("\nRun %d of %d: %s, seed %d", len(runs) + 1, len(jobs), name, seed)
        runs[name, seed] = run_job(job, engine)
    _link_backbones([*out.glob(f"runs/*/*/{BACKBONE}/*"), *out.glob(f"warm-ups/*/{BACKBONE}/*")])
    return runs


def _link_backbones(files: list[Path]) -> None:
    """Every run has its backbone, so that it predicts alone. As hard links they take the room of one."""
    originals: dict[str, Path] = {}
    for path in files:
        original = originals.setdefault(path.name, path)
        if not path.samefile(original) and filecmp.cmp(path, original, shallow=False):
            with suppress(OSError):  # not every file system has links
                os.link(original, partial_name(path))
                partial_name(path).replace(path)


def _trial(seed: int, run: str | None, scores: Scores) -> Trial:
    precisions = [None if math.isnan(one.precision_at_k) else one.precision_at_k for one in scores.attributes]
    return Trial(seed, run, scores.precision_at_k, scores.pooled_precision_at_k, scores.map, precisions)

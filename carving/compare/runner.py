"""Trains every row with every seed, scores them, and writes the results. The same call resumes."""

import filecmp
import logging
import math
import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from carving.arrays import Floats
from carving.compare.results import Comparison, Trial, resample_counts, summarise, write_comparison
from carving.compare.rows import BASELINE, FINETUNE, FINETUNE_NET, Design, folder_name, plan_rows
from carving.compare.warm_up import share_warm_up
from carving.data.folder import DataFolder
from carving.engines import ScoringEngine
from carving.engines.base import Engine
from carving.files import partial_name
from carving.folders import COMPARISON
from carving.metrics import Scores, resampled
from carving.models.evaluation import judge, judge_frequencies, split_to_score
from carving.nets.finetune import write_finetune_net
from carving.nets.folder import NetFolder
from carving.training.loop import open_training_engine, train
from carving.training.plan import Plan
from carving.training.run import BACKBONE, RunFolder

log = logging.getLogger(__name__)


def compare(
    data: DataFolder, out: Path, design: Design, engine_name: str = "auto", precision: str = "auto"
) -> Comparison:
    rows = plan_rows(design, out)
    split = split_to_score(data, design.split)
    first = design.training.seed or 0
    seeds = range(first, first + design.seeds)
    net, images = NetFolder(design.training.net).name, len(data.split(split).labels)
    comparison = Comparison(COMPARISON.version, net, data.record.attributes, split, images, BASELINE, rows=[])
    with COMPARISON.claim(out):
        if not COMPARISON.holds(out):
            write_comparison(out, comparison)
        if design.finetune and FINETUNE in rows:
            write_finetune_net(design.finetune.deploy, out / FINETUNE_NET, design.finetune.mean)
        plans = {  # all are checked before any is trained
            (name, seed): Plan(
                data, out / "runs" / folder_name(name) / f"seed-{seed}", replace(options, seed=seed)
            )
            for seed in seeds
            for name, options in rows.items()
            if options
        }
        with open_training_engine(plans.values(), engine_name, precision) as engine:
            runs = _train(plans, out, engine)

        trials: dict[str, list[Trial]] = {name: [] for name in rows}
        with ScoringEngine(engine_name) as engine:
            counts = resample_counts(images)

            @cache
            def scores_of(path: Path | None) -> tuple[Scores, Floats]:
                run = RunFolder.open(path) if path else None
                judged = (
                    judge(run.tagger(engine), data, split, run.seen(data))
                    if run
                    else judge_frequencies(data, split)
                )
                return judged.metrics, resampled(judged.scores, judged.labels, counts)

            again = {}  # each row's mean over the seeds, on each resample
            for name in rows:
                paths = [runs[name, seed].path if (name, seed) in runs else None for seed in seeds]
                again[name] = np.mean([scores_of(path)[1] for path in paths], axis=0)
                for seed, path in zip(seeds, paths, strict=True):
                    trials[name].append(
                        _trial(seed, str(path.relative_to(out)) if path else None, scores_of(path)[0])
                    )
        summaries = [
            summarise(
                name,
                trials[name],
                None if name == BASELINE else trials[BASELINE],
                (again[name] - again[BASELINE]).var(axis=1).tolist(),
            )
            for name in rows
        ]
        comparison = replace(comparison, rows=summaries, covers_images=True)
        write_comparison(out, comparison)
    return comparison


def _train(plans: dict[tuple[str, int], Plan], out: Path, engine: Engine) -> dict[tuple[str, int], RunFolder]:
    runs: dict[tuple[str, int], RunFolder] = {}
    warmed_up = set()
    for (name, seed), plan in plans.items():
        if seed not in warmed_up:
            siblings = [
                other for (row, its_seed), other in plans.items() if its_seed == seed and row != BASELINE
            ]
            share_warm_up([plans[BASELINE, seed], *siblings], out / "warm-ups", engine)
            warmed_up.add(seed)
        log.info("\nRun %d of %d: %s, seed %d", len(runs) + 1, len(plans), name, seed)
        first = min(its_seed for _, its_seed in plans)
        # A fit has nothing random in it.
        runs[name, seed] = runs[name, first] if plan.knows_names and seed != first else train(plan, engine)
        _link_backbones(out)
    return runs


def _link_backbones(out: Path) -> None:
    """Every run has its backbone, so that it predicts alone. As hard links they take the room of one."""
    originals: dict[int, Path] = {}
    for path in sorted(out.glob(f"[rw]*/**/{BACKBONE}/**/weights.*")):
        original = originals.setdefault(path.stat().st_size, path)
        if not path.samefile(original) and filecmp.cmp(path, original, shallow=False):
            with suppress(OSError):  # not every file system has links
                os.link(original, partial_name(path))
                partial_name(path).replace(path)


def _trial(seed: int, run: str | None, scores: Scores) -> Trial:
    precisions = [None if math.isnan(one.precision_at_k) else one.precision_at_k for one in scores.attributes]
    return Trial(seed, run, scores.precision_at_k, scores.pooled_precision_at_k, scores.map, precisions)

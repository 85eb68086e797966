"""Trains every row with every seed, scores them, and writes the results. The same call resumes."""

import filecmp
import logging
import os
import shlex
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from carving.backbones.spread import spreading
from carving.cluster import Cluster
from carving.compare.crew import Crew
from carving.compare.ledger import Cell, Entry, Ledger
from carving.compare.results import Comparison, read_comparison
from carving.compare.rows import (
    BASELINE,
    FINETUNE,
    FINETUNE_NET,
    Design,
    RowKey,
    Table,
    left_out,
    net_names,
    plan_rows,
)
from carving.compare.scoring import Scorer
from carving.compare.tables import write_comparison
from carving.compare.trainer import Entrant, Outcome, Trainer
from carving.data.folder import DataFolder
from carving.data.resize import Sizes
from carving.errors import CarveError, some_of
from carving.files import partial_name
from carving.folders import COMPARISON, RUN
from carving.models.evaluation import overlap_notices, split_to_score
from carving.models.folder import BACKBONE
from carving.nets.finetune import write_finetune_net
from carving.nets.frozen import find_net
from carving.training.learner import NotLearningError, Plan, trained_run
from carving.training.options import TrainOptions
from carving.training.plan import plan_for, staged

log = logging.getLogger(__name__)


def compare(
    data: DataFolder,
    out: Path,
    design: Design,
    engine_name: str = "auto",
    precision: str = "auto",
    cluster: Cluster = None,
) -> Comparison:
    split, net = split_to_score(data, design.split), next(iter(net_names(design).values()))
    images, sizes = len(data.split(split).labels), Sizes(data, out)
    comparison = Comparison(COMPARISON.version, net, data.record.attributes, split, images, BASELINE, rows=[])
    plan_rows(design, out, Table(net), ())  # now, so that a mistyped option leaves no folder
    with spreading(cluster) as workers, COMPARISON.claim(out):
        if not COMPARISON.holds(out):
            write_comparison(out, comparison)
        earlier = read_comparison(out)
        ledger = Ledger.open(out, earlier)
        entries, table = ledger.of(split), ledger.table(earlier)
        if not (out / "runs").exists() or not (design.nets or table.has_several_nets):
            table = replace(table, first_net=net)  # it may be renamed: runs match it by content
        rows = plan_rows(design, out, table, {row for row, _ in entries})
        table = replace(table, rows=list(dict.fromkeys([*(row for row, _ in entries), *rows])))
        baseline, plans = _baseline(design, table), _plans(design, rows, sizes, out)
        _refuse_other_runs(plans, entries, data, out)
        for row, options in rows.items():
            if options and row.net is not None:
                ledger.note_net(row.net, find_net(options.net), rows)
        remarks = left_out(design, table)
        for remark in remarks:
            log.info("%s", remark)

        trainer = (
            Crew(out, engine_name, precision, workers) if workers else Trainer(out, engine_name, precision)
        )
        with trainer:
            outcomes = _train(plans, table, baseline, out, trainer)
            asked = {(row, seed): outcomes.get((row, seed)) for row in rows for seed in design.seed_range}
            entries = Scorer(out, sizes, split).updated(entries, asked, trainer.score)

        words = ["carve", "compare", str(data.path), "--out", str(out), *design.as_options()]
        words += ["--engine", engine_name] * (engine_name != "auto")
        words += ["--precision", precision] * (precision != "auto")
        ledger.record(out, split, entries, shlex.join(words))
        comparison = replace(comparison, remarks=[*remarks, *overlap_notices(data, split)])
        comparison = ledger.filled_in(comparison, table, baseline)
        write_comparison(out, comparison)
    return comparison


def _baseline(design: Design, table: Table) -> RowKey:
    if design.baseline and not table.find(design.baseline):
        raise CarveError(
            f"--baseline {design.baseline} is no row of this table. Choose from: "
            f"{some_of(map(table.name, table.rows), 30)}."
        )
    found = (table.find(name) for name in (design.baseline, table.baseline, table.first_net) if name)
    return next(filter(None, found), table.rows[0])


def _plans(
    design: Design, rows: Mapping[RowKey, TrainOptions | None], sizes: Sizes, out: Path
) -> dict[Cell, Plan]:
    """All are checked before any is trained. Seed comes first, so that a stopped table has every row."""
    if design.finetune and RowKey(None, FINETUNE) in rows:
        write_finetune_net(
            design.finetune.deploy, out / FINETUNE_NET, design.finetune.mean, design.finetune.scale or 1
        )
    plans, by_folder = {}, {}
    for seed in design.seed_range:
        for row, options in rows.items():
            if options:
                net, data = find_net(options.net), sizes.data
                if (design.nets or row.net != "") and not net.fits(data.record.size):
                    data = sizes.at(net.image_size)
                run = out / "runs" / row.folder / f"seed-{seed}"
                if not (
                    net.has_solver or RUN.holds(run)
                ):  # a head has nothing random: one run serves each seed
                    first = run.with_name(f"seed-{design.seed_range[0]}")
                    run = next(filter(RUN.holds, sorted(run.parent.glob("seed-*"))), first)
                if run not in by_folder:
                    by_folder[run] = plan_for(data, run, replace(options, seed=seed))
                plans[row, seed] = by_folder[run]
    for plan in staged(plans.values()):
        plan.inputs = out / "inputs"  # one copy for all runs
    return plans


def _refuse_other_runs(
    plans: Mapping[Cell, Plan], entries: Mapping[Cell, Entry], data: DataFolder, out: Path
) -> None:
    """The runs that are there must fit what is asked for now, and those of the other rows the data."""
    for plan in plans.values():
        if plan.previous:
            try:
                plan.refuse_differences(plan.previous)
            except CarveError as error:
                raise CarveError(
                    f"{error} A row is asked for with the options that it first had. To have both in one "
                    "table, use --sweep, or --nets with a copy of the net under another name."
                ) from None
    for path in {out / one.trial.run for one in entries.values() if one.trial and one.trial.run}:
        if (run := trained_run(path)) and run.record.size == data.record.size and not run.is_from(data):
            raise CarveError(f"{path} was trained on other data than {data.path}. Choose another --out.")


def _train(
    plans: Mapping[Cell, Plan], table: Table, baseline: RowKey, out: Path, trainer: Trainer
) -> dict[Cell, Outcome]:
    """A row that diverges, as some value of a sweep may, does not cost the others."""
    runs = {
        plan.out: Entrant(plan, row.net, table.name(row) + f", seed {seed}" * plan.is_random)
        for (row, seed), plan in plans.items()
    }
    needed = {plan.out for (row, _), plan in plans.items() if row == baseline}
    outcomes: dict[Path, Outcome] = {}
    with closing(trainer.train(list(runs.values()))) as trained:
        for path, outcome in trained:
            if isinstance(outcome, NotLearningError):
                if path in needed:
                    raise outcome
                log.warning("%s", outcome)
            outcomes[path] = outcome
            _link_backbones(out)
    return {cell: outcomes[plan.out] for cell, plan in plans.items()}


def _link_backbones(out: Path) -> None:
    """Every run has its backbone, so that it predicts alone. As hard links they take the room of one."""
    originals: dict[int, Path] = {}
    for path in sorted(out.glob(f"runs/*/seed-*/{BACKBONE}/**/weights.*")):
        original = originals.setdefault(path.stat().st_size, path)
        if not path.samefile(original) and filecmp.cmp(path, original, shallow=False):
            with suppress(OSError):  # not every file system has links
                os.link(original, partial_name(path))
                partial_name(path).replace(path)

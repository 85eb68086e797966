"""The page of a comparison: its rows side by side, then a look inside one of its runs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from carving.arrays import Floats
from carving.compare.notes import Notes, best_epochs, last_epochs, notes_on
from carving.compare.results import CONFIDENCE, Comparison, Difference, Row, Summary, read_comparison, title
from carving.compare.rows import FINETUNE, WITHOUT_NET
from carving.compare.verdicts import capital, interval_text, verdicts
from carving.errors import CarveError, counted
from carving.folders import COMPARISON, RUN
from carving.metrics import USUAL
from carving.report import run_sections
from carving.report.blocks import (
    Block,
    Cell,
    Chart,
    Page,
    Section,
    Table,
    Text,
    folder_title,
    minus,
    percent,
    share_cell,
)
from carving.report.figures.attributes import MAX_ATTRIBUTES, draw_precision_of_rows
from carving.report.figures.curves import draw_comparison_curves, draw_score_curves
from carving.report.figures.filters import draw_side_by_side
from carving.report.figures.intervals import draw_intervals
from carving.report.galleries import ScoredCards
from carving.report.rounds import round_starts
from carving.report.scored_run import Inputs, score_run, split_notices
from carving.training.run import Run

Runs = dict[str, list[Run]]  # by the name of their row
CONTROL = "control"  # it has rounds, but gives every unknown label the same value
SIDE_SIGNS = {1: "▲ ", -1: "▼ ", 0: ""}


def comparison_page(folder: Path, inputs: Inputs) -> Page:
    comparison = read_comparison(folder)
    _check(folder, comparison)
    runs, absent = _open_runs(folder, comparison)
    notes = notes_on(comparison)
    notices = [*split_notices(comparison.split), *notes.caveats]
    seeds = max(row.seeds for row in comparison.rows)
    if absent:
        notices.append(
            f"The curves and images leave out {counted(len(absent), 'run')} no longer in the folder, "
            f"such as {absent[0]}."
        )
    sections = [
        _results(comparison, notes),
        _last_results(comparison),
        _training(runs, comparison),
        _attributes(comparison),
    ]
    if runs:
        sections += _inside_one_run(runs, comparison, inputs)
    sections.append(
        Section(
            "How it was made",
            [Text("", command=line) if line in comparison.commands else Text(line) for line in notes.origin],
        )
    )
    nets = {
        one.training.net
        for row in comparison.rows
        if row.name not in WITHOUT_NET
        for one in row.trials
        if one.training
    }
    subtitle = (
        f"{counted(len(nets), 'net') if len(nets) > 1 else comparison.net} · "
        f"{counted(len(comparison.rows), 'row')} · {counted(seeds, 'seed')} · "
        f"{comparison.images:,} {comparison.split} images · "
        f"{counted(len(comparison.attributes), 'attribute')}"
    )
    return Page(folder_title(folder), subtitle, sections, notices)


def _check(folder: Path, comparison: Comparison) -> None:
    if not comparison.rows:
        raise CarveError(f"{folder} has no results yet. Run its `carve compare` command again to finish it.")
    for row in comparison.rows:
        if {len(trial.attribute_precision) for trial in row.trials} != {len(comparison.attributes)}:
            raise CarveError(
                f"{folder / COMPARISON.manifest} is damaged: {row.name} lacks a score for each attribute. "
                "Run its `carve compare` command again."
            )


def _open_runs(folder: Path, comparison: Comparison) -> tuple[Runs, list[str]]:
    """The runs, and the names of those that were deleted, as large folders often are."""
    runs: Runs = {}
    absent = []
    for row in comparison.rows:
        for name in dict.fromkeys(trial.run for trial in row.trials if trial.run):
            if RUN.holds(folder / name):
                runs.setdefault(row.name, []).append(Run.open(folder / name))
            else:
                absent.append(name)
    return runs, absent


def _titled(keys: Sequence[str]) -> dict[str, str]:
    return {key: capital(title(key)) for key in keys}


def _results(comparison: Comparison, notes: Notes) -> Section:
    caption = f"{notes.legend} ▲ and ▼ mark a real difference, and each measure's leader is in bold."
    measures = _titled(comparison.best)
    header, cells = _score_table(comparison.rows, measures, best_epochs)
    if comparison.best == USUAL:
        header = [*header, "Pooled precision at K"]
        for line, row in zip(cells, comparison.rows, strict=True):
            line.append(share_cell(fmean(trial.pooled_precision_at_k or 0 for trial in row.trials)))
    blocks: list[Block] = [
        *_verdicts(comparison, comparison.best),
        Table(header, cells, caption, name="results"),
        *_differences(comparison, measures, "differences"),
    ]
    return Section("Results", blocks, notes.methods)


def _last_results(comparison: Comparison) -> Section:
    heading, measures = "At the last snapshot", _titled(comparison.last)
    if not measures or comparison.ends_at_best:
        return Section(heading, [])
    rows = [row for row in comparison.rows if row.summary(comparison.last[0])]
    caption = "The same at the end of training, which is what a run gives without early stopping."
    table = Table(*_score_table(rows, measures, last_epochs), caption, name="results-last")
    differences = _differences(comparison, measures, "differences-last")
    return Section(heading, [*_verdicts(comparison, comparison.last), table, *differences])


def _score_table(
    rows: list[Row], measures: Mapping[str, str], epochs: Callable[[Row], str]
) -> tuple[list[str], list[list[Cell]]]:
    header, cells = ["Method"], [[Cell(row.name)] for row in rows]
    for key, name in measures.items():
        header += [name, "Difference"]
        best = max((getattr(row, key).mean for row in rows if not row.is_ceiling), default=1)
        for line, row in zip(cells, rows, strict=True):
            line += _summary_cells(getattr(row, key), best)
    for line, row in zip(cells, rows, strict=True):
        line += [Cell(str(row.seeds), row.seeds), *[Cell(epochs(row))] * any(map(epochs, rows))]
    return [*header, "Seeds", *["Epoch"] * any(map(epochs, rows))], cells


def _differences(comparison: Comparison, measures: Mapping[str, str], name: str) -> list[Chart]:
    compared = [row for row in comparison.rows if all(_difference(row, key) for key in measures)]
    caption = (
        f"The mean difference from {comparison.baseline}, with its {CONFIDENCE:.0%} interval. Among "
        "many comparisons, one may stand out by chance."
    )
    if all(row.difference is None or row.difference.low is None for row in compared):
        return []
    return [Chart(name, caption, partial(draw_intervals, compared, comparison.baseline, measures))]


def _difference(row: Row, key: str) -> Difference | None:
    summary = row.summary(key)
    return summary.difference if summary else None


def _summary_cells(summary: Summary, best: float) -> list[Cell]:
    spread = "" if summary.spread is None else f"± {percent(summary.spread)}"
    mean, gap = share_cell(summary.mean, strong=summary.mean == best, note=spread), summary.difference
    if gap is None:
        return [mean, Cell("", 0, "baseline")]
    mean_text, interval = map(minus, interval_text(gap))
    return [mean, Cell(SIDE_SIGNS[gap.side] + mean_text, gap.mean, interval)]


def _verdicts(comparison: Comparison, keys: Sequence[str]) -> list[Text]:
    return [Text(text, lead) for lead, text in verdicts(comparison, keys)]


def _training(runs: Runs, comparison: Comparison) -> Section:
    runs = {name: row for name, row in runs.items() if row[0].history}
    schedules = {tuple(round_starts(run)) for row in runs.values() for run in row} - {()}
    starts = schedules.pop() if len(schedules) == 1 else ()  # marks would mislead where rows differ in them
    charts, each = [], "Each row's mean over seeds, and faintly each seed."
    curves = {row.name: [one.curve for one in row.trials if one.curve] for row in comparison.rows}
    if curves := {name: row for name, row in curves.items() if row}:
        draw = partial(draw_score_curves, curves, starts, comparison.split)
        charts.append(Chart("scores-by-epoch", f"{run_sections.CURVE_CAPTION} {each}", draw))
    if stages := {
        name: [run.history for run in row] for name, row in runs.items() if len(row[0].history) > 1
    }:
        caption = f"{each} Rows differ in their targets and losses, so compare them by val rank, not by loss."
        charts.append(Chart("curves", caption, partial(draw_comparison_curves, stages, starts)))
    return Section("Training", charts)


def _attributes(comparison: Comparison) -> Section:
    if comparison.best != USUAL:
        return Section("Attributes", [])
    names, rows = comparison.attributes, [row.name for row in comparison.rows]
    precision = np.stack([_mean_precision(row) for row in comparison.rows])  # (rows, attributes)
    caption = (
        "Precision at K of each attribute, as a mean over the seeds that ever picked it; grey if none did."
    )
    if np.isnan(precision).all():
        return Section("Attributes", [])
    best, worst = np.fmax.reduce(precision), np.fmin.reduce(precision)  # NaN only where every row has it
    shown = np.argsort(worst - best, kind="stable")[:MAX_ATTRIBUTES]
    shown = shown[np.argsort(-best[shown], kind="stable")]
    if len(shown) < len(names):
        caption += f" The figure has the {len(shown)} in which the rows differ most; the table has all."
    draw = partial(draw_precision_of_rows, rows, [names[column] for column in shown], precision[:, shown])
    cells = [
        [Cell(name), *(share_cell(share, strong=share == best[column]) for share in precision[:, column])]
        for column, name in enumerate(names)
    ]
    table = Table(
        ["Attribute", *rows],
        cells,
        "Precision at K, with each attribute's best in bold. Click a heading to sort.",
    )
    charts = [Chart("attribute-precision", caption, draw)] * (len(rows) > 1)
    return Section("Attributes", [*charts, table])


def _mean_precision(row: Row) -> Floats:
    values = np.array([trial.attribute_precision for trial in row.trials], float)  # None becomes NaN
    return np.asarray(np.ma.masked_invalid(values).mean(axis=0).filled(np.nan))


def _inside_one_run(runs: Runs, comparison: Comparison, inputs: Inputs) -> list[Section]:
    every = [(name, run) for name, row in runs.items() for run in row]
    carved = [(name, run) for name, run in every if run.rounds() and run.record.settings.method != CONTROL]
    # Without carving, the baseline: the best of all would be the row that was given every label.
    candidates = carved or [(name, run) for name, run in every if name == comparison.baseline] or every
    name, run = min(candidates, key=lambda candidate: candidate[1].checkpoint().val_rank)
    scored = score_run(run, inputs, comparison.split)
    trials = (trial for row in comparison.rows for trial in row.trials)
    seed = next(one.seed for one in trials if one.run and run.path.match(one.run))
    scores = [f"{percent(value)} {title(key)}" for key, value in scored.metrics.headline().items()]
    text = (
        f"The sections below show {name} with seed {seed}, at "
        f"{run.summary().stage}. Of the {'carving' if carved else name} runs it is the best on "
        f"val, which need not make it the winner; test had no say. It scores {' and '.join(scores)}."
    )
    settings = run_sections.settings_section(scored)
    return [
        Section("One run", [Text(text), *settings.blocks], settings.terms),
        *run_sections.image_sections(scored, ScoredCards(scored)),
        run_sections.co_occurrence_section(scored),
        run_sections.pseudo_label_section(scored),
        _carved_beside_finetuned(runs) or run_sections.filter_section(scored),
    ]


def _carved_beside_finetuned(runs: Runs) -> Section | None:
    """The paper's Figure 8, from each row's first seed."""
    carved = [name for name, row in runs.items() if row[0].record.settings.method == "carve"]
    filters = {}
    for name in [carved[0], FINETUNE] if carved and FINETUNE in runs else []:
        if found := runs[name][0].first_filters():
            filters[f"{name}: {found[0]}"] = found[1]
    if len(filters) < 2:
        return None
    caption = (
        "The first convolution's filters in the carved net and in the fine-tuned one, as in the paper's "
        "Figure 8. Each is scaled by its largest weight; grey is zero."
    )
    return Section("Filters", [Chart("filters", caption, partial(draw_side_by_side, filters))])

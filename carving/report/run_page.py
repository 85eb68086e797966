"""The page of one run."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from carving.errors import counted
from carving.models.evaluation import evaluate_frequencies
from carving.report import run_sections
from carving.report.blocks import (
    Cell,
    Chart,
    Page,
    Section,
    Table,
    Tile,
    Tiles,
    folder_title,
    percent,
    points,
    share_cell,
)
from carving.report.figures.attributes import MAX_ATTRIBUTES, draw_precision
from carving.report.figures.curves import draw_run_curves
from carving.report.galleries import PICKER
from carving.report.rounds import round_starts
from carving.report.scored_run import Inputs, ScoredRun, score_run, split_notices
from carving.training.run import RunFolder

MEASURES_EXPLAINED = (
    "Precision at K is the share of an image's K highest attributes that are true, where K is its number of "
    "true ones, averaged over images; pooled, it is all hits over all K."
)


def run_page(folder: Path, inputs: Inputs) -> Page:
    run = RunFolder.open(folder)
    scored = score_run(run, inputs)
    settings = run.record.settings
    notices = split_notices(scored.split)
    if not run.finished:
        notices.append(
            f"The run is unfinished: it is at epoch {run.record.stages[-1].epoch} of {settings.epochs}."
        )
    predictions, picker = run_sections.image_sections(scored)
    sections = [
        _results(scored),
        predictions,
        run_sections.explanation_section(scored),
        _training(run),
        _attributes(scored),
        picker,
        run_sections.co_occurrence_section(scored),
        run_sections.pseudo_label_section(scored),
        run_sections.missing_section(scored),
        run_sections.filter_section(scored),
        run_sections.settings_section(scored),
    ]
    subtitle = (
        f"{settings.net} · method {settings.method} · {len(scored.given):,} training rows · "
        f"{counted(len(scored.attributes), 'attribute')}"
    )
    return Page(folder_title(folder), subtitle, sections, notices)


def _results(scored: ScoredRun) -> Section:
    ours, settings, best = scored.metrics, scored.run.record.settings, scored.run.best_stage()
    guessed = evaluate_frequencies(scored.data, scored.split, scored.labels)
    tiles = [
        Tile(
            "Precision at K",
            f"{percent(ours.precision_at_k)}%",
            _gain(ours.precision_at_k, guessed.precision_at_k),
        ),
        Tile("mAP", f"{percent(ours.map)}%", _gain(ours.map, guessed.map)),
        Tile("F1", f"{percent(ours.pooled_f1)}%", "of its yes-or-no answers"),
        Tile(
            f"{scored.split.capitalize()} images",
            f"{ours.images:,}",
            f"with {scored.labels.yes.sum() / ours.images:.1f} labels each",
        ),
        Tile("Reported snapshot", scored.run.stage_name(best), f"best on val, with rank {best.val_rank:.2f}"),
    ]
    rows = [
        [Cell(name), *map(share_cell, (scores.precision_at_k, scores.pooled_precision_at_k, scores.map))]
        for name, scores in (
            (f"{settings.net}, {settings.method}", ours),
            ("label frequencies alone", guessed),
        )
    ]
    caption = f"In percent, on the {scored.split} images. {MEASURES_EXPLAINED}"
    table = Table(["Model", "Precision at K", "Pooled", "mAP"], rows, caption, name="results")
    return Section("Results", [Tiles(tiles), table])


def _gain(ours: float, guessed: float) -> str:
    return "" if math.isnan(ours) else f"{points(ours - guessed)} on label frequencies"


def _training(run: RunFolder) -> Section:
    if run.record.kind == "named-head":  # it has no epochs
        return Section("Training", [])
    starts = round_starts(run)
    caption = "The mean loss of each stage, and the mean rank of the val images' given labels after it."
    if starts:
        caption += " Each carving round changes the targets, so the loss may rise there."
    draw = partial(draw_run_curves, run.record.stages, starts, run.best_stage())
    return Section("Training", [Chart("curves", caption, draw)])


def _attributes(scored: ScoredRun) -> Section:
    attributes = scored.metrics.attributes
    shown = sorted(attributes, key=lambda one: -np.nan_to_num(one.precision_at_k, nan=-1))
    caption = "Of the images that have an attribute among their top K, the share in which it is true."
    if len(shown) > MAX_ATTRIBUTES:
        shown = [one for one in shown if not math.isnan(one.precision_at_k)]
        half = MAX_ATTRIBUTES // 2
        caption += f" The figure has the best and worst of those ever picked, up to {half} of each."
        del shown[half:-half]
    chart = Chart(
        "attribute-precision", caption, partial(draw_precision, shown, scored.metrics.precision_at_k)
    )
    rows = [
        [
            Cell(one.name),
            *(Cell(f"{count:,}", count) for count in (int(given), one.positives)),
            *(
                share_cell(share, bar=True)
                for share in (one.precision_at_k, one.recall_at_k, one.average_precision)
            ),
        ]
        for one, given in zip(attributes, scored.given.yes.sum(axis=0), strict=True)
    ]
    header = [
        "Attribute",
        "Training rows",
        f"{scored.split.capitalize()} images",
        "Precision at K",
        "Recall at K",
        "AP",
    ]
    hint = "Click a heading to sort, or an attribute to see its best and worst images."
    return Section("Attributes", [chart, Table(header, rows, hint, picks=PICKER)])

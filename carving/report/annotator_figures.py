"""The figures of an annotator's page."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from carving.annotate.measures import Rates
from carving.annotate.rules import GRID, best_of_sweep
from carving.arrays import Floats, Mask
from carving.report.drawing import BLUE, FAINT, GREY, INK, ORANGE, new_figure

F_LEVELS = (0.2, 0.4, 0.6, 0.8)
LARGEST_DISC = 500  # square points


def draw_sweeps(sweeps: Mapping[str, Floats]) -> Figure:
    """One panel for each titled `thresholds.sweep`."""
    figure = new_figure(2.3)
    panels = figure.subplots(1, len(sweeps), sharey=True, squeeze=False)[0]
    for axes, (title, curves) in zip(panels, sweeps.items(), strict=True):
        axes.plot(GRID, 100 * curves[:, 0], color=BLUE, label="MF-samples")
        axes.plot(GRID, 100 * curves[:, 1], color=ORANGE, label="MF-concepts")
        axes.axvline(best_of_sweep(curves), color=GREY, ls="--", lw=0.8)
        axes.set(title=title, xlabel="threshold", xlim=(-0.02, 1), ylim=(0, 100))
        axes.grid(axis="y")
    panels[0].set_ylabel("%")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def draw_precision_and_recall(by_concept: Rates, by_sample: Rates, known: Mask, new: Mask) -> Figure:
    """`known` and `new` pick the concepts to show."""
    figure = new_figure(3.4)
    left, right = figure.subplots(1, 2, sharey=True)
    concepts = 100 * np.stack([by_concept.recall, by_concept.precision])
    samples = 100 * np.stack([by_sample.recall, by_sample.precision])
    for shown, name, colour, marker in ((known, "concept", BLUE, "o"), (new, "new concept", ORANGE, "^")):
        if shown.any():
            left.scatter(*concepts[:, shown], 18, colour, marker=marker, alpha=0.8, lw=0, label=name)
    # Samples have few concepts, so many share a point.
    points, counts = np.unique(samples, axis=1, return_counts=True)
    areas = LARGEST_DISC * counts / max(counts.max(), len(by_sample.f) / 4, 20)
    right.scatter(*points, areas, BLUE, alpha=0.45, lw=0, clip_on=False)
    _frame(left, "(a) By concept", concepts[:, known | new].mean(axis=1))
    _frame(right, "(b) By sample: a disc's area is their number", samples.mean(axis=1))
    left.set_ylabel("precision, %")
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def _frame(axes: Axes, title: str, mean: Floats) -> None:
    for level in F_LEVELS:
        recall = np.linspace(level / (2 - level), 1, 50)
        precision = level * recall / (2 * recall - level)
        axes.plot(100 * recall, 100 * precision, color=FAINT, lw=0.8, zorder=0)
        axes.text(104, 100 * precision[-1], f"F {100 * level:.0f}", color=GREY, size=6, va="center")
    axes.plot(*mean, "+", color=INK, ms=9, mew=1.4, label="mean")
    axes.set(title=title, xlabel="recall, %", xlim=(-4, 112), ylim=(-4, 106))

"""What the carving rounds wrote where no label was given."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from carving.metrics import Recovery
from carving.report.drawing import BLUE, GREY, ORANGE, SKY, new_figure
from carving.report.rounds import Round


def draw_spread(rounds: Sequence[Round], detailed: Round) -> Figure:
    """A box for each round and group, and the histogram of one round on the same scale."""
    figure = new_figure(2.4)
    boxes, histogram = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    numbers = np.array([one.number for one in rounds])
    groups = list(detailed.spreads)
    width = min(0.7, 0.12 * len(rounds)) / len(groups)
    for place, (group, colour) in enumerate(zip(groups, (SKY, ORANGE), strict=False)):
        x = numbers + (place - (len(groups) - 1) / 2) * width
        lowest, low, median, high, highest = np.transpose([one.spreads[group].percentiles for one in rounds])
        boxes.vlines(x, lowest, highest, colour, lw=0.7)
        boxes.bar(x, high - low, 0.85 * width, low, color=colour, label=group)
        boxes.hlines(median, x - 0.425 * width, x + 0.425 * width, "black", lw=0.8, zorder=3)
        spread = detailed.spreads[group]
        histogram.stairs(
            spread.density, spread.edges, orientation="horizontal", fill=True, color=colour, alpha=0.6
        )
    top = max(boxes.dataLim.y1, histogram.dataLim.y1)
    boxes.set(title="Pseudo-labels in each round", ylabel="target", ylim=(0, min(1.02, 1.05 * top)))
    _count_rounds(boxes, list(numbers))
    histogram.set(title=f"Round {detailed.number}", xlabel="density", xticks=[])
    histogram.grid(axis="y")
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def draw_recovery(rounds: Mapping[int, Recovery]) -> Figure:
    figure = new_figure(2.2)
    found = list(rounds.values())
    panels = {
        "AUC, %": ([one.auc for one in found], 0.5),
        "Mean AP, %": ([one.mean_ap for one in found], found[0].chance_ap),
    }
    for axes, (title, (values, chance)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.plot(list(rounds), 100 * np.array(values), "o-", color=BLUE, label="pseudo-labels")
        axes.axhline(100 * chance, color=GREY, ls="--", lw=0.9, label="chance")
        axes.set(title=title, ylim=(max(0, 100 * min(chance, *values) - 5), 100))
        _count_rounds(axes, list(rounds))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _count_rounds(axes: Axes, numbers: list[int]) -> None:
    axes.set(xlabel="round", xlim=(numbers[0] - 0.6, numbers[-1] + 0.6))
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.grid(axis="y")

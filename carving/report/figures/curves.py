"""Loss and val rank over the epochs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from carving.report.drawing import BLUE, COLOURS, GREY, RED, label, new_figure
from carving.training.run import StageRecord

Stages = Sequence[StageRecord]
PANELS = {"loss": "Training loss", "val_rank": "Val rank of the given label (1 is best)"}
MAX_MARKED = 30  # stages with a dot each, and rounds with a line each
LEGEND_COLUMNS = 3


def draw_run_curves(stages: Stages, round_starts: Sequence[int], best: StageRecord) -> Figure:
    figure = new_figure(2.4)
    epochs = [stage.epoch for stage in stages]
    for key, axes in _panels(figure, round_starts).items():
        values = [getattr(stage, key) for stage in stages]
        axes.plot(epochs, values, color=BLUE, marker="o" if len(stages) <= MAX_MARKED else "")
        name = f"reported snapshot (epoch {best.epoch})"
        axes.plot(best.epoch, getattr(best, key), "o", ms=7, mfc="none", mec=RED, mew=1.2, label=name)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def draw_comparison_curves(rows: Mapping[str, Sequence[Stages]], round_starts: Sequence[int]) -> Figure:
    """For each named row, its runs faintly and their mean in full."""
    figure = new_figure(2.5 + 0.16 * (len(rows) // LEGEND_COLUMNS))
    for key, axes in _panels(figure, round_starts).items():
        looks = cycle(product(("-", "--", ":", "-."), COLOURS))
        for (name, runs), (dashes, colour) in zip(rows.items(), looks, strict=False):
            at_epoch = defaultdict(list)
            for stages in runs:
                epochs, values = [stage.epoch for stage in stages], [getattr(stage, key) for stage in stages]
                axes.plot(epochs, values, color=colour, lw=0.5, alpha=0.25)
                for epoch, value in zip(epochs, values, strict=True):
                    at_epoch[epoch].append(value)
            epochs = sorted(at_epoch)
            means, marker = [fmean(at_epoch[epoch]) for epoch in epochs], "o" if len(epochs) == 1 else ""
            axes.plot(epochs, means, color=colour, ls=dashes, marker=marker, label=label(name, 36))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=LEGEND_COLUMNS)
    return figure


def _panels(figure: Figure, round_starts: Sequence[int]) -> dict[str, Axes]:
    panels: dict[str, Axes] = dict(zip(PANELS, figure.subplots(1, 2, sharex=True), strict=True))
    for key, axes in panels.items():
        axes.set(title=PANELS[key], xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axes.grid(axis="y")
        top = 1 if len(round_starts) <= MAX_MARKED else 0.04
        for number, epoch in enumerate(round_starts):
            name = None if number else "a carving round"
            axes.axvline(epoch, 0, top if number else 1, color=GREY, ls=":", lw=0.6, zorder=1, label=name)
    return panels

"""A comparison's results, as comparison.json holds them. Scores run from 0 to 1."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from carving.arrays import Floats
from carving.files import write_csv, write_text
from carving.folders import COMPARISON

TABLE, LATEX = "results.csv", "results.tex"
RESAMPLES = 400  # of the test images
CONFIDENCE = 0.95
NO_SPREAD = "A difference without an interval may be chance."


@dataclass(frozen=True)
class Trial:
    seed: int
    run: str | None  # its run folder, relative to the comparison; None for a row that trains nothing
    precision_at_k: float
    pooled_precision_at_k: float
    map: float
    attribute_precision: list[float | None]  # at K; None for an attribute that was never picked


@dataclass(frozen=True)
class Difference:
    """From the baseline, paired by seed, with its confidence interval."""

    mean: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Summary:
    mean: float
    spread: float | None  # the sample standard deviation over seeds; None for one seed
    difference: Difference | None  # None for the baseline itself


@dataclass(frozen=True)
class Row:
    name: str  # such as "sigmoid" or "carve gamma=0.5"
    precision_at_k: Summary
    map: Summary
    trials: list[Trial]


@dataclass(frozen=True)
class Comparison:
    format_version: int
    net: str
    attributes: list[str]
    split: str  # what was scored
    images: int
    baseline: str  # the name of the row that differences are taken from
    rows: list[Row]  # empty until the first comparison in the folder has finished
    covers_images: bool = False  # whether its intervals cover the choice of images, and not only the seeds

    def lacks_an_interval(self) -> bool:
        gaps = (summary.difference for row in self.rows for summary in (row.precision_at_k, row.map))
        return any(gap and gap.low is None for gap in gaps)


def read_comparison(folder: Path) -> Comparison:
    return COMPARISON.read(folder, Comparison)


def write_comparison(folder: Path, comparison: Comparison) -> None:
    COMPARISON.write(folder, comparison)
    if comparison.rows:
        parts = ("", "_spread", "_difference", "_difference_low", "_difference_high")
        header = ["method", "seeds", *(key + part for key in ("precision_at_k", "map") for part in parts)]
        rows = [
            (row.name, len(row.trials), *_cells(row.precision_at_k), *_cells(row.map))
            for row in comparison.rows
        ]
        write_csv(folder / TABLE, [header, *rows])
        write_text(folder / LATEX, _as_latex(comparison))


def _cells(summary: Summary) -> tuple[float | None, ...]:
    return summary.mean, summary.spread, *(astuple(summary.difference) if summary.difference else [None] * 3)


def _as_latex(comparison: Comparison) -> str:
    special = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"} | {
        one: f"\\{one}" for one in "&%$#_{}"
    }

    def cells(summary: Summary) -> str:
        spread, gap = f" \\pm {100 * summary.spread:.1f}" if summary.spread else "", summary.difference
        interval = (
            f"\\ [{100 * gap.low:+.1f}, {100 * gap.high:+.1f}]"
            if gap and gap.low is not None and gap.high is not None
            else ""
        )
        return f"${100 * summary.mean:.1f}{spread}$ & " + (
            f"${100 * gap.mean:+.1f}{interval}$" if gap else ""
        )

    lines = [
        "% Needs booktabs. In percent: mean and standard deviation over seeds, and the difference from "
        f"{comparison.baseline}",
        f"% with its {CONFIDENCE:.0%} interval over seeds and {comparison.split} images.",
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r"Method & Precision at $K$ & Difference & mAP & Difference \\",
        r"\midrule",
        *(
            f"{{{row.name.translate(str.maketrans(special))}}} & {cells(row.precision_at_k)} & "
            f"{cells(row.map)} \\\\"
            for row in comparison.rows
        ),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def resample_counts(images: int) -> Floats:
    """(RESAMPLES, images). Every row is scored on the same ones, so that their differences are paired."""
    return (
        np.random.default_rng(0)
        .multinomial(images, np.full(images, 1 / images), RESAMPLES)
        .astype(np.float32)
    )


def summarise(
    name: str, trials: list[Trial], baseline: list[Trial] | None, by_images: Sequence[float] = (0, 0)
) -> Row:
    """`baseline` has the same seeds. `by_images` is each difference's variance over resamples."""
    precision, mean_ap = (
        _summary([getattr(t, key) for t in trials], [getattr(t, key) for t in baseline or []], variance)
        for key, variance in zip(("precision_at_k", "map"), by_images, strict=True)
    )
    return Row(name, precision, mean_ap, trials)


def _summary(values: Sequence[float], baseline: Sequence[float], by_images: float) -> Summary:
    spread = statistics.stdev(values) if len(values) > 1 else None
    return Summary(
        statistics.fmean(values), spread, _difference(values, baseline, by_images) if baseline else None
    )


def _difference(values: Sequence[float], baseline: Sequence[float], by_images: float) -> Difference:
    """Student's interval on the sum of the two variances, with Welch's degrees of freedom."""
    gaps = [value - base for value, base in zip(values, baseline, strict=True)]
    mean = statistics.fmean(gaps)
    by_seeds = statistics.variance(gaps) / len(gaps) if len(gaps) > 1 else 0
    if not (variance := by_seeds + by_images):  # an interval of no width would call any difference certain
        return Difference(mean, None, None)
    freedom = variance**2 / (by_seeds**2 / max(len(gaps) - 1, 1) + by_images**2 / RESAMPLES)
    reach = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(variance)
    return Difference(mean, mean - reach, mean + reach)

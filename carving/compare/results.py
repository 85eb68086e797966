"""A comparison's results, as comparison.json holds them. Scores run from 0 to 1."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from scipy.special import stdtrit

from carving.files import write_csv
from carving.folders import COMPARISON

TABLE = "results.csv"
CONFIDENCE = 0.95
NO_SPREAD = "Where all seeds give the same difference there is no interval, and the difference may be chance."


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
    """From the baseline, paired by seed, with Student's confidence interval, if the seeds differ."""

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


def _cells(summary: Summary) -> tuple[float | None, ...]:
    return summary.mean, summary.spread, *(astuple(summary.difference) if summary.difference else [None] * 3)


def summarise(name: str, trials: list[Trial], baseline: list[Trial] | None) -> Row:
    """`baseline` has the same seeds in the same order."""
    precision, mean_ap = (
        _summary([getattr(t, key) for t in trials], [getattr(t, key) for t in baseline or []])
        for key in ("precision_at_k", "map")
    )
    return Row(name, precision, mean_ap, trials)


def _summary(values: Sequence[float], baseline: Sequence[float]) -> Summary:
    spread = statistics.stdev(values) if len(values) > 1 else None
    return Summary(statistics.fmean(values), spread, _difference(values, baseline) if baseline else None)


def _difference(values: Sequence[float], baseline: Sequence[float]) -> Difference:
    gaps = [value - base for value, base in zip(values, baseline, strict=True)]
    mean = statistics.fmean(gaps)
    if len(set(gaps)) < 2:  # an interval of no width would call any difference certain
        return Difference(mean, None, None)
    reach = (
        float(stdtrit(len(gaps) - 1, (1 + CONFIDENCE) / 2)) * statistics.stdev(gaps) / math.sqrt(len(gaps))
    )
    return Difference(mean, mean - reach, mean + reach)

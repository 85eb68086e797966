"""A comparison's results, as comparison.json holds them. Scores run from 0 to 1."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from carving.arrays import Floats
from carving.folders import COMPARISON
from carving.metrics import FROM_YESES, TITLES, USUAL
from carving.training.curve import Point
from carving.training.run import Training

RESAMPLES = 400  # of the test images
CONFIDENCE = 0.95
CEILING = "all-labels"


def at_last(measures: Iterable[str]) -> tuple[str, ...]:
    """The fields of a `Row` that hold these for the last snapshot."""
    return tuple(f"last_{key}" for key in measures)


def title(key: str) -> str:
    return TITLES[key.removeprefix("last_")]


@dataclass(frozen=True)
class Trial:
    """The scores are those of the snapshot that is best on val: precision at K and mAP or, from labels that
    are yeses alone, the two ranks."""

    seed: int
    run: str | None  # its run folder, relative to the comparison; None for a row that trains nothing
    attribute_precision: list[float | None]  # at K; None for an attribute that was never picked
    precision_at_k: float | None = None
    pooled_precision_at_k: float | None = None
    map: float | None = None
    label_rank: float | None = None
    image_rank: float | None = None
    epoch: int | None = None
    last: Point | None = None
    curve: list[Point] = field(default_factory=list)  # if snapshots were kept
    training: Training | None = None

    @property
    def is_random(self) -> bool:
        """Whether another seed may give other scores."""
        return bool(self.run) and not (self.training and self.training.epochs is None)

    def scores(self) -> dict[str, float]:
        best = {key: value for key in TITLES if (value := getattr(self, key)) is not None}
        last = self.last.scores() if self.last else {}
        return best | dict(zip(at_last(last), last.values(), strict=True))


@dataclass(frozen=True)
class Difference:
    """Between two rows, paired by seed, with its confidence interval."""

    mean: float
    low: float | None
    high: float | None
    seeds: int | None = None  # how many pairs of runs it rests on; None in format 1
    covers_images: bool = False  # whether the interval covers the choice of images
    is_one_seed: bool = False  # training has chance in it, which one pair of runs cannot show

    @property
    def side(self) -> int:
        """1 or -1 if the whole interval lies above or below zero, and otherwise 0. One seed settles nothing.
        Every word, sign and colour that calls a difference real comes from here."""
        if self.is_one_seed or self.low is None or self.high is None:
            return 0
        return (self.low > 0) - (self.high < 0)

    def __neg__(self) -> "Difference":
        low, high = (None if end is None else -end for end in (self.high, self.low))
        return replace(self, mean=-self.mean, low=low, high=high)


@dataclass(frozen=True)
class Lead:
    """In one measure."""

    winner: str  # the row with the highest mean
    over: dict[str, Difference]  # its difference from each other row, starting with the runner-up


@dataclass(frozen=True)
class Summary:
    mean: float
    spread: float | None  # the sample standard deviation over seeds; None for one seed
    difference: Difference | None  # from the baseline; None for the baseline itself


@dataclass(frozen=True)
class Row:
    name: str  # such as "sigmoid", "carve gamma=0.5" or, in a table of several nets, "wide-net carve"
    trials: list[Trial]
    precision_at_k: Summary | None = None
    map: Summary | None = None
    last_precision_at_k: Summary | None = None
    last_map: Summary | None = None
    label_rank: Summary | None = None
    image_rank: Summary | None = None
    last_label_rank: Summary | None = None
    last_image_rank: Summary | None = None

    @property
    def difference(self) -> Difference | None:
        """In one of its measures. Their differences all rest on the same runs."""
        summary = self.map or self.image_rank
        return summary.difference if summary else None

    @property
    def is_ceiling(self) -> bool:
        """Whether it was given every training label, and so does not compete."""
        return CEILING in self.name.split()

    @property
    def seeds(self) -> int:
        return _distinct(self.trials)

    def summary(self, key: str) -> Summary | None:
        found: Summary | None = getattr(self, key)
        return found


@dataclass(frozen=True)
class Comparison:
    format_version: int
    net: str  # the first, if there are several
    attributes: list[str]
    split: str  # what was scored
    images: int
    baseline: str  # the name of the row that differences are taken from
    rows: list[Row]  # empty until the first comparison in the folder has finished
    covers_images: bool = False  # whether all its intervals cover the choice of images
    commands: list[str] = field(default_factory=list)  # those that made its rows, in order
    version: str = ""  # of the toolkit that scored them
    remarks: list[str] = field(default_factory=list)  # on rows that are missing, and on the data
    leads: dict[str, Lead] = field(default_factory=dict)  # by measure; format 1 has none

    @property
    def best(self) -> tuple[str, ...]:
        """The two measures of its rows."""
        return FROM_YESES if any(row.label_rank for row in self.rows) else USUAL

    @property
    def last(self) -> tuple[str, ...]:
        """The same at the last snapshot, if any row has epochs."""
        trials = [trial for row in self.rows for trial in row.trials]
        return at_last(self.best) if any(one.last and one.last.epoch is not None for one in trials) else ()

    @property
    def ends_at_best(self) -> bool:
        """Whether every run's last snapshot is its best one, and so has nothing to add."""
        return all(not one.last or one.last.epoch == one.epoch for row in self.rows for one in row.trials)


def read_comparison(folder: Path) -> Comparison:
    return COMPARISON.read(folder, Comparison)


def find_leads(comparison: Comparison, between: Callable[[Row, Row], Row] | None = None) -> dict[str, Lead]:
    """`between` summarises a row against another: by default over the seeds alone. A difference that the
    table already has is taken from there, so that the two cannot disagree."""
    against = between or (lambda row, other: summarise(row.name, row.trials, other.trials))

    def gap(winner: Row, other: Row, key: str) -> Difference:
        if winner.name == comparison.baseline:
            return -gap(other, winner, key)
        row = winner if other.name == comparison.baseline else against(winner, other)
        found: Difference | None = getattr(row, key).difference
        return found or getattr(against(winner, other), key).difference

    leads = {}
    for key in comparison.best + comparison.last:
        rows = [row for row in comparison.rows if row.summary(key) and not row.is_ceiling]
        if len(rows) > 1:
            winner, *others = sorted(rows, key=lambda row: -getattr(row, key).mean)
            leads[key] = Lead(winner.name, {other.name: gap(winner, other, key) for other in others})
    return leads


def resample_counts(images: int) -> Floats:
    """(RESAMPLES, images). Every row is scored on the same ones, so that their differences are paired."""
    return (
        np.random.default_rng(0)
        .multinomial(images, np.full(images, 1 / images), RESAMPLES)
        .astype(np.float32)
    )


def paired(trials: Sequence[Trial], baseline: Sequence[Trial]) -> list[tuple[Trial, Trial]]:
    """By seed. A model with nothing random in it stands for each seed, and two such make one pair."""
    pairs = [(one, base) for one in trials for base in baseline if one.seed == base.seed]
    repeats = all(len({pair[side].run for pair in pairs}) == 1 for side in (0, 1))
    return pairs[:1] if repeats and any(one.run for pair in pairs for one in pair) else pairs


def _distinct(trials: Sequence[Trial]) -> int:
    """A model with nothing random in it counts once, however many seeds it stands for."""
    return len({(one.run, *one.scores().values()) for one in trials})


def summarise(
    name: str, trials: list[Trial], baseline: list[Trial] | None, by_images: Mapping[str, float] | None = None
) -> Row:
    """`by_images` has each difference's variance over resamples of the images."""
    pairs, summaries = paired(trials, baseline or []), {}
    is_one_seed = len(pairs) == 1 and any(one.is_random for one in pairs[0])
    for key in (key for key in trials[0].scores() if all(key in one.scores() for one in trials)):
        values, gap = [one.scores()[key] for one in trials], None
        if baseline and all(key in one.scores() for one in baseline):
            if gaps := [one.scores()[key] - base.scores()[key] for one, base in pairs]:
                gap = replace(_difference(gaps, (by_images or {}).get(key)), is_one_seed=is_one_seed)
            else:
                theirs = statistics.fmean(one.scores()[key] for one in baseline)
                gap = Difference(statistics.fmean(values) - theirs, None, None, seeds=0)
        spread = statistics.stdev(values) if _distinct(trials) > 1 else None
        summaries[key] = Summary(statistics.fmean(values), spread, gap)
    return Row(name, trials=trials, **summaries)


def _difference(gaps: Sequence[float], by_images: float | None) -> Difference:
    """Student's interval on the sum of the two variances, with Welch's degrees of freedom."""
    mean = statistics.fmean(gaps)
    by_seeds = statistics.variance(gaps) / len(gaps) if len(gaps) > 1 else 0
    if not (variance := by_seeds + (by_images or 0)):  # an interval of no width calls any difference certain
        return Difference(mean, None, None, len(gaps), by_images is not None)
    freedom = variance**2 / (by_seeds**2 / max(len(gaps) - 1, 1) + (by_images or 0) ** 2 / RESAMPLES)
    reach = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(variance)
    return Difference(mean, mean - reach, mean + reach, len(gaps), by_images is not None)

"""What a reader must know beside a comparison's figures. The terminal, the LaTeX file and the report all
take their words from here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean

from carving.compare.meanings import meanings
from carving.compare.results import CONFIDENCE, Comparison, Row
from carving.compare.verdicts import verdicts
from carving.errors import counted
from carving.metrics import FROM_YESES
from carving.training.run import Training

RANKS = (
    "These labels are yeses alone, which give no precision or mAP. Label rank is the share of an image's "
    "other attributes that score below its given one, and image rank the share of the other images that "
    "score lower in that attribute. Chance is 50, and even a perfect tagger stays below 100."
)


@dataclass(frozen=True)
class Notes:
    legend: str  # what the figures are
    caveats: list[str]  # what weakens them
    origin: list[str]  # how they came about
    verdicts: list[str]  # which row won, and whether that is more than chance
    methods: dict[str, str]  # what the rows' names mean


def notes_on(comparison: Comparison) -> Notes:
    return Notes(
        _legend(comparison),
        [*_interval_caveats(comparison), *_training_caveats(comparison), *comparison.remarks],
        _origin(comparison),
        [" ".join(one) for keys in (comparison.best, comparison.last) for one in verdicts(comparison, keys)],
        meanings(word for row in comparison.rows for word in row.name.split()),
    )


def best_epochs(row: Row) -> str:
    return _span(trial.epoch for trial in row.trials)


def last_epochs(row: Row) -> str:
    return _span(trial.last.epoch for trial in row.trials if trial.last)


def _span(epochs: Iterable[int | None]) -> str:
    known = sorted({epoch for epoch in epochs if epoch is not None})
    return "-".join(map(str, dict.fromkeys(known[:1] + known[-1:])))


def _legend(comparison: Comparison) -> str:
    compared = [row for row in comparison.rows if row.difference]
    text = f"In percent, on {comparison.images:,} {comparison.split} images"
    if several := [row for row in comparison.rows if row.seeds > 1]:
        text += ": the mean and standard deviation over seeds"
        if any(not row.trials[0].is_random for row in several):
            text += ", which is 0 for a row with nothing random in it"
    if compared:
        covered = [
            what
            for what, covers in (
                ("seeds", _covers_seeds),
                ("images", lambda row: _covers_images(comparison, row)),
            )
            if any(map(covers, compared))
        ]
        interval = f", with a {CONFIDENCE:.0%} interval over {' and '.join(covered)}" if covered else ""
        text += f". Differences are from {comparison.baseline}, paired by seed{interval}"
        text += ". One counts as real if its interval leaves out zero" * bool(covered)
    if any(row.difference and row.difference.is_one_seed for row in compared):
        text += ". A * marks one that rests on a single seed, and settles nothing whatever its interval"
    if comparison.last:
        text += ". The best snapshot is the one after the warm-up that ranks val's given labels best"
    return f"{text}." + f" {RANKS}" * (comparison.best == FROM_YESES)


def _covers_seeds(row: Row) -> bool:
    gap = row.difference
    return gap is not None and (len(row.trials) if gap.seeds is None else gap.seeds) > 1


def _covers_images(comparison: Comparison, row: Row) -> bool:
    return comparison.covers_images or bool(row.difference and row.difference.covers_images)


def _interval_caveats(comparison: Comparison) -> list[str]:
    def caveat(row: Row) -> str:
        gap = row.difference
        if not gap:
            return ""
        if gap.seeds == 0:
            return f"no seed in common with {comparison.baseline}, so no interval."
        if gap.is_one_seed or (gap.seeds is None and len(row.trials) == 1):
            covers = "the interval covers the choice of images alone, and " * (gap.low is not None)
            return f"compared on one seed, so {covers}the difference may be chance in training."
        if gap.low is None:
            return "no interval, so the difference may be chance."
        return "" if _covers_images(comparison, row) else "the interval does not cover the choice of images."

    def pairing(row: Row) -> str:
        """Without this, a difference would seem to contradict the two means."""
        (baseline,) = (one for one in comparison.rows if one.name == comparison.baseline)
        ours, theirs = ({trial.seed for trial in one.trials} for one in (row, baseline))
        if ours == theirs or not (shared := sorted(ours & theirs)):
            return ""
        fuller = baseline if theirs - ours else row
        scores = [trial.scores() for trial in fuller.trials if trial.seed in shared]
        means = [
            " / ".join(f"{100 * fmean(one[key] for one in scores):.1f}" for key in keys)
            for keys in (comparison.best, comparison.last)
            if keys and all(keys[0] in one for one in scores)
        ]
        return (
            f"paired on seed {', '.join(map(str, shared))} alone, where {fuller.name} has "
            f"{' and at the last snapshot '.join(means)}."
        )

    return [*_by_rows(comparison, caveat), *_by_rows(comparison, pairing)]


def _training_caveats(comparison: Comparison) -> list[str]:
    def mixture(row: Row) -> str:
        engines, schedules = _engines(row), {_recipe(one, comparison) for one in _trainings(row)}
        mixed = [*engines] * (len(engines) > 1) + sorted(schedules) * (len(schedules) > 1)
        return f"its runs were not trained alike. They mix: {'; '.join(mixed)}." if mixed else ""

    def answers(row: Row) -> str:
        count = _span(one.answers for one in _trainings(row))
        return "" if count in ("", "0") else f"trained with {count} review answers, besides the given labels."

    def images(row: Row) -> str:
        return f"trained on {count} rows." if (count := _span(one.rows for one in _trainings(row))) else ""

    caveats = [*_by_rows(comparison, mixture), *_by_rows(comparison, answers)]
    staged = {tuple(_engines(row)) for row in comparison.rows if any(one.epochs for one in _trainings(row))}
    if len(staged) > 1:
        caveats.append("The rows were not all trained on the same engine and precision.")
    if len({one.rows for row in comparison.rows for one in _trainings(row)}) > 1:
        caveats += _by_rows(comparison, images)
    return caveats


def _origin(comparison: Comparison) -> list[str]:
    def training(row: Row) -> str:
        ways = (
            f"{one.net}, {_recipe(one, comparison)}, by deep-carving {one.version}" for one in _trainings(row)
        )
        return f"{'; '.join(dict.fromkeys(ways))}, on {' and '.join(_engines(row))}." if _engines(row) else ""

    scored = [f"Scored by deep-carving {comparison.version}. Made by:"] if comparison.commands else []
    return [*_by_rows(comparison, training), *scored, *comparison.commands]


def _recipe(training: Training, comparison: Comparison) -> str:
    """With the solver's fields in which the table's runs differ. Rate steps follow from the length."""
    parts = [counted(training.epochs, "epoch") if training.epochs else "one fit"]
    if training.carve_start:
        parts.append(f"carving every {training.carve_every} from {training.carve_start}")
    others = [one for row in comparison.rows for one in _trainings(row) if one.solver]
    for name, value in training.solver.items():
        peers = [one for one in others if one.epochs == training.epochs or not name.startswith("step")]
        if any(one.solver.get(name) != value for one in peers):
            parts.append(f"{'solver.' * (name == 'gamma')}{name} {value}")
    return ", ".join([*parts, *training.settings])


def _trainings(row: Row) -> list[Training]:
    return [trial.training for trial in row.trials if trial.training]


def _engines(row: Row) -> list[str]:
    return list(dict.fromkeys(engine for one in _trainings(row) for engine in one.engines))


def _by_rows(comparison: Comparison, sentence: Callable[[Row], str]) -> list[str]:
    """Each sentence once, after the names of the rows that it is true of."""
    names: dict[str, list[str]] = {}
    for row in comparison.rows:
        names.setdefault(sentence(row), []).append(row.name)
    return [f"{', '.join(rows)}: {text}" for text, rows in names.items() if text]

"""A comparison's files: the JSON, a table for a spreadsheet, and one for a paper."""

from collections.abc import Callable
from pathlib import Path

from carving.compare.notes import best_epochs, last_epochs, notes_on
from carving.compare.results import Comparison, Row, Summary, at_last, title
from carving.compare.verdicts import capital, difference_text
from carving.files import write_csv, write_text
from carving.folders import COMPARISON

TABLE, LATEX = "results.csv", "results.tex"
ONE_SEED = "* One seed: the interval leaves out the chance in training, so it settles nothing."
PARTS = ("", "_spread", "_difference", "_difference_low", "_difference_high")
LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {one: f"\\{one}" for one in "&%$#_{}"}
)


def write_comparison(folder: Path, comparison: Comparison) -> None:
    COMPARISON.write(folder, comparison)
    if comparison.rows:
        rows = [_record(comparison, row) for row in comparison.rows]
        write_csv(folder / TABLE, [list(rows[0]), *(list(row.values()) for row in rows)])
        write_text(folder / LATEX, _as_latex(comparison))


def _record(comparison: Comparison, row: Row) -> dict[str, object]:
    record: dict[str, object] = {"method": row.name, "seeds": row.seeds}
    for key in comparison.best + at_last(comparison.best):
        summary = row.summary(key)
        gap = summary and summary.difference
        values = [
            summary and summary.mean,
            summary and summary.spread,
            gap and gap.mean,
            gap and gap.low,
            gap and gap.high,
        ]
        record |= zip((key + part for part in PARTS), values, strict=True)
    trainings = [trial.training for trial in row.trials if trial.training]

    def distinct(values: list[object]) -> str:
        return "; ".join(dict.fromkeys(str(one) for one in values if one is not None))

    return record | {
        "baseline": comparison.baseline,
        "paired_seeds": row.difference and row.difference.seeds,
        "split": comparison.split,
        "best_epoch": distinct([trial.epoch for trial in row.trials]),
        **{
            name: distinct([getattr(one, name) for one in trainings])
            for name in ("net", "epochs", "carve_start", "carve_every", "answers", "version")
        },
        "solver": distinct([f"{name}={value}" for one in trainings for name, value in one.solver.items()]),
        "settings": distinct([setting for one in trainings for setting in one.settings]),
        "engine": distinct([engine for one in trainings for engine in one.engines]),
    }


def _groups(comparison: Comparison) -> list[tuple[tuple[str, ...], Callable[[Row], str]]]:
    return [(comparison.best, best_epochs), *[(comparison.last, last_epochs)] * bool(comparison.last)]


def _as_latex(comparison: Comparison) -> str:
    notes, groups = notes_on(comparison), _groups(comparison)
    comments = ["Needs booktabs.", *notes.verdicts, notes.legend, *notes.caveats, *notes.origin]
    titles = "".join(f" & {capital(title(key))}" for key in comparison.best).replace(" K", " $K$")
    lines = [f"% {line}" for comment in comments for line in comment.splitlines()]
    lines += [rf"\begin{{tabular}}{{lr{'rrr' * len(groups)}}}", r"\toprule"]
    if len(groups) > 1:
        lines.append(r"& & \multicolumn{3}{c}{Best on val} & \multicolumn{3}{c}{Last} \\")
    lines += ["Method & Seeds" + f" & Epoch{titles}" * len(groups) + r" \\", r"\midrule"]
    for row in comparison.rows:
        scores, gaps = [f"{{{row.name.translate(LATEX_ESCAPES)}}}", f"${row.seeds}$"], ["", ""]
        for keys, epochs in groups:
            scores += [epochs(row).replace("-", "--"), *(_latex_score(row.summary(key)) for key in keys)]
            gaps += ["", *(_latex_difference(row.summary(key)) for key in keys)]
        lines += [" & ".join(cells) + r" \\" for cells in (scores, gaps) if any(cells)]
    footnote = [rf"\multicolumn{{{2 + 3 * len(groups)}}}{{l}}{{\scriptsize {ONE_SEED}}} \\"] * _has_one_seed(
        comparison
    )
    return "\n".join([*lines, r"\bottomrule", *footnote, r"\end{tabular}", ""])


def _has_one_seed(comparison: Comparison) -> bool:
    return any(row.difference.is_one_seed for row in comparison.rows if row.difference)


def _latex_score(summary: Summary | None) -> str:
    return "$" + score_text(summary, r" \pm ") + "$" if summary else ""


def _latex_difference(summary: Summary | None) -> str:
    text = _difference_text(summary).replace(" [", r"\ [")
    return rf"\scriptsize ${text}$" if text else ""


def score_text(summary: Summary | None, plus_minus: str = " +- ") -> str:
    if not summary:
        return ""
    return f"{100 * summary.mean:.1f}" + (
        "" if summary.spread is None else f"{plus_minus}{100 * summary.spread:.1f}"
    )


def _difference_text(summary: Summary | None) -> str:
    return difference_text(summary.difference) if summary and summary.difference else ""


def text_tables(comparison: Comparison) -> list[list[list[str]]]:
    """For a terminal, each with its header: the scores, and then the differences if there are any."""
    rows, measures = comparison.rows, comparison.best + comparison.last
    scores = [["", "seeds"], *([row.name, str(row.seeds)] for row in rows)]
    titles = []
    for name, (keys, epochs) in zip(("best", "last"), _groups(comparison), strict=False):
        has_epochs, (first, second) = bool(comparison.last), map(title, keys)
        scores[0] += [f"{name}: epoch"] * has_epochs + [first, second]
        titles += [f"{name}: " * has_epochs + first, second]
        for line, row in zip(scores[1:], rows, strict=True):
            line += [epochs(row)] * has_epochs + [score_text(row.summary(key)) for key in keys]
    gaps = [
        [row.name, *(_difference_text(row.summary(key)) for key in measures)]
        for row in rows
        if row.difference
    ]
    return [scores, [[f"against {comparison.baseline}", *titles], *gaps]] if gaps else [scores]

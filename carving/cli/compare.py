"""Train several methods with several seeds, and give each one's mean, spread and paired difference from the
sigmoid baseline. The same command resumes; more methods, seeds or sweeps add to the runs that are there."""

import argparse
from pathlib import Path

from carving import api
from carving.cli.console import print_table
from carving.cli.options import keywords, listed
from carving.cli.train import add_training_options
from carving.errors import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a data folder from `carve prep`")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write or resume")
    add(
        "--methods",
        type=listed,
        default=(),
        metavar="A,B",
        help=f"of {', '.join(api.ROW_NAMES)} (default: the paper's table)",
    )
    add("--seeds", type=int, metavar="N", help="counted up from --seed (default: 3)")
    add(
        "--sweep",
        dest="sweeps",
        action="append",
        default=[],
        metavar="SETTING=A,B",
        help="more rows: gamma=0.5,0.9 or start=15,35 or layers=conv5,conv1+conv2; can be repeated",
    )
    add("--split", choices=("test", "val"), help="what to score (default: test, if there is one)")
    add("--json", action="store_true", help="print JSON, with scores from 0 to 1")
    add_training_options(parser)
    add = parser.add_argument_group("the released model of the finetune row").add_argument
    add("--finetune-deploy", type=Path, metavar="P")
    add("--finetune-weights", type=Path, metavar="W")
    add("--finetune-mean", metavar="M", help="a .binaryproto or .npy file, or a value per channel")


def run(arguments: argparse.Namespace) -> None:
    comparison = api.compare(**keywords(arguments, "json"))
    if arguments.json:
        print(api.to_json(comparison), end="")
    else:
        _print(comparison)
        print(
            f"Also in {arguments.out / 'results.csv'}, results.tex and comparison.json. `carve report` "
            "draws them."
        )


def _print(comparison: api.Comparison) -> None:
    versus = f"vs {comparison.baseline}"
    rows = [(row.name, *_cells(row.precision_at_k), *_cells(row.map)) for row in comparison.rows]
    print_table([(comparison.net, "precision at K", versus, "mAP", versus), *rows])
    print(
        f"\nPercent, on {comparison.images} {comparison.split} images: mean +- standard deviation over "
        f"{counted(len(comparison.rows[0].trials), 'seed')}, and the paired difference with its "
        f"{api.CONFIDENCE:.0%} interval over seeds and images."
    )
    if comparison.lacks_an_interval():
        print(api.NO_SPREAD)


def _cells(summary: api.Summary) -> tuple[str, str]:
    score = f"{100 * summary.mean:.1f}" + (
        "" if summary.spread is None else f" +- {100 * summary.spread:.1f}"
    )
    gap = summary.difference
    if not gap:
        return score, "-"
    interval = (
        "" if gap.low is None or gap.high is None else f" [{100 * gap.low:+.1f}, {100 * gap.high:+.1f}]"
    )
    return score, f"{100 * gap.mean:+.1f}{interval}"

"""Train a net in stages. Ctrl-C stops it, and the same command resumes it; a larger --epochs extends it.
The schedule's defaults come with the net: 500, 60 and 5 for alexnet, and 50, 25 and 5 for alexnet-mini."""

import argparse
from dataclasses import fields
from pathlib import Path

from carving.cli.options import add_engine_option
from carving.data.folder import DataFolder
from carving.engines import PRECISIONS, open_engine
from carving.methods import METHODS
from carving.training.driver import train
from carving.training.net_folder import shipped_nets
from carving.training.settings import TrainOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a data folder from `carve prep`")
    add("--out", type=Path, required=True, metavar="RUN", help="the run folder to write or resume")
    add(
        "--net",
        default=TrainOptions.net,
        metavar="NAME|FOLDER",
        help=f"{', '.join(shipped_nets())}, or a folder like theirs (default: %(default)s)",
    )
    add("--method", choices=METHODS, default=TrainOptions.method, help="(default: %(default)s)")
    add("--epochs", type=int, metavar="N", help="the length of the whole run")
    add("--carve-start", type=int, metavar="N", help="epochs of warm-up before the first round")
    add("--carve-every", type=int, metavar="N", help="epochs in a stage, and so between rounds")
    add(
        "--gamma",
        type=float,
        default=TrainOptions.gamma,
        help="Algorithm 1's threshold (default: %(default)s)",
    )
    add("--seed", type=int, metavar="N", help="for the weights, crops and dropout (default: 0)")
    add("--weights", type=Path, metavar="FILE", help="start from this .caffemodel; layers match by name")
    add(
        "--new-layers",
        type=lambda names: [name.strip() for name in names.split(",")],
        default=(),
        metavar="A,B",
        help="layers besides the head that --weights need not fill",
    )
    add_engine_option(parser)
    add(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="auto: bfloat16 where torch has it in hardware",
    )


def run(arguments: argparse.Namespace) -> None:
    options = TrainOptions(**{field.name: getattr(arguments, field.name) for field in fields(TrainOptions)})
    data = DataFolder(arguments.data)
    with open_engine(arguments.engine, arguments.precision) as engine:
        trained = train(data, arguments.out, options, engine)
    best = trained.best_stage()
    print(f"Best on val: epoch {best.epoch}, mean rank {best.val_rank:.2f}: {trained.snapshot(best).weights}")

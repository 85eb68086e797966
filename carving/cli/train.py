"""Train a tagger. --net best or fast, like any pretrained model, is fitted in one go. A Caffe net is trained
in stages, by default with its own schedule: alexnet carves every 5 epochs from epoch 60 to 500. Ctrl-C stops
it. The same command resumes it, and updates a finished run after new photos or answers."""

import argparse
from pathlib import Path

from carving import api
from carving.cli.options import Assign, Once, add_cluster_option, add_engine_option, keywords, listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a data folder from `carve prep`")
    add("--out", type=Path, required=True, metavar="RUN", help="the run folder to write or resume")
    add("--method", metavar="NAME", help=f"{', '.join(api.METHODS)}, or a .py file of your own")
    add_training_options(parser)


def add_training_options(parser: argparse.ArgumentParser) -> None:
    """Shared with `carve compare`."""
    add = parser.add_argument
    add(
        "--net",
        action=Once,
        metavar="NAME|FOLDER",
        help="best, or fast (SigLIP alone, in int8: several times quicker, nearly as good); alexnet (the "
        "default), alexnet-mini or a folder like theirs; dinov2-small or a timm model",
    )
    add("--epochs", type=int, metavar="N", help="the length of a Caffe net's whole run")
    add("--carve-start", type=int, metavar="N", help="epochs of warm-up before the first round")
    add("--carve-every", type=int, metavar="N", help="epochs in a stage, and so between rounds")
    add(
        "--carve-layers",
        type=listed,
        action="extend",
        metavar="A,B",
        help="the conv layers that carving reads (default: all)",
    )
    add("--gamma", type=float, help="Algorithm 1's threshold (default: 0.7)")
    add(
        "--solver",
        action=Assign,
        metavar="FIELD=VALUE",
        help="set a field of the solver, such as base_lr=0.001; can be repeated",
    )
    add("--seed", type=int, metavar="N", help="for the weights, crops and dropout (default: 0)")
    add(
        "--keep-snapshots",
        action="store_true",
        help="keep the weights after every stage, for --snapshot EPOCH and the report's curves",
    )
    add("--weights", type=Path, metavar="FILE", help="start from this .caffemodel; layers match by name")
    add(
        "--rgb",
        action="store_true",
        help="the --weights were trained on RGB images, and the net's mean_value is in RGB order",
    )
    add(
        "--new-layers",
        type=listed,
        action="extend",
        metavar="A,B",
        help="layers that start from random weights, besides the last one",
    )
    add("--describe", type=Path, metavar="FILE", help="for best and fast: lines of `attribute: a phrase`")
    add("--teacher", type=Path, metavar="RUN", help="train on that run's pseudo-labels")
    add("--truth", type=Path, metavar="TABLE", help="every label of the training images, for all-labels only")
    add_engine_option(parser)
    add(
        "--precision",
        choices=api.PRECISIONS,
        default="auto",
        help="of the arithmetic: auto is bfloat16 if the hardware has it, except on Caffe; float32 holds for "
        "a pretrained backbone too",
    )
    add_cluster_option(parser)


def run(arguments: argparse.Namespace) -> None:
    best = api.describe_run(api.train(**keywords(arguments)))
    among = " since the labels changed" if best.after_new_labels else ""
    print(f"Best on val{among}: {best.stage}, mean rank {best.val_rank:.2f}: {best.weights}")
    for remark in best.remarks:
        print(remark)

"""Turn one of timm's pretrained ResNets into prototxt files and a caffemodel, to edit, fine-tune and carve on
either engine."""

import argparse
import shlex
from pathlib import Path

from carving import api


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="resnet18, resnet50, or timm's name of another ResNet or ResNeXt")
    add("--out", type=Path, required=True, metavar="FOLDER", help="the net folder to write")
    add("--crop", type=int, metavar="N", help="the side of its input (default: the model's own, mostly 224)")


def run(arguments: argparse.Namespace) -> None:
    converted = api.convert(**vars(arguments))
    net, weights, deploy = (
        shlex.quote(str(path))
        for path in (arguments.out, converted.weights, arguments.out / "deploy.prototxt")
    )
    labels = f" --labels {shlex.quote(str(converted.class_names))}" if converted.class_names else ""
    print(
        f"{arguments.out} is ready. To fine-tune and carve it:\n"
        f"  carve prep TRAIN --out DATA --net {net}\n"
        f"  carve train DATA --out RUN --net {net} --weights {weights}\n"
        "To use it as it is:\n"
        f"  carve predict --deploy {deploy} --weights {weights}{labels} IMAGE_OR_FOLDER"
    )

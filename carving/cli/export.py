"""Write a run's tagger as one ONNX file, which needs only onnxruntime. It takes RGB uint8 of the shape
(images, height, width, 3), and gives the scores and the yes-or-no answers."""

import argparse
from pathlib import Path

from carving import api


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--onnx", type=Path, required=True, metavar="FILE")


def run(arguments: argparse.Namespace) -> None:
    path = api.export(arguments.run, arguments.onnx)
    print(f"Wrote {path}. Its metadata has the attributes' names.")

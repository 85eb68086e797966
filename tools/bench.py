"""Full AlexNet from the stores: the torch engine beside pycaffe and a plain PyTorch loop, in one run.

Both engines run `carve train` itself, with the paper's five epochs to a stage. Each contender has a process
of its own, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import ParamSpec, TypeVar

import plain_loop
import torch
from generated_data import generated_data

from carving.arrays import Floats, Pixels
from carving.cli.console import print_table, run_reporting_errors
from carving.data.folder import DataFolder
from carving.engines.base import Engine, Model, Stage
from carving.engines.caffe.engine import CaffeEngine
from carving.engines.caffe.interpreter import CaffeMissingError
from carving.engines.torch import devices
from carving.engines.torch.engine import TorchEngine
from carving.formats.caffe_pb2 import NetParameter
from carving.formats.caffemodel import Shapes
from carving.process import thread_settings
from carving.training.options import TrainOptions
from carving.training.plan import plan_for, train

P = ParamSpec("P")
R = TypeVar("R")

STAGE_EPOCHS, QUICK_EPOCHS = 5, 2
CAFFE_ROWS = 256  # a CPU build would take hours over a GPU's rows


@dataclass(frozen=True)
class Result:
    name: str
    precision: str
    training: float  # images/s
    carving: float  # images/s
    peak_bytes: int
    overhead: float | None = None  # all that a carved stage takes besides its steps, as a share of them


class Stopwatch(Engine):
    """An engine that notes when each step ends, and how long each carving pass takes."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self.description, self.workspace = engine, engine.description, engine.workspace
        self.name = engine.name
        self.stages: list[list[float]] = []
        self.carving_seconds: list[float] = []

    def parameter_shapes(self, net: NetParameter) -> Shapes:
        return self._engine.parameter_shapes(net)

    def blob_shapes(self, net: NetParameter) -> dict[str, tuple[int, ...]]:
        return self._engine.blob_shapes(net)

    def train(self, stage: Stage, on_step: Callable[[float], None]) -> Callable[[], None]:
        self.stages.append([])

        def note(loss: float) -> None:
            self.stages[-1].append(time.perf_counter())
            on_step(loss)

        return self._engine.train(stage, note)

    def forward(self, model: Model, images: Iterable[Pixels], blobs: Sequence[str]) -> Iterator[Floats]:
        started = time.perf_counter()
        yield from self._engine.forward(model, images, blobs)
        if len(blobs) > 1:
            self.carving_seconds.append(time.perf_counter() - started)

    def forward_whole(
        self, model: Model, images: Iterable[Pixels], names: Sequence[str]
    ) -> Iterator[dict[str, Floats]]:
        return self._engine.forward_whole(model, images, names)

    def close(self) -> None:
        self._engine.close()


def peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return 1024 * max(
        resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )


def measure_engine(data: Path, device: str | None, precision: str, stages: int, epochs: int) -> Result:
    """With no device, Caffe."""
    options = TrainOptions(epochs=stages * epochs, carve_start=epochs, carve_every=epochs)
    folder = DataFolder(data)
    engine = Stopwatch(TorchEngine(device, precision) if device else CaffeEngine())
    with engine, tempfile.TemporaryDirectory(dir=data.parent) as out:
        train(plan_for(folder, Path(out), options), engine)
    step = statistics.median(b - a for ends in engine.stages for a, b in pairwise(ends))
    # From one stage's last step to the next one's: snapshot, val, carving, the stage change and the steps.
    period = statistics.median(b[-1] - a[-1] for a, b in pairwise(engine.stages))
    has_real_stages = device and epochs == STAGE_EPOCHS  # Caffe's are too short
    return Result(
        "torch engine" if device else f"pycaffe ({engine.description.split()[-1]})",
        precision,
        plain_loop.BATCH / step,
        folder.record.splits["train"].rows / statistics.median(engine.carving_seconds),
        peak_bytes(device or "cpu"),
        period / (step * len(engine.stages[-1])) - 1 if has_real_stages else None,
    )


def measure_plain_loop(data: Path, device: str, precision: str, steps: int) -> Result:
    rates = plain_loop.measure(data, device, precision == "bfloat16", steps)
    return Result("plain PyTorch", precision, *rates, peak_bytes(device))


def matmul_rate(device: str, precision: str) -> float:
    """FLOP/s of large square products. On a CPU, the better of PyTorch's and NumPy's BLAS."""
    side = 8192 if device == "cuda" else 2048
    a = torch.randn(side, side, device=device, dtype=getattr(torch, precision))
    products: list[Callable[[], object]] = [lambda: (a @ a)[0, 0].item()]
    if (device, precision) == ("cpu", "float32"):
        products.append(lambda: a.numpy() @ a.numpy())
    seconds = []
    for product in products:
        for _ in range(12):
            started = time.perf_counter()
            product()
            seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)


def in_own_process(function: Callable[P, R], *arguments: P.args, **options: P.kwargs) -> R:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def report(results: list[Result], matmul: dict[str, float]) -> None:
    flops = plain_loop.training_flops()
    caffe = next((result for result in results if result.name.startswith("pycaffe")), None)
    plain = {result.precision: result for result in results if result.name == "plain PyTorch"}
    header = ("", "training/s", "x pycaffe", "x plain", "of matmul", "carving/s", "stage overhead", "peak GB")
    rows = [
        (
            f"{result.name}, {result.precision}",
            f"{result.training:.1f}",
            f"{result.training / caffe.training:.2f}" if caffe else "-",
            f"{result.training / plain[result.precision].training:.2f}",
            f"{result.training * flops / matmul[result.precision]:.0%}",
            f"{result.carving:.1f}",
            "-" if result.overhead is None else f"{result.overhead:.1%}",
            f"{result.peak_bytes / 1e9:.1f}",
        )
        for result in results
    ]
    print_table([header, *rows])
    rates = ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {precision}" for precision, rate in matmul.items())
    print(f"Rates are images per second. Training takes {flops / 1e9:.2f} GFLOP per image. Matmul: {rates}.")


def benchmark(device: str, with_caffe: bool, rows: int | None = None, quick: bool = False) -> None:
    on_gpu = device == "cuda"
    rows = rows or (10_240 if on_gpu else CAFFE_ROWS if quick else 1024)
    stages, plain_steps = (4, 60) if on_gpu else (2, 1 if quick else 3)
    epochs = QUICK_EPOCHS if quick else STAGE_EPOCHS
    precisions = ["float32", *["bfloat16"] * devices.has_bfloat16(torch.device(device))]
    print(
        f"alexnet, batch {plain_loop.BATCH}, {rows} generated rows; PyTorch {torch.__version__} on "
        f"{devices.describe(torch.device(device))}, {torch.get_num_threads()} threads",
        flush=True,
    )
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        data = generated_data(Path(scratch), rows, 256).path
        if with_caffe:
            try:
                few = generated_data(Path(scratch, "few"), CAFFE_ROWS, 256).path
                results.append(in_own_process(measure_engine, few, None, "float32", 2, epochs))
            except CaffeMissingError:
                print("Caffe is not installed, so it is left out.")
        for precision in precisions:
            results.append(in_own_process(measure_plain_loop, data, device, precision, plain_steps))
            results.append(in_own_process(measure_engine, data, device, precision, stages, epochs))
    report(results, {precision: in_own_process(matmul_rate, device, precision) for precision in precisions})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="training rows (default: 10240 on a GPU, 1024 on a CPU)")
    parser.add_argument("--without-caffe", action="store_true")
    parser.add_argument("--quick", action="store_true", help="a few steps each, and no stage overhead")
    arguments = parser.parse_args()
    os.environ.update(thread_settings(os.environ))  # for every contender's process
    device = "cpu" if devices.why_no_gpu() else "cuda"
    benchmark(device, not arguments.without_caffe, arguments.rows, arguments.quick)


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

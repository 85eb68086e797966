"""The engine interface on real pycaffe."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from carving.arrays import Floats, Pixels
from carving.engines.base import DivergedError, Engine, EngineError, Model, Stage
from carving.engines.caffe.interpreter import find_interpreter
from carving.engines.caffe.process import WorkerProcess
from carving.errors import CarveError
from carving.formats.prototxt import as_text


class CaffeEngine(Engine):
    def __init__(self) -> None:
        self.interpreter = find_interpreter()
        self.why_no_gpu: str | None = "the packaged build is CPU-only"
        if self.interpreter.own_build:
            try:
                self._start(gpu=True)
                self.why_no_gpu = None
            except EngineError as error:
                self.why_no_gpu = str(error).removeprefix("Caffe stopped: ").rstrip(".")
        if self.why_no_gpu:
            try:
                self._start(gpu=False)
            except EngineError as error:
                raise CarveError(
                    f"{self.interpreter.path} cannot run Caffe. {error} {self.interpreter.advice}"
                ) from None

    def _start(self, gpu: bool) -> None:
        self._worker = WorkerProcess(self.interpreter)
        try:
            version = self._worker.call("start", gpu=gpu)["version"]
        except BaseException:
            self._worker.close()
            raise
        self.description = f"Caffe {version} on the {'GPU' if gpu else 'CPU'}"

    def train(self, stage: Stage, on_step: Callable[[float], None]) -> None:
        with tempfile.NamedTemporaryFile(suffix=".prototxt") as solver:
            Path(solver.name).write_text(as_text(stage.solver), encoding="utf-8")
            self._worker.call(
                "open_solver",
                folder=str(stage.end.folder.absolute()),
                solver=solver.name,
                state=str(stage.start.state.relative_to(stage.end.folder)) if stage.start else None,
            )
        for iteration in stage.iterations:
            reply = self._worker.call("step")
            if "diverged_in" in reply:
                raise DivergedError(iteration + 1, reply["diverged_in"])
            on_step(reply["loss"])
        reply = self._worker.call("snapshot")
        if "diverged_in" in reply:
            raise DivergedError(stage.end.iteration, reply["diverged_in"])

    def forward(self, model: Model, images: Iterable[Pixels], blobs: Sequence[str]) -> Iterator[Floats]:
        with tempfile.NamedTemporaryFile(suffix=".prototxt") as net:
            Path(net.name).write_text(as_text(model.net), encoding="utf-8")
            self._worker.call(
                "open_net",
                net=net.name,
                weights=str(model.weights.absolute()),
                mean=model.mean.astype(np.float32),
                scale=model.scale,
                blobs=list(blobs),
            )
        for batch in model.batches(images):
            yield self._worker.call("forward", images=batch)["means"]

    def close(self) -> None:
        self._worker.close()

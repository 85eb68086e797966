"""The engine interface on real pycaffe."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np

from carving.arrays import Floats, Pixels
from carving.engines.base import DivergedError, Engine, EngineError, Model, Stage, centre_crop
from carving.engines.caffe.interpreter import find_interpreter
from carving.engines.caffe.process import WorkerProcess
from carving.engines.caffe.worker import Message
from carving.errors import CarveError
from carving.formats.caffe_pb2 import NetParameter, SolverParameter
from carving.formats.caffemodel import Shapes
from carving.formats.prototxt import as_text, copy_of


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
        self._worker = WorkerProcess(self.interpreter, gpu)
        self.description = f"Caffe {self._worker.caffe_version} on the {'GPU' if gpu else 'CPU'}"

    def parameter_shapes(self, net: NetParameter) -> Shapes:
        with _as_file(net) as path:
            shapes = self._worker.call("open_net", net=path)["shapes"]
        return {name: [tuple(shape) for shape in blobs] for name, blobs in shapes}

    def train(self, stage: Stage, on_step: Callable[[float], None]) -> Callable[[], None]:
        folder = stage.end.folder
        solver = copy_of(stage.solver)
        solver.snapshot_prefix = stage.end.unfinished.prefix
        stage.end.weights.parent.mkdir(exist_ok=True)
        with _as_file(solver) as path:
            self._worker.call(
                "open_solver",
                folder=str(folder.absolute()),
                solver=path,
                state=stage.start and str(stage.start.state.relative_to(folder)),
                weights=stage.initial_weights and str(stage.initial_weights.absolute()),
            )
        for iteration in stage.iterations:
            on_step(self._advance("step", iteration + 1)["loss"])
        self._advance("snapshot", stage.end.iteration)
        stage.end.finish()
        return lambda: None

    def _advance(self, method: str, iteration: int) -> Message:
        reply = self._worker.call(method)
        if "diverged_in" in reply:
            raise DivergedError(iteration, reply["diverged_in"])
        return reply

    def forward(self, model: Model, images: Iterable[Pixels], blobs: Sequence[str]) -> Iterator[Floats]:
        with _as_file(model.net) as path:
            self._worker.call("open_net", net=path)
        mean = model.mean.astype(np.float32)
        self._worker.call("load", weights=str(model.weights.absolute()), mean=mean, scale=model.scale)
        batch_size, _, height, width = model.input_shape
        crops = (centre_crop(image, height, width) for image in images)
        while batch := list(islice(crops, batch_size)):  # the last may be short, so each image occurs once
            yield self._worker.call("forward", images=np.stack(batch), blobs=list(blobs))["means"]

    def close(self) -> None:
        self._worker.close()


@contextmanager
def _as_file(message: NetParameter | SolverParameter) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".prototxt") as file:
        file.write(as_text(message))
        file.flush()
        yield file.name

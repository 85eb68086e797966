"""The engine interface on PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from carving import process
from carving.arrays import Floats, Pixels
from carving.cores import on_free_cores
from carving.engines.base import Engine, EngineError, Model, Stage
from carving.engines.torch import devices
from carving.engines.torch.checkpoints import Checkpoint, read_weights
from carving.engines.torch.feeding import DeviceImages, Feeder
from carving.engines.torch.layers.base import Context
from carving.engines.torch.net import Blobs, Net
from carving.engines.torch.solver import Solver, SolverMemory
from carving.engines.torch.transform import Transform
from carving.formats.caffe_pb2 import TEST, TRAIN, NetParameter
from carving.formats.caffemodel import Shapes
from carving.formats.deploy import with_stored_statistics
from carving.formats.prototxt import read_net

# A GPU would idle on a deploy net's small batches, and while each result is fetched.
GPU_BATCH_PIXELS = 128 * 227**2
GPU_BATCHES_PER_FETCH = 16


@dataclass
class _Latest:
    """The end of the last stage, kept so that nothing is read back from the disk."""

    path: Path
    checkpoint: Checkpoint
    written_at: int | None = None

    def stands_for(self, weights: Path) -> bool:
        return weights.absolute() == self.path and (
            self.written_at is None or self.written_at == weights.stat().st_mtime_ns
        )


class TorchEngine(Engine):
    name = "torch"

    def __init__(self, device: str = "cpu", precision: str = "auto") -> None:
        self.device = torch.device(device)
        self.on_gpu = self.device.type == "cuda"
        if precision == "auto":
            precision = "bfloat16" if devices.has_bfloat16(self.device) else "float32"
        self.dtype = {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
        self.order = devices.memory_order(self.device, self.dtype)
        self.description = f"PyTorch {torch.__version__} on {devices.describe(self.device)} in {precision}"
        devices.configure(self.device)
        self.images = DeviceImages(self.device, devices.image_budget(self.device))
        self.workspace = devices.workspace(self.device)
        self._latest: _Latest | None = None
        self._scorer: tuple[object, Net, Transform] | None = None  # the last model read from a file

    def parameter_shapes(self, net: NetParameter) -> Shapes:
        return self._deploy(net).shapes

    def blob_shapes(self, net: NetParameter) -> dict[str, tuple[int, ...]]:
        return self._deploy(net).blob_shapes

    def _deploy(self, net: NetParameter) -> Net:
        return Net(net, Context(TEST, torch.Generator(self.device), order=self.order))

    def _in_memory(self, weights: Path) -> Checkpoint | None:
        return self._latest.checkpoint if self._latest and self._latest.stands_for(weights) else None

    def train(self, stage: Stage, on_step: Callable[[float], None]) -> Callable[[], None]:
        self.refuse_idle_card()
        if not self.on_gpu:
            process.keep_freed_memory()
        with _naming_lack_of_memory(), nullcontext() if self.on_gpu else on_free_cores():
            solver = self._solver(stage)
            for _ in stage.iterations:
                on_step(solver.step())
            latest = self._latest = _Latest(stage.end.weights.absolute(), Checkpoint.of(solver))
        net = solver.net.spec

        def save() -> None:
            latest.checkpoint.write(net, stage.end, self.device)
            latest.written_at = latest.path.stat().st_mtime_ns

        return save

    def _solver(self, stage: Stage) -> Solver:
        if stage.start:
            kept = self._in_memory(stage.start.weights)
            start = kept.copy() if kept else Checkpoint.read(stage.start)
        else:
            start = Checkpoint(
                read_weights(stage.initial_weights) if stage.initial_weights else {}, SolverMemory()
            )
        self._latest = self._scorer = None
        folder = stage.end.folder
        fillers, crops, dropout = map(int, np.random.SeedSequence(stage.solver.random_seed).generate_state(3))
        feeder = Feeder(folder, self.images, self.dtype, np.random.default_rng(crops))
        generator = torch.Generator(self.device).manual_seed(dropout)
        context = Context(TRAIN, generator, feeder, stage.own_loss, self.order)
        net = Net(read_net(folder / stage.solver.net), context)
        net.load(start.weights, fillers)
        return Solver(stage.solver, net, start.memory)

    def forward(self, model: Model, images: Iterable[Pixels], blobs: Sequence[str]) -> Iterator[Floats]:
        batch_size, _, height, width = model.input_shape
        per_fetch = 1
        if self.on_gpu:
            batch_size = max(batch_size, min(GPU_BATCH_PIXELS // (height * width), 512))
            per_fetch = GPU_BATCHES_PER_FETCH
        with _naming_lack_of_memory():
            results = (
                torch.cat([_spatial_mean(found[name]) for name in blobs], dim=1)
                for found in self._run(model, images, blobs, batch_size)
            )
            while ready := list(islice(results, per_fetch)):
                yield torch.cat(ready).cpu().numpy()

    def forward_whole(
        self, model: Model, images: Iterable[Pixels], names: Sequence[str]
    ) -> Iterator[dict[str, Floats]]:
        with _naming_lack_of_memory():
            for found in self._run(model, images, names, model.input_shape[0]):
                yield {name: blob.float().contiguous().cpu().numpy() for name, blob in found.items()}

    def _run(
        self, model: Model, images: Iterable[Pixels], keep: Sequence[str], batch_size: int
    ) -> Iterator[Blobs]:
        net, transform = self._loaded(model)
        for batch in self.images.batches(images, batch_size):
            yield net.forward({model.net.layer[0].top[0]: transform.centred(batch)}, keep)[0]

    def _loaded(self, model: Model) -> tuple[Net, Transform]:
        kept = self._in_memory(model.weights)
        key = None if kept else model.key
        if self._scorer and self._scorer[0] == key:
            return self._scorer[1:]
        self._scorer = None
        # With a batch's statistics, BatchNorm would also change the weights that are held for training.
        net = self._deploy(with_stored_statistics(model.net))
        net.load(kept.weights if kept else read_weights(model.weights))
        _, _, height, width = model.input_shape
        transform = Transform(model.mean, model.scale, (height, width), self.device, self.dtype, self.order)
        self._scorer = None if kept else (key, net, transform)
        return net, transform

    def close(self) -> None:
        self._latest = self._scorer = None
        self.images = DeviceImages(self.device, 0)


def _spatial_mean(blob: torch.Tensor) -> torch.Tensor:
    return blob.mean(tuple(range(2, blob.dim())), dtype=torch.float32) if blob.dim() > 2 else blob.float()


@contextmanager
def _naming_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "allocate memory" not in str(error):
            raise
        raise EngineError(
            "The net does not fit in memory. Halve batch_size and double the solver's iter_size, "
            "which keeps the effective batch."
        ) from None

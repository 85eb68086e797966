"""What runs a Caffe net. Code above this package sees only `Engine`."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec

from carving.arrays import Floats, Pixels
from carving.engines.base import Engine, Model, Stage
from carving.engines.caffe.engine import CaffeEngine
from carving.engines.caffe.interpreter import CaffeMissingError
from carving.engines.cards import advice, driver_fault, find_card, install_advice
from carving.errors import CarveError
from carving.formats.caffe_pb2 import NetParameter
from carving.formats.caffemodel import Shapes

log = logging.getLogger(__name__)

ENGINE_NAMES = ("auto", "caffe", "torch")
PRECISIONS = ("auto", "float32", "bfloat16")


def open_engine(name: str = "auto", precision: str = "auto") -> Engine:
    """`auto` takes a GPU before a CPU and, on the same kind of device, Caffe before torch.

    Beside a card that it cannot use, the engine scores on the CPU and refuses to train.
    """
    _check_names(name, precision)
    if name == "caffe":
        if precision == "bfloat16":
            raise CarveError("Caffe computes in float32 only. Use --engine torch for bfloat16.")
        return CaffeEngine()
    engine = _open_torch(precision) if name == "torch" or precision == "bfloat16" else _open_best(precision)
    if not engine.on_gpu:
        engine.idle_card = _why_a_card_is_idle(engine)
    return engine


def _open_best(precision: str) -> Engine:
    if not find_spec("torch"):
        return CaffeEngine()
    caffe = CaffeEngine() if os.environ.get("CAFFE_PYTHON") else None  # only such a build can have a GPU
    if caffe and caffe.on_gpu:
        return caffe
    if find_card() and not _why_torch_has_no_gpu():  # the card first, since importing PyTorch takes seconds
        if caffe:
            caffe.close()
        return _open_torch(precision)
    try:
        return caffe or CaffeEngine()
    except CaffeMissingError:
        return _open_torch(precision)


def _why_a_card_is_idle(engine: Engine) -> str | None:
    card = find_card()
    if not card:
        fault = driver_fault()
        return fault and f"The NVIDIA card cannot be used: {fault}. Reboot, or install its driver again."
    causes = [_why_torch_has_no_gpu()]
    if isinstance(engine, CaffeEngine) and engine.interpreter.own_build:
        causes.append(f"your Caffe says: {engine.why_no_gpu}")
    return f"The {card.name} cannot be used: {', and '.join(filter(None, causes))}. {advice(card)}"


class ScoringEngine(Engine):
    """In float32, whatever the hardware. It starts when it is first used, since many models need none."""

    def __init__(self, name: str = "auto", precision: str = "auto") -> None:
        _check_names(name, precision)
        self.name, self.asked_precision = name, precision

    @cached_property
    def _engine(self) -> Engine:
        engine = open_engine(self.name, "float32")
        log.info("Scoring with %s.", engine.description)
        return engine

    def parameter_shapes(self, net: NetParameter) -> Shapes:
        return self._engine.parameter_shapes(net)

    def blob_shapes(self, net: NetParameter) -> dict[str, tuple[int, ...]]:
        return self._engine.blob_shapes(net)

    def train(self, stage: Stage, on_step: Callable[[float], None]) -> Callable[[], None]:
        return self._engine.train(stage, on_step)

    def forward(self, model: Model, images: Iterable[Pixels], blobs: Sequence[str]) -> Iterator[Floats]:
        return self._engine.forward(model, images, blobs)

    def forward_whole(
        self, model: Model, images: Iterable[Pixels], names: Sequence[str]
    ) -> Iterator[dict[str, Floats]]:
        return self._engine.forward_whole(model, images, names)

    def close(self) -> None:
        if "_engine" in vars(self):
            self._engine.close()


def _check_names(name: str, precision: str) -> None:
    if name not in ENGINE_NAMES or precision not in PRECISIONS:
        raise CarveError(
            f"The engine {name!r} or the precision {precision!r} is unknown. "
            f"Choose from {', '.join(ENGINE_NAMES)}, and from {', '.join(PRECISIONS)}."
        )


def _why_torch_has_no_gpu() -> str | None:
    if not find_spec("torch"):
        return "PyTorch is not installed"
    from carving.engines.torch.devices import why_no_gpu

    return why_no_gpu()


def _open_torch(precision: str) -> Engine:
    if not find_spec("torch"):
        raise CarveError(f"PyTorch is not installed. {install_advice()}")
    from carving.engines.torch.engine import TorchEngine

    return TorchEngine("cpu" if _why_torch_has_no_gpu() else "cuda", precision)

"""What runs a Caffe net. Code above this package sees only `Engine`."""

import logging
import os
from importlib.util import find_spec

from carving.engines.base import Engine
from carving.engines.caffe.engine import CaffeEngine
from carving.engines.caffe.interpreter import CaffeMissingError
from carving.engines.cards import find_card
from carving.errors import CarveError

log = logging.getLogger(__name__)

ENGINE_NAMES = ("auto", "caffe", "torch")
PRECISIONS = ("auto", "float32", "bfloat16")
NO_TORCH = "PyTorch is not installed. Run `make setup`, or `pip install '.[torch]'` in the project's folder."


def open_engine(name: str = "auto", precision: str = "auto") -> Engine:
    """`auto` takes a GPU before a CPU and, on the same kind of device, Caffe before torch."""
    if name not in ENGINE_NAMES or precision not in PRECISIONS:
        raise CarveError(
            f"The engine {name!r} or the precision {precision!r} is unknown. "
            f"Choose from {', '.join(ENGINE_NAMES)}, and from {', '.join(PRECISIONS)}."
        )
    if precision == "bfloat16" and name == "caffe":
        raise CarveError("Caffe computes in float32 only. Use --engine torch for bfloat16.")
    if name == "torch" or precision == "bfloat16":
        return _open_torch(precision)
    if name == "caffe" or not find_spec("torch"):
        return CaffeEngine()

    caffe = CaffeEngine() if os.environ.get("CAFFE_PYTHON") else None  # only such a build can have a GPU
    if caffe and not caffe.why_no_gpu:
        return caffe
    if find_card() and _torch_has_gpu():  # the card first, since importing PyTorch takes seconds
        if caffe:
            caffe.close()
        return _open_torch(precision)
    try:
        return caffe or CaffeEngine()
    except CaffeMissingError:
        return _open_torch(precision)


def open_scoring_engine(name: str = "auto") -> Engine:
    """In float32, so that a model's scores are the same on every engine and device."""
    engine = open_engine(name, "float32")
    log.info("Scoring with %s.", engine.description)
    return engine


def _torch_has_gpu() -> bool:
    from carving.engines.torch.devices import why_no_gpu

    return not why_no_gpu()


def _open_torch(precision: str) -> Engine:
    if not find_spec("torch"):
        raise CarveError(NO_TORCH)
    from carving.engines.torch.engine import TorchEngine

    return TorchEngine("cuda" if _torch_has_gpu() else "cpu", precision)

"""What runs a Caffe net. Code above this package sees only `Engine`."""

from carving.engines.base import Engine
from carving.engines.caffe.engine import CaffeEngine

ENGINE_NAMES = ("auto", "caffe")


def open_engine(name: str = "auto") -> Engine:
    return CaffeEngine()

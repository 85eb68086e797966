"""The engine for a training command: some methods leave no choice."""

from collections.abc import Iterable

from carving.engines import open_engine
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.methods import METHODS


def open_training_engine(methods: Iterable[str], name: str = "auto", precision: str = "auto") -> Engine:
    torch_only = [method for method in methods if method in METHODS and METHODS[method].loss.function]
    if torch_only and name == "caffe":
        raise CarveError(needs_torch(torch_only[0]))
    return open_engine("torch" if torch_only else name, precision)


def needs_torch(method: str) -> str:
    return f"The method {method} has a loss that Caffe lacks, so it needs the torch engine: --engine torch."

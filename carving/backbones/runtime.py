"""A net on a CPU, through OpenVINO. Once it has been converted, running it needs no PyTorch."""

import io
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from carving.arrays import Floats
from carving.backbones import libraries
from carving.backbones.kept import discard, kept
from carving.errors import CarveError
from carving.files import file_checksum, write_pieces

TYPES = {"bfloat16": "bf16", "float32": "f32", "int8": "f32"}  # of all that is not in whole numbers
MOST_STREAMS = 32
CONVERSION = 1  # a change in how a net is converted must not meet the earlier conversions in a cache


@cache
def _core() -> Any:
    return libraries.openvino().Core()


def has_bfloat16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def target() -> tuple[object, ...]:
    """A converted net is for one version of OpenVINO and one kind of CPU."""
    of_cpu = (_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"))
    return libraries.openvino().get_version(), *of_cpu


def threads() -> int:
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(chosen):
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _settings(precision: str, streams: int) -> dict[str, object]:
    return {
        "INFERENCE_PRECISION_HINT": TYPES[precision],
        "INFERENCE_NUM_THREADS": threads(),
        "NUM_STREAMS": str(streams),
        "ENABLE_CPU_PINNING": False,  # a pinned thread cannot leave a core that another program is using
    }


class NotConvertedError(CarveError):
    pass


class Converted:
    """It takes one image at a time, so an image's features do not depend on those around it."""

    def __init__(self, blob: Any, precision: str) -> None:
        self._blob, self.precision = blob, precision
        self._by_streams: dict[int, Any] = {}

    @classmethod
    def of(cls, net: Any, example: Any, precision: str) -> Self:
        """`net` is a PyTorch module, from a batch of one input in float32 to its features."""
        try:
            with ThreadPoolExecutor(1) as thread:  # in this one, it would take Ctrl-C for a fault of the net
                return thread.submit(cls._of, net, example, precision).result()
        except Exception as error:  # its errors have no common class
            raise NotConvertedError(str(error).strip().rpartition("\n")[2][:200]) from None

    @classmethod
    def _of(cls, net: Any, example: Any, precision: str) -> Self:
        openvino = libraries.openvino()
        frontend = import_module("openvino.frontend").FrontEndManager().load_by_framework("pytorch")
        decoder = import_module("openvino.frontend.pytorch.ts_decoder").TorchScriptPythonDecoder
        with warnings.catch_warnings(action="ignore"):  # of tracing, which is right for a fixed shape
            traced = decoder(net, example_input=(example,))  # the front end does not keep it alive
        model = frontend.convert(frontend.load(traced))
        for rounding in (node for node in model.get_ops() if node.get_type_name() == "FakeQuantize"):
            # The front end leaves its bounds as formulas, and only constant ones bring int8 kernels.
            for port, bound in enumerate(np.array([0, 255, 0, 255], np.float32), 1):
                rounding.input(port).replace_source_output(openvino.opset13.constant(bound).output(0))
        model.inputs[0].get_node().set_element_type(openvino.Type.f32)
        model.reshape(list(example.shape))
        _core().compile_model(model, "CPU", _settings(precision, 1)).export_model(blob := io.BytesIO())
        return cls(openvino.Tensor(np.frombuffer(blob.getbuffer(), np.uint8), shared_memory=True), precision)

    def save(self, folder: Path) -> None:
        write_pieces(path := folder / self.precision, [self._blob.data.data])
        path.rename(path.with_suffix(f".{file_checksum(path)}"))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None if it is damaged."""
        for path in folder.glob("*.*"):
            if path.suffix == f".{file_checksum(path)}":
                mapped = np.memmap(path, np.uint8, "c")
                return cls(libraries.openvino().Tensor(mapped, shared_memory=True), path.stem)
        return None

    def __call__(self, inputs: Iterable[np.ndarray]) -> Iterator[Floats]:
        """Each image's features. A lone image gets all cores. Otherwise each core takes images of its own,
        so that none waits for another."""
        inputs = iter(inputs)
        if not (first := list(islice(inputs, 2))):
            return
        streams = min(threads(), MOST_STREAMS) if first[1:] else 1
        if streams not in self._by_streams:
            settings = _settings(self.precision, streams)
            self._by_streams[streams] = _core().import_model(self._blob, "CPU", settings)
        running: deque[Any] = deque()
        for one in chain(first, inputs):
            if is_full := len(running) > streams:
                found = _result(request := running.popleft())
            else:
                request = self._by_streams[streams].create_infer_request()
            request.get_input_tensor().data[0] = one
            request.start_async()
            running.append(request)
            if is_full:
                yield found
        yield from map(_result, running)


def converted(key: object, convert: Callable[[Path], None]) -> tuple[Converted, Path]:
    """And its folder in the cache, which `convert` fills once for each `target`."""
    for _ in range(2):
        if found := Converted.load(folder := kept((key, CONVERSION, target()), convert)):
            return found, folder
        discard(folder)
    raise CarveError(f"{folder} is damaged. Delete it, or name another folder in CARVING_CACHE.")


def _result(request: Any) -> Floats:
    request.wait()
    return np.array(request.get_output_tensor().data[0], np.float32)

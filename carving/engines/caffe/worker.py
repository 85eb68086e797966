"""The engine's one import of caffe. It runs under Caffe's interpreter, so it stays valid Python 3.6.

A message, in either direction, is one line of JSON followed by the raw bytes of the arrays that it lists.
A request names a method of `Worker`. The worker ends when its input or its parent does.
"""

import ctypes
import importlib
import json
import os
import resource
import signal
import sys
import tempfile
from types import ModuleType
from typing import IO, Any, Dict, List, Optional, Tuple

import numpy as np

Message = Dict[str, Any]

PR_SET_PDEATHSIG = 1  # from linux/prctl.h

# The convolution runs in cuDNN or cuBLAS, and the ReLU is a kernel of Caffe's own.
PROBE_NET = """
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 1 dim: 1 dim: 4 dim: 4 } } }
layer { name: "sum" type: "Convolution" bottom: "x" top: "sum"
        convolution_param { num_output: 1 kernel_size: 3 weight_filler { value: 1 } } }
layer { name: "y" type: "ReLU" bottom: "sum" top: "y" relu_param { engine: CAFFE } }
"""


def send(stream: IO[bytes], message: Message) -> None:
    arrays = {key: value for key, value in message.items() if isinstance(value, np.ndarray)}
    header = {
        "values": {key: value for key, value in message.items() if key not in arrays},
        "arrays": [[key, array.dtype.str, array.shape] for key, array in arrays.items()],
    }
    stream.write(json.dumps(header).encode() + b"\n")
    for array in arrays.values():
        stream.write(array.tobytes())
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header = json.loads(line.decode())
    message: Message = header["values"]
    for key, dtype, shape in header["arrays"]:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        content = stream.read(size)
        if len(content) < size:
            raise EOFError
        message[key] = np.frombuffer(content, dtype).reshape(shape)
    return message


class ImportedOnUse(ModuleType):
    """Stands in for a module. importlib's LazyLoader would load it at the first `import` statement."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


class Worker:
    """Holds a solver or a net, never both, so that a GPU needs memory for only one."""

    def __init__(self) -> None:
        # It loads SciPy and scikit-image, which is two thirds of the start. Only Python layers may need it.
        sys.modules["caffe.io"] = ImportedOnUse("caffe.io")
        import caffe

        self.caffe = caffe
        self.solver: Any = None
        self.net: Any = None
        self.code: List[str] = []
        self.usual_path = list(sys.path)

    def _import_from(self, code: List[str]) -> None:
        """For Python layers. Two nets may each have a module of the same name, so the last net's go."""
        for name, module in list(sys.modules.items()):
            package, about = name.partition(".")[0], getattr(module, "__dict__", {})
            place = str(about.get("__file__") or about.get("__path__"))  # a package may have no __init__.py
            if package != "caffe" and any(folder + "/" + package in place for folder in self.code):
                del sys.modules[name]
        self.code, sys.path[:] = code, code + self.usual_path
        importlib.invalidate_caches()

    def start(self, gpu: bool) -> Message:
        if gpu:
            self.caffe.set_device(0)  # aborts on a CPU-only build, or without a card
            self.caffe.set_mode_gpu()
            self._run_kernels()
        else:
            self.caffe.set_mode_cpu()
        return {"version": getattr(self.caffe, "__version__", "(unknown version)")}

    def _run_kernels(self) -> None:
        """A build for another generation of cards accepts the device, and aborts only in its first kernel."""
        with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as file:
            file.write(PROBE_NET)
            file.flush()
            net = self.caffe.Net(file.name, self.caffe.TEST)
        net.blobs["x"].data[...] = 1
        if not (net.forward()["y"] == 9).all():
            sys.exit("a test convolution on the GPU gave a wrong result")

    def open_solver(
        self, folder: str, solver: str, code: List[str], state: Optional[str], weights: Optional[str]
    ) -> Message:
        self.solver = self.net = None
        self._import_from(code)
        os.chdir(folder)
        self.solver = self.caffe.get_solver(solver)
        if state:
            self.solver.restore(state)
        elif weights:
            self.solver.net.copy_from(weights)
        return {}

    def step(self) -> Message:
        self.solver.step(1)
        net = self.solver.net
        losses = [(name, weight) for name, weight in net.blob_loss_weights.items() if weight]
        loss = float(sum(weight * net.blobs[name].data.sum() for name, weight in losses))
        # On a GPU the softmax loss stays finite on NaN logits, so look at the last layer's input too.
        logits = net.blobs[net.bottom_names[list(net._layer_names)[-1]][0]].data
        if np.isfinite(loss) and np.isfinite(logits).all():
            return {"loss": loss}
        return {"diverged_in": first_broken_layer(net)}

    def snapshot(self) -> Message:
        for name, blobs in self.solver.net.params.items():  # the last update has not shown in a loss yet
            if not all(np.isfinite(blob.data).all() for blob in blobs):
                return {"diverged_in": name}
        self.solver.snapshot()
        self.solver = None
        return {}

    def open_net(self, net: str, code: List[str]) -> Message:
        self.solver = self.net = None
        self._import_from(code)
        self.net = self.caffe.Net(net, self.caffe.TEST)
        return {
            "shapes": [[name, [list(b.shape) for b in blobs]] for name, blobs in self.net.params.items()],
            "blobs": [[name, list(blob.shape)] for name, blob in self.net.blobs.items()],
        }

    def load(self, weights: str, mean: np.ndarray, scale: float) -> Message:
        self.net.copy_from(weights)
        self.mean, self.scale = mean, np.float32(scale)
        return {}

    def forward_whole(self, images: np.ndarray, blobs: List[str]) -> Message:
        data = self.net.blobs[self.net.inputs[0]]
        data.reshape(*images.shape)
        data.data[...] = (images - self.mean) * self.scale
        layers = list(self.net._layer_names)
        last = [name for name in layers if set(self.net.top_names[name]) & set(blobs)][-1]
        self.net.forward(end=last)
        return {name: self.net.blobs[name].data for name in blobs}

    def forward(self, images: np.ndarray, blobs: List[str]) -> Message:
        found = self.forward_whole(images, blobs)
        outputs = [found[name] for name in blobs]
        means = [output.reshape(len(images), output.shape[1], -1).mean(axis=2) for output in outputs]
        return {"means": np.concatenate(means, axis=1)}


def first_broken_layer(net: Any) -> str:
    names: List[str] = list(net._layer_names)
    for name in names:
        if not all(np.isfinite(net.blobs[top].data).all() for top in net.top_names[name]):
            return name
    return names[-1]


def take_over_streams() -> Tuple[IO[bytes], IO[bytes]]:
    """Keeps the real stdout for replies. Whatever Caffe or a Python layer prints goes to the log."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return sys.stdin.buffer, replies


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is Caffe's way to report an error
    if sys.platform == "linux":  # a killed parent's worker must not go on to write a snapshot
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    sys.dont_write_bytecode = True  # beside the user's Python layers
    requests, replies = take_over_streams()
    worker = Worker()
    while True:
        try:
            request = receive(requests)
        except EOFError:
            return
        send(replies, getattr(worker, request.pop("method"))(**request))


if __name__ == "__main__":
    main()

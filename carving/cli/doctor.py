"""Check each part of the installation. For a part that does not work, say how to mend it."""

import argparse
import platform
import shutil
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version

import carving
from carving.errors import CarveError

LIBRARIES = {  # module: distribution
    "numpy": "numpy",
    "lmdb": "lmdb",
    "h5py": "h5py",
    "google.protobuf": "protobuf",
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    print(f"deep-carving {carving.__version__}, Python {platform.python_version()}, {platform.machine()}")
    checks: dict[str, Callable[[], str]] = {"libraries": _libraries, "nets": _nets, "Caffe": _caffe}
    failed = []
    for name, check in checks.items():
        try:
            print(f"ok       {name}: {check()}")
        except (CarveError, ImportError) as error:
            print(f"PROBLEM  {name}: {error}")
            failed.append(name)
    if failed:
        raise CarveError(f"Mend {' and '.join(failed)} as described above.")


# The checks import inside themselves, so that a broken library is a finding and not a crash.


def _libraries() -> str:
    for module, distribution in LIBRARIES.items():
        try:
            import_module(module)
        except ImportError as error:
            raise CarveError(f"{error}. Run `pip install --force-reinstall {distribution}`.") from None
    return ", ".join(f"{distribution} {version(distribution)}" for distribution in LIBRARIES.values())


def _nets() -> str:
    from carving.training.net_folder import NetFolder, shipped_nets

    nets = [f"{name} ({NetFolder(str(path)).image_size} px)" for name, path in shipped_nets().items()]
    if not nets:
        raise CarveError("the prototxt folder is missing. Install deep-carving again.")
    return ", ".join(nets)


def _caffe() -> str:
    from carving.engines.caffe.engine import CaffeEngine

    with CaffeEngine() as engine:
        found = f"{engine.description}, under {engine.interpreter.path}"
        if engine.why_no_gpu:
            card = "This machine has an NVIDIA driver. " if shutil.which("nvidia-smi") else ""
            found += (
                f"\n         No GPU: {engine.why_no_gpu}. {card}"
                "For a GPU, set CAFFE_PYTHON to the Python of a CUDA build of Caffe."
            )
        return found

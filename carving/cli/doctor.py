"""Check each part of the installation. For a part that does not work, say how to mend it."""

import argparse
import os
import platform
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
    "scipy": "scipy",
    "skimage": "scikit-image",
    "matplotlib": "matplotlib",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    print(f"deep-carving {carving.__version__}, Python {platform.python_version()}, {platform.machine()}")
    broken = [
        name for name, check in (("libraries", _libraries), ("nets", _nets)) if not _passes(name, check)
    ]
    has_caffe, has_torch = _passes("Caffe", _caffe), _passes("torch", _torch)
    _passes("pretrained nets (optional)", _pretrained)
    if not has_caffe and (os.environ.get("CAFFE_PYTHON") or not has_torch):  # one engine is enough
        broken.append("Caffe" if has_torch else "an engine")
    if broken or not _passes("--engine auto", _auto):
        raise CarveError(f"Mend {' and '.join(broken) or 'that'} as described above.")


def _passes(name: str, check: Callable[[], str]) -> bool:
    try:
        print(f"ok       {name}: {check()}")
    except (CarveError, ImportError) as error:
        print(f"PROBLEM  {name}: {error}")
        return False
    return True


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
        return f"{found}\n         No GPU: {engine.why_no_gpu}." if engine.why_no_gpu else found


def _torch() -> str:
    from carving.engines import cards, open_engine

    with open_engine("torch") as engine:
        from carving.engines.torch.devices import why_no_gpu

        if not (cause := why_no_gpu()):
            return engine.description
        card = cards.find_card()
        advice = cards.advice(card) if card else "No NVIDIA card or driver was found."
        return f"{engine.description}\n         No GPU: {cause}. {advice}"


def _pretrained() -> str:
    from carving.models.backbones import import_timm
    from carving.models.backbones.cache import cache_folder

    return f"timm {import_timm().__version__}; features are cached in {cache_folder()}"


def _auto() -> str:
    from carving.engines import open_engine

    with open_engine() as engine:
        return engine.description

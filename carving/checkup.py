"""What `carve doctor` looks at: the nets, each engine, and the libraries for pretrained models."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version

from carving.backbones.libraries import need_pretrained, openvino
from carving.engines import cards, open_engine
from carving.engines.caffe.engine import CaffeEngine
from carving.errors import CarveError
from carving.files import cache_folder
from carving.nets.folder import NetFolder, shipped_nets


@dataclass(frozen=True)
class Finding:
    part: str
    works: bool
    needed: bool
    text: str  # what was found, or how to mend it


def check_installation() -> list[Finding]:
    caffe, torch = _finding("Caffe", _caffe), _finding("torch", _torch)
    # One engine is enough, unless the user has named a Caffe.
    caffe = replace(caffe, needed=bool(os.environ.get("CAFFE_PYTHON")) or not torch.works)
    optional = _finding("pretrained nets (optional)", _pretrained)
    return [_finding("nets", _nets, True), caffe, torch, optional, _finding("--engine auto", _auto, True)]


def _finding(part: str, check: Callable[[], str], needed: bool = False) -> Finding:
    try:
        return Finding(part, True, needed, check())
    except (CarveError, ImportError) as error:
        return Finding(part, False, needed, str(error))


def _nets() -> str:
    nets = [f"{name} ({NetFolder(str(path)).image_size} px)" for name, path in shipped_nets().items()]
    if not nets:
        raise CarveError("the prototxt folder is missing. Install deep-carving again.")
    return ", ".join(nets)


def _caffe() -> str:
    with CaffeEngine() as engine:
        found = f"{engine.description}, under {engine.interpreter.path}"
        return f"{found}\n         No GPU: {engine.why_no_gpu}." if engine.why_no_gpu else found


def _torch() -> str:
    with open_engine("torch") as engine:
        from carving.engines.torch.devices import why_no_gpu

        if not (cause := why_no_gpu()):
            return engine.description
        card = cards.find_card()
        advice = cards.advice(card) if card else "No NVIDIA card or driver was found."
        return f"{engine.description}\n         No GPU: {cause}. {advice}"


def _pretrained() -> str:
    need_pretrained("timm", "transformers")
    openvino()
    found = ", ".join(f"{name} {version(name)}" for name in ("timm", "transformers", "openvino"))
    return f"{found}; features are cached in {cache_folder()}"


def _auto() -> str:
    with open_engine() as engine:
        stops = f"\n         Training would stop: {engine.idle_card}" if engine.idle_card else ""
        return engine.description + stops

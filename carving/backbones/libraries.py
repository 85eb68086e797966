"""Importing the optional libraries: with advice if they are missing, and without their telemetry."""

import os
import sys
import threading
from importlib import import_module
from typing import Any

from carving.engines.cards import install_advice
from carving.engines.installs import PRETRAINED
from carving.errors import CarveError

REPORTS_USE = "openvino.tools.ovc"  # the one part of OpenVINO that does, from the moment it is imported

_importing = threading.Lock()


def need_pretrained(*libraries: str) -> None:
    """Says what to install, before an import of one of them fails."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        for library in ("torchvision", *libraries):
            import_module(library)
    except (ImportError, RuntimeError) as error:  # the second: a torchvision made for another PyTorch
        raise _missing(", ".join([*libraries, "PyTorch and its own build of torchvision"]), error) from None


def openvino() -> Any:
    with _importing:
        if "openvino" not in sys.modules:
            modules: dict[str, Any] = sys.modules
            modules[REPORTS_USE] = None  # importing it then fails, and OpenVINO does without it
            try:
                import_module("openvino")
            except ImportError as error:
                raise _missing("OpenVINO on a CPU", error) from None
            finally:
                del modules[REPORTS_USE]
    return sys.modules["openvino"]


def onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_module("onnxruntime")


def _missing(what: str, error: Exception) -> CarveError:
    return CarveError(f"Pretrained models need {what} ({error}). {install_advice(*PRETRAINED)}")

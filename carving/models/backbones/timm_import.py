"""Importing timm, also where its torchvision does not match the installed PyTorch."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from carving.errors import CarveError

OPERATOR_REGISTRY = "torchvision._meta_registrations"


def import_timm() -> ModuleType:
    if not all(map(find_spec, ("torch", "torchvision", "timm"))):
        raise CarveError(
            "Pretrained models need timm and PyTorch, which are not both installed. Run `make setup`, or "
            "`pip install '.[pretrained]'` in the project's folder."
        )
    try:
        import_module("torchvision")
    except RuntimeError as error:
        if "torchvision::" not in str(error):
            raise
        # PyPI's torchvision cannot load its compiled operators beside a CPU build of PyTorch, and then
        # fails while registering them. timm uses none of them, so start over and skip that step.
        for name in [name for name in sys.modules if name.startswith("torchvision.")]:
            del sys.modules[name]
        sys.modules[OPERATOR_REGISTRY] = ModuleType(OPERATOR_REGISTRY)
    return import_module("timm")

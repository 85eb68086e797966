"""Runs the GPU check on a device that computes on the CPU and, like CUDA, refuses to mix with it.

It is a program, because PyTorch's PrivateUse1 back end cannot be taken out of a process again.
"""

import re
import sys
from importlib.machinery import PathFinder
from importlib.metadata import requires
from itertools import islice
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("card")
CARD, CPU = torch.device("card:0"), torch.device("cpu")
aten = torch.ops.aten


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=CARD
        )
        tensor.held = values
        return tensor

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return run(operation, arguments, options or {})


class Factories(TorchDispatchMode):
    """Catches the operations that only name the card, such as `zeros` and `to`."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        return run(operation, arguments, options or {})


def run(operation, arguments, options):
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
    reads_card = any(isinstance(tensor, OnCard) for tensor in tensors)
    target = options.get("device")
    gives_card = target.type == "card" if target else reads_card
    if not (reads_card or gives_card):
        return operation(*arguments, **options)
    may_cross = target or operation is aten.copy_.default
    if not may_cross and any(not isinstance(x, OnCard) and x.dim() for x in tensors):
        raise RuntimeError(f"{operation} mixes the card with the CPU")
    plain, plain_options = tree_map_only(OnCard, lambda tensor: tensor.held, (arguments, options))
    result = operation(*plain, **plain_options | ({"device": CPU} if target and gives_card else {}))
    if operation is aten.copy_.default:
        return arguments[0]
    if not gives_card:
        return result
    result = tree_map_only(torch.Tensor, OnCard, result)
    return return_and_correct_aliasing(operation, arguments, options, result)


class Generator(torch.Generator):
    """A back end in Python has no generators of its own."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


def tensor(values, device=None, real=torch.tensor, **options):
    """`torch.tensor` moves its values to a device where no dispatch in Python sees it."""
    return real(values, **options).to(device)


def hide_unlisted_packages():
    """Leaves what `make gpu-check` asks for, and what PyTorch itself requires."""
    import check_imports

    listed = {module.partition(".")[0] for module in check_imports.PACKAGES}
    needed_by_torch = {re.split(r"[^\w-]", line)[0].replace("-", "_") for line in requires("torch")}
    allowed = listed | needed_by_torch | {"torchgen", "functorch", "mpmath", "_pillow_heif"}

    class OnlyListed(PathFinder):
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            spec = super().find_spec(name, path, target)
            is_package = spec and "site-packages" in str(spec.origin) and not name.startswith("carving")
            return None if is_package and name.partition(".")[0] not in allowed else spec

    sys.meta_path[sys.meta_path.index(PathFinder)] = OnlyListed


def main(scratch):
    hide_unlisted_packages()
    import bench  # noqa: F401 - for its imports
    import gpu_check

    from carving.engines.torch import devices

    devices.has_bfloat16 = lambda _: False
    torch.Generator, torch.tensor = Generator, tensor
    with Factories():
        try:
            torch.ones(2, device=CARD) + torch.ones(2)
        except RuntimeError as error:
            print(error)
        findings = [
            *gpu_check.check_layers("card", scratch),
            *islice(gpu_check.check_small_nets("card", scratch), 4),
            *gpu_check.check_algorithm_1("card", scratch),
        ]
    print(len(findings), "checks; failed:", [finding for finding in findings if not finding.passed])


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""What all layers share.

Tensors keep Caffe's axes, (N, C, H, W), whatever their order in memory. Parameters are float32.
Activations may be bfloat16, and a layer casts its parameters to match them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import torch
from google.protobuf.message import Message
from torch import Size, Tensor

from carving.engines.base import OwnLoss
from carving.engines.torch.devices import has_bfloat16
from carving.engines.torch.fields import check_fields
from carving.formats.caffe_pb2 import FillerParameter, LayerParameter, Phase

if TYPE_CHECKING:
    from carving.engines.torch.feeding import Feeder

COMMON_FIELDS = "name type bottom top phase include exclude loss_weight param propagate_down".split()  # noqa: SIM905


@dataclass
class Context:
    """What a net hands to its layers."""

    phase: Phase.ValueType
    generator: torch.Generator  # on the net's device
    feeder: "Feeder | None" = None  # for the data layers
    own_loss: OwnLoss | None = None
    order: torch.memory_format = torch.channels_last  # of images and filters in memory
    iteration: int = 0  # the one that is running, for `own_loss`


@dataclass(frozen=True)
class BlobSpec:
    shape: Sequence[int]
    filler: FillerParameter = field(default_factory=FillerParameter)  # zeros


class Layer:
    # The layer's own sections of a LayerParameter, each with the fields that it implements.
    fields: ClassVar[dict[str, str]] = {}
    learns: ClassVar[bool] = True  # False: the solver never updates its blobs
    is_loss: ClassVar[bool] = False
    per_image: ClassVar[bool] = False  # True: it gives the same for a batch as for the batch's parts

    def __init__(self, spec: LayerParameter, context: Context) -> None:
        self.spec, self.context = spec, context
        self.phase = spec.phase if spec.HasField("phase") else context.phase
        self.owner = f"Layer {spec.name!r}"
        self.blobs: list[Tensor] = []
        self.may_overwrite_bottom = False
        check_fields(spec, [*COMMON_FIELDS, *self.fields], self.owner)
        for section, implemented in self.fields.items():
            check_fields(getattr(spec, section), implemented.split(), self.owner, f"{section}.")

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        """Checks the layer against its bottoms' shapes, raising ValueError, and lists its parameters."""
        return []

    forward: Callable[..., Tensor | Sequence[Tensor]]  # bottoms -> tops

    def tops(self, *bottoms: Tensor) -> Sequence[Tensor]:
        found = self.forward(*bottoms)
        return [found] if isinstance(found, Tensor) else found


def canonical_axis(axis: int, axes: int) -> int:
    if not -axes <= axis < axes:
        raise ValueError(f"axis {axis} is out of range for a blob with {axes} axes")
    return axis % axes


def height_and_width(parameters: Message, name: str, both: Sequence[int], default: int) -> tuple[int, int]:
    """Caffe's ways to give a size: NAME_h with NAME_w, or one or two values of a single field."""
    given = [parameters.HasField(f"{name}_{side}") for side in "hw"]
    if any(given):
        if both:
            raise ValueError(f"{name} is given both as one size and as {name}_h and {name}_w")
        return getattr(parameters, f"{name}_h"), getattr(parameters, f"{name}_w")
    if len(both) > 2:
        raise ValueError(f"{name} has {len(both)} values, and images have two axes")
    return (both[0], both[-1]) if both else (default, default)


def product(operation: Callable[..., Tensor], x: Tensor, *weights: Tensor) -> Tensor:
    """A convolution or matrix product in x's precision.

    Without bfloat16 hardware, float32 arithmetic on the rounded operands gives what that hardware computes,
    and is ten times faster than PyTorch's emulation.
    """
    operands = [x, *(weight.to(x.dtype) for weight in weights)]
    if x.dtype == torch.bfloat16 and not has_bfloat16(x.device):
        return operation(*(operand.float() for operand in operands)).to(x.dtype)
    return operation(*operands)

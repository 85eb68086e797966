"""Scale and Bias: a factor or a summand that spans some axes of x from `axis` on.

It is learned, over `num_axes` axes (-1: all the rest), or is a second bottom.
"""

from collections.abc import Sequence

from torch import Size, Tensor

from carving.engines.torch.layers.base import BlobSpec, Layer, canonical_axis
from carving.formats.caffe_pb2 import BiasParameter, FillerParameter, ScaleParameter


class Scale(Layer):
    """y = x * factor + bias. The bias has the factor's shape."""

    fields = {"scale_param": "axis num_axes filler bias_term bias_filler"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.scale_param
        shape = _operand_shape(p, bottoms)
        factor = BlobSpec(shape, p.filler if p.HasField("filler") else FillerParameter(value=1))
        blobs = [factor] if len(bottoms) == 1 else []
        return [*blobs, BlobSpec(shape, p.bias_filler)] if p.bias_term else blobs

    def forward(self, x: Tensor, *second_bottom: Tensor) -> Tensor:
        factor, *bias = (
            _aligned(blob, x, self.spec.scale_param.axis) for blob in (*second_bottom, *self.blobs)
        )
        return bias[0].addcmul(x, factor) if bias else x * factor


class Bias(Layer):
    """y = x + bias"""

    fields = {"bias_param": "axis num_axes filler"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.bias_param
        shape = _operand_shape(p, bottoms)
        return [BlobSpec(shape, p.filler)] if len(bottoms) == 1 else []

    def forward(self, x: Tensor, *second_bottom: Tensor) -> Tensor:
        (bias,) = (*second_bottom, *self.blobs)
        return x + _aligned(bias, x, self.spec.bias_param.axis)


def _operand_shape(p: ScaleParameter | BiasParameter, bottoms: Sequence[Size]) -> Size:
    spanned = bottoms[0][canonical_axis(p.axis, len(bottoms[0])) :]
    if len(bottoms) == 1:
        return spanned if p.num_axes == -1 else spanned[: p.num_axes]
    if spanned[: len(bottoms[1])] != bottoms[1]:
        raise ValueError(
            f"its second bottom, {list(bottoms[1])}, does not match the first from axis {p.axis}"
        )
    return bottoms[1]


def _aligned(operand: Tensor, x: Tensor, axis: int) -> Tensor:
    trailing = x.dim() - canonical_axis(axis, x.dim()) - operand.dim()
    return operand.to(x.dtype).reshape([*operand.shape, *[1] * trailing])

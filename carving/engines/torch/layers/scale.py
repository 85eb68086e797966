"""Scale: y = x * factor + bias, where the factor spans some axes of x from `axis` on.

The factor is learned, over `num_axes` axes (-1: all the rest), or is a second bottom. The bias has its shape.
"""

from torch import Size, Tensor

from carving.engines.torch.layers.base import BlobSpec, Layer, canonical_axis
from carving.formats.caffe_pb2 import FillerParameter


class Scale(Layer):
    fields = {"scale_param": "axis num_axes filler bias_term bias_filler"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.scale_param
        self._axis = canonical_axis(p.axis, len(bottoms[0]))
        spanned = bottoms[0][self._axis :]
        if len(bottoms) == 1:
            shape = spanned if p.num_axes == -1 else spanned[: p.num_axes]
            blobs = [BlobSpec(shape, p.filler if p.HasField("filler") else FillerParameter(value=1))]
        else:
            shape, blobs = bottoms[1], []
            if spanned[: len(shape)] != shape:
                raise ValueError(
                    f"its second bottom, {list(shape)}, does not match the first from axis {p.axis}"
                )
        return [*blobs, BlobSpec(shape, p.bias_filler)] if p.bias_term else blobs

    def forward(self, x: Tensor, *second_bottom: Tensor) -> Tensor:
        factor, *bias = (
            blob.to(x.dtype).reshape(*blob.shape, *[1] * (x.dim() - self._axis - blob.dim()))
            for blob in (*second_bottom, *self.blobs)
        )
        return bias[0].addcmul(x, factor) if bias else x * factor

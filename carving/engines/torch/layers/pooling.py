"""Pooling: the maximum or the mean of each window. The mean counts padding as zeros.

bottom (N, C, H, W) -> top (N, C, H', W')
H' = ceil((H + 2 pad - kernel) / stride) + 1, less one if padded and the last window misses the image
"""

import math

from torch import Size, Tensor
from torch.nn import functional

from carving.engines.torch.fields import unimplemented
from carving.engines.torch.layers.base import BlobSpec, Layer, height_and_width
from carving.formats.caffe_pb2 import PoolingParameter


class Pooling(Layer):
    fields = {
        "pooling_param": "pool global_pooling engine "
        "kernel_size kernel_h kernel_w stride stride_h stride_w pad pad_h pad_w"
    }

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.pooling_param
        if p.pool == PoolingParameter.STOCHASTIC:
            raise unimplemented(self.owner, "`pool: STOCHASTIC`")
        if len(bottoms[0]) != 4:
            raise ValueError("pooling needs a blob with four axes")
        image = bottoms[0][2:]
        self._kernel, self._stride, self._pad = (
            height_and_width(p, name, [getattr(p, field)] if p.HasField(field) else [], default)  # type: ignore[arg-type]
            for name, field, default in (
                ("kernel", "kernel_size", 0),
                ("stride", "stride", 1),
                ("pad", "pad", 0),
            )
        )
        if p.global_pooling:
            if any(self._kernel) or any(self._pad):
                raise ValueError("global_pooling takes no kernel_size and no pad")
            self._kernel = (image[0], image[1])
        for size, kernel, stride, pad in zip(image, self._kernel, self._stride, self._pad, strict=True):
            if not kernel or not stride:
                raise ValueError("kernel_size and stride must be above zero")
            if 2 * pad > kernel:
                raise unimplemented(self.owner, "a pad of more than half its kernel_size")
            if not any(self._pad) and math.ceil((size - kernel) / stride) * stride >= size:
                raise ValueError("its last window lies outside the image, where Caffe gives no usable value")
        return []

    def forward(self, x: Tensor) -> Tensor:
        pool = (
            functional.max_pool2d
            if self.spec.pooling_param.pool == PoolingParameter.MAX
            else functional.avg_pool2d
        )
        return pool(x, self._kernel, self._stride, self._pad, ceil_mode=True)

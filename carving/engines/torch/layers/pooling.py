"""Pooling: the maximum or the mean of each window. The mean counts padding as zeros.

bottom (N, C, H, W) -> top (N, C, H', W')
H' = ceil((H + 2 pad - kernel) / stride) + 1, less one if padded and the last window misses the image
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Size, Tensor
from torch.nn import functional

from carving.engines.torch.fields import unimplemented
from carving.engines.torch.layers.base import BlobSpec, Layer, height_and_width
from carving.formats.caffe_pb2 import PoolingParameter, SPPParameter


@dataclass(frozen=True)
class Window:
    """Each is (height, width)."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]

    def top_size(self, x: Tensor) -> list[int]:
        sizes = []
        for size, kernel, stride, pad in zip(x.shape[2:], self.kernel, self.stride, self.pad, strict=True):
            if not stride or pad >= kernel:
                raise ValueError("its stride must be above zero, and its kernel larger than its pad")
            last = math.ceil((size + 2 * pad - kernel) / stride)
            if any(self.pad) and last * stride >= size + pad:
                last -= 1
            if last * stride >= size + pad:
                raise ValueError("its last window lies outside the image, where Caffe gives no usable value")
            sizes.append(last + 1)
        return sizes


class Pooling(Layer):
    fields = {
        "pooling_param": "pool global_pooling engine "
        "kernel_size kernel_h kernel_w stride stride_h stride_w pad pad_h pad_w"
    }
    per_image = True

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.pooling_param
        if p.pool == PoolingParameter.STOCHASTIC:
            raise unimplemented(self.owner, "`pool: STOCHASTIC`")
        if len(bottoms[0]) != 4:
            raise ValueError("pooling needs a blob with four axes")
        kernel, stride, pad = (
            height_and_width(p, name, [getattr(p, field)] if p.HasField(field) else [], default)  # type: ignore[arg-type]
            for name, field, default in (
                ("kernel", "kernel_size", 0),
                ("stride", "stride", 1),
                ("pad", "pad", 0),
            )
        )
        if p.global_pooling:
            if any(kernel) or any(pad):
                raise ValueError("global_pooling takes no kernel_size and no pad")
            kernel = (bottoms[0][2], bottoms[0][3])
        self.window = Window(kernel, stride, pad)
        return []

    def forward(self, x: Tensor) -> Tensor:
        pool = max_pool if self.spec.pooling_param.pool == PoolingParameter.MAX else mean_pool
        return pool(x, self.window)


class SPP(Layer):
    """Spatial pyramid pooling: level l pools the image into 2^l x 2^l bins, and the levels are joined.

    bottom (N, C, H, W) -> top (N, C (1 + 4 + 16 + ...)), or (N, C, 1, 1) for a single level
    """

    fields = {"spp_param": "pyramid_height pool engine"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.spp_param
        if p.pool == SPPParameter.STOCHASTIC:
            raise unimplemented(self.owner, "`pool: STOCHASTIC`")
        if len(bottoms[0]) != 4 or not p.pyramid_height:
            raise ValueError("SPP needs a pyramid_height and a blob with four axes")
        return []

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.spp_param
        pool = max_pool if p.pool == SPPParameter.MAX else mean_pool
        levels = []
        for bins in (2**level for level in range(p.pyramid_height)):
            kernel = tuple(math.ceil(size / bins) for size in x.shape[2:])
            pad = tuple(math.ceil((k * bins - size) / 2) for k, size in zip(kernel, x.shape[2:], strict=True))
            levels.append(pool(x, Window(kernel, kernel, pad)))
        return levels[0] if len(levels) == 1 else torch.cat([level.flatten(1) for level in levels], 1)


def max_pool(x: Tensor, window: Window) -> Tensor:
    is_small = all(2 * pad <= kernel for pad, kernel in zip(window.pad, window.kernel, strict=True))
    if is_small and not torch.compiler.is_exporting():  # ONNX keeps a last window that is all padding
        window.top_size(x)  # refuses what Caffe cannot do
        return functional.max_pool2d(x, window.kernel, window.stride, window.pad, ceil_mode=True)
    return _pool_padded(functional.max_pool2d, x, window, -math.inf)  # more than PyTorch would pad


def mean_pool(x: Tensor, window: Window) -> Tensor:
    # Left to pad by itself, PyTorch 2.13 gives wrong gradients on CUDA for channels-last (pytorch#188344).
    return _pool_padded(partial(functional.avg_pool2d, count_include_pad=False), x, window, 0)


def _pool_padded(pool: Callable[..., Tensor], x: Tensor, window: Window, padding: float) -> Tensor:
    (height, width), (above, left) = window.top_size(x), window.pad
    if above or left:
        x = functional.pad(x, (left, left, above, above), value=padding)
    return pool(x, window.kernel, window.stride, ceil_mode=True)[..., :height, :width]

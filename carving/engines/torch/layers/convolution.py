"""Convolution: a cross-correlation, in groups.

bottom (N, C, H, W), weights (O, C / group, kh, kw), bias (O) -> top (N, O, H', W')
H' = (H + 2 pad - dilation (kh - 1) - 1) // stride + 1
"""

from functools import partial
from typing import ClassVar

from torch import Size, Tensor
from torch.nn import functional

from carving.engines.torch.layers import winograd
from carving.engines.torch.layers.base import BlobSpec, Layer, height_and_width, product


class Convolution(Layer):
    fields = {
        "convolution_param": "num_output bias_term group dilation weight_filler bias_filler engine "
        "kernel_size kernel_h kernel_w stride stride_h stride_w pad pad_h pad_w"
    }
    per_image = True
    transposed: ClassVar[bool] = False

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.convolution_param
        if len(bottoms[0]) != 4:
            raise ValueError("the torch engine convolves only blobs with four axes")
        kernel = height_and_width(p, "kernel", p.kernel_size, 0)
        stride = height_and_width(p, "stride", p.stride, 1)
        if not all([*kernel, *stride, p.num_output, p.group]):
            raise ValueError("num_output, kernel_size, stride and group must be above zero")
        channels = bottoms[0][1]
        if channels % p.group or p.num_output % p.group:
            raise ValueError(f"group {p.group} must divide its {channels} inputs and {p.num_output} outputs")
        self._padding = height_and_width(p, "pad", p.pad, 0)
        self._is_dense = not self.transposed and {*stride, *p.dilation} == {1}
        self._convolve = partial(
            functional.conv_transpose2d if self.transposed else functional.conv2d,
            stride=stride,
            padding=self._padding,
            dilation=(tuple(p.dilation) * 2)[:2] or 1,
            groups=p.group,
        )
        whole, grouped = (channels, p.num_output) if self.transposed else (p.num_output, channels)
        weights = BlobSpec((whole, grouped // p.group, *kernel), p.weight_filler)
        return [weights, BlobSpec([p.num_output], p.bias_filler)] if p.bias_term else [weights]

    def forward(self, *bottoms: Tensor) -> list[Tensor]:
        return list(map(self._top, bottoms))

    def _top(self, x: Tensor) -> Tensor:
        weights, groups = self.blobs[0], self.spec.convolution_param.group
        # Only in training: a score must not depend on how many images are scored with it.
        if weights.requires_grad and self._is_dense and winograd.suits(x, weights, self._padding, groups):
            return winograd.convolve(x, *self.blobs, padding=self._padding, groups=groups)
        return product(self._convolve, x, *self.blobs)


class Deconvolution(Convolution):
    """Convolution's transpose, with weights (C, O / group, kh, kw).

    H' = stride (H - 1) + dilation (kh - 1) + 1 - 2 pad
    """

    transposed = True

"""LRN, local response normalisation: y = x s^-beta. Bottom and top are (N, C, H, W).

ACROSS_CHANNELS   s = k + alpha / size * (the sum of x^2 over `size` neighbouring channels)
WITHIN_CHANNEL    s = 1 + alpha * (the mean of x^2 over a size x size window); Caffe ignores k here
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Size, Tensor
from torch.nn import functional

from carving.engines.torch.layers.base import BlobSpec, Layer, product
from carving.engines.torch.layers.pooling import Window, mean_pool
from carving.formats.caffe_pb2 import LRNParameter

# Bytes handled at a time. On a CPU the temporaries then stay in cache; on a GPU they stay small.
CPU_CHUNK, GPU_CHUNK = 2**19, 2**27


class LRN(Layer):
    fields = {"lrn_param": "local_size alpha beta k norm_region engine"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        size = self.spec.lrn_param.local_size
        if size % 2 == 0 or len(bottoms[0]) != 4:
            raise ValueError("LRN needs an odd local_size and a blob with four axes")
        channels = torch.arange(bottoms[0][1], device=self.context.generator.device)
        self._band = ((channels[:, None] - channels).abs() <= size // 2).float()  # (C, C)
        return []

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.lrn_param
        if x.is_meta:
            return x
        if p.norm_region == LRNParameter.WITHIN_CHANNEL:
            mean_square = mean_pool(x * x, Window([p.local_size] * 2, [1, 1], [p.local_size // 2] * 2))
            return x * (1 + p.alpha * mean_square) ** -p.beta
        if torch.compiler.is_exporting():  # the chunks below would fix the number of images
            window_sum = functional.conv2d(x * x, self._band[:, :, None, None])
            return x * (p.k + p.alpha / p.local_size * window_sum) ** -p.beta
        normalise: Callable[..., Tensor] = _AcrossChannels.apply
        band = self._band.to(x.dtype)
        if self.context.order != torch.channels_last:
            return normalise(x.flatten(2), band, p).view(x.shape)
        pixels = x.permute(0, 2, 3, 1)  # (N, H, W, C): the order in memory
        return normalise(pixels.reshape(-1, x.shape[1]), band, p).view(pixels.shape).permute(0, 3, 1, 2)


class _AcrossChannels(torch.autograd.Function):
    """On (pixels, C) or (N, C, pixels). Only x is kept for the gradient:

    dx = dy s^-beta - 2 alpha beta / size * x * (the window sum of dy x s^(-beta - 1))
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, band: Tensor, p: LRNParameter) -> Tensor:
        ctx.save_for_backward(x, band)
        ctx.p = p
        y = torch.empty_like(x)
        for x_part, y_part in _chunks(x, y):
            torch.mul(x_part, _power(_s(x_part, band, p), -p.beta), out=y_part)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (x, band), p = ctx.saved_tensors, ctx.p
        dx = torch.empty_like(x)
        for x_part, dy_part, dx_part in _chunks(x, gradients[0], dx):
            s = _s(x_part, band, p)
            torch.mul(dy_part, _power(s, -p.beta), out=dx_part)
            window_sum = _window_sum((dx_part * x_part).div_(s), band)
            dx_part.addcmul_(x_part, window_sum, value=-2 * p.alpha * p.beta / p.local_size)
        return dx, None, None


def _chunks(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    x = tensors[0]
    rows = max(1, (GPU_CHUNK if x.is_cuda else CPU_CHUNK) // x[0].nbytes)
    return list(zip(*(tensor.split(rows) for tensor in tensors), strict=True))


def _window_sum(x: Tensor, band: Tensor) -> Tensor:
    return product(torch.mm, x, band) if x.dim() == 2 else product(torch.bmm, band.expand(len(x), -1, -1), x)


def _s(x: Tensor, band: Tensor, p: LRNParameter) -> Tensor:
    window_sum = _window_sum(x * x, band)
    return torch.add(torch.tensor(p.k), window_sum, alpha=p.alpha / p.local_size, out=window_sum)


def _power(s: Tensor, exponent: float) -> Tensor:
    """On a CPU, pow is several times slower than the other two ways."""
    if s.is_cpu and s.dtype == torch.float32:
        return s.log().mul_(exponent).exp_()
    if s.is_cpu and exponent == -0.75:  # Caffe's default. In bfloat16 a logarithm would lose too many bits.
        inverse_root = s.rsqrt()
        return inverse_root.sqrt().mul_(inverse_root)
    return s.pow(exponent)

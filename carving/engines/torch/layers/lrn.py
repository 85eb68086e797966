"""LRN, local response normalisation: y = x s^-beta. Bottom and top are (N, C, H, W).

ACROSS_CHANNELS   s = k + alpha / size * (the sum of x^2 over `size` neighbouring channels)
WITHIN_CHANNEL    s = 1 + alpha * (the mean of x^2 over a size x size window); Caffe ignores k here
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Size, Tensor
from torch.nn import functional

from carving.engines.torch.layers.base import BlobSpec, Layer, product
from carving.engines.torch.layers.pooling import Window, mean_pool
from carving.formats.caffe_pb2 import LRNParameter

WindowSum = Callable[[Tensor, Tensor, float, float], Tensor]

# Values handled at a time. On a CPU the temporaries then stay in cache; on a GPU they stay small.
# Smaller chunks mean more waits between threads, which are very slow while another program has a core.
CPU_CHUNK, GPU_CHUNK = 2**19, 2**25


class LRN(Layer):
    fields = {"lrn_param": "local_size alpha beta k norm_region engine"}
    per_image = True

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
            mean_square = mean_pool(x * x, Window((p.local_size,) * 2, (1, 1), (p.local_size // 2,) * 2))
            return x * (1 + p.alpha * mean_square) ** -p.beta
        if torch.compiler.is_exporting():  # the chunks below would fix the number of images
            window_sum = functional.conv2d(x * x, self._band[:, :, None, None])
            return x * (p.k + p.alpha / p.local_size * window_sum) ** -p.beta
        normalise: Callable[..., Tensor] = _AcrossChannels.apply
        if self.context.order != torch.channels_last:
            return normalise(x.flatten(2), self._window_sum, p).view(x.shape)
        pixels = x.permute(0, 2, 3, 1)  # (N, H, W, C): the order in memory
        rows = normalise(pixels.reshape(-1, x.shape[1]), self._window_sum, p)
        return rows.view(pixels.shape).permute(0, 3, 1, 2)

    def _window_sum(self, a: Tensor, b: Tensor, factor: float, start: float) -> Tensor:
        """start + factor * (the sum of a b over neighbouring channels). A product with a band matrix suits a
        GPU, and shifts a CPU."""
        if a.dim() == 3:
            found = product(torch.bmm, self._band.to(a.dtype).expand(len(a), -1, -1), a * b)
        elif a.is_cpu:
            return _sum_of_shifts(a, b, factor, start, self.spec.lrn_param.local_size)
        else:
            found = product(torch.mm, a * b, self._band)
        return torch.add(torch.tensor(start), found, alpha=factor) if start or factor != 1 else found


class _AcrossChannels(torch.autograd.Function):
    """On (pixels, C) or (N, C, pixels). Only x is kept for the gradient:

    dx = dy s^-beta - 2 alpha beta / size * x * (the window sum of dy x s^(-beta - 1))
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, window_sum: WindowSum, p: LRNParameter) -> Tensor:
        ctx.save_for_backward(x)
        ctx.window_sum, ctx.p = window_sum, p
        y = torch.empty_like(x)
        for y_part, x_part in _chunks(y, x):
            torch.mul(x_part, _power(_s(x_part, window_sum, p), -p.beta), out=y_part)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (x,), window_sum, p = ctx.saved_tensors, ctx.window_sum, ctx.p
        dx = torch.empty_like(x)
        for dx_part, x_part, dy_part in _chunks(dx, x, gradients[0]):
            s = _s(x_part, window_sum, p)
            direct = _power(s, -p.beta).mul_(dy_part)
            through_s = window_sum(torch.div(direct, s, out=s), x_part, 1, 0)
            torch.addcmul(direct, x_part, through_s, value=-2 * p.alpha * p.beta / p.local_size, out=dx_part)
        return dx, None, None


def _chunks(result: Tensor, *operands: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A CPU gets its operands in float32: it has no bfloat16 arithmetic but for products."""
    rows = max(1, (CPU_CHUNK if result.is_cpu else GPU_CHUNK) // result[0].numel())
    for part, *parts in zip(*(tensor.split(rows) for tensor in (result, *operands)), strict=True):
        yield part, *(operand.float() if operand.is_cpu else operand for operand in parts)


def _sum_of_shifts(a: Tensor, b: Tensor, factor: float, start: float, size: int) -> Tensor:
    """With gaps between the pixels, a shift along the channels is a shift of one long vector. Each of its
    places holds a share of `start`."""
    (pixels, channels), reach, share = a.shape, size // 2, a.new_tensor(start / size)
    length = pixels * (channels + reach)
    rows = a.new_empty(pixels + 2, channels + reach)
    rows[:, :reach] = rows[pixels:] = share
    torch.addcmul(share, a, b, value=factor, out=rows[:pixels, reach:])
    line = rows.flatten()
    pairs, total = line[:-1] + line[1:], line[2 * reach : 2 * reach + length]
    for shift in range(0, 2 * reach, 2):
        total += pairs[shift : shift + length]
    return total.view(pixels, -1)[:, :channels]


def _s(x: Tensor, window_sum: WindowSum, p: LRNParameter) -> Tensor:
    return window_sum(x, x, p.alpha / p.local_size, p.k)


def _power(s: Tensor, exponent: float) -> Tensor:
    """On a CPU, pow is several times slower than the other two ways."""
    if not s.is_cpu:
        return s.pow(exponent)
    if exponent == -0.75:  # Caffe's default
        inverse_root = s.rsqrt()
        return inverse_root.div_(inverse_root.rsqrt())  # sqrt goes through MKL, at half the rate
    return s.log().mul_(exponent).exp_()

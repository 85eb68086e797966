"""Convolution with fewer multiplications, for the CPU (Lavin and Gray, "Fast Algorithms for CNNs", 2016).

Along one axis, 4 outputs of a kernel of size k come from n = k + 3 products, and not 4 k:

    y = A ((G w) * (B x))

where G and A evaluate polynomials at n points and B interpolates from them. In two dimensions the sum over
input channels becomes n * n matrix products. Every step is a matrix product, so autograd gives the gradients.
The result is within about 1e-5 of the direct one. On a GPU, cuDNN makes this kind of choice itself.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

TILE = 4
POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)  # and infinity; small ones keep the rounding error small
KERNELS = (3, 5)
CHUNK_ELEMENTS = 2**23  # of the largest temporary
WORTHWHILE = 0.55  # the share of the direct multiplications below which it is faster in practice


@dataclass(frozen=True)
class Axis:
    """The transforms of all tiles along one axis, as single matrices. Padding is built into them."""

    points: int  # n
    image: Tensor  # B: (n * tiles, input size)
    kernel: Tensor  # G: (n, k)
    output: Tensor  # A: (output size, n * tiles)


@cache
def _axis(size: int, kernel: int, pad: int) -> Axis:
    n, outputs = TILE + kernel - 1, size + 2 * pad - kernel + 1
    tiles = math.ceil(outputs / TILE)

    def evaluation(coefficients: int) -> np.ndarray:
        return np.vstack(
            [np.vander(POINTS[: n - 1], coefficients, increasing=True), np.eye(coefficients)[-1]]
        )

    image, output = np.zeros((n, tiles, tiles * TILE + kernel - 1)), np.zeros((tiles * TILE, n, tiles))
    for tile in range(tiles):
        image[:, tile, tile * TILE : tile * TILE + n] = np.linalg.inv(evaluation(n)).T
        output[tile * TILE : (tile + 1) * TILE, :, tile] = evaluation(TILE).T
    matrices = (
        image[..., pad : pad + size].reshape(-1, size),
        evaluation(kernel),
        output[:outputs].reshape(outputs, -1),
    )
    return Axis(n, *(torch.tensor(matrix, dtype=torch.float32).contiguous() for matrix in matrices))


def pays(x: Tensor, weights: Tensor, pad: tuple[int, int]) -> bool:
    """For a convolution with stride 1 and no dilation. It needs many channels and a small image."""
    (batch, channels, height, width), (outputs, per_group, *kernel) = x.shape, weights.shape
    if torch.compiler.is_exporting() or not (
        x.is_cpu and x.dtype == torch.float32 and all(size in KERNELS for size in kernel)
    ):
        return False
    rows, columns = map(_axis, (height, width), kernel, pad)
    (out_h, wide_h), (out_w, wide_w) = rows.output.shape, columns.output.shape
    transforms = channels * height * wide_w * (width + wide_h) + outputs * out_h * wide_w * (wide_h + out_w)
    of_weights = weights.numel() * rows.points * columns.points / batch
    ours = wide_h * wide_w * per_group * outputs + transforms + of_weights
    return ours < WORTHWHILE * out_h * out_w * weights.numel()


def convolve(x: Tensor, weights: Tensor, bias: Tensor | None = None, *, pad: tuple[int, int]) -> Tensor:
    """(N, C, H, W) and (O, C / groups, kh, kw) -> (N, O, H', W'), channels-last in memory."""
    rows, columns = map(_axis, x.shape[2:], weights.shape[2:], pad)
    per_group = weights.shape[1]
    both_axes = torch.kron(columns.kernel, rows.kernel)
    filters = [  # for each group (n * n, C / groups, O / groups)
        (both_axes @ group.permute(3, 2, 1, 0).reshape(both_axes.shape[1], -1)).view(
            len(both_axes), per_group, -1
        )
        for group in weights.chunk(x.shape[1] // per_group)
    ]
    per_image = len(rows.image) * len(columns.image) * max(filters[0].shape[1:])
    chunks = [
        torch.cat(
            [_group(*pair, rows, columns) for pair in zip(part.split(per_group, 1), filters, strict=True)], 3
        )
        for part in x.split(max(1, CHUNK_ELEMENTS // per_image))
    ]
    y = torch.cat(chunks)
    return (y if bias is None else y.add_(bias)).permute(0, 3, 1, 2)


def _group(x: Tensor, filters: Tensor, rows: Axis, columns: Axis) -> Tensor:
    """In the shapes, i and j count points, and s and t tiles, along the height and the width."""
    batch, channels, height, width = x.shape
    v = x.permute(2, 3, 0, 1).reshape(height, width, -1)  # (H, W, N C)
    v = _each(columns.image, v).view(height, columns.points, -1).transpose(0, 1)  # (j, H, t N C)
    v = _each(rows.image, v).view(len(filters), -1, channels)  # (j i, s t N, C)
    v = torch.bmm(v, filters).view(columns.points, len(rows.image), -1)  # (j, i s, t N O)
    v = (
        _each(rows.output, v).transpose(0, 1).reshape(len(rows.output), len(columns.image), -1)
    )  # (H', j t, N O)
    v = _each(columns.output, v)  # (H', W', N O)
    return v.view(*v.shape[:2], batch, -1).permute(2, 0, 1, 3)  # (N, H', W', O)


def _each(matrix: Tensor, stack: Tensor) -> Tensor:
    """matrix @ stack, without the copy that matmul makes when it broadcasts."""
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack)

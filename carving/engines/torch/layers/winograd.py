"""A convolution with a third of the multiplications, or fewer (Lavin and Gray, 2016), for training on a CPU.

    a 4 x 4 tile of the top = A [the sum over channels of (G w) * (B d)]

d is the n x n patch that the tile reads, with n = 3 + the kernel's side. At each of the n^2 places the sum is
one matrix product, (tiles, channels) by (channels, outputs). Errors are about 1e-5 of the largest value.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

TILE = 4
POINTS = 0, 1, -1, 0.5, -2, 2, -0.5  # with infinity, where the polynomials are evaluated
FEWEST_CHANNELS, FEWEST_TILES = 48, 128  # below these, the transforms cost more than they save
LEAST_SAVING = 2  # of multiplications; tiles that hang over the edge save less
# With wider vectors than these, oneDNN's direct sums run at twice the rate of PyTorch's matrix products.
SUITS_THE_CPU = torch.backends.cpu.get_cpu_capability() == "AVX2"


def suits(x: Tensor, weights: Tensor, padding: tuple[int, int], groups: int) -> bool:
    """For a convolution with a stride and a dilation of 1."""
    outputs, channels, side, other_side = weights.shape
    if not (SUITS_THE_CPU and x.is_cpu and x.dtype == torch.float32 and side == other_side in (3, 5)):
        return False
    tiling = _Tiling(x, weights, padding, groups)
    tiles = math.prod(tiling.counts)
    return (
        min(channels, outputs // groups) >= FEWEST_CHANNELS
        and len(x) * tiles >= FEWEST_TILES
        and math.prod(tiling.top) * side**2 >= LEAST_SAVING * tiles * tiling.n**2
    )


def convolve(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, *, padding: tuple[int, int], groups: int
) -> Tensor:
    tiled: Callable[..., Tensor] = _Tiled.apply
    top = tiled(x, weights, _Tiling(x, weights, padding, groups))
    return top.clone() if bias is None else top + bias[:, None, None]  # either way, without the overhang


@cache
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """A, G and B, for flattened squares: Toom and Cook's product of polynomials, transposed."""
    n = TILE + side - 1

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: n - 1], terms, increasing=True), np.eye(terms)[-1]])

    along_a_line = evaluation(TILE).T, evaluation(side), np.linalg.inv(evaluation(n)).T
    a, g, b = (torch.tensor(np.kron(one, one), dtype=torch.float32) for one in along_a_line)
    return a, g, b


class _Tiling:
    def __init__(self, x: Tensor, weights: Tensor, padding: tuple[int, int], groups: int) -> None:
        self.groups, self.side = groups, weights.shape[2]
        self.n = TILE + self.side - 1
        self.top = [size + 2 * pad - self.side + 1 for size, pad in zip(x.shape[2:], padding, strict=True)]
        self.counts = [math.ceil(size / TILE) for size in self.top]
        self.padded = len(x), *(TILE * count + self.side - 1 for count in self.counts), x.shape[1]
        self.inside = [slice(pad, pad + size) for size, pad in zip(x.shape[2:], padding, strict=True)]

    def places(self) -> Tensor:
        """(n, n, groups, images, tiles down, tiles across), flattened: the rows of the padded bottom, seen as
        (pixels x groups, a group's channels), that make up the patches."""
        shape = *self.padded[:3], self.groups
        patches = torch.arange(math.prod(shape)).view(shape).unfold(1, self.n, TILE).unfold(2, self.n, TILE)
        return patches.permute(4, 5, 3, 0, 1, 2).flatten()

    def operands(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """B d as (n^2 groups, tiles, channels), and G w as (n^2 groups, outputs, channels)."""
        (_, g, b), channels = _transforms(self.side), weights.shape[1]
        padded = x.new_zeros(self.padded)
        padded[:, *self.inside] = x.permute(0, 2, 3, 1)
        patches = padded.view(-1, channels).index_select(0, self.places()).view(self.n**2, -1)
        filters = weights.permute(2, 3, 0, 1).reshape(self.side**2, -1)
        shape = self.n**2 * self.groups, -1, channels
        return (b @ patches).view(shape), (g @ filters).view(shape)


class _Tiled(torch.autograd.Function):
    """The operands are several times the size of x and w, so the gradient computes them again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, tiling: _Tiling) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.tiling = tiling
        patches, filters = tiling.operands(x, weights)
        tiles = _transforms(tiling.side)[0] @ (patches @ filters.mT).view(tiling.n**2, -1)
        top = tiles.view(TILE, TILE, tiling.groups, len(x), *tiling.counts, -1).permute(3, 4, 0, 5, 1, 2, 6)
        top = top.reshape(len(x), *(TILE * count for count in tiling.counts), -1)
        return top[:, : tiling.top[0], : tiling.top[1]].permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weights), tiling = ctx.saved_tensors, ctx.tiling
        (a, g, b), (patches, filters) = _transforms(tiling.side), tiling.operands(x, weights)
        (down, across), (height, width), channels = tiling.counts, tiling.top, weights.shape[1]
        overhang = 0, 0, 0, TILE * across - width, 0, TILE * down - height
        top = functional.pad(gradients[0].permute(0, 2, 3, 1), overhang)
        tiles = top.reshape(len(x), down, TILE, across, TILE, tiling.groups, -1).permute(2, 4, 5, 0, 1, 3, 6)
        sums = (a.T @ tiles.reshape(TILE**2, -1)).view(*patches.shape[:2], -1)

        by_filter = g.T @ (sums.mT @ patches).view(tiling.n**2, -1)
        by_patch = b.T @ (sums @ filters).view(tiling.n**2, -1)
        padded = x.new_zeros(tiling.padded)
        padded.view(-1, channels).index_add_(0, tiling.places(), by_patch.view(-1, channels))
        by_weight = by_filter.view(tiling.side, tiling.side, -1, channels).permute(2, 3, 0, 1)
        return padded[:, *tiling.inside].permute(0, 3, 1, 2), by_weight, None

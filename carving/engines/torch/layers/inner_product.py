"""InnerProduct: y = x W^T + b, on the bottom flattened from `axis` on in (C, H, W) order.

bottom (..., K), weights (O, K) or with `transpose` (K, O), bias (O) -> top (..., O)
"""

import math

import torch
from torch import Size, Tensor
from torch.nn import functional

from carving.engines.torch.layers.base import BlobSpec, Layer, canonical_axis, product

LARGE_PRODUCT = 2**30  # multiplications


class InnerProduct(Layer):
    fields = {"inner_product_param": "num_output bias_term weight_filler bias_filler axis transpose"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.inner_product_param
        if not p.num_output:
            raise ValueError("num_output must be above zero")
        shape = (p.num_output, math.prod(bottoms[0][canonical_axis(p.axis, len(bottoms[0])) :]))
        weights = BlobSpec(shape[::-1] if p.transpose else shape, p.weight_filler)
        return [weights, BlobSpec([p.num_output], p.bias_filler)] if p.bias_term else [weights]

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.inner_product_param
        weights, *bias = self.blobs
        x = x.flatten(p.axis)
        if p.transpose:
            return product(functional.linear, x, weights.T, *bias)
        if _suits_onednn(x, weights):
            return functional.linear(x.contiguous().to_mkldnn(), weights, *bias).to_dense()
        return product(functional.linear, x, weights, *bias)


def _suits_onednn(x: Tensor, weights: Tensor) -> bool:
    """PyTorch gives float32 products to MKL, which runs at half of oneDNN's rate on AMD's processors."""
    is_large = (
        not torch.compiler.is_exporting() and x.dim() == 2 and len(x) * weights.numel() >= LARGE_PRODUCT
    )
    return is_large and x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()

"""InnerProduct: y = x W^T + b, on the bottom flattened from `axis` on in (C, H, W) order.

bottom (..., K), weights (O, K) or with `transpose` (K, O), bias (O) -> top (..., O)
"""

import math

from torch import Size, Tensor
from torch.nn import functional

from carving.engines.torch.layers.base import BlobSpec, Layer, canonical_axis, product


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
        return product(functional.linear, x.flatten(p.axis), weights.T if p.transpose else weights, *bias)

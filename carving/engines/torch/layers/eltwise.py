"""Eltwise: the sum (weighted by `coeff`), product or maximum of bottoms that have one shape."""

import operator
from functools import reduce

import torch
from torch import Size, Tensor

from carving.engines.torch.layers.base import BlobSpec, Layer
from carving.formats.caffe_pb2 import EltwiseParameter


class Eltwise(Layer):
    fields = {"eltwise_param": "operation coeff stable_prod_grad"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.eltwise_param
        if len(bottoms) < 2 or len(set(bottoms)) > 1:
            raise ValueError(
                f"it needs two or more bottoms of one shape, and has {[list(b) for b in bottoms]}"
            )
        if p.coeff and (len(p.coeff) != len(bottoms) or p.operation != EltwiseParameter.SUM):
            raise ValueError("coeff needs the operation SUM and one value per bottom")
        return []

    def forward(self, *bottoms: Tensor) -> Tensor:
        p = self.spec.eltwise_param
        if p.operation == EltwiseParameter.MAX:
            # A tie's gradient goes to one bottom: the second before the first, then the earliest.
            first, second, *rest = bottoms
            return reduce(lambda best, x: torch.where(x > best, x, best), [second, first, *rest])
        if p.operation == EltwiseParameter.PROD:
            return reduce(operator.mul, bottoms)
        return reduce(operator.add, map(operator.mul, bottoms, p.coeff) if p.coeff else bottoms)

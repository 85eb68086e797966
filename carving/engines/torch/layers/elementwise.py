"""Functions of each value by itself. Each top has its bottom's shape."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from carving.engines.torch.layers.base import Layer


class AbsVal(Layer):
    """y = |x|"""

    def forward(self, x: Tensor) -> Tensor:
        return x.abs()


class BNLL(Layer):
    """y = log(1 + e^x)"""

    def forward(self, x: Tensor) -> Tensor:
        return functional.softplus(x)


class Exp(Layer):
    """y = base^(scale x + shift)"""

    fields = {"exp_param": "base scale shift"}

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.exp_param
        return ((x.float() * p.scale + p.shift) * _log_of_base(p.base)).exp().to(x.dtype)


class Log(Layer):
    """y = log(scale x + shift) / log(base)"""

    fields = {"log_param": "base scale shift"}

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.log_param
        return ((x.float() * p.scale + p.shift).log() / _log_of_base(p.base)).to(x.dtype)


class Power(Layer):
    """y = (scale x + shift)^power"""

    fields = {"power_param": "power scale shift"}

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.power_param
        return torch.pow(x.float() * p.scale + p.shift, p.power).to(x.dtype)


class Threshold(Layer):
    """y = 1 if x > threshold, else 0. It passes no gradient."""

    fields = {"threshold_param": "threshold"}

    def forward(self, x: Tensor) -> Tensor:
        return (x.float() > self.spec.threshold_param.threshold).to(x.dtype)


def _log_of_base(base: float) -> float:
    if base <= 0 and base != -1:
        raise ValueError("base must be above zero, or -1 for e")
    return 1 if base == -1 else math.log(base)

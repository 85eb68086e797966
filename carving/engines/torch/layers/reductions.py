"""Layers that sum up, rank or standardise the values of a blob."""

import torch
from torch import Size, Tensor

from carving.engines.torch.layers.base import BlobSpec, Layer, canonical_axis
from carving.formats.caffe_pb2 import ReductionParameter


class Reduction(Layer):
    """coeff times the sum of x, |x| or x^2, or the mean of x, over all axes from `axis` on."""

    fields = {"reduction_param": "operation axis coeff"}

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.reduction_param
        rows = x.flatten(canonical_axis(p.axis, x.dim())).float()
        if p.operation == ReductionParameter.ASUM:
            rows = rows.abs()
        elif p.operation == ReductionParameter.SUMSQ:
            rows = rows.square()
        reduced = rows.mean(-1) if p.operation == ReductionParameter.MEAN else rows.sum(-1)
        return (p.coeff * reduced).to(x.dtype)


class ArgMax(Layer):
    """The places of the top_k largest values, in float32. It passes no gradient.

    with `axis`   that axis shrinks to top_k, and out_max_val gives the values instead
    without       (N, ...) -> (N, 1, top_k, 1...), and out_max_val adds the values as a second channel
    """

    fields = {"argmax_param": "top_k axis out_max_val"}

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.argmax_param
        has_axis = p.HasField("axis")
        scores, axis = (x, canonical_axis(p.axis, x.dim())) if has_axis else (x.reshape(x.shape[0], -1), 1)
        if not 1 <= p.top_k <= scores.shape[axis]:
            raise ValueError(f"top_k must be from 1 to {scores.shape[axis]}")
        # Sorted upward and then reversed, since in Caffe a later place wins a tie.
        values, places = (
            ranked.narrow(axis, -p.top_k, p.top_k).flip(axis).float()
            for ranked in scores.detach().sort(dim=axis, stable=True)
        )
        if has_axis:
            return values if p.out_max_val else places
        top = torch.stack([places, values] if p.out_max_val else [places], 1)
        return top.reshape(*top.shape, *[1] * (x.dim() - 3))


class MVN(Layer):
    """y = (x - mean) / (deviation + eps), over each channel of an image or, with across_channels, over all.

    bottom (N, C, ...) -> top (N, C, H, W), where a missing axis is 1
    """

    fields = {"mvn_param": "normalize_variance across_channels eps"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        if len(bottoms[0]) > 4:
            raise ValueError("MVN needs a blob with at most four axes")
        return []

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.mvn_param
        axes = (1, 2, 3) if p.across_channels else (2, 3)
        y = x.reshape(*x.shape, *[1] * (4 - x.dim())).float()
        y = y - y.mean(axes, keepdim=True)
        if p.normalize_variance:
            variance = y.square().mean(axes, keepdim=True)
            divisor = variance.detach().sqrt() + p.eps
            # The second term is 0. It gives the root Caffe's slope, which is finite for a constant channel.
            y = y / (divisor + (variance - variance.detach()) / (2 * divisor))
        return y.to(x.dtype)

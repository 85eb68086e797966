"""BatchNorm: y = (x - mean) / sqrt(variance + eps) per channel. A Scale layer adds factor and bias.

The three blobs are decayed sums, not averages. With f = moving_average_fraction and m values per channel:

    means (C)      <- f * means     + the batch's mean
    variances (C)  <- f * variances + the batch's variance * m / (m - 1)
    weight (1)     <- f * weight    + 1

With use_global_stats, the default in TEST, mean = means / weight and variance = variances / weight.
"""

import torch
from torch import Size, Tensor

from carving.engines.torch.layers.base import BlobSpec, Layer
from carving.formats.caffe_pb2 import TEST


class BatchNorm(Layer):
    fields = {"batch_norm_param": "use_global_stats moving_average_fraction eps"}
    learns = False

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        if any(param.lr_mult for param in self.spec.param):
            raise ValueError("its blobs are statistics, so each `param` must have `lr_mult: 0`")
        return [BlobSpec([bottoms[0][1]]), BlobSpec([bottoms[0][1]]), BlobSpec([1])]

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.batch_norm_param
        means, variances, weight = self.blobs
        if p.use_global_stats if p.HasField("use_global_stats") else self.phase == TEST:
            share = torch.where(weight == 0, 0, 1 / weight)
            return self._normalise(x, means * share, variances * share, from_batch=False)
        mean, variance = torch.zeros_like(means), torch.zeros_like(variances)
        if x.numel() > len(means):
            y = self._normalise(x, mean, variance, from_batch=True)
        else:  # one value per channel, which PyTorch refuses
            y, mean = x * 0, x.detach().flatten()
        for total, value in ((means, mean), (variances, variance), (weight, 1)):
            total.mul_(p.moving_average_fraction).add_(value)
        return y

    def _normalise(self, x: Tensor, mean: Tensor, variance: Tensor, from_batch: bool) -> Tensor:
        """With `from_batch`, the batch's mean and unbiased variance are written into the arguments."""
        eps = self.spec.batch_norm_param.eps
        return torch.nn.functional.batch_norm(x, mean, variance, training=from_batch, momentum=1, eps=eps)

"""Activations. Each top has its bottom's shape."""

import torch
from torch import Size, Tensor
from torch.nn import functional

from carving.engines.torch.layers.base import BlobSpec, Layer
from carving.formats.caffe_pb2 import FillerParameter


class ReLU(Layer):
    """y = x if x > 0, else negative_slope * x"""

    fields = {"relu_param": "negative_slope engine"}
    per_image = True

    def forward(self, x: Tensor) -> Tensor:
        slope = self.spec.relu_param.negative_slope
        return functional.leaky_relu(x, slope) if slope else functional.relu(x, self.may_overwrite_bottom)


class PReLU(Layer):
    """y = x if x > 0, else a * x, with a learned a (C) or, with channel_shared, ()"""

    fields = {"prelu_param": "filler channel_shared"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        p = self.spec.prelu_param
        filler = p.filler if p.HasField("filler") else FillerParameter(value=0.25)
        return [BlobSpec([] if p.channel_shared else [bottoms[0][1]], filler)]

    def forward(self, x: Tensor) -> Tensor:
        return functional.prelu(x, self.blobs[0].to(x.dtype))


class ELU(Layer):
    """y = x if x > 0, else alpha * (e^x - 1)"""

    fields = {"elu_param": "alpha"}

    def forward(self, x: Tensor) -> Tensor:
        return functional.elu(x, self.spec.elu_param.alpha)


class Sigmoid(Layer):
    """y = 1 / (1 + e^-x)"""

    fields = {"sigmoid_param": "engine"}

    def forward(self, x: Tensor) -> Tensor:
        return torch.sigmoid(x)


class TanH(Layer):
    fields = {"tanh_param": "engine"}

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(x)


class Softmax(Layer):
    """y = e^x / (the sum of e^x along `axis`)"""

    fields = {"softmax_param": "axis engine"}

    def forward(self, x: Tensor) -> Tensor:
        return torch.softmax(x, self.spec.softmax_param.axis)

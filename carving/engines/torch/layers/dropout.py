"""Dropout: in TRAIN, y = x / (1 - ratio) with the chance 1 - ratio, and otherwise 0. In TEST, y = x."""

import torch
from torch import Size, Tensor

from carving.engines.torch.layers.base import BlobSpec, Layer
from carving.formats.caffe_pb2 import TEST


class Dropout(Layer):
    fields = {"dropout_param": "dropout_ratio"}

    def set_up(self, *bottoms: Size) -> list[BlobSpec]:
        if not 0 <= self.spec.dropout_param.dropout_ratio < 1:
            raise ValueError("dropout_ratio must be at least 0 and below 1")
        return []

    def forward(self, x: Tensor) -> Tensor:
        if self.phase == TEST or x.is_meta:
            return x
        keep = 1 - self.spec.dropout_param.dropout_ratio
        return x * torch.empty_like(x).bernoulli_(keep, generator=self.context.generator) / keep

"""Accuracy: the share of positions whose label is among the top_k scores. A second top gives it per class."""

import torch
from torch import Tensor

from carving.engines.torch.layers.base import Layer
from carving.engines.torch.layers.losses import by_position, counted


class Accuracy(Layer):
    fields = {"accuracy_param": "top_k axis ignore_label"}

    def forward(self, scores: Tensor, labels: Tensor) -> list[Tensor]:
        p = self.spec.accuracy_param
        scores, labels = by_position(scores.detach(), labels, p.axis)
        valid = counted(p, labels)  # (outer, 1, inner)
        classes = torch.arange(scores.shape[1], device=scores.device)[:, None]
        own = scores.gather(1, labels * valid)
        ahead = (scores > own) | ((scores == own) & (classes > labels))  # Caffe 1.0: a later class wins a tie
        right = (ahead.sum(1, keepdim=True) < p.top_k) & valid
        members = (classes == labels) & valid
        per_class = (members & right).sum((0, 2)) / members.sum((0, 2)).clamp(min=1)
        return [right.sum() / valid.sum(), per_class][: len(self.spec.top)]

"""The losses, summed in float32. The two cross entropies leave out ignore_label, and divide by:

FULL: all entries    VALID: those not ignored    BATCH_SIZE: the outer size    NONE: 1
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from carving.engines.torch.layers.base import Layer, canonical_axis
from carving.formats.caffe_pb2 import AccuracyParameter, HingeLossParameter, LossParameter

LOSS_FIELDS = "ignore_label normalization normalize"
SMALLEST_LOG = math.log(torch.finfo(torch.float32).tiny)


class SigmoidCrossEntropyLoss(Layer):
    """softplus(x) - x t for logits x (N, ...) and soft targets t of the same count. Default: BATCH_SIZE."""

    fields = {"loss_param": LOSS_FIELDS}
    is_loss = True

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        p = self.spec.loss_param
        targets = targets.float().reshape(logits.shape)
        entries = self._entries(logits.float(), targets)
        return _normalised(entries, counted(p, targets), len(logits), p, LossParameter.BATCH_SIZE)

    def _entries(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


class HandedLoss(SigmoidCrossEntropyLoss):
    """The same, with the entries of the stage's `OwnLoss`."""

    def _entries(self, logits: Tensor, targets: Tensor) -> Tensor:
        assert self.context.own_loss
        if logits.is_meta:
            return logits
        entries: Tensor = self.context.own_loss.entries(
            logits.flatten(1), targets.flatten(1), self.context.iteration
        )
        return entries.view_as(logits)


class SoftmaxWithLoss(Layer):
    """-log softmax(x)[label] for logits (outer..., C, inner...) and a label per position. Default: VALID."""

    fields = {"loss_param": LOSS_FIELDS, "softmax_param": "axis engine"}
    is_loss = True

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        p = self.spec.loss_param
        logits, labels = by_position(logits.float(), labels, self.spec.softmax_param.axis)
        valid = counted(p, labels)
        log_p = logits.log_softmax(1).gather(1, labels * valid)
        # Caffe caps the loss where the probability underflows, but not its gradient.
        entries = (log_p - log_p.clamp(min=SMALLEST_LOG)).detach() - log_p
        return _normalised(entries, valid, len(logits), p, LossParameter.VALID)


class EuclideanLoss(Layer):
    """The sum of (a - b)^2 / 2 N, for two bottoms (N, ...) of the same count."""

    is_loss = True

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return (a.float() - b.float().reshape(a.shape)).square().sum() / (2 * a.shape[0])


class HingeLoss(Layer):
    """The sum of max(0, 1 - t x) / N, or of its square for L2, where t is 1 at the label and -1 elsewhere.

    scores (N, ...), labels (N)
    """

    fields = {"hinge_loss_param": "norm"}
    is_loss = True

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        scores = scores.float().reshape(scores.shape[0], -1)
        is_label = torch.arange(scores.shape[1], device=scores.device) == labels.long().reshape(
            len(scores), 1
        )
        margins = (1 + torch.where(is_label, -scores, scores)).relu()
        squared = self.spec.hinge_loss_param.norm == HingeLossParameter.L2
        return (margins.square() if squared else margins).sum() / scores.shape[0]


def by_position(scores: Tensor, labels: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Scores as (outer, classes, inner), and class numbers as (outer, 1, inner)."""
    axis = canonical_axis(axis, scores.dim())
    scores = scores.reshape(math.prod(scores.shape[:axis]), scores.shape[axis], -1)
    return scores, labels.long().reshape(len(scores), 1, scores.shape[2])


def counted(parameters: LossParameter | AccuracyParameter, labels: Tensor) -> Tensor:
    if parameters.HasField("ignore_label"):
        return labels.long() != parameters.ignore_label
    return torch.ones_like(labels, dtype=torch.bool)


def _normalised(entries: Tensor, valid: Tensor, outer: int, p: LossParameter, default: int) -> Tensor:
    mode = default
    if p.HasField("normalization"):
        mode = p.normalization
    elif p.HasField("normalize"):
        mode = LossParameter.VALID if p.normalize else LossParameter.BATCH_SIZE
    total = (entries * valid).sum()
    if mode == LossParameter.VALID:
        return total / valid.sum().clamp(min=1)
    return total / (
        entries.numel() if mode == LossParameter.FULL else outer if mode == LossParameter.BATCH_SIZE else 1
    )

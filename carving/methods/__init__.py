"""Ways to treat the labels that nobody gave. All are pure functions on arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from carving.arrays import Floats, Labels, Workspace
from carving.methods import algorithm1
from carving.methods.targets import class_indices, hard_targets, smoothed_targets, soft_targets


@dataclass(frozen=True)
class Loss:
    layer_type: str
    score_type: str  # the layer that turns the same logits into scores
    targets: Callable[[Labels], Floats]  # given labels -> what the loss layer reads
    function: str | None = None  # its name in losses.py, if Caffe has no such layer

    def entries(self, logits: Any, targets: Any, progress: float) -> Any:
        assert self.function
        losses = import_module("carving.methods.losses")  # only now, since it needs PyTorch
        return getattr(losses, self.function)(logits, targets > 0.5, progress)


SIGMOID = Loss("SigmoidCrossEntropyLoss", "Sigmoid", soft_targets)
SOFTMAX = Loss("SoftmaxWithLoss", "Softmax", class_indices)


@dataclass(frozen=True)
class Method:
    loss: Loss
    # (responses, given labels, gamma, where to compute) -> the next stage's targets; None keeps the first
    relabel: Callable[[Floats, Labels, float, Workspace], Floats] | None = None
    uses_algorithm_1: bool = False  # it reads conv layers only, and heeds gamma
    needs_truth: bool = False


def _torch_only(function: str, layer_type: str) -> Method:
    """The layer type is its own, so that stock Caffe refuses the net and does not train on another loss."""
    return Method(Loss(layer_type, SIGMOID.score_type, hard_targets, function))


METHODS = {
    "carve": Method(SIGMOID, algorithm1.pseudo_labels, uses_algorithm_1=True),
    "sigmoid": Method(SIGMOID),
    "softmax": Method(SOFTMAX),
    "control": Method(SIGMOID, algorithm1.flattened, uses_algorithm_1=True),
    "all-labels": Method(SIGMOID, needs_truth=True),
    "an": Method(Loss(SIGMOID.layer_type, SIGMOID.score_type, hard_targets)),
    "an-ls": Method(Loss(SIGMOID.layer_type, SIGMOID.score_type, smoothed_targets)),
    "wan": _torch_only("wan", "WANLoss"),
    "em": _torch_only("em", "EMLoss"),
    "ll-r": _torch_only("ll_r", "LLRLoss"),
    "ll-ct": _torch_only("ll_ct", "LLCtLoss"),
    "hill": _torch_only("hill", "HillLoss"),
    "gr": _torch_only("gr", "GRLoss"),
}

"""Ways to treat the labels that nobody gave. All are pure functions on arrays."""

from collections.abc import Callable
from dataclasses import dataclass

from carving.arrays import Floats, Labels, Workspace
from carving.methods.algorithm1 import pseudo_labels
from carving.methods.targets import class_indices, soft_targets


@dataclass(frozen=True)
class Loss:
    layer_type: str  # Caffe's loss layer
    score_type: str  # the layer that turns the same logits into scores
    targets: Callable[[Labels], Floats]  # given labels -> what the loss layer reads


SIGMOID = Loss("SigmoidCrossEntropyLoss", "Sigmoid", soft_targets)
SOFTMAX = Loss("SoftmaxWithLoss", "Softmax", class_indices)


@dataclass(frozen=True)
class Method:
    loss: Loss
    # (conv responses, given labels, gamma, where to compute) -> the next targets; None keeps the first
    relabel: Callable[[Floats, Labels, float, Workspace], Floats] | None = None


METHODS = {
    "carve": Method(SIGMOID, relabel=pseudo_labels),
    "sigmoid": Method(SIGMOID),
    "softmax": Method(SOFTMAX),
}

"""Ways to treat the labels that nobody gave. All are pure functions on arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from carving.arrays import HOST, Floats, Workspace
from carving.labels import Labels
from carving.methods import algorithm1, cross_carving
from carving.methods.targets import (
    PRESENT,
    class_indices,
    hard_targets,
    smoothed_targets,
    soft_targets,
    three_valued_targets,
    with_known,
)
from carving.methods.teacher import Teacher, View


@dataclass(frozen=True)
class Loss:
    layer_type: str
    score_type: str  # the layer that turns the same logits into scores
    targets: Callable[[Labels], Floats]  # given labels -> what the loss layer reads
    function: str | Callable[..., Any] | None = None  # or its name in losses.py, if Caffe has no such layer

    def entries(self, logits: Any, targets: Any, progress: float) -> Any:
        assert self.function
        losses = import_module("carving.methods.losses")  # only now, since it needs PyTorch
        formula = getattr(losses, self.function) if isinstance(self.function, str) else self.function
        return losses.costs(formula, logits, targets, progress)


OWN_LOSS = "OwnLoss"  # the layer type of a loss from the user's file
SIGMOID = Loss("SigmoidCrossEntropyLoss", "Sigmoid", soft_targets)
SOFTMAX = Loss("SoftmaxWithLoss", "Softmax", class_indices)


@dataclass(frozen=True)
class Evidence:
    """What a rule has to go by, between two stages."""

    responses: Floats  # (rows, maps)
    given: Labels
    second_opinion: Callable[[], list[View]] = list  # other features of the same rows
    gamma: float = algorithm1.GAMMA
    workspace: Workspace = HOST
    stored: Labels | None = None  # `given` without the answers, if there are any
    names: cross_carving.NameOpinions | None = None
    taught: Teacher | None = None  # if there is one already, for these responses

    def teacher(self) -> Teacher:
        return self.taught or Teacher(
            [lambda rows: self.responses[rows], *self.second_opinion()], self.stored or self.given
        )

    def chances(self) -> cross_carving.Chances:
        return cross_carving.chances(self.teacher(), self.given, self.stored or self.given, self.names)


@dataclass(frozen=True)
class Method:
    loss: Loss
    relabel: Callable[[Evidence], Floats] | None = None  # the next stage's targets; None keeps the first ones
    uses_algorithm_1: bool = False  # it needs conv layers, and heeds gamma
    needs_truth: bool = False
    needs_teacher: bool = False


def _by_algorithm_1(rule: Callable[[Floats, Labels, float, Workspace], Floats]) -> Method:
    return Method(SIGMOID, lambda e: rule(e.responses, e.given, e.gamma, e.workspace), uses_algorithm_1=True)


def _torch_only(function: str, layer_type: str) -> Method:
    """The layer type is its own, so that stock Caffe refuses the net and does not train on another loss."""
    return Method(Loss(layer_type, SIGMOID.score_type, three_valued_targets, function))


METHODS = {
    "carve": _by_algorithm_1(algorithm1.pseudo_labels),
    "cross-carve": Method(SIGMOID, lambda e: with_known(PRESENT * e.chances().after, e.given)),
    "sigmoid": Method(SIGMOID),
    "softmax": Method(SOFTMAX),
    "control": _by_algorithm_1(algorithm1.flattened),
    "all-labels": Method(SIGMOID, needs_truth=True),
    "taught": Method(SIGMOID, needs_teacher=True),
    "an": Method(Loss(SIGMOID.layer_type, SIGMOID.score_type, hard_targets)),
    "an-ls": Method(Loss(SIGMOID.layer_type, SIGMOID.score_type, smoothed_targets)),
    "wan": _torch_only("wan", "WANLoss"),
    "em": _torch_only("em", "EMLoss"),
    "ll-r": _torch_only("ll_r", "LLRLoss"),
    "ll-ct": _torch_only("ll_ct", "LLCtLoss"),
    "hill": _torch_only("hill", "HillLoss"),
    "gr": _torch_only("gr", "GRLoss"),
}

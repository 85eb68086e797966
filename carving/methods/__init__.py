"""Ways to treat the labels that nobody gave. All are pure functions on arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from carving.arrays import HOST, Floats, Mask, Workspace
from carving.groups import NO_GROUPS, Groups
from carving.labels import Labels
from carving.methods import algorithm1, cross_carving
from carving.methods.learnt import shown_by_name, unlearnt
from carving.methods.leave_one_out import LeaveOneOut, View
from carving.methods.targets import (
    PRESENT,
    class_indices,
    hard_targets,
    smoothed_targets,
    soft_targets,
    three_valued_targets,
    with_known,
)
from carving.methods.witnesses import NameOpinions

FEWEST_UNLABELLED = 20  # photos, to learn from where they lie
SEEN_BY_A_PERSON = 3  # yeses among the answers, which show that pictures can have an attribute


@dataclass(frozen=True)
class Loss:
    layer_type: str
    score_type: str  # the layer that turns the same logits into scores
    targets: Callable[[Labels], Floats]  # given labels -> what the loss layer reads
    function: str | Callable[..., Any] | None = None  # or its name in losses.py, if Caffe has no such layer

    def entries(self, logits: Any, targets: Any, progress: float) -> Any:
        assert self.function
        losses = _losses()
        formula = getattr(losses, self.function) if isinstance(self.function, str) else self.function
        return losses.costs(formula, logits, targets, progress)

    def with_gradient(self, logits: Floats, targets: Floats, progress: float) -> tuple[Floats, Floats]:
        """`entries` for arrays, and the gradient of their sum."""
        found: tuple[Floats, Floats] = _losses().with_gradient(self.entries, logits, targets, progress)
        return found


def _losses() -> ModuleType:
    """Only when one is used, since they need PyTorch."""
    return import_module("carving.methods.losses")


OWN_LOSS = "OwnLoss"  # the layer type of a loss from the user's file
SIGMOID = Loss("SigmoidCrossEntropyLoss", "Sigmoid", soft_targets)
SOFTMAX = Loss("SoftmaxWithLoss", "Softmax", class_indices)


@dataclass(frozen=True)
class Evidence:
    """What a rule has to go by."""

    responses: Floats  # (rows, maps), or a backbone's features
    given: Labels
    second_opinion: Callable[[], list[View]] = list  # other features of the same rows
    gamma: float = algorithm1.GAMMA
    workspace: Workspace = HOST
    stored: Labels | None = None  # `given` without the answers, if there are any
    names: NameOpinions | None = None
    groups: Groups = NO_GROUPS
    recipe: cross_carving.Recipe = cross_carving.FOR_A_NET

    @property
    def _unanswered(self) -> Labels:
        return self.stored or self.given

    @cached_property
    def predicted(self) -> cross_carving.Predicted:
        views, stored = [lambda rows: self.responses[rows], *self.second_opinion()], self._unanswered
        has_unlabelled = stored.unknown.all(axis=1).sum() >= FEWEST_UNLABELLED
        everything = LeaveOneOut(views, stored, every_row=True) if has_unlabelled else None
        return cross_carving.Predicted.of(LeaveOneOut(views, stored), everything, stored)

    @cached_property
    def _by_name(self) -> Mask:
        stored = self._unanswered
        return shown_by_name(self.names, stored.yes) if self.names else np.zeros(len(stored.names), bool)

    @cached_property
    def chances(self) -> cross_carving.Chances:
        stored = self._unanswered
        return cross_carving.chances(
            self.predicted, self.given, stored, self.recipe, self.groups, self.names, self._by_name
        )

    def unlearnt(self, shares: Floats) -> Mask:
        """The attributes that neither held-out rows, nor their names, nor a person's answers speak for.
        `shares` are how many of the images have each."""
        stored = self._unanswered
        rows, yes = self.predicted.labelled.taught, self.groups.settled(self.given).yes
        scores = [
            self.predicted.held_out[rows],
            *([self.names.contrasts[rows]] if self.names else []),
        ]
        is_seen = (self.given.yes & ~stored.yes).sum(axis=0) >= SEEN_BY_A_PERSON
        fails = unlearnt(scores, stored.yes[rows], shares) & ~is_seen & ~self.groups.required
        return np.asarray(fails | ~(yes.any(axis=0) | self._by_name))

    def with_answers(self, given: Labels, groups: Groups) -> "Evidence":
        """It keeps what takes longest, and what no answer changes."""
        answered = replace(self, given=given, stored=self._unanswered, groups=groups)
        vars(answered)["predicted"] = self.predicted
        return answered


@dataclass(frozen=True)
class Method:
    loss: Loss
    relabel: Callable[[Evidence], Floats] | None = None  # each label's chance; None keeps the given labels
    uses_algorithm_1: bool = False  # it needs conv layers, and heeds gamma
    needs_truth: bool = False
    needs_teacher: bool = False
    is_smoothed: bool = False  # its chances are multiplied by the target of a yes
    gives_chances: bool = False  # its targets are chances, and so are the scores of what learns them

    def targets(self, evidence: Evidence, present: float = PRESENT) -> Floats:
        """For the sigmoid loss, where a yes has the target `present`."""
        assert self.relabel
        return with_known(
            self.relabel(evidence) * (present if self.is_smoothed else 1),
            evidence.groups.settled(evidence.given),
            present,
        )


def _by_algorithm_1(rule: Callable[[Floats, Labels, float, Workspace], Floats]) -> Method:
    return Method(SIGMOID, lambda e: rule(e.responses, e.given, e.gamma, e.workspace), uses_algorithm_1=True)


def _torch_only(function: str, layer_type: str) -> Method:
    """The layer type is its own, so that stock Caffe refuses the net and does not train on another loss."""
    return Method(Loss(layer_type, SIGMOID.score_type, three_valued_targets, function))


METHODS = {
    "carve": _by_algorithm_1(algorithm1.pseudo_labels),
    "cross-carve": Method(
        SIGMOID, lambda evidence: evidence.chances.after, is_smoothed=True, gives_chances=True
    ),
    "sigmoid": Method(SIGMOID),
    "softmax": Method(SOFTMAX),
    "control": _by_algorithm_1(algorithm1.flattened),
    "all-labels": Method(SIGMOID, needs_truth=True, gives_chances=True),
    "taught": Method(SIGMOID, needs_teacher=True, gives_chances=True),
    "an": Method(Loss(SIGMOID.layer_type, SIGMOID.score_type, hard_targets)),
    "an-ls": Method(Loss(SIGMOID.layer_type, SIGMOID.score_type, smoothed_targets)),
    "wan": _torch_only("wan", "WANLoss"),
    "em": _torch_only("em", "EMLoss"),
    "ll-r": _torch_only("ll_r", "LLRLoss"),
    "ll-ct": _torch_only("ll_ct", "LLCtLoss"),
    "hill": _torch_only("hill", "HillLoss"),
    "gr": _torch_only("gr", "GRLoss"),
}

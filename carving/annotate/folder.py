"""An annotator folder, as `carve annotate train` writes it. docs/annotate.md describes the files.

annotator.json is written last, so a folder that has it is whole.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from carving.annotate.concepts import Concept
from carving.annotate.regression import all_logits
from carving.annotate.rules import Normalisation, Rule
from carving.arrays import Floats
from carving.backbones.base import Backbone
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.files import read_arrays, write_arrays
from carving.folders import ANNOTATOR
from carving.labels import Labels
from carving.models.decide import NEVER, Decider, Outputs
from carving.models.feature_tagger import FeatureTagger
from carving.models.folder import ModelFolder
from carving.models.head import Head
from carving.models.tagger import Tagger

REGRESSION = "regression.h5"
DEVELOPMENT, TEST = "development", "test"  # NAME.h5 holds the logits and truth of that set, for the report


@dataclass(frozen=True)
class Inputs:
    """All that the result depends on. Digests stand for what is large."""

    training_images: str
    training_labels: str
    development_set: str | None
    backbone: str
    decay: float
    normalisation: Normalisation
    rule: str  # the one that `carve predict` uses
    other_images: str | None = None  # with no concept; only without a development set, and not in 0.2.0


@dataclass(frozen=True)
class AnnotatorRecord:
    format_version: int
    version: str  # of deep-carving
    concepts: list[Concept]
    backbone: str
    blocks: list[int]
    inputs: Inputs
    images: int  # trained on
    dropped: int  # for a text that mentions no concept
    mentions: list[int]  # the training images of each concept
    rules: dict[str, Rule]
    checksums: dict[str, int] = field(default_factory=dict)
    others: int = 0  # images with no concept that it also learnt from


@dataclass(frozen=True)
class Scored:
    """Samples whose truth is known, as the regression saw them."""

    logits: Floats
    truth: Labels


@dataclass
class AnnotatorFolder(ModelFolder):
    path: Path
    record: AnnotatorRecord

    @classmethod
    def open(cls, path: Path) -> Self:
        record = ANNOTATOR.read(path, AnnotatorRecord)
        widths = {len(record.mentions), *(len(rule.thresholds) for rule in record.rules.values())}
        if widths != {len(record.concepts)} or record.inputs.rule not in record.rules:
            raise CarveError(
                f"{path / ANNOTATOR.manifest} is damaged: its rules do not fit its concepts. Restore it."
            )
        return cls(path, record)

    @property
    def names(self) -> list[str]:
        return [concept.name for concept in self.record.concepts]

    def rule(self, name: str | None = None) -> Rule:
        if name and name not in self.record.rules:
            raise CarveError(
                f"{self.path} has no rule {name}, which needs a development set. Train with --dev."
            )
        return self.record.rules[name or self.record.inputs.rule]

    @property
    def silent(self) -> list[str]:
        """The concepts that it has not learnt, and never tags."""
        return [name for name, cut in zip(self.names, self.rule().thresholds, strict=True) if cut >= NEVER]

    @property
    def checksums(self) -> Mapping[str, int]:
        return self.record.checksums

    def regression(self) -> Head:
        self.verify(REGRESSION)
        head = Head.read(self.path / REGRESSION, self.record.blocks)
        if head.weights.bias.shape != (len(self.names),):
            raise CarveError(f"{self.path / REGRESSION} is from another annotator. Restore it from a copy.")
        return head

    def tagger(self, engine: Engine, rule: str | None = None) -> Tagger:
        return _Annotator(self.names, self.rule(rule), self.backbone(engine), self.regression())

    def scored(self, name: str) -> Scored | None:
        if not (path := self.path / f"{name}.h5").is_file():
            return None
        logits, *truth = _read_arrays(path, dict.fromkeys(("logits", "present", "judged"), len(self.names)))
        return Scored(logits, Labels.of(self.names, *truth))


class _Annotator(FeatureTagger):
    keeps_aspect = True

    def __init__(self, names: list[str], rule: Rule, backbone: Backbone, head: Head) -> None:
        self.attributes, self.backbone, self._head, self._scaling = names, backbone, head, rule.scaling
        self.image_size, self.decider = (backbone.size, backbone.size), Decider.of(names, rule.thresholds)

    def from_features(self, features: Floats) -> Outputs:
        return Outputs(self._scaling(all_logits(self._head, [features])))

    def strengths(self, features: Floats) -> Floats:
        return all_logits(self._head, [features])


def write_scored(folder: Path, name: str, scored: Scored) -> None:
    write_arrays(
        folder / f"{name}.h5", logits=scored.logits, present=scored.truth.yes, judged=scored.truth.known
    )


def _read_arrays(path: Path, last_axes: Mapping[str, int]) -> list[np.ndarray]:
    arrays = read_arrays(path, *last_axes)
    if any(arrays[name].shape[-1:] != (length,) for name, length in last_axes.items()):
        raise CarveError(f"{path} is from another annotator. Restore it from a copy.")
    return [arrays[name] for name in last_axes]

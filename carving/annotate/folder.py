"""An annotator folder, as `carve annotate train` writes it. docs/annotate.md describes the files.

annotator.json is written last, so a folder that has it is whole.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from carving.annotate.concepts import Concept
from carving.annotate.regression import NamedRegression, Normaliser, Regression
from carving.annotate.rules import Normalisation, Rule
from carving.arrays import Floats
from carving.backbones import load_backbone
from carving.backbones.base import Backbone, NamedBackbone
from carving.data.folder import PICTURES
from carving.data.pictures import Pictures, load_pictures
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.files import read_arrays, write_arrays
from carving.folders import ANNOTATOR, verify
from carving.labels import Labels
from carving.models.feature_head import FeatureTagger
from carving.models.named_head import NamedHead
from carving.models.tagger import Tagger

BACKBONE = "backbone"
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


@dataclass(frozen=True)
class Scored:
    """Samples whose truth is known, as the regression saw them."""

    logits: Floats
    truth: Labels


@dataclass(frozen=True)
class AnnotatorFolder:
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

    def _verify(self, part: str) -> None:
        verify(self.path, self.record.checksums, part, "train into another --out")

    def trained_pictures(self) -> Pictures | None:
        """An annotator of format 1 has no record of them."""
        self._verify(PICTURES)
        return load_pictures(self.path / PICTURES)["train"] if self.record.checksums else None

    def backbone(self, engine: Engine) -> Backbone:
        self._verify(BACKBONE)
        return load_backbone(self.path / BACKBONE, engine)

    def regression(self, backbone: Backbone) -> Regression | NamedRegression:
        self._verify(REGRESSION)
        if isinstance(backbone, NamedBackbone):
            return NamedRegression(backbone, NamedHead.read(self.path / REGRESSION))
        width, concepts = sum(self.record.blocks), len(self.names)
        mean, weights, bias = _read_arrays(
            self.path / REGRESSION, {"mean": width, "weights": concepts, "bias": concepts}
        )
        return Regression(Normaliser(mean, self.record.blocks), weights, bias)

    def tagger(self, engine: Engine, rule: str | None = None) -> Tagger:
        chosen, backbone = self.rule(rule), self.backbone(engine)
        regression = self.regression(backbone)
        return FeatureTagger(
            backbone,
            lambda batches: (chosen.scaling(regression.logits(batch)) for batch in batches),
            self.names,
            (backbone.size, backbone.size),
            chosen.thresholds,
            keeps_aspect=True,
        )

    def scored(self, name: str) -> Scored | None:
        if not (path := self.path / f"{name}.h5").is_file():
            return None
        logits, *truth = _read_arrays(path, dict.fromkeys(("logits", "present", "judged"), len(self.names)))
        return Scored(logits, Labels.of(self.names, *truth))


def write_regression(folder: Path, regression: Regression | NamedRegression) -> None:
    if isinstance(regression, NamedRegression):
        regression.head.write(folder / REGRESSION)
        return
    arrays = {"mean": regression.normalise.mean, "weights": regression.weights, "bias": regression.bias}
    write_arrays(folder / REGRESSION, **arrays)


def write_scored(folder: Path, name: str, scored: Scored) -> None:
    write_arrays(
        folder / f"{name}.h5", logits=scored.logits, present=scored.truth.yes, judged=scored.truth.known
    )


def _read_arrays(path: Path, last_axes: Mapping[str, int]) -> list[np.ndarray]:
    arrays = read_arrays(path, *last_axes)
    if any(arrays[name].shape[-1:] != (length,) for name, length in last_axes.items()):
        raise CarveError(f"{path} is from another annotator. Restore it from a copy.")
    return [arrays[name] for name in last_axes]

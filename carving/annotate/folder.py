"""An annotator folder, as `carve annotate train` writes it. docs/annotate.md describes the files.

annotator.json is written last, so a folder that has it is whole.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from carving.annotate.concepts import Concept
from carving.annotate.measures import Truth
from carving.annotate.regression import Normaliser, Regression
from carving.annotate.thresholds import Normalisation, Rule
from carving.arrays import Floats, Labels, Pixels
from carving.data.images import load_centre_square
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.files import read_manifest, replacing
from carving.models.backbones import Backbone, load_backbone
from carving.models.tagger import Tagger

FORMAT_VERSION = 1
MANIFEST = "annotator.json"
UNFINISHED = ".annotator-unfinished"  # marks the folder as ours until it has its manifest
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


@dataclass(frozen=True)
class Scored:
    """Samples whose truth is known, as the regression saw them."""

    logits: Floats
    truth: Truth


@dataclass
class AnnotatorTagger(Tagger):
    backbone: Backbone
    regression: Regression
    rule: Rule
    attributes: list[str]
    image_size: tuple[int, int]

    def load(self, path: Path) -> Pixels:
        return load_centre_square(path, self.backbone.size)

    def score_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        for features in self.backbone.feature_batches(images):
            yield self.rule.scaling(self.regression.logits(features))

    def decide(self, scores: Floats) -> Labels:
        return self.rule.decide(scores)


@dataclass(frozen=True)
class AnnotatorFolder:
    path: Path
    record: AnnotatorRecord

    @classmethod
    def open(cls, path: Path) -> Self:
        if not (path / MANIFEST).is_file():
            if (path / UNFINISHED).exists():
                raise CarveError(f"{path} is unfinished. Run its `carve annotate train` command again.")
            cause = f"it has no {MANIFEST}" if path.exists() else "it does not exist"
            raise CarveError(f"{path} is not an annotator: {cause}. `carve annotate train` makes one.")
        record = read_manifest(path / MANIFEST, AnnotatorRecord, FORMAT_VERSION)
        widths = {len(record.mentions), *(len(rule.thresholds) for rule in record.rules.values())}
        if widths != {len(record.concepts)} or record.inputs.rule not in record.rules:
            raise CarveError(
                f"{path / MANIFEST} is damaged: its rules do not fit its concepts. Restore it from a copy."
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

    def backbone(self, engine: Engine | None) -> Backbone:
        return load_backbone(self.path / BACKBONE, engine)

    def regression(self) -> Regression:
        width, concepts = sum(self.record.blocks), len(self.names)
        mean, weights, bias = _read_arrays(
            self.path / REGRESSION, {"mean": width, "weights": concepts, "bias": concepts}
        )
        return Regression(Normaliser(mean, self.record.blocks), weights, bias)

    def tagger(self, engine: Engine | None = None, rule: str | None = None) -> AnnotatorTagger:
        chosen, regression, backbone = self.rule(rule), self.regression(), self.backbone(engine)
        return AnnotatorTagger(backbone, regression, chosen, self.names, (backbone.size, backbone.size))

    def scored(self, name: str) -> Scored | None:
        if not (path := self.path / f"{name}.h5").is_file():
            return None
        logits, *truth = _read_arrays(path, dict.fromkeys(("logits", "present", "judged"), len(self.names)))
        return Scored(logits, Truth(*truth))


def write_regression(folder: Path, regression: Regression) -> None:
    arrays = {"mean": regression.normalise.mean, "weights": regression.weights, "bias": regression.bias}
    _write_arrays(folder / REGRESSION, arrays)


def write_scored(folder: Path, name: str, scored: Scored) -> None:
    _write_arrays(folder / f"{name}.h5", {"logits": scored.logits, **vars(scored.truth)})


def _write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as partial, partial.open("w+b") as stream, h5py.File(stream, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, track_times=False)


def _read_arrays(path: Path, last_axes: Mapping[str, int]) -> list[np.ndarray]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            if all(file[name].shape[-1:] == (length,) for name, length in last_axes.items()):
                return [file[name][:] for name in last_axes]
    except (OSError, KeyError):
        pass
    raise CarveError(f"{path} is missing, damaged or from another annotator. Restore it from a copy.")

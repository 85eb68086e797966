"""The labels that a training set probably lacks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.arrays import Floats, Indices
from carving.backbones.base import NamedBackbone
from carving.backbones.features import stored_features
from carving.data.folder import DataFolder
from carving.errors import CarveError
from carving.labels import Labels, columns_of
from carving.methods import Evidence
from carving.methods.cross_carving import NameOpinions
from carving.metrics import Recovery, recovery
from carving.models.named_head import HeadInputs, NamedHead, NamedTagger
from carving.models.names import chances_alone
from carving.models.tagger import Tagger
from carving.training.run import RunFolder


@dataclass(frozen=True)
class Suggestion:
    image: Path
    attribute: str
    score: float
    given: list[str]
    picture: str  # its digest


class Suggestions(list[Suggestion]):
    """Given the truth, also how well the whole ranking finds it, and how well co-occurrence alone does."""

    recovery: Recovery | None = None
    baseline: Recovery | None = None


def missing_label_scores(run: RunFolder, tagger: Tagger, data: DataFolder, rows: int | None = None) -> Floats:
    """(training rows, attributes): each label's chance, and NaN where the picture's label is known. With
    `rows`, only that many of the first, which are a random sample.

    A net has memorised that its training images lack these labels. So the chances are cross-carving's, on the
    features of the run's `tagger`, whatever method trained it.
    """
    scores = evidence_of(run, tagger, data, rows).chances().after
    scores[labels_by_picture(data).known[:rows]] = np.nan
    return scores


def evidence_of(run: RunFolder, tagger: Tagger, data: DataFolder, rows: int | None = None) -> Evidence:
    if data.record.size != run.record.preprocessing.size:
        command, _ = data.command_for_size(run.record.preprocessing.size)
        raise CarveError(f"{data.path} has images of another size than {run.path}'s. Run:\n  {command}")
    train, names = data.split("train"), None
    if isinstance(tagger, NamedTagger) and isinstance(tagger.backbone, NamedBackbone):
        vectors = tagger.named.vectors[columns_of(data.attributes, tagger.attributes)]
        inputs = HeadInputs.of(
            stored_features(tagger.backbone, train.images).take(slice(rows)), tagger.backbone, vectors
        )
        head = NamedHead.untrained(tagger.backbone, vectors, inputs)
        features, names = (
            head.features(inputs),
            NameOpinions(head.opinions(inputs), chances_alone(inputs.opinions)),
        )
    else:
        features = tagger.features(train.images, len(train.labels))[:rows]
    stored = data.stored("train").labels[:rows]
    return Evidence(
        features, train.labels[:rows], run.second_opinion(train.images), stored=stored, names=names
    )


def labels_by_picture(data: DataFolder) -> Labels:
    """For each training row, the labels of all the rows that show its picture."""
    train = data.split("train")
    _, picture = np.unique(train.images.digests(), return_inverse=True)
    return train.labels.united(picture)[picture]


def first_rows(data: DataFolder) -> Indices:
    """The first training row of each picture."""
    return np.sort(np.unique(data.split("train").images.digests(), return_index=True)[1])


def suggest(scores: Floats, data: DataFolder, count: int, truth: Labels | None) -> Suggestions:
    """The likeliest first, each picture and attribute once."""
    once, given, digests = first_rows(data), labels_by_picture(data), data.split("train").images.digests()
    flat = scores[once].ravel()
    best = np.argsort(-flat, kind="stable")[: min(count, np.isfinite(flat).sum())]  # NaN sorts last
    rows, columns = once[best // len(given.names)], best % len(given.names)
    found = Suggestions(
        Suggestion(image, given.names[column], float(scores[row, column]), given.names_in(row), digests[row])
        for image, row, column in zip(data.checked_sources("train", rows), rows, columns, strict=True)
    )
    if truth is not None:
        found.recovery = recovery(scores, given, truth)
        found.baseline = recovery(_co_occurrence(given, truth), given, truth)
        if not found.recovery:
            raise CarveError("--truth has no label beyond the given ones, so there is nothing to find.")
    return found


def _co_occurrence(given: Labels, truth: Labels) -> Floats:
    """A baseline that sees no image: each attribute's true rate among the rows with the same given label."""
    labels = given.yes.astype(np.float32)
    rates = labels.T @ truth.yes / np.maximum(labels.sum(axis=0), 1)[:, None]
    scores: Floats = labels @ rates / np.maximum(labels.sum(axis=1, keepdims=True), 1)
    return scores

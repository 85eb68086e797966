"""Scoring a tagger on held-out images, and reading those that set its thresholds."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from carving.arrays import Floats, Mask
from carving.backbones.features import file_features
from carving.data.folder import DataFolder
from carving.data.images import Unreadable
from carving.data.labelled import LabelledImages
from carving.data.originals import files_showing
from carving.data.pictures import Pictures
from carving.data.sources import read_complete
from carving.data.tables.reading import Reading
from carving.errors import CarveError, some_of
from carving.labels import Labels, columns_of
from carving.metrics import Scores, resampled, resampled_ranks, rows_with_noes, score
from carving.models.decide import NEVER, Outputs
from carving.models.folder import TRAINED_ON, Seen, not_among
from carving.models.tagger import Tagger

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation(Scores):
    split: str
    epoch: int | None  # of a run's snapshot
    trained_on: int  # images that are left out for that reason


@dataclass(frozen=True)
class Judged:
    """A split's rows, with a tagger's scores for the data's attributes."""

    labels: Labels  # unknown in the rows that were trained on
    scores: Floats
    tags: Mask | None
    rows: Mask  # those that precision at K, mAP and F1 are taken on
    metrics: Scores
    trained_on: int

    def resampled(self, counts: Floats) -> Floats:
        """(2, resamples): the headline measures, when image i occurs counts[resample, i] times."""
        if self.metrics.yeses_alone:
            return resampled_ranks(self.scores, self.labels, counts)
        return resampled(self.scores[self.rows], self.labels[self.rows], counts[:, self.rows])


def split_to_score(data: DataFolder, chosen: str | None) -> str:
    if chosen or "test" in data.record.splits:
        return chosen or "test"
    log.warning(
        "%s has no test split, so these are val scores: val also sets a run's snapshot and thresholds. "
        "For a fair score, prepare the data with --test.",
        data.path,
    )
    return "val"


def _judged(outputs: Outputs, labels: Labels, split: str, tags: Mask | None, trained_on: int = 0) -> Judged:
    """Test labels are judged as they stand. Those of train and val may be yeses alone."""
    rows = np.ones(len(labels), bool) if split == "test" else rows_with_noes(labels)
    return Judged(labels, outputs.scores, tags, rows, score(outputs.scores, labels, tags, rows), trained_on)


def judge_frequencies(data: DataFolder, split: str, labels: Labels | None = None) -> Judged:
    """The baseline that never looks at an image: each attribute scores its share of the training labels."""
    labels = labels or data.split(split).labels
    scores = np.broadcast_to(data.stored("train").labels.yes.mean(axis=0), labels.cells.shape)
    return _judged(Outputs(scores), labels, split, None)


def judge(tagger: Tagger, data: DataFolder, split: str, seen: Seen) -> Judged:
    return Judge(data, split, seen)(tagger)


class Judge:
    """For any number of taggers that were trained on the same pictures."""

    def __init__(self, data: DataFolder, split: str, seen: Seen) -> None:
        self._data, self._split = data, split
        labels, record = data.split(split).labels, data.record
        fresh = np.ones(len(labels), bool)
        if "train" in seen and split != "train" and not record.keeps_overlap:
            pictures, near = data.images(split).pictures, not record.keeps_near_copies
            fresh = not_among(pictures, seen["train"], TRAINED_ON, f"{split} image", near)
        if not fresh.any():
            raise CarveError(
                f"The model was trained on every {split} image of {data.path}. Score it on others."
            )
        self._labels, self._trained_on = (
            Labels(labels.names, labels.cells * fresh[:, None]),
            int((~fresh).sum()),
        )

    def __call__(self, tagger: Tagger) -> Judged:
        """Attributes are matched by name. Those that the data does not have are left out of the ranking."""
        data, labels = self._data, self._labels
        columns = columns_of(data.attributes, tagger.attributes)
        if unknown := list(compress(data.attributes, columns < 0)):
            raise CarveError(
                f"{data.path} has attributes that this model does not: {some_of(unknown)}. "
                f"Prepare it with only the model's: {some_of(tagger.attributes)}."
            )
        outputs = _as_predict_scores_them(tagger, data, self._split)
        tags = tagger.decide(outputs)
        tags = None if tags is None else tags[:, columns]
        judged = _judged(outputs.columns(columns), labels, self._split, tags, self._trained_on)
        if not tagger.decider:
            return judged
        thresholds = np.take(list(tagger.decider.thresholds.values()), columns)
        attributes = [
            replace(one, never_tagged=bool(threshold >= NEVER))
            for one, threshold in zip(judged.metrics.attributes, thresholds, strict=True)
        ]
        return replace(judged, metrics=replace(judged.metrics, attributes=attributes))


def overlap_notices(data: DataFolder, split: str) -> list[str]:
    """For data that reuses images on purpose, as the paper's SUN protocol does."""
    if not data.record.keeps_overlap or split == "train":
        return []
    train, near = data.images("train").pictures, not data.record.keeps_near_copies
    if not (shared := data.images(split).pictures.find_in(train, near) >= 0).any():
        return []
    return [
        f"{shared.sum():,} of the {len(shared):,} {split} images are also training images, as this data's "
        "protocol has it. They are scored too, so these figures do not show how a net does on new images."
    ]


def _as_predict_scores_them(tagger: Tagger, data: DataFolder, split: str) -> Outputs:
    """From the stored pixels if they are the ones that the tagger would load, and else from the files."""
    images = data.images(split)
    if tagger.image_size == (data.record.size,) * 2 and not tagger.keeps_aspect:
        return tagger.outputs(images, len(images))
    files = files_showing(data, split, range(len(images)), needed=True)
    _, features = file_features(tagger.kept(), files, tagger.load, unreadable := Unreadable())
    unreadable.refuse()
    return Outputs.joined(map(tagger.from_features, features), len(tagger.attributes))


def images_to_tune_on(
    tagger: Tagger, source: Path, reading: Reading, seen: Seen, renamed: Mapping[str, str]
) -> tuple[LabelledImages, Pictures]:
    """The fully labelled images of a source, less those of train and test."""
    groups = tagger.decider.groups.listed if tagger.decider else ()
    found, pictures, unreadable = read_complete(
        source, tagger.attributes, tagger.image_size[0], reading, renamed, groups
    )
    unreadable.refuse()
    usable = np.ones(len(found), bool)
    for split, harm in (("train", "whose scores are memorised"), ("test", "which must steer nothing")):
        if split in seen:
            usable &= not_among(pictures, seen[split], f"for being {split} images, {harm}", "image")
            if not usable.any():
                raise CarveError(
                    f"{source} has {split} images, {harm}, and no others. Use val images, or new ones."
                )
    found = found.take(np.flatnonzero(usable))
    if not found.labels.yes.any():
        raise CarveError(f"{source} has no labels. Give each image all the attributes that it has.")
    return found, pictures[usable]

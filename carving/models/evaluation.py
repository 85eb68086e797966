"""Scoring a tagger on one split of a data folder."""

import logging
from dataclasses import dataclass

import numpy as np

from carving.data.examples import name_key
from carving.data.folder import DataFolder
from carving.errors import CarveError
from carving.metrics import Scores, score
from carving.models.tagger import Tagger

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation(Scores):
    split: str
    epoch: int | None  # of a run's snapshot


def split_to_score(data: DataFolder, chosen: str | None) -> str:
    if chosen or "test" in data.record.splits:
        return chosen or "test"
    log.warning(
        "%s has no test split, so these are val scores: val chooses a run's snapshot, and its labels may "
        "be incomplete. For a fair score, prepare the data with --test.",
        data.path,
    )
    return "val"


def evaluate_frequencies(data: DataFolder, split_name: str) -> Scores:
    """The baseline that never looks at an image: each attribute scores its share of the training labels."""
    truth = data.split(split_name).labels
    frequencies = np.broadcast_to(data.split("train").labels.mean(axis=0), truth.shape)
    return score(frequencies, truth, data.record.attributes)


def evaluate(tagger: Tagger, data: DataFolder, split_name: str) -> Scores:
    """Attributes are matched by name. Those that the data set does not label are left out of the ranking."""
    size = data.record.size
    if (size, size) != tagger.image_size:
        command, _ = data.command_for_size(tagger.image_size[0])
        raise CarveError(
            f"{data.path} holds {size}-pixel images, but this model takes {tagger.image_size[0]}. "
            f"Prepare them again:\n  {command}"
        )
    column = {name_key(name): index for index, name in enumerate(tagger.attributes)}
    if unknown := [name for name in data.record.attributes if name_key(name) not in column]:
        raise CarveError(
            f"{data.path} has attributes that this model does not: {', '.join(unknown)}. "
            f"Prepare it with only the model's: {', '.join(tagger.attributes)}."
        )
    split = data.split(split_name)
    scores = tagger.scores(split.images, len(split.labels))
    columns = [column[name_key(name)] for name in data.record.attributes]
    decisions = tagger.decide(scores)
    return score(
        scores[:, columns],
        split.labels,
        data.record.attributes,
        None if decisions is None else decisions[:, columns],
    )

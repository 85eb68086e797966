"""The photos that best match a phrase or an attribute."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.backbones.base import NamedBackbone
from carving.data.images import UnreadableImageError
from carving.errors import CarveError, some_of
from carving.labels import MAX_ATTRIBUTES, columns_of, tidy
from carving.models.names_alone import UntrainedTagger
from carving.models.tagger import Tagger

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Matches:
    best: dict[str, dict[Path, float]]  # for each name, its photos with their scores, best first
    searched: int  # photos
    unreadable: list[UnreadableImageError]


def parse_phrases(names: str | Sequence[str]) -> list[str]:
    """A string has them between semicolons. Commas and colons are part of a phrase."""
    entries = names.split(";") if isinstance(names, str) else names
    phrases = list(dict.fromkeys(filter(None, map(tidy, entries))))
    if not 0 < len(phrases) <= MAX_ATTRIBUTES:
        raise CarveError(
            f"--names has {len(phrases)} phrases. Give 1 to {MAX_ATTRIBUTES}, between semicolons."
        )
    return phrases


def best_matches(tagger: Tagger, names: Sequence[str], paths: Sequence[Path], top: int) -> Matches:
    """A name that is no attribute of the tagger is a phrase for its backbone to read."""
    columns = columns_of(names, tagger.attributes)
    phrases = [name for name, column in zip(names, columns, strict=True) if column < 0]
    if phrases and len(phrases) < len(names):
        log.info("These are no attributes of the model, so they score as phrases: %s.", some_of(phrases))
    scorers = [tagger, _reader(tagger, phrases)] if phrases else [tagger]
    columns[columns < 0] = len(tagger.attributes) + np.arange(len(phrases))
    # (at most `top`, names): the best so far, and their positions. Of equal ones, the earlier stays ahead.
    scores, rows = np.empty((0, len(names)), np.float32), np.empty((0, len(names)), np.intp)
    waiting, searched, unreadable = list[int](), 0, list[UnreadableImageError]()
    for part in tagger.file_parts(paths, "Searching"):
        searched += len(part.read)
        unreadable += part.errors.values()
        waiting += part.read
        for block in part.features:
            found = np.hstack([scorer.strengths(block) for scorer in scorers])[:, columns]
            places, waiting = np.array(waiting[: len(block)])[:, None], waiting[len(block) :]
            scores, rows = np.vstack([scores, found]), np.vstack([rows, np.broadcast_to(places, found.shape)])
            order = np.argsort(-scores, axis=0, kind="stable")[:top]
            scores, rows = np.take_along_axis(scores, order, 0), np.take_along_axis(rows, order, 0)
    best = {
        name: {paths[row]: float(score) for row, score in zip(own, values, strict=True) if score > -np.inf}
        for name, own, values in zip(names, rows.T, scores.T, strict=True)
    }
    return Matches(best, searched, unreadable)


def _reader(tagger: Tagger, phrases: Sequence[str]) -> Tagger:
    if not isinstance(backbone := tagger.kept(), NamedBackbone):
        raise CarveError(
            f"The model has no {phrases[0][:80]!r}, and its net does not read phrases. Choose from "
            f"{some_of(tagger.attributes)}, or leave the model out."
        )
    return UntrainedTagger.of_phrases(backbone, phrases, tagger.image_size[0])

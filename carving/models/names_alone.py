"""A tagger that needs no training: it has only the attributes' names, or a phrase for each."""

import copy
import logging
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from carving.arrays import Floats, Mask
from carving.backbones import knows_names, open_named
from carving.backbones.base import NamedBackbone
from carving.backbones.cache import FeatureCache, Features
from carving.backbones.features import file_features
from carving.data.group_file import read_groups
from carving.data.images import Unreadable
from carving.data.known_files import KnownFiles, Loader
from carving.errors import CarveError, counted
from carving.files import short_digest
from carving.groups import Group, Groups
from carving.labels import MAX_ATTRIBUTES, columns_of
from carving.models.decide import Decider, Outputs
from carving.models.feature_tagger import FeatureTagger
from carving.models.name_chances import Company, Wording, chances
from carving.models.names import ALONE_WEIGHTS, embeddings_in, name_vectors, opinions_of, parse_names
from carving.models.tagger import Predictions

log = logging.getLogger(__name__)

BLANK_COSINE = 0.995  # with a black or white frame, which is most like `night` or `snow` and shows neither
STORED_SIZE = 256  # as a data folder has them, so that both see the same pixels
COMPANY = 256  # photos, at most
USUAL_NET, OTHER_NET = "siglip2-base", "fast"  # the first has the features of `best`
LOOKED_UP = 64  # photos, to tell which of the two has the features already
FROM_NAMES_ALONE = (
    "These tags come from the names alone, and are less sure than a trained tagger's: of everyday objects "
    "about a third are wrong and a third are missed, of attributes about half, and a specialist's terms "
    "may mean nothing to the model. `carve train --net best` does far better from one label per image."
)


@dataclass(frozen=True)
class Names:
    """A model that needs no training. Each entry is `name`, or `name: a phrase that describes it`."""

    names: str | Sequence[str] = ()  # a string has them between semicolons
    net: str | None = None  # by default `USUAL_NET`, unless `for_photos` finds the features of the other
    groups: str | Path | None = None  # a file as for `prep`; values that `names` lacks come after those

    def for_photos(self, paths: Sequence[Path]) -> Self:
        """With the net that has more of their features in the cache, unless one was chosen."""
        if self.net or not paths:
            return self
        usual, other = map(open_named, (USUAL_NET, OTHER_NET))
        if other.identity == usual.identity or FeatureCache(other).is_empty:  # on a card, they are one
            return self
        digests = _digests(in_sample_order(paths)[:LOOKED_UP])
        by_usual, by_other = (
            len(digests) - len(FeatureCache(one).missing(digests)) for one in (usual, other)
        )
        net = OTHER_NET if by_other > by_usual else USUAL_NET
        log.info(
            "Using --net %s. Of %s looked up, the cache has %d from %s and %d from %s.",
            *(net, counted(len(digests), "photo"), by_usual, USUAL_NET, by_other, OTHER_NET),
        )
        return replace(self, net=net)

    def backbone(self) -> NamedBackbone:
        if not knows_names(net := self.net or USUAL_NET):
            raise CarveError(f"{net} is no net that reads names. Choose {USUAL_NET} or {OTHER_NET}.")
        return open_named(net)

    def tagger(self) -> "UntrainedTagger":
        groups = [] if self.groups is None else read_groups(Path(self.groups))
        entries = self.names.split(";") if isinstance(self.names, str) else self.names
        if isinstance(self.names, str) and "," in self.names and not {";", ":"} & set(self.names):
            raise CarveError(
                "--names has commas, and no semicolon. For several names, write "
                f"{self.names.replace(',', ';')[:80]!r}. "
                "For one name with a comma, end it with a semicolon."
            )
        phrases = parse_names(entries, "--names") if any(map(str.strip, entries)) or not groups else {}
        values = [value for group in groups for value in group.values]
        columns = columns_of(values, list(phrases))
        phrases |= {value: "" for value, column in zip(values, columns, strict=True) if column < 0}
        if len(phrases) > MAX_ATTRIBUTES:
            raise CarveError(f"{self.groups} makes it {len(phrases)} names. The limit is {MAX_ATTRIBUTES}.")
        backbone = self.backbone()
        log.info("%s", FROM_NAMES_ALONE)
        return UntrainedTagger(backbone, phrases, groups)


def _digests(paths: Sequence[Path]) -> list[str]:
    """Of the pictures in those that can be read, each once."""
    known = KnownFiles(load := Loader(STORED_SIZE, STORED_SIZE))
    digests = known.each(load.digest, paths, Unreadable(), "Reading images")
    return list(set(filter(None, digests)))


class UntrainedTagger(FeatureTagger):
    def __init__(
        self,
        backbone: NamedBackbone,
        phrases: Mapping[str, str],
        groups: Sequence[Group] = (),
        size: int = STORED_SIZE,
    ) -> None:
        self.backbone, self.attributes, self.image_size = backbone, list(phrases), (size, size)
        self._wording, self._company = Wording(phrases, Groups(groups, self.attributes)), Company()
        self.decider = Decider.of(self.attributes, self._wording.thresholds(), self._wording.groups)
        self._vectors = name_vectors(backbone, self._wording.texts, {one: one for one in phrases.values()})
        frames = [np.full((3, size, size), level, np.uint8) for level in (0, 255)]  # as training has them
        self._blanks = embeddings_in(np.concatenate(list(self._batches(frames))), backbone.blocks)[:, 0]

    @classmethod
    def of_phrases(cls, backbone: NamedBackbone, phrases: Sequence[str], size: int = STORED_SIZE) -> Self:
        """Each is read as it stands."""
        return cls(backbone, {phrase: phrase for phrase in phrases}, size=size)

    def from_features(self, features: Floats) -> Outputs:
        likeness, _, shows_something = self._looked_at(features)
        return Outputs(chances(self._wording, likeness, self._company) * shows_something[:, None])

    def strengths(self, features: Floats) -> Floats:
        likeness, _, shows_something = self._looked_at(features)
        return np.where(shows_something[:, None], likeness[:, : len(self.attributes)], -np.inf)

    def among(self, batches: Iterable[Floats]) -> Self:
        """This tagger, in the company of the photos that have these features."""
        found = copy.copy(self)
        if seen := list(map(self._looked_at, batches)):
            likeness, wholes, shows_something = map(np.concatenate, zip(*seen, strict=True))
            found._company = Company.of(self._wording, likeness[shows_something], wholes[shows_something])
        return found

    def predict(self, paths: Sequence[Path]) -> Generator[Predictions[Path], None, None]:
        has_company = self._wording.has_variants and len(paths) > 1
        sample = self._sampled(paths) if has_company else ()  # it stays in the cache until it is scored
        yield from FeatureTagger.predict(self.among(sample), paths)

    def window_directions(self) -> Floats:
        signs = np.where(self._wording.negated, -1, 1)
        return np.asarray(self._vectors[: len(signs)] * signs[:, None], np.float32)

    def _sampled(self, paths: Sequence[Path]) -> Features:
        """The features of a fixed sample, with each picture once. Scoring lists the unreadable files."""
        order = in_sample_order(paths)
        while True:
            read, found = file_features(self.backbone, order[:COMPANY], self.load, Unreadable())
            if len(read) == COMPANY or len(order) <= COMPANY:
                return found.take(np.sort(np.unique(found.digests, return_index=True)[1]))
            order = [order[row] for row in read] + order[COMPANY:]

    def _looked_at(self, features: Floats) -> tuple[Floats, Floats, Mask]:
        """Each photo's likeness to the texts, its embedding, and whether it is more than a blank frame."""
        embeddings = embeddings_in(features, self.backbone.blocks)
        wholes = embeddings[:, 0].copy()  # a view would keep the windows in memory
        shows_something = (wholes @ self._blanks.T < BLANK_COSINE).all(axis=1)
        return opinions_of(embeddings, self._vectors) @ ALONE_WEIGHTS, wholes, np.asarray(shows_something)


def in_sample_order(paths: Iterable[Path]) -> list[Path]:
    """Shuffled by their names, so that the first ones stay the first when the list is reordered or moved."""
    return sorted(paths, key=lambda path: (short_digest(os.fsencode(path.name)), path.absolute()))

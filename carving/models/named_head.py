"""A linear head with the attributes' names inside, which stays silent when no name supports its tags.

A head that was only shown photos with some attribute gives every photo some attribute. So a second head
has nothing but the three opinions, and its logit less the attribute's base rate is the name's *support*. An
image keeps its tags if one of them has enough. How much is enough grows with the support that the given
labels have, so names that mean nothing silence nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import expit, logit, softmax

from carving.arrays import Floats, Indices, Mask, Pixels
from carving.backbones.base import NamedBackbone
from carving.errors import CarveError
from carving.files import read_arrays, write_arrays
from carving.labels import Labels
from carving.methods import SIGMOID, Loss
from carving.models.feature_head import FeatureTagger, Standardiser
from carving.models.names import KINDS, embeddings_in, opinions_of

# needed = share * the given labels' mean - margin
SUPPORT_SHARE, SUPPORT_MARGIN, MOST_SUPPORT = 0.45, 1.0, 1.5
SILENCED = 0.99  # of its threshold: what the best score of a silenced image falls to
MAX_CELLS = 20_000_000  # rows x attributes


@dataclass(frozen=True)
class HeadInputs:
    """What a head sees of some images."""

    x: Floats  # (rows, features): the whole image, the mean window, and any other backbone's features
    opinions: Floats  # (rows, attributes, KINDS)

    @classmethod
    def of(cls, batches: Iterable[Floats], backbone: NamedBackbone, vectors: Floats) -> "HeadInputs":
        parts = []
        for batch in batches:
            embeddings, others = embeddings_in(batch, backbone), batch[:, sum(backbone.blocks[:2]) :]
            x = np.hstack([embeddings[:, 0], embeddings[:, 1:].mean(axis=1), others], dtype=np.float32)
            parts.append((x, opinions_of(embeddings, vectors)))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def __getitem__(self, rows: Indices | Mask) -> "HeadInputs":
        return HeadInputs(self.x[rows], self.opinions[rows])


@dataclass(frozen=True)
class NamedHead:
    """Every field is an array, and is saved under its name."""

    vectors: Floats  # of the names
    mean: Floats  # x is standardised with these two
    scale: Floats
    opinion_mean: Floats  # (attributes, KINDS)
    opinion_scale: Floats
    weights: Floats  # (features, attributes)
    opinion_weights: Floats  # (attributes, 2 KINDS)
    bias: Floats
    support_weights: Floats  # (attributes, KINDS)
    support_bias: Floats  # less the support that is needed

    @classmethod
    def untrained(cls, backbone: NamedBackbone, vectors: Floats, train: HeadInputs) -> "NamedHead":
        """With only the standardisation."""
        attributes, width = vectors.shape
        if train.opinions[:, :, 0].size > MAX_CELLS:
            raise CarveError(
                f"With {attributes} attributes, this net takes {MAX_CELLS // attributes:,} images. Use a "
                "part of them."
            )
        standardiser = Standardiser.fit([train.x], [width, width, *backbone.blocks[2:]])
        mean = train.opinions.mean(axis=0)
        scale = np.asarray(1 / ((train.opinions - mean).std() + 1e-12), np.float32)
        shapes = (
            (train.x.shape[1], attributes),
            (attributes, 2 * KINDS),
            attributes,
            (attributes, KINDS),
            attributes,
        )
        return cls(
            vectors,
            standardiser.mean,
            standardiser.scale,
            mean,
            scale,
            *(np.zeros(shape, np.float32) for shape in shapes),
        )

    @classmethod
    def read(cls, path: Path) -> "NamedHead":
        return cls(**read_arrays(path, *(one.name for one in fields(cls))))

    def write(self, path: Path) -> None:
        write_arrays(path, **vars(self))

    def features(self, inputs: HeadInputs) -> Floats:
        return (inputs.x - self.mean) * self.scale

    def opinions(self, inputs: HeadInputs) -> Floats:
        """(rows, attributes, 2 KINDS): standardised, and then each kind's mean over the names."""
        own = (inputs.opinions - self.opinion_mean) * self.opinion_scale
        return np.concatenate([own, np.broadcast_to(own.mean(axis=1, keepdims=True), own.shape)], axis=2)

    def fitted(
        self, inputs: HeadInputs, targets: Floats, loss: Loss, decay: float | None = None
    ) -> tuple["NamedHead", float]:
        """Also its cost per row."""
        from carving.methods.head import DECAY, fit_head  # it needs PyTorch

        found = fit_head(self.features(inputs), self.opinions(inputs), targets, loss, decay or DECAY)
        return replace(
            self, weights=found.features, opinion_weights=found.opinions, bias=found.bias
        ), found.cost

    def with_support(self, inputs: HeadInputs, given: Labels) -> "NamedHead":
        from carving.methods.head import fit_head

        labelled = given.yes.any(axis=1)
        opinions, yes = np.ascontiguousarray(self.opinions(inputs)[labelled, :, :KINDS]), given.yes[labelled]
        found = fit_head(np.zeros((len(yes), 1), np.float32), opinions, yes.astype(np.float32), SIGMOID)
        bias = found.bias - logit(yes.mean(axis=0).clip(0.25 / len(yes), 1 - 0.25 / len(yes)))
        usual = ((opinions * found.opinions).sum(axis=2) + bias)[yes].mean()
        needed = min(SUPPORT_SHARE * usual - SUPPORT_MARGIN, MOST_SUPPORT)
        return replace(self, support_weights=found.opinions, support_bias=(bias - needed).astype(np.float32))

    def logits(self, inputs: HeadInputs) -> Floats:
        by_name = (self.opinions(inputs) * self.opinion_weights).sum(axis=2)
        return np.asarray(self.features(inputs) @ self.weights + by_name + self.bias)

    def scores(self, inputs: HeadInputs, is_softmax: bool, thresholds: Sequence[float] | None) -> Floats:
        """Without `thresholds`, no image is silenced."""
        logits = self.logits(inputs)
        scores: Floats = (
            softmax(np.pad(logits, ((0, 0), (0, 1))), axis=1)[:, :-1] if is_softmax else expit(logits)
        )
        if thresholds is None:
            return scores
        support = (self.opinions(inputs)[:, :, :KINDS] * self.support_weights).sum(axis=2) + self.support_bias
        excess = scores / np.maximum(thresholds, 1e-12, dtype=np.float32)
        supported = ((excess >= 1) & (support >= 0)).any(axis=1, keepdims=True)
        return scores * np.where(
            supported, 1, np.minimum(1, SILENCED / excess.max(axis=1, keepdims=True).clip(1e-12))
        )


@dataclass
class NamedTagger(FeatureTagger):
    named: NamedHead = field(kw_only=True)
    is_softmax: bool = field(kw_only=True)

    @classmethod
    def of(
        cls,
        backbone: NamedBackbone,
        named: NamedHead,
        attributes: list[str],
        size: int,
        thresholds: Sequence[float],
        is_softmax: bool,
    ) -> Self:
        def inputs(batch: Floats) -> HeadInputs:
            return HeadInputs.of([batch], backbone, named.vectors)

        return cls(
            backbone,
            lambda batches: (named.scores(inputs(batch), is_softmax, thresholds) for batch in batches),
            attributes,
            (size, size),
            thresholds,
            likeness=lambda batch: named.features(inputs(batch)),
            named=named,
            is_softmax=is_softmax,
        )

    def heat(self, image: Pixels) -> Floats:
        """What each window would add to the logit, if all were like it."""
        assert isinstance(self.backbone, NamedBackbone)
        head, grid, width = self.named, self.backbone.grid, self.backbone.blocks[0]
        windows, block = (
            embeddings_in(next(self.backbone.feature_batches([image])), self.backbone)[0, 1:],
            slice(width, 2 * width),
        )
        by_name = (
            head.vectors * head.opinion_scale * head.opinion_weights[:, :KINDS].sum(axis=1, keepdims=True)
        )
        return np.asarray(
            ((by_name + head.weights[block].T * head.scale[block]) @ windows.T).reshape(-1, grid, grid)
        )

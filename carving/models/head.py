"""A linear head on a frozen backbone's features. The attributes' names are an optional input.

The arithmetic is written once: it fits and scores on NumPy's arrays, and export traces it on tensors.

A head that was only shown photos with some attribute gives every photo some attribute. So with names there is
a second head that has nothing but the three opinions. Its logit, less the attribute's base rate, is the
name's *support*, which the decider needs for one of an image's tags. How much it needs grows with the
support that the given labels have, so names that mean nothing silence nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace
from scipy.special import logit

from carving.arrays import Floats, Indices, Mask, Planes, plus_weighted
from carving.errors import CarveError
from carving.files import read_arrays, write_arrays
from carving.groups import NO_GROUPS, Groups, chances_of
from carving.labels import Labels
from carving.methods import SIGMOID, SOFTMAX, Loss
from carving.methods.head import DECAY, NAMELESS_DECAY, HeadRows, HeadWeights, Taught, fit_head
from carving.models.decide import Outputs
from carving.models.names import KINDS, embeddings_in, opinions_of

SUPPORT_SHARE, SUPPORT_MARGIN, MOST_SUPPORT = 0.45, 1.0, 1.5  # needed = share * the labels' mean - margin
MAX_CELLS = 100_000_000  # rows x attributes, with names: 200,000 x 500 take about 12 GB


def check_cells(rows: int, attributes: int) -> None:
    if rows * attributes > MAX_CELLS:
        raise CarveError(
            f"With {attributes} attributes, a net that reads names takes {MAX_CELLS // attributes:,} images, "
            f"and these are {rows:,}. Use a part of them, or dinov2-small."
        )


@dataclass(frozen=True)
class HeadInputs:
    """What a head sees of some images."""

    x: Floats  # (rows, features); with names: the whole image, the mean window, and any other backbone's
    opinions: Floats  # (rows, attributes, KINDS), or (rows, attributes, 0) without names

    @classmethod
    def of(cls, features: Floats, blocks: Sequence[int], vectors: Floats) -> "HeadInputs":
        """`vectors` are the names', as (attributes, width). Without names, the width is 0."""
        xp = array_namespace(features)
        if not vectors.shape[1]:
            return cls(features, xp.zeros((features.shape[0], vectors.shape[0], 0), dtype=xp.float32))
        embeddings = embeddings_in(features, blocks)
        others = [features[:, sum(blocks[:2]) :]] if len(blocks) > 2 else []
        x = xp.concat([embeddings[:, 0], xp.mean(embeddings[:, 1:], axis=1), *others], axis=1)
        return cls(x, opinions_of(embeddings, vectors))

    @classmethod
    def joined(cls, parts: Iterable["HeadInputs"], rows: int | None = None) -> "HeadInputs":
        """If their number of `rows` is given, only one part is held at a time."""
        if rows is None:
            parts = list(parts)
            rows = sum(len(part.x) for part in parts)
        whole, start = None, 0
        for part in parts:
            whole = whole or cls(
                *(np.empty((rows, *one.shape[1:]), np.float32) for one in vars(part).values())
            )
            place = slice(start, start := start + len(part.x))
            whole.x[place], whole.opinions[place] = part.x, part.opinions
        assert whole
        return whole

    def __getitem__(self, rows: Indices | Mask | slice) -> "HeadInputs":
        return HeadInputs(self.x[rows], self.opinions[rows])


@dataclass(frozen=True)
class Standardiser:
    """It centres the features, and gives each of the backbone's blocks the same weight."""

    mean: Floats
    scale: Floats | None  # without one, each block of each image is scaled to length 1
    blocks: Sequence[int] = ()  # their widths, for that

    @classmethod
    def fit(cls, x: Floats, blocks: Sequence[int]) -> Self:
        """On these rows each block gets the same mean square norm, and the blocks together have 1."""
        mean = x.mean(axis=0, dtype=np.float64)
        spreads = np.einsum("rf,rf->f", x, x, dtype=np.float64) / len(x) - mean**2
        variances = np.add.reduceat(spreads, np.cumsum([0, *blocks[:-1]]))
        scales = (len(blocks) * np.where(variances > 1e-12, variances, np.inf)) ** -0.5
        return cls(mean.astype(np.float32), np.repeat(scales, blocks).astype(np.float32))

    def __call__(self, x: Floats) -> Floats:
        centred = x - self.mean
        if self.scale is not None:
            return centred * self.scale
        for start, stop in pairwise([0, *accumulate(self.blocks)]):
            block = centred[:, start:stop]
            block /= np.sqrt(np.vecdot(block, block)).clip(1e-12)[:, None]
        return centred


@dataclass(frozen=True)
class NameReader:
    """What a head keeps of the names. Every field is an array, and is saved under its name."""

    vectors: Floats  # (attributes, width)
    opinion_mean: Floats  # (attributes, KINDS)
    opinion_scale: Floats
    support_weights: Floats  # (attributes, KINDS)
    support_bias: Floats  # less the support that is needed

    def standardised(self, opinions: Floats) -> list[Floats]:
        return [(opinions[:, :, k] - self.opinion_mean[:, k]) * self.opinion_scale for k in range(KINDS)]

    def support(self, opinions: Planes) -> Floats:
        return plus_weighted(self.support_bias, opinions[:KINDS], self.support_weights)


@dataclass(frozen=True)
class Head:
    blocks: Sequence[int]  # the backbone's
    standardiser: Standardiser
    names: NameReader | None
    weights: HeadWeights
    members: Floats | None = None  # (attributes, groups) of 1 and 0: each group is a softmax

    @classmethod
    def untrained(cls, blocks: Sequence[int], vectors: Floats, train: HeadInputs) -> "Head":
        """With only the standardisation."""
        (attributes, width), names, widths = vectors.shape, None, blocks
        bias = np.zeros(attributes, np.float32)
        if width:
            mean, widths = train.opinions.mean(axis=0), [width, width, *blocks[2:]]
            scale = np.asarray(1 / ((train.opinions - mean).std() + 1e-12), np.float32)
            names = NameReader(vectors, mean, scale, np.zeros_like(mean), bias)
        weights = HeadWeights(np.zeros((sum(widths), attributes), np.float32), vectors[:, :0], bias)
        return cls(blocks, Standardiser.fit(train.x, widths), names, weights)

    @classmethod
    def read(cls, path: Path, blocks: Sequence[int], is_softmax: bool = False) -> "Head":
        arrays = read_arrays(path, "mean", "weights", "bias")
        own = [one.name for one in fields(NameReader)]
        names = NameReader(*(arrays[name] for name in own)) if "vectors" in arrays else None
        opinions = arrays.get("opinion_weights", np.zeros((len(arrays["bias"]), 0), np.float32))
        weights = HeadWeights(arrays["weights"], opinions, arrays["bias"])
        members = _one_group(weights) if is_softmax else arrays.get("members")
        return cls(blocks, Standardiser(arrays["mean"], arrays.get("scale"), blocks), names, weights, members)

    def write(self, path: Path) -> None:
        arrays = {"mean": self.standardiser.mean, "weights": self.weights.features, "bias": self.weights.bias}
        if self.standardiser.scale is not None:
            arrays["scale"] = self.standardiser.scale
        if self.members is not None:
            arrays["members"] = self.members
        if self.names:
            arrays |= vars(self.names) | {"opinion_weights": self.weights.opinions}
        write_arrays(path, **arrays)

    def inputs(self, features: Floats) -> HeadInputs:
        return HeadInputs.of(
            features, self.blocks, self.names.vectors if self.names else self.weights.opinions
        )

    def standardised(self, inputs: HeadInputs) -> HeadRows:
        """Each name's own opinions are followed by their means over all names."""
        own = self.names.standardised(inputs.opinions) if self.names else []
        means = [array_namespace(plane).mean(plane, axis=1, keepdims=True) for plane in own]
        return HeadRows(self.standardiser(inputs.x), own + means)

    def logits(self, inputs: HeadInputs) -> Floats:
        return self.weights.logits(self.standardised(inputs))

    def outputs(self, inputs: HeadInputs) -> Outputs:
        return self.outputs_of(self.standardised(inputs))

    def outputs_of(self, rows: HeadRows) -> Outputs:
        support = self.names.support(rows.opinions) if self.names else None
        return Outputs(chances_of(self.weights.logits(rows), self.members), support)

    def fitted(
        self, inputs: HeadInputs, targets: Floats, loss: Loss, decay: float | None = None
    ) -> tuple["Head", float]:
        return self.fitted_to([(self.standardised(inputs), targets)], loss, decay)

    def fitted_to(
        self, parts: Sequence[Taught], loss: Loss, decay: float | None = None, groups: Groups = NO_GROUPS
    ) -> tuple["Head", float]:
        """Also its cost per row."""
        decay = decay or (DECAY if self.names else NAMELESS_DECAY)
        weights, cost = fit_head(parts, len(self.weights.bias), loss, decay, groups)
        members = _one_group(weights) if loss is SOFTMAX else groups.members
        return replace(self, weights=weights, members=members), cost

    def with_support(self, rows: HeadRows, given: Labels) -> "Head":
        if not self.names:
            return self
        labelled = np.asarray(given.yes.any(axis=1))
        rows, yes = HeadRows(rows.x[:, :0], rows.opinions[:KINDS])[labelled], given.yes[labelled]
        found, _ = fit_head([(rows, yes.astype(np.float32))], yes.shape[1], SIGMOID)
        bias = found.bias - logit(yes.mean(axis=0).clip(0.25 / len(yes), 1 - 0.25 / len(yes)))
        usual = plus_weighted(bias, rows.opinions, found.opinions)[yes].mean()
        bias = (bias - min(SUPPORT_SHARE * usual - SUPPORT_MARGIN, MOST_SUPPORT)).astype(np.float32)
        return replace(self, names=replace(self.names, support_weights=found.opinions, support_bias=bias))

    def window_directions(self) -> Floats:
        """(attributes, width): times a window's embedding, what that would add to the logit if all windows
        were like it. Only with names."""
        assert self.names
        assert self.standardiser.scale is not None
        block = slice(self.blocks[0], 2 * self.blocks[0])
        by_name = self.names.opinion_scale * self.weights.opinions[:, :KINDS].sum(axis=1, keepdims=True)
        by_feature = self.weights.features[block].T * self.standardiser.scale[block]
        return np.asarray(by_name * self.names.vectors + by_feature)


def _one_group(weights: HeadWeights) -> Floats:
    return np.ones((len(weights.bias), 1), np.float32)


def converted(value: Any, convert: Callable[[Floats], Any]) -> Any:
    """A head or a part of one, with each of its arrays converted."""
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: converted(one, convert) for name, one in vars(value).items()})
    return convert(np.asarray(value)) if isinstance(value, np.ndarray | np.floating) else value

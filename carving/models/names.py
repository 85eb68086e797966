"""What the attributes' names say of an image, before any training.

A name's likeness to an image is its cosine, less the mean cosine of a few hundred everyday words: what counts
is how far the name stands out. Its three opinions are its likeness to the whole image, to the best two
windows, and to the best quarter of them.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import expit

from carving.arrays import Floats, Pixels
from carving.backbones.base import NamedBackbone
from carving.data.tables.text import content_lines, read_listing
from carving.errors import CarveError, some_of
from carving.labels import MAX_ATTRIBUTES, columns_of, name_key, tidy
from carving.models.feature_head import FeatureTagger

PROMPTS = (
    "{}",
    "a photo of {}.",
    "a photo of a {}.",
    "a picture containing {}.",
    "there is {} in the scene.",
)
EVERYDAY_WORDS = Path(__file__).with_name("everyday_words.txt")
KINDS = 3
BLANK_COSINE = 0.995  # with a black or white frame, which is most like `night` or `snow` and shows neither
STORED_SIZE = 256  # as a data folder has them, so that both see the same pixels
# From names alone: chosen on the training images of COCO and UC Merced together.
ALONE_WEIGHTS, ALONE_SLOPE, ALONE_MIDPOINT = np.array([1 / 3, 2 / 3, 0], np.float32), 85, 0.05


def name_vectors(backbone: NamedBackbone, names: Sequence[str], descriptions: Mapping[str, str]) -> Floats:
    """(attributes, width). The product with an embedding is the likeness."""
    phrases = [
        descriptions.get(name) or re.sub(r"(?<=\w)[_-](?=\w)", " ", name).replace("/", " or ")
        for name in names
    ]
    words = re.split(r", |\n", EVERYDAY_WORDS.read_text(encoding="utf-8").strip())
    texts = [prompt.format(phrase) for phrase in phrases for prompt in PROMPTS] + list(
        map(PROMPTS[1].format, words)
    )
    named, everyday = np.split(backbone.embed(texts), [len(texts) - len(words)])
    vectors = named.reshape(len(names), len(PROMPTS), -1).mean(axis=1)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True) - everyday.mean(axis=0))


def embeddings_in(features: Floats, backbone: NamedBackbone) -> Floats:
    """(images, 1 + windows, width)"""
    return (
        features[:, : sum(backbone.blocks[:2])]
        .reshape(len(features), -1, backbone.blocks[0])
        .astype(np.float32, copy=False)
    )


def opinions_of(embeddings: Floats, vectors: Floats) -> Floats:
    """(images, attributes, KINDS)"""
    likeness = (embeddings.reshape(-1, embeddings.shape[2]) @ vectors.T).reshape(*embeddings.shape[:2], -1)
    windows = np.sort(likeness[:, 1:], axis=1)
    return np.stack(
        [likeness[:, 0], *(windows[:, -best:].mean(axis=1) for best in best_windows(windows.shape[1]))],
        axis=2,
    )


def best_windows(windows: int) -> tuple[int, int]:
    return min(2, windows), max(1, windows // 4)


def chances_alone(opinions: Floats) -> Floats:
    return np.asarray(expit(ALONE_SLOPE * (opinions @ ALONE_WEIGHTS - ALONE_MIDPOINT)), np.float32)


def parse_names(entries: Iterable[str], source: str) -> dict[str, str]:
    """Each entry is `name` or `name: a phrase that describes it`. Returns each name's phrase, or nothing."""
    found: dict[str, str] = {}
    for entry in filter(str.strip, entries):
        name, _, phrase = (tidy(part) for part in entry.partition(":"))
        if not name or name_key(name) in map(name_key, found) or len(found) == MAX_ATTRIBUTES:
            raise CarveError(
                f"{source}: {entry[:80]!r} has no name, repeats one, or is past the limit of "
                f"{MAX_ATTRIBUTES}. Write `name`, or `name: a phrase`."
            )
        found[name] = phrase
    if not found:
        raise CarveError(f"{source} names no attribute. Write `name`, or `name: a phrase`.")
    return found


def read_descriptions(path: Path, attributes: Sequence[str]) -> dict[str, str]:
    """A line for each attribute that its name alone does not describe."""
    phrases = parse_names((line.strip('",; ') for _, line in content_lines(read_listing(path))), str(path))
    columns = columns_of(list(phrases), attributes)
    if faulty := [
        name for name, column in zip(phrases, columns, strict=True) if column < 0 or not phrases[name]
    ]:
        raise CarveError(
            f"{path}: {faulty[0][:80]!r} is not `attribute: a phrase`. The attributes are "
            f"{some_of(attributes)}."
        )
    return {attributes[column]: phrase for column, phrase in zip(columns, phrases.values(), strict=True)}


@dataclass
class NamesTagger(FeatureTagger):
    """Nothing is trained."""

    vectors: Floats = field(kw_only=True)

    @classmethod
    def of(cls, backbone: NamedBackbone, phrases: Mapping[str, str]) -> Self:
        vectors = name_vectors(backbone, list(phrases), phrases)

        frames = [np.full((3, backbone.size, backbone.size), level, np.uint8) for level in (0, 255)]
        blanks = embeddings_in(np.concatenate(list(backbone.feature_batches(frames))), backbone)[:, 0]

        def head(batches: Iterable[Floats]) -> Iterator[Floats]:
            for embeddings in (embeddings_in(batch, backbone) for batch in batches):
                shows_something = (embeddings[:, 0] @ blanks.T < BLANK_COSINE).all(axis=1, keepdims=True)
                yield chances_alone(opinions_of(embeddings, vectors)) * shows_something

        return cls(
            backbone, head, list(phrases), (STORED_SIZE, STORED_SIZE), [0.5] * len(phrases), vectors=vectors
        )

    def heat(self, image: Pixels) -> Floats:
        assert isinstance(self.backbone, NamedBackbone)
        windows = embeddings_in(next(self.backbone.feature_batches([image])), self.backbone)[0, 1:]
        return np.asarray((self.vectors @ windows.T).reshape(-1, self.backbone.grid, self.backbone.grid))

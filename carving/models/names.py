"""What the attributes' names say of an image, before any training.

A name's likeness to an image is its cosine, less the mean cosine of a few hundred everyday words: what counts
is how far the name stands out. Its three opinions are its likeness to the whole image, to the best two
windows, and to the best quarter of them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from scipy.special import expit

from carving.arrays import Floats, Mask
from carving.backbones.base import NamedBackbone
from carving.data.tables.text import content_lines, read_listing
from carving.errors import CarveError, some_of
from carving.labels import MAX_ATTRIBUTES, columns_of, name_key, present_names, tidy

PROMPTS = (
    "{}",
    "a photo of {}.",
    "a photo of a {}.",
    "a picture containing {}.",
    "there is {} in the scene.",
)
EVERYDAY_WORDS = Path(__file__).with_name("everyday_words.txt")
SOME_PEOPLE = (
    *("Anna", "David", "Maria", "James", "Sofia", "Ahmed", "Yuki", "Priya", "Chen Wei", "Olga", "Lucas"),
    *("Emma", "Kofi", "Sarah Miller", "Pedro Silva", "Max", "Ben", "Lisa", "Jan", "Bella"),
)
LIKE_A_PERSON = 0.75  # with SigLIP 2, other people's names lie from 0.8 up, and the names of things under 0.7
KINDS = 3
# From names alone: chosen on the training images of COCO and UC Merced together.
ALONE_WEIGHTS, ALONE_SLOPE, ALONE_MIDPOINT = np.array([1 / 3, 2 / 3, 0], np.float32), 85, 0.05


def name_vectors(backbone: NamedBackbone, names: Sequence[str], descriptions: Mapping[str, str]) -> Floats:
    """(attributes, width). The product with an embedding is the likeness."""
    phrases = [
        descriptions.get(name) or re.sub(r"(?<=\w)[_-](?=\w)", " ", name).replace("/", " or ")
        for name in names
    ]
    words = _everyday_words()
    texts = [prompt.format(phrase) for phrase in phrases for prompt in PROMPTS] + list(
        map(PROMPTS[1].format, words)
    )
    named, everyday = np.split(backbone.embed(texts), [len(texts) - len(words)])
    vectors = named.reshape(len(names), len(PROMPTS), -1).mean(axis=1)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True) - everyday.mean(axis=0))


def embeddings_in(features: Floats, blocks: Sequence[int]) -> Floats:
    """(images, 1 + windows, width)"""
    return features[:, : sum(blocks[:2])].reshape(-1, sum(blocks[:2]) // blocks[0], blocks[0])


def opinions_of(embeddings: Floats, vectors: Floats) -> Floats:
    """(images, attributes, KINDS). Export traces this on tensors."""
    xp, (_, views, width) = array_namespace(embeddings), embeddings.shape
    likeness = (embeddings.reshape(-1, width) @ vectors.T).reshape(-1, views, vectors.shape[0])
    windows: Any = likeness[:, 1:]
    windows = np.sort(windows, axis=1) if isinstance(windows, np.ndarray) else windows.sort(1).values
    best = (xp.mean(windows[:, -count:], axis=1) for count in (min(2, views - 1), max(1, (views - 1) // 4)))
    found: Floats = xp.stack([likeness[:, 0], *best], axis=2)
    return found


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


def read_descriptions(path: Path, attributes: Sequence[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """A line for each attribute that its name alone does not describe."""
    phrases = parse_names((line.strip('",; ') for _, line in content_lines(read_listing(path))), str(path))
    now = zip(present_names(list(phrases), renamed), phrases.values(), strict=True)
    phrases = {name: phrase for name, phrase in now if name}
    columns = columns_of(list(phrases), attributes)
    if faulty := [
        name for name, column in zip(phrases, columns, strict=True) if column < 0 or not phrases[name]
    ]:
        raise CarveError(
            f"{path}: {faulty[0][:80]!r} is not `attribute: a phrase`. The attributes are "
            f"{some_of(attributes)}."
        )
    return {attributes[column]: phrase for column, phrase in zip(columns, phrases.values(), strict=True)}


def sound_like_people(backbone: NamedBackbone, names: Sequence[str]) -> Mask:
    """Each name's place on the line from the everyday words, at 0, to some people's names, at 1."""
    texts = list(map(PROMPTS[1].format, [*names, *SOME_PEOPLE, *_everyday_words()]))
    own, people, everyday = np.split(backbone.embed(texts), [len(names), len(names) + len(SOME_PEOPLE)])
    origin = everyday.mean(axis=0)
    line = people.mean(axis=0) - origin
    found, wrongly = ((one - origin) @ line >= LIKE_A_PERSON * (line @ line) for one in (own, everyday))
    return np.asarray(found & (wrongly.mean() < 0.02))  # a model that cannot tell them apart says nothing


def _everyday_words() -> list[str]:
    return re.split(r", |\n", EVERYDAY_WORDS.read_text(encoding="utf-8").strip())

"""The concepts to learn, and finding them in a text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from carving.annotate.words import STOP_WORDS, stem, words_of
from carving.data.tables.text import content_lines, read_listing
from carving.errors import CarveError, counted
from carving.labels import MAX_ATTRIBUTES, name_key, tidy

HEADER = re.compile(r"(concept|name|label|attribute)s?(\W+synonyms?)?")
SEPARATOR = re.compile(r"[,;|\t]")
PADDING = " \t,;|\"'"  # what a spreadsheet leaves around a cell


@dataclass(frozen=True)
class Concept:
    name: str
    synonyms: tuple[str, ...] = ()


def read_concepts(path: Path) -> list[Concept]:
    """One to a line: `field`, or `field: farmland, cropland`. Lines that start with # are passed over."""
    concepts: list[Concept] = []
    first_line: dict[str, int] = {}
    for number, line in content_lines(read_listing(path)):
        content = line.strip(PADDING)
        if not content.strip() or content.startswith("#"):
            continue
        if not concepts and HEADER.fullmatch(name_key(content)):
            continue
        concept = _parse(content, f"{path}, line {number}")
        if (first := first_line.setdefault(name_key(concept.name), number)) != number:
            raise CarveError(f"{path}, line {number}: {concept.name!r} is also on line {first}. Keep one.")
        concepts.append(concept)
    if not 2 <= len(concepts) <= MAX_ATTRIBUTES:
        raise CarveError(
            f"{path} names {counted(len(concepts), 'concept')}. List 2 to {MAX_ATTRIBUTES}, one to a line."
        )
    return concepts


def _parse(line: str, origin: str) -> Concept:
    name, _, synonyms = (part.strip(PADDING) for part in line.partition(":"))
    if SEPARATOR.search(name) or not words_of(name):
        raise CarveError(
            f"{origin}: cannot read {line[:80]!r}. Write one concept to a line, with any synonyms after a "
            "colon: `field: farmland, cropland`."
        )
    others = [tidy(other.strip(PADDING)) for other in SEPARATOR.split(synonyms) if words_of(other)]
    return Concept(tidy(name), tuple(others))


class ConceptFinder:
    """A text mentions a concept if it has the stem of every word of the name, or of a synonym.

    `sunrise/sunset` is either word. `mobile-home` and `mobile home` are both words, in any order, since
    WEBUPV's word lists keep none, or else the two written as one.
    """

    def __init__(self, concepts: Sequence[Concept]) -> None:
        self._stop_words = set(STOP_WORDS)
        self._phrases: dict[str, list[tuple[frozenset[str], int]]] = defaultdict(list)  # by one of the stems
        for column, concept in enumerate(concepts):
            for words in _spellings(concept):
                self._stop_words -= set(words)  # for a concept such as `can`
                stems = frozenset(map(stem, words))
                self._phrases[min(stems)].append((stems, column))

    def columns(self, text: str) -> set[int]:
        found = set(map(stem, set(words_of(text)) - self._stop_words))
        return {
            column
            for first in found & self._phrases.keys()
            for stems, column in self._phrases[first]
            if stems <= found
        }


def _spellings(concept: Concept) -> Iterator[list[str]]:
    for name in (concept.name, *concept.synonyms):
        for words in filter(None, map(words_of, name.split("/"))):
            yield [word for word in words if word not in STOP_WORDS] or words
            yield ["".join(words)]

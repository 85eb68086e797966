"""The train and val photos with their labels, as the page lists and changes them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from carving.arrays import Pixels
from carving.data.answers import WORDS, Answer, Cell, Standing, with_answers
from carving.data.folder import DataFolder
from carving.data.images import UnreadableImageError, load_preview
from carving.data.originals import still_shows
from carving.errors import CarveError
from carving.labels import NO, UNKNOWN, YES, Labels, name_key
from carving.review.topics import Topic, Topics, short_name

SPLITS = ("train", "val")  # answers never reach test


@dataclass(frozen=True)
class Option:
    """A button, and what it says of each attribute."""

    label: str
    says: dict[str, str]


@dataclass(frozen=True)
class Item:
    """A question on the page, with its answer if it has one."""

    picture: str
    name: str  # of the file
    attribute: str  # or group
    is_group: bool
    options: list[Option]
    said: dict[str, str] = field(default_factory=dict)  # the answers that stand
    given: dict[str, str] = field(default_factory=dict)  # the labels that the photo came with


@dataclass(frozen=True)
class Photo:
    picture: str
    name: str
    path: str
    split: str
    labels: list[str]


class Library:
    """Its rows are the distinct pictures. It follows the answers, but no other change of the data."""

    def __init__(self, data: DataFolder) -> None:
        self.data, self.topics = data, Topics(data.attributes, data.groups)
        self._places: list[tuple[str, int]] = []
        self._digests: list[str] = []
        parts = []
        for name in SPLITS:
            stored = data.stored(name)
            (first, picture), digests = stored.images.pictures.groups(), stored.images.digests()
            self._places += [(name, row) for row in first.tolist()]
            self._digests += [digests[row] for row in first]
            parts.append(data.with_deletions(name, stored.labels).united(picture))
        self._stored = Labels.stack(parts)
        self._row_of = {digest: row for row, digest in enumerate(self._digests)}

    def __contains__(self, picture: str) -> bool:
        return picture in self._row_of

    def _place(self, picture: str) -> tuple[str, int]:
        if picture not in self:
            raise CarveError(f"{self.data.path} has no such picture. Load the page again.")
        return self._places[self._row_of[picture]]

    def source(self, picture: str) -> Path:
        split, row = self._place(picture)
        return self.data.sources(split)[row]

    def stored(self, picture: str) -> Pixels:
        split, row = self._place(picture)
        return self.data.images(split).image(row)

    def shown(self, picture: str, longest: int) -> Pixels:
        """From its file, if that is still the same picture, and else as it is stored."""
        stored, source = self.stored(picture), self.source(picture)
        with suppress(UnreadableImageError):
            if still_shows(source, stored):
                return load_preview(source, longest)
        return stored

    def answer(self, picture: str, attribute: str, value: int | None) -> Answer:
        if attribute not in self.topics.of_attribute:
            raise CarveError(f"{self.data.path} has no attribute {attribute[:80]!r}. Load the page again.")
        return Answer(picture, attribute, value, str(self.source(picture)))

    def item(self, picture: str, name: str, values: Sequence[str], standing: Mapping[Cell, int]) -> Item:
        """`values` are those of a group, and empty for a yes or no."""
        names = values or [name]
        options = [Option(short_name(name, one) if values else "Yes", {one: WORDS[YES]}) for one in names]
        options.append(Option("None" if values else "No", dict.fromkeys(names, WORDS[NO])))
        said = {one: WORDS[standing[picture, one]] for one in names if (picture, one) in standing}
        return Item(picture, self.source(picture).name, name, bool(values), options, said)

    def label(self, picture: str, topic: Topic, standing: Mapping[Cell, int]) -> Item:
        item = self.item(picture, topic.name, topic.group.values if topic.group else (), standing)
        cells, names = self._stored.cells[self._row_of[picture]], self._stored.names
        item.given.update({names[c]: WORDS[cells[c]] for c in topic.columns if cells[c] != UNKNOWN})
        return item

    def labels(self, picture: str) -> list[Item]:
        standing = Standing(self.data.log.read()).values
        return [self.label(picture, topic, standing) for topic in self.topics]

    def photo(self, picture: str, labels: Labels | None = None) -> Photo:
        source, (split, _) = self.source(picture), self._place(picture)
        names = labels.names_in(self._row_of[picture]) if labels else []
        return Photo(picture, source.name, str(source), split, names)

    def search(self, words: str, attribute: str, among: str, page: slice) -> tuple[int, list[Photo]]:
        """How many have every word in their path or labels, and some of them, in the order of their paths.
        `among` is a split, `unlabelled` or empty."""
        answers = [one for one in self.data.log.read() if one.attribute in self.topics.of_attribute]
        labels = with_answers(self._stored, self._digests, answers, self.topics.groups)
        paths = [str(self.data.sources(split)[row]) for split, row in self._places]
        found = np.array([among in ("", split) for split, _ in self._places])
        if among == "unlabelled":
            found = np.asarray(labels.unknown.all(axis=1))
        if attribute:
            found &= labels.yes[:, [name == attribute for name in labels.names]].any(axis=1)
        # The folders that all paths share would match every photo.
        shared = len(os.path.commonpath(paths))
        for word in words.casefold().split():
            in_labels = labels.yes[:, [name_key(word) in name_key(name) for name in labels.names]].any(axis=1)
            in_path = np.array(
                [word in path[shared:].casefold() or word == path.casefold() for path in paths]
            )
            found &= in_labels | in_path
        rows = sorted(np.flatnonzero(found).tolist(), key=paths.__getitem__)
        return len(rows), [self.photo(self._digests[row], labels) for row in rows[page]]

    def history(self, answers: Iterable[Answer], by_group: bool, page: slice) -> tuple[int, list[Item]]:
        """How many questions have an answer, and some of them, the latest first."""
        standing, topic_of = Standing(answers).values, self.topics.of_attribute
        questions = {
            (picture, topic_of[name].name if by_group else name): topic_of[name]
            for picture, name in reversed(standing)
            if picture in self and name in topic_of
        }
        return len(questions), [
            self.label(picture, topic, standing) if by_group else self.item(picture, name, (), standing)
            for (picture, name), topic in list(questions.items())[page]
        ]

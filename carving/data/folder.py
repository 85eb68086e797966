"""A data folder, as it stood when it was opened. docs/formats.md describes the files.

An update only adds files, and then replaces data.json. So a reader needs no lock, and sees one state from its
first read to its last.
"""

import copy
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from carving.arrays import Indices, Mask
from carving.data.answers import NEW_ATTRIBUTE, Answer, AnswerLog, Cell, with_answers
from carving.data.migrations import read_record
from carving.data.parts import PREPARE_AGAIN, Part, StoredImages, read_csv_rows
from carving.data.pictures import Pictures
from carving.data.record import DELETED, KEYWORDS, MEAN, PICTURES, SplitRecord, source_digest
from carving.data.sources import read_complete
from carving.data.tables.categories import Known
from carving.errors import CarveError, counted
from carving.folders import verify
from carving.groups import Group, Groups
from carving.labels import NO, UNKNOWN, Labels, columns_of, name_key, present_names

HELD_BACK = "0123"  # a quarter of the first digits of a digest


@dataclass(frozen=True)
class Split:
    images: StoredImages
    labels: Labels


@dataclass(frozen=True)
class DataSummary:
    size: int
    labels: dict[str, Labels]  # by split
    renamed: dict[str, str]  # former name -> present name, or "" if the attribute was removed
    groups: list[Group]


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record, first_pictures = read_record(path)
        checksums: dict[str, dict[str, int]] = {part.folder: {} for part in self.record.parts}
        for name, checksum in self.record.checksums.items():
            checksums.get("/".join(Path(name).parts[:2]), checksums[""])[name] = checksum
        self._parts = [
            Part(
                path,
                part,
                checksums[part.folder],
                path / part.folder / PICTURES if number else first_pictures,
            )
            for number, part in enumerate(self.record.parts)
        ]
        self._images: dict[str, StoredImages] = {}
        self._labels: dict[tuple[str, ...], Labels] = {}
        self._sources = cache(lambda split: self.images(split).sources())

    def latest(self) -> "DataFolder":
        """With the updates and answers that have come since it was opened. Itself, if there are none."""
        if read_record(self.path)[0] != self.record:
            return DataFolder(self.path)
        if self.answers == self.log.read():
            return self
        newer = copy.copy(self)
        for name in ("answers", "attributes"):
            vars(newer).pop(name, None)
        return newer

    def as_prepared(self) -> "DataFolder":
        """Without any update or answer."""
        first, prepared = self.record.parts[0], copy.copy(self)
        prepared.record = replace(self.record, attributes=first.attributes, splits=first.splits, renamed={})
        prepared.answers, prepared.attributes, prepared.deletions = [], first.attributes, set()
        prepared._parts, prepared._images, prepared._labels = self._parts[:1], {}, {}
        return prepared

    def with_names(self, renamed: dict[str, str]) -> "DataFolder":
        """With another table of former names."""
        other = copy.copy(self)
        other.record, other._labels = self.record.with_names(renamed), {}
        for name in ("log", "answers", "attributes", "deletions"):
            vars(other).pop(name, None)
        return other

    def with_groups(self, groups: list[Group]) -> "DataFolder":
        other = self.with_names(self.record.renamed)
        other.record = replace(other.record, groups=groups)
        return other

    def with_removed(self) -> "DataFolder":
        """With its removed attributes too. An update keeps their labels, so that they can be restored."""
        renamed = self.record.renamed
        return (
            self
            if all(renamed.values())
            else self.with_names({old: new for old, new in renamed.items() if new})
        )

    def limited_to(self, attributes: Sequence[str]) -> "DataFolder":
        """With only those of its attributes that a model has, in the model's order."""
        own, limited = {name_key(name): name for name in self.attributes}, copy.copy(self)
        limited.attributes = [own[key] for key in map(name_key, attributes) if key in own]
        return limited

    @cached_property
    def log(self) -> AnswerLog:
        """An answer follows its attribute to a new name, and its photo to a retouched version."""
        splits = [self.images(name) for name in ("train", "val")] if len(self._parts) > 1 else []
        replaced = {old: new for images in splits for old, new in images.replaced().items()}
        for images in splits if replaced else ():
            for digest in images.digests():
                replaced.pop(digest, None)
        return AnswerLog(self.path, self.record.renamed, replaced)

    @cached_property
    def answers(self) -> list[Answer]:
        return self.log.read()

    @cached_property
    def deletions(self) -> set[Cell]:
        """The keywords that the owner has taken off a photo."""
        file = next(filter(None, (part.file(DELETED) for part in self._parts[::-1])), None)
        rows = read_csv_rows(file) if file else []
        cells = zip(rows, self.present_names([name for _, name in rows]), strict=True)
        return {(self.log.replaced.get(picture, picture), name) for (picture, _), name in cells if name}

    def keyword_files(self) -> list[Path]:
        return list(filter(None, (part.file(KEYWORDS) for part in self._parts)))

    @cached_property
    def attributes(self) -> list[str]:
        """Those that came with labels, and then those that were only named, in a group or in review."""
        named = self.present_names([value for group in self.record.groups for value in group.values])
        named += [one.attribute for one in self.answers if one.picture == NEW_ATTRIBUTE]
        added = {name_key(name): name for name in named if name}
        known = set(map(name_key, self.record.attributes))
        return [*self.record.attributes, *(name for key, name in added.items() if key not in known)]

    @property
    def groups(self) -> Groups:
        return Groups(self.record.groups, self.attributes, self.record.renamed)

    def known(self) -> Known:
        """For reading another table of categories."""
        return Known([*self.attributes, *self.record.renamed], self.record.groups)

    def held_back(self) -> Mask:
        """The training rows that are kept for the audit: a quarter of the photos that nobody has labelled.
        No head learns from them, and no other question is about them."""
        train = self.split("train")
        held = np.asarray(train.labels.unknown.all(axis=1))
        if held.any():
            held &= [digest[0] in HELD_BACK for digest in train.images.digests()]
        return held

    def present_names(self, names: Sequence[str]) -> list[str]:
        return present_names(names, self.record.renamed)

    def has_had(self, splits: dict[str, SplitRecord], *names: str) -> bool:
        """Whether the named splits are those of this folder, now or before some update."""
        history = [*(part.totals for part in self.record.parts), *self.record.earlier]
        return any(all(splits[name] == then[name] for name in names) for then in history)

    def rows_when(self, count: int) -> Indices | None:
        """The present positions of the oldest `count` training rows; None if it never had just that many."""
        if all(part.totals["train"].rows != count for part in self.record.parts):
            return None
        return np.flatnonzero(self.images("train").slots < count)

    def split(self, name: str) -> Split:
        """With the answers in its labels. Test labels ignore answers. `groups.settled` adds what follows."""
        stored = self.stored(name)
        if name == "test" or not self.answers:
            return stored
        digests = stored.images.digests()
        return Split(stored.images, with_answers(stored.labels, digests, self.answers, self.groups))

    def with_deletions(self, split: str, labels: Labels | None = None) -> Labels:
        """The split's labels, or those given for its rows, with a no for each deleted keyword.

        `split` leaves these out. They are the worst of a tagger's guesses, and nobody confirms the good ones:
        counted like answers, they would say that its high scores are nearly always wrong.
        """
        labels = self.split(split).labels if labels is None else labels
        if split == "test" or not self.deletions:
            return labels
        pictures, names = zip(*self.deletions, strict=True)
        cells, columns = labels.cells.copy(), defaultdict[str, list[int]](list)
        for picture, column in zip(pictures, columns_of(names, labels.names).tolist(), strict=True):
            columns[picture] += [column] * (column >= 0)
        for row, picture in enumerate(self.images(split).digests()):
            for column in columns.get(picture, ()):
                cells[row, column] = NO if cells[row, column] == UNKNOWN else cells[row, column]
        return Labels(labels.names, cells)

    def labelled_by(self, source: Path, split: str) -> Mask:
        """The rows whose labels all came from that table or folder."""
        digest, command = source_digest(source), self.record.command
        is_first = command[:2] == ["carve", "prep"] and source_digest(Path(command[2])) == digest
        is_first &= f"--{split}" not in command and not self.record.earlier
        return self.images(split).only_from(lambda part: part.source == digest if part.folder else is_first)

    def stored(self, name: str) -> Split:
        """With the labels that prep and add were given."""
        images, key = self.images(name), (name, *self.attributes)
        if key not in self._labels:
            self._labels[key] = images.labels(self.attributes, self.record.renamed, self.groups)
        return Split(images, self._labels[key])

    def images(self, split: str) -> StoredImages:
        if split not in self.record.splits:
            raise CarveError(
                f"{self.path} has no {split} split. Prepare the data with --{split}, or choose one of: "
                f"{', '.join(self.record.splits)}."
            )
        if split not in self._images:
            self._images[split] = StoredImages(split, self._parts)
        return self._images[split]

    def mean(self) -> Path:
        verify(self.path, self.record.checksums, MEAN, PREPARE_AGAIN)
        return self.path / MEAN

    def pictures(self) -> dict[str, Pictures]:
        return {name: self.images(name).pictures for name in self.record.splits}

    def sources(self, split: str) -> list[Path]:
        """Where each row's file was last seen. It may have moved or changed since."""
        return self._sources(split)

    def summary(self) -> DataSummary:
        labels = {name: self.with_deletions(name) for name in self.record.splits}
        return DataSummary(self.record.size, labels, self.record.renamed, self.groups.listed)

    def truth(self, source: Path) -> Labels:
        """Every label of the training rows, from a full source. Weak supervision never reads it."""
        reading, size = replace(self.record.reading, root=None), self.record.size
        known, pictures, unreadable = read_complete(
            source, self.attributes, size, reading, self.record.renamed, self.record.groups
        )
        train = self.stored("train")
        rows = train.images.pictures.find_in(pictures, near=False)
        if absent := np.flatnonzero((rows < 0) & ~train.labels.empty_rows).tolist():
            example = next(iter(unreadable.causes.items()), None)
            raise CarveError(
                f"{source} lacks {counted(len(absent), 'training image')} of {self.path}, such as "
                f"{self.sources('train')[absent[0]]}. List every one, with all its labels."
                + (
                    f" It has {counted(len(unreadable.causes), 'unreadable image')}: {example[0]}: "
                    f"{example[1]}"
                    if example
                    else ""
                )
            )
        cells = train.labels.cells.copy()
        cells[rows >= 0] = known.labels.cells[rows[rows >= 0]]
        return Labels(self.attributes, cells)

    def command_for_size(self, size: int) -> tuple[str, Path]:
        """The command that prepares the same data at another size, and the folder that it writes."""
        path = self.path.resolve()
        out = path.with_name(f"{path.name}-{size}")
        return shlex.join([*self.record.command, "--out", str(out), "--size", str(size)]), out

"""What a data folder remembers of a photo library: each file's keywords as it last saw them, and the
keywords that the owner has deleted. A part holds only the entries that changed with it."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from carving.data.answers import Cell
from carving.data.images import Unreadable
from carving.data.keywords import KeywordPath, keywords_of, metadata_stamp
from carving.data.labelled import LabelledImages
from carving.data.record import DELETED, KEYWORDS, LibraryRecord
from carving.data.vocabulary import Vocabulary
from carving.data.walk import Walk
from carving.files import write_csv, write_text

GONE, UNREAD = "", "?"  # in the place of a stamp


@dataclass(frozen=True, slots=True)
class Entry:
    stamp: str
    own: Sequence[KeywordPath] = ()
    deleted: Sequence[KeywordPath] = ()  # of those that the toolkit wrote
    people: Sequence[str] = ()
    picture: str = ""  # its digest
    labels: Sequence[str] = ()  # the attributes that its keywords gave the picture
    ours: Sequence[KeywordPath] = field(default=(), compare=False)  # only of a file that was just read


Catalogue = dict[str, Entry]  # by `place_of`


def place_of(photo: Path) -> str:
    """The same however its folder is spelt. A link to a photo stays a file of its own, with its sidecar."""
    return f"{os.path.realpath(photo.parent)}{os.sep}{photo.name}"


@dataclass(frozen=True)
class Changes:
    entries: Mapping[str, Entry | None] = field(default_factory=dict)  # None for one that is forgotten
    deletions: Collection[Cell] | None = None  # all of them, if they have changed

    def __bool__(self) -> bool:
        return bool(self.entries) or self.deletions is not None

    def write(self, folder: Path) -> None:
        if self.entries:
            rows = {
                place: one and [one.stamp, one.own, one.deleted, one.people, one.picture, one.labels]
                for place, one in self.entries.items()
            }
            write_text(folder / KEYWORDS, json.dumps(rows))  # it escapes names that are no UTF-8
        if self.deletions is not None:
            write_csv(folder / DELETED, [("picture", "attribute"), *sorted(self.deletions)])


def read_catalogue(files: Iterable[Path]) -> Catalogue:
    rows = {place: row for file in files for place, row in json.loads(file.read_bytes()).items()}
    return {
        place: Entry(row[0], list(map(tuple, row[1])), list(map(tuple, row[2])), *row[3:])
        for place, row in rows.items()
        if row
    }


def photos_in(folder: Path, besides: Collection[Path]) -> tuple[list[Path], list[str]]:
    """Without those in the folders `besides`. Also what was passed over."""
    others = {one.resolve() for one in besides} - {folder.resolve(), *folder.resolve().parents}
    walk = Walk()
    photos = walk.images(folder)
    del walk.passed_over[".xmp"]  # they are read
    folders = {photo.parent for photo in photos}
    wanted = {one for one in folders if not any(map(one.resolve().is_relative_to, others))}
    return [photo for photo in photos if photo.parent in wanted], walk.notes()


def read_changed(photos: Sequence[Path], known: Catalogue, unreadable: Unreadable) -> dict[Path, Entry]:
    """The photos whose file or sidecar is new, or has changed. No other one is opened."""

    def read(photo: Path) -> Entry | None:
        stamp = metadata_stamp(photo)
        if known and (was := known.get(place_of(photo))) and was.stamp == stamp:
            return None
        found = keywords_of(photo)
        return Entry(stamp, list(found.own), list(found.deleted), list(found.people), ours=found.ours)

    found = {photos[row]: one for row, one in unreadable.read(read, photos, "Reading keywords") if one}
    unreadable.refuse()
    return found


class Survey:
    """A library that is read for the first time."""

    def __init__(self, folder: Path, photos: Sequence[Path], wanted: LibraryRecord, unreadable: Unreadable):
        self._entries = read_changed(photos, {}, unreadable)
        self.vocabulary = Vocabulary(self._entries.values(), replace(wanted, roots=[str(folder.resolve())]))
        self.vocabulary.announce()
        self.vocabulary.refuse_too_few(folder)

    def labelled(self) -> LabelledImages:
        labels = self.vocabulary.labels
        return LabelledImages.of((photo, labels(one.own)) for photo, one in self._entries.items())

    def changes(self, pictures: Mapping[Path, str]) -> Changes:
        """`pictures` has the digest of each file that could be read."""
        entries = {
            place_of(photo): replace(one, picture=pictures[photo], labels=self.vocabulary.labels(one.own))
            for photo, one in self._entries.items()
            if photo in pictures
        }
        return Changes(entries, deletions_in(entries.values(), self.vocabulary) - yeses_in(entries.values()))


def yeses_in(entries: Iterable[Entry]) -> set[Cell]:
    return {(one.picture, name) for one in entries for name in one.labels}


def deletions_in(entries: Iterable[Entry], vocabulary: Vocabulary) -> set[Cell]:
    return {(one.picture, name) for one in entries for name in vocabulary.written_for(one.deleted)}

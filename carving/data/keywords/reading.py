"""Whose each of a photo's keywords is, and which have been deleted.

An app keeps only some of the lists up to date, and may write into the photo and not its sidecar. So our mark
notes what each list held when we last wrote. What has left any list since then is deleted, and what has come
into the photo since then is new.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec

from carving.data.images import UnreadableImageError, stat_stamp
from carving.data.keywords.embedded import Embedded
from carving.data.keywords.lists import (
    LIGHTROOM,
    SUBJECT,
    TREES,
    WRITTEN,
    KeywordPath,
    Lists,
    distinct,
    folded,
    in_trees,
    key,
    keys,
    leaf,
    levels,
    lists_of,
    people_in,
)
from carving.data.sidecars import namesakes, read_sidecar, sidecars_of
from carving.data.xmp import EMPTY, DamagedXmpError, Packet
from carving.files import short_digest

MARK = "carving:Record"
PHOTO = "photo"  # stands for all the lists within the photo


@dataclass(frozen=True)
class Keywords:
    own: list[KeywordPath]  # the user's; flat copies of a path's levels are folded into the path
    ours: list[KeywordPath]  # written by the toolkit, and still there
    deleted: list[KeywordPath]  # written by the toolkit, and since removed by the user: a no
    people: list[str]  # names that this photo's metadata marks as people


class Mark(msgspec.Struct, frozen=True, omit_defaults=True):
    """It holds the user's keywords only as checksums, so a deleted one leaves no readable trace."""

    added: list[KeywordPath] = []
    deleted: list[KeywordPath] = []
    withdrawn: list[KeywordPath] = []  # taken back, but an app had put them where we do not write
    seen: dict[str, list[str]] = {}  # by list
    copied: dict[str, list[str]] = {}  # for each list that had no keyword: the user's that we put there
    made: list[str] = []  # the lists that were not there
    created: str = ""  # if we made the file: a digest of the rest of it
    was_empty: bool = False  # and there was a file of no bytes

    def __post_init__(self) -> None:
        if not all([*self.added, *self.deleted, *self.withdrawn]):
            raise ValueError("a keyword has no name")


def checksum(name: str) -> str:
    return f"{zlib.crc32(key(name).encode(errors='replace')):08x}"


def checksums(paths: Iterable[KeywordPath]) -> set[str]:
    return {checksum(path[-1]) for path in paths}


@dataclass(frozen=True)
class Document:
    """A sidecar, or what is in the photo."""

    path: Path
    content: bytes
    packet: Packet
    mark: Mark | None
    lists: Lists

    @classmethod
    def of(cls, path: Path, content: bytes, packet: Packet) -> Self:
        mark = msgspec.json.decode(packet.text(MARK), type=Mark) if packet.text(MARK) else None
        return cls(path, content, packet, mark, lists_of(packet, mark.added if mark else ()))

    @classmethod
    def of_sidecar(cls, path: Path) -> Self:
        try:
            content = read_sidecar(path)
            return cls.of(path, content, Packet(content or EMPTY))
        except OSError as error:
            raise UnreadableImageError(path, str(error.strerror)) from None
        except DamagedXmpError as error:
            raise damaged(path, str(error)) from None
        except msgspec.DecodeError as error:
            cause = f"its {MARK} is damaged ({error}); restore the file, or delete that property"
            raise UnreadableImageError(path, cause) from None

    @property
    def every(self) -> list[KeywordPath]:
        return [path for paths in self.lists.values() for path in paths]

    def unmarked(self) -> Packet:
        packet = Packet(self.packet.content)
        packet.remove(MARK)
        return packet

    @cached_property
    def is_all_ours(self) -> bool:
        """Whether a sidecar is yet to be made, or we made it and nobody has changed it."""
        created = self.mark.created if self.mark else ""
        return not self.content or (bool(created) and created == short_digest(self.unmarked().content))

    def missing(self) -> set[str]:
        """The checksums of the keywords that have left any list since it was marked."""
        mark, found = self.mark or Mark(), set()
        for name in WRITTEN:
            now = self.lists.get(name, [])
            lost = set(mark.seen.get(name, ())) - set(map(checksum, levels(now)))
            if name == LIGHTROOM and all(path[1:] for path in now):  # some apps list only nested ones here
                lost -= checksums(self.lists.get(SUBJECT, ())) - checksums(
                    path for path in (*in_trees(self.lists), *mark.added) if path[1:]
                )
            is_undone = name in mark.made and name not in self.lists  # which says nothing of the user's own
            found |= lost & checksums(mark.added) if is_undone else lost
        return found


def damaged(path: Path, cause: str) -> UnreadableImageError:
    return UnreadableImageError(path, f"its XMP is damaged ({cause}); save it again in your photo app")


class Metadata:
    """All that is said of one photo."""

    def __init__(self, photo: Path, sidecars: Iterable[Path], embedded: Embedded | None) -> None:
        self.photo, self.embedded = photo, embedded
        self.sidecars = [Document.of_sidecar(path) for path in sidecars]
        self.marks = [one.mark for one in self.sidecars if one.mark]
        packet = embedded.packet if embedded else Packet()
        try:  # an app may have copied a sidecar into the photo, mark and all
            self.inner = Document.of(photo, b"", packet)
        except msgspec.DecodeError:
            self.inner = Document(photo, b"", packet, None, lists_of(packet))
        if embedded and embedded.older_keywords:
            self.inner.lists["older"] = embedded.older_keywords
        self._is_hidden = bool(self.marks) or any(one.lists for one in self.sidecars)
        if embedded and embedded.damage and not (self._is_hidden or embedded.older_keywords):
            raise damaged(photo, embedded.damage)

    @classmethod
    def read(cls, photo: Path) -> Self:
        return cls(photo, sidecars_of(photo).values(), Embedded.read(photo))

    @cached_property
    def shared(self) -> Document | None:
        """The short sidecar, if another photo has the same."""
        short = [one for one in self.sidecars if one.path.stem != self.photo.name]
        return short[0] if short and self.embedded and namesakes(self.photo) else None

    @cached_property
    def _photo_had(self) -> set[str] | None:
        marks = [one.mark for one in self.sidecars if one.mark and one is not self.shared]
        return {one for mark in marks for one in mark.seen.get(PHOTO, ())} if marks else None

    @cached_property
    def from_photo(self) -> Lists:
        """Those in the photo that count. Removing a keyword from a sidecar leaves it in the photo."""
        lists, had = self.inner.lists, self._photo_had
        if had is not None:
            return {name: [one for one in lists[name] if checksum(one[-1]) not in had] for name in lists}
        if any(name in TREES for one in self.sidecars for name in one.lists):
            return {}
        # Apps look for a tree first, and find the photo's behind a sidecar that has none.
        return {name: paths for name, paths in lists.items() if name in TREES or not self._is_hidden}

    @cached_property
    def _marked(self) -> Mark:
        """All the marks as one. A sidecar's is newer than a copy in the photo."""
        added = distinct(path for mark in self.marks for path in mark.added)
        deleted = distinct(path for mark in self.marks for path in mark.deleted)
        withdrawn = distinct(path for mark in self.marks for path in mark.withdrawn)
        known, inner = checksums([*deleted, *withdrawn]), self.inner.mark or Mark()
        added += [path for path in inner.added if checksum(path[-1]) not in known]
        return Mark(distinct(added), distinct([*deleted, *inner.deleted]), withdrawn)

    @cached_property
    def gone(self) -> set[str]:
        """The checksums of keywords that were deleted somewhere, and may linger elsewhere."""
        found = {one for sidecar in self.sidecars for one in sidecar.missing()}
        if self.embedded and not self.embedded.damage:
            found |= (self._photo_had or set()) - set(map(checksum, levels(self.inner.every)))
        return found | (self.inner.missing() & checksums(self._marked.added))

    def _listed(self) -> list[KeywordPath]:
        if (
            not (self.marks and self.embedded)
            or self.shared
            or not all(one.is_all_ours for one in self.sidecars)
        ):
            return folded([*(one.lists for one in self.sidecars), self.from_photo])
        # The sidecars are only our copies, so the photo says where each of the user's keywords belongs.
        known = levels(path for one in self.sidecars for path in one.every)
        known |= levels(path for paths in self.from_photo.values() for path in paths)
        return [
            one for one in folded([self.inner.lists, {LIGHTROOM: self._marked.added}]) if leaf(one) in known
        ]

    @cached_property
    def keywords(self) -> Keywords:
        marked = self._marked
        found = [path for path in self._listed() if checksum(path[-1]) not in self.gone]
        about = levels([*found, *self.inner.every])
        ours = [path for path in marked.added if checksum(path[-1]) not in self.gone]
        ours = distinct([*ours, *(path for path in marked.withdrawn if leaf(path) in about)])
        # One of ours stays ours under another parent. Beside it, the same name is another keyword.
        exact, there = set(map(keys, ours)), set(map(keys, found))
        moved = {leaf(path) for path in ours if keys(path) not in there}
        own = [path for path in found if keys(path) not in exact and leaf(path) not in moved]
        deleted = [*marked.deleted, *(path for path in marked.added if checksum(path[-1]) in self.gone)]
        typed_again = set(map(leaf, own))
        people = [name for one in (*self.sidecars, self.inner) for name in people_in(one.packet)]
        return Keywords(
            own,
            [path for path in ours if leaf(path) not in set(map(leaf, deleted))],
            distinct(path for path in deleted if leaf(path) not in typed_again),
            list(dict.fromkeys(people)),
        )

    @property
    def ever_deleted(self) -> list[KeywordPath]:
        """With those that the user has typed in again."""
        return distinct([*self._marked.deleted, *self.keywords.deleted])


def keywords_of(photo: Path) -> Keywords:
    return Metadata.read(photo).keywords


def metadata_stamp(photo: Path) -> str:
    """From stat alone: changes when the photo, or any sidecar that speaks for it, does."""
    return " ".join(map(stat_stamp, [photo, *sidecars_of(photo).values()]))

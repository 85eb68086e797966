"""Which of a photo library's keywords a picture can show, and what each is called as an attribute."""

import logging
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from carving.data.keywords import KeywordPath
from carving.data.record import LibraryRecord
from carving.errors import CarveError, counted, indented, some_of
from carving.labels import name_key, present_names

log = logging.getLogger(__name__)

FEWEST_PHOTOS = 5  # with fewer, not even a perfect ranking of them could show that a keyword was learnt
MOST_KEYWORDS, MOST_CELLS = 500, 10_000_000  # photos x keywords; a head takes more, so it can grow
PEOPLE = {
    *("people", "person", "persons", "faces", "family", "friends", "names", "who", "personen", "menschen"),
    *("familie", "freunde", "personnes", "famille", "amis", "personas", "familia", "amigos", "persone"),
    *("pessoas", "mensen", "personer", "osoby", "люди", "人物"),
}
PERSON, PARENT, UNASKED = "people's names", "parents in a hierarchy", "left out by --only or --ignore"
NUMBER = "years, dates and other numbers"
NO_NAME, TOO_MANY = "with no usable name", "past the limit on keywords"

Key = tuple[str, ...]  # the `name_key` of each level


class Tagged(Protocol):
    """A photo."""

    @property
    def own(self) -> Sequence[KeywordPath]: ...

    @property
    def people(self) -> Sequence[str]: ...


def _key(path: KeywordPath) -> Key:
    return tuple(map(name_key, path))


def lineage(path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Its parents, and itself."""
    return (path[:end] for end in range(1, len(path) + 1))


def _names_for(path: KeywordPath) -> list[str]:
    """Beach, Beach (Places), Beach (World, Places)"""
    return [path[-1], *(f"{path[-1]} ({', '.join(path[-start:-1])})" for start in range(2, len(path) + 1))]


def named_among(path: KeywordPath, attributes: Mapping[str, str]) -> str | None:
    """The attribute that a keyword stands for, going by names alone. `attributes` are by `name_key`."""
    return next(filter(None, (attributes.get(name_key(name)) for name in _names_for(path)[::-1])), None)


def _lists(typed: Sequence[str], name: str) -> bool:
    """The commas of an option have also cut any name that has one."""
    parts = list(map(name_key, name.split(",")))
    return any(typed[start : start + len(parts)] == parts for start in range(len(typed)))


class Vocabulary:
    """An attribute keeps its name from month to month, and follows its keyword to another parent."""

    def __init__(
        self,
        photos: Collection[Tagged],
        before: LibraryRecord,
        attributes: Collection[str] = (),
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        """`attributes` are those that the data folder has already."""
        self._renamed, self._only = renamed or {}, list(map(name_key, before.only))
        self._ignored = list(map(name_key, before.ignore))
        self._dropped = before.dropped
        self._count(photos)
        self._name_of: dict[Key, str] = {}
        paths = self._followed(before.paths)
        self._left_out: dict[str, list[str]] = defaultdict(list)  # by the reason
        paths |= self._chosen(photos, paths, set(map(name_key, attributes)))
        self.record = replace(before, paths=paths)
        self._by_name = {name_key(name): name for name in (*attributes, *paths)}

    def _count(self, photos: Collection[Tagged]) -> None:
        self._spelling: dict[Key, KeywordPath] = {}
        for path, _ in Counter(path for photo in photos for path in photo.own).most_common():
            for part in lineage(path):
                self._spelling.setdefault(_key(part), part)
        self._nested: dict[str, list[Key]] = defaultdict(list)  # by their last level
        for key in self._spelling:
            self._nested[key[-1]] += [key] * (len(key) > 1)
        self._roots = {key[:1] for key in self._spelling if len(key) > 1}
        self._photos: Counter[Key] = Counter()  # that have the keyword, or one below it
        self._below: Counter[Key] = Counter()
        self._marked = {name_key(name) for photo in photos for name in photo.people}
        self._people = {key for key in self._spelling if PEOPLE.intersection(key[:-1])}
        for photo in photos:
            keys, faces = self._keys(photo.own), set(map(name_key, photo.people))
            self._photos.update(keys)
            self._below.update({key[:-1] for key in keys if len(key) > 1})
            self._people.update(key for key in keys if key[-1] in faces)

    def _folded(self, key: Key) -> Key:
        """A flat Beach is Places|Beach, if there is no other beach."""
        nested = self._nested.get(key[0], ()) if len(key) == 1 and key not in self._roots else ()
        return nested[0] if len(nested) == 1 else key

    def _keys(self, paths: Iterable[KeywordPath]) -> set[Key]:
        return {part for path in paths for part in lineage(self._folded(_key(path)))}

    def _namesakes(self, key: Key) -> list[Key]:
        """The keywords in use that end as it does."""
        return [one for one in (key[-1:], *self._nested.get(key[-1], ())) if self._photos[one]]

    def _followed(self, paths: Mapping[str, KeywordPath]) -> dict[str, KeywordPath]:
        self._name_of = {_key(path): name for name, path in paths.items()}
        found = dict(paths)
        for name, path in paths.items():
            free = [key for key in self._namesakes(_key(path)) if key not in self._name_of]
            if not self._photos[_key(path)] and len(free) == 1:
                del self._name_of[_key(path)]
                self._name_of[free[0]], found[name] = name, self._spelling[free[0]]
        return found

    def _is_person(self, key: Key) -> bool:
        """Flowers|Rose is no person, if the Rose whom faces name is known under another parent."""
        others = [one for one in self._nested.get(key[-1], ()) if one in self._people]
        if key in self._people or (len(key) == 1 and others):
            return True
        return key[-1] in self._marked and not others

    def _is_in(self, typed: Sequence[str], key: Key) -> bool:
        own = [self._name_of[key]] if key in self._name_of else []
        names = [*_names_for(key), "|".join(key), "/".join(key), *own, *present_names(own, self._renamed)]
        return any(_lists(typed, name) for name in names)

    def _objection(self, key: Key) -> str | None:
        if self._ignored and any(self._is_in(self._ignored, part) for part in lineage(key)):
            return UNASKED
        if self._only:
            return None if self._is_in(self._only, key) else UNASKED
        if self._is_person(key):
            return PERSON
        if any(map(str.isdigit, key[-1])) and not any(map(str.isalpha, key[-1])):
            return NUMBER
        # Dog stays a keyword of its own when a few of its photos get Dog|Rex.
        return PARENT if self._photos[key] and 2 * self._below[key] >= self._photos[key] else None

    def _free_name(self, key: Key, taken: Collection[str]) -> str | None:
        others = [one for one in self._namesakes(key) if one != key and not self._is_person(one)]
        theirs = {name_key(name) for one in others for name in _names_for(one)} if len(key) > 1 else set()
        names = _names_for(self._spelling[key])
        free = (name for name in names if name_key(name) not in theirs and name_key(name) not in taken)
        return next((name for name in free if name.strip() and name.isprintable()), None)

    def _chosen(
        self, photos: Collection[Tagged], earlier: Collection[str], attributes: set[str]
    ) -> dict[str, KeywordPath]:
        """The keywords that become attributes now."""
        fewest = min(FEWEST_PHOTOS, max(2, sum(bool(photo.own) for photo in photos) // 10))
        room = min(MOST_KEYWORDS, MOST_CELLS // max(len(photos), 1))
        room -= sum(not self._objection(key) for key in self._name_of)
        taken, found = set(map(name_key, earlier)), dict[str, KeywordPath]()
        for key, count in sorted(self._photos.items(), key=lambda item: (-item[1], item[0])):
            reason, name = self._objection(key), self._free_name(key, taken)
            known = self._name_of.get(key)
            was_restored = known in self._dropped and self._renamed.get(str(known)) != ""
            if known and (not reason or was_restored):
                continue
            if not (reason or self._only or (name and name_key(name) in attributes)):
                too_few = f"on fewer than {fewest} photos" if count < fewest else None
                reason = too_few or (TOO_MANY if len(found) >= room else None)
            if reason or not name:
                self._left_out[reason or NO_NAME].append(self._spelling[key][-1])
            else:
                self._name_of[key], found[name] = name, self._spelling[key]
                taken.add(name_key(name))
        return found

    def labels(self, paths: Iterable[KeywordPath]) -> list[str]:
        """The attributes of a photo with those keywords."""
        return sorted(self._name_of[key] for key in self._keys(paths) if key in self._name_of)

    def written_for(self, paths: Iterable[KeywordPath]) -> list[str]:
        """The attributes that the toolkit wrote those keywords for."""
        names = (self._name_of.get(_key(path)) or named_among(path, self._by_name) for path in paths)
        return list(filter(None, names))

    def counts(self) -> Counter[str]:
        return Counter({key[-1]: count for key, count in self._photos.items()})

    def unwanted(self) -> set[str]:
        """The attributes whose keyword has turned out to be a person's name or a parent, or is not asked
        for any more."""
        return {name for key, name in self._name_of.items() if self._objection(key)}

    def announce(self) -> None:
        if self._left_out:
            lines = (f"{why}: {some_of(names, 8)}" for why, names in self._left_out.items())
            log.info("Keywords that are left out (--only names the ones to learn):\n%s", indented(lines))
        wanted = [key for key in self._photos if not self._objection(key)]
        commas = {part for key in wanted if "," in key[-1] for part in map(name_key, key[-1].split(","))}
        if unknown := [
            name
            for name in self.record.only
            if name_key(name) not in commas and not any(self._is_in([name_key(name)], key) for key in wanted)
        ]:
            log.warning("--only names keywords that no photo has: %s. Check the spelling.", some_of(unknown))

    def refuse_too_few(self, source: object) -> None:
        if not self._photos:
            raise CarveError(
                f"No photo in {source} has a keyword to learn. Have your photo app write its metadata to "
                "the files or to sidecars."
            )
        if len(self.record.paths) < 2:
            commonest = ",".join(self._spelling[key][-1] for key, _ in self._photos.most_common(10))
            raise CarveError(
                f"{source} has {counted(len(self.record.paths), 'keyword')} to learn, and a data set needs "
                "2. Give more photos a keyword, or name those to learn with --only. These are the commonest: "
                f"--only {shlex.quote(commonest)}"
            )

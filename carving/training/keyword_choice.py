"""Which of a model's tags go into a photo library, and under which parents."""

import csv
import logging
import os
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from carving.data.folder import DataFolder
from carving.data.images import UnreadableImageError
from carving.data.keywords import KeywordPath, SidecarName, keywords_of
from carving.data.library import keyword_paths, known_noes
from carving.data.vocabulary import PEOPLE, lineage
from carving.errors import CarveError, some_of
from carving.files import read_text, to_json, write_text
from carving.folders import RUN, read_manifest
from carving.labels import columns_of, name_key, present_names
from carving.models.tagger import Predictions
from carving.training.run import Run

log = logging.getLogger(__name__)

FILE_NAME, FORMAT_VERSION = "xmp.json", 1
EVERY = "all"  # for --keywords: forget the choice
PHOTOS_ASKED = 20  # of those with a label, whether it is a person's name


@dataclass(frozen=True)
class Remembered:
    format_version: int = FORMAT_VERSION
    keywords: list[str] | None = None
    xmp_name: SidecarName | None = None
    paths: dict[str, KeywordPath] = field(default_factory=dict)  # the nested ones, for when the data has gone


class KeywordChoice:
    def __init__(
        self,
        folder: Path | None,
        keywords: str | Sequence[str] | None,
        name: SidecarName | None,
        dry_run: bool,
    ) -> None:
        """`folder` is the model's, if it has one."""
        if name not in (None, "long", "short"):
            raise CarveError(f"--xmp-name is {name!r}. Choose long or short.")
        self._file = folder / FILE_NAME if folder else None
        self._had = Remembered()
        if self._file and os.path.isfile(self._file):  # noqa: PTH113
            self._had = read_manifest(self._file, Remembered, FORMAT_VERSION)
        self.sidecar_name = name or self._had.xmp_name
        self._asked, self._dry_run = keywords, dry_run
        self._data: DataFolder | None = None
        self._written: dict[str, tuple[str, KeywordPath]] | None = None
        if folder and RUN.is_finished(folder):
            run = Run.open(folder)
            try:
                self._data = run.find_data()
            except CarveError:
                log.warning("The data folder of %s has gone, and its answers with it.", folder)
            self._choose(run.record.attributes)  # so that a mistake shows before any photo is scored

    @property
    def renamed(self) -> Mapping[str, str]:
        return self._data.record.renamed if self._data else {}

    def for_photos(self, found: Predictions[Path]) -> dict[Path, list[KeywordPath]]:
        """Each photo's tags that may be written, best first."""
        written = self._choose(found.attributes) if self._written is None else self._written
        noes = known_noes(self._data, found.images) if self._data else [set() for _ in found.images]
        tags = found.tags()
        return {
            photo: [written[tag][1] for tag in tags[photo] if tag in written and written[tag][0] not in no]
            for photo, no in zip(found.images, noes, strict=True)
        }

    def _choose(self, attributes: list[str]) -> dict[str, tuple[str, KeywordPath]]:
        """By attribute: its present name, since the data folder may have renamed it, and its path."""
        data, chosen, renamed = self._data, self._had.keywords, self.renamed
        present = dict(zip(attributes, present_names(attributes, renamed), strict=True))
        nested = keyword_paths(data) if data else self._had.paths
        paths = {name: nested.get(name, (name,)) for name in present.values() if name}
        if self._asked is not None:
            chosen = _named(self._asked, paths)
        elif chosen is not None:
            log.info("It writes only %s, as chosen before. `--keywords all` undoes that.", some_of(chosen))
        if chosen is not None:
            wanted = set(map(name_key, present_names(chosen, renamed)))
        else:
            if people := _people(paths, data) if data else []:
                log.info("It leaves out people's names, unless --keywords has them: %s.", some_of(people))
            wanted = {name_key(name) for name in paths if name not in people}
        self._remember(chosen, {name: path for name, path in paths.items() if path != (name,)})
        self._written = {
            tag: (name, paths[name]) for tag, name in present.items() if name and name_key(name) in wanted
        }
        return self._written

    def _remember(self, chosen: list[str] | None, paths: dict[str, KeywordPath]) -> None:
        now = replace(self._had, keywords=chosen, xmp_name=self.sidecar_name, paths=paths)
        if self._file and now != self._had and not self._dry_run:
            try:
                write_text(self._file, to_json(now))
            except OSError as error:
                log.warning("%s: %s. Give the same options next time.", self._file, error.strerror)


def _people(paths: Mapping[str, KeywordPath], data: DataFolder) -> list[str]:
    """The attributes that name a person on some of the photos that they were learnt from."""
    labels, photos = data.stored("train").labels, data.sources("train")

    @cache
    def faces(row: int) -> set[str]:
        with suppress(UnreadableImageError):
            said = keywords_of(photos[row])
            filed = [path[-1] for path in said.own if PEOPLE.intersection(map(name_key, path[:-1]))]
            return set(map(name_key, [*said.people, *filed]))
        return set()

    found = []
    for name, column in zip(paths, columns_of(list(paths), labels.names), strict=True):
        rows = labels.yes[:, column].nonzero()[0].tolist() if column >= 0 else []
        if any(name_key(paths[name][-1]) in faces(row) for row in rows[:: len(rows) // PHOTOS_ASKED + 1]):
            found.append(name)
    return found


def _named(asked: str | Sequence[str], paths: Mapping[str, KeywordPath]) -> list[str] | None:
    """The attributes that --keywords names, or None for all."""
    known: dict[str, list[str]] = {}
    for name, path in paths.items():  # a parent stands for all below it
        for word in {*path[:-1], *map("|".join, lineage(path))}:
            known.setdefault(name_key(word), []).append(name)
    known |= {name_key(name): [name] for name in paths}
    if isinstance(asked, os.PathLike) or (
        isinstance(asked, str) and name_key(asked) not in known and os.path.isfile(asked)  # noqa: PTH113
    ):
        lines = read_text(Path(asked)).splitlines()
        places = {f"{asked}, line {number}": line for number, line in enumerate(lines, start=1)}
        entries = [
            (place, line)
            for place, line in places.items()
            if name_key(line) in known or not line.lstrip().startswith("#")
        ]
    elif asked == EVERY and EVERY not in known:
        return None
    else:
        entries = [("--keywords", line) for line in ([asked] if isinstance(asked, str) else asked)]
    found = []
    for place, line in entries:
        for word in _words(line, known):
            if name_key(word) not in known:
                raise CarveError(
                    f"{place}: {word[:80]!r} is not one of the model's attributes"
                    f"{', nor a file' * (line == word == asked)}. It has: {some_of(paths, 30)}."
                )
            found += known[name_key(word)]
    if not found:
        raise CarveError(f"--keywords {str(asked)!r} names nothing. Name some attributes, or write `all`.")
    return list(dict.fromkeys(found))


def _words(line: str, known: Container[str]) -> list[str]:
    """Between commas, or else between the semicolons or tabs of a spreadsheet. A known name is never cut."""
    readings = []
    for mark in ",;\t":
        try:
            cells = (
                [line]
                if name_key(line) in known
                else next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
            )
        except csv.Error:
            cells = [line]
        words = []
        while cells:
            ends = range(min(len(cells), 8), 0, -1)
            end = next((end for end in ends if name_key(mark.join(cells[:end])) in known), 1)
            words.append(mark.join(cells[:end]).strip())
            cells = cells[end:]
        readings.append(list(filter(name_key, words)))
    return min(readings, key=lambda words: sum(len(word) for word in words if name_key(word) not in known))

"""Bringing a data folder up to date with a photo library.

A picture's labels follow the keywords of the files that show it. A keyword that the owner takes off a photo
is a no from then on, whoever had put it there. One that the toolkit wrote is never a yes.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from carving.data.answers import WORDS, Answer, Cell, answer_times, append_answers
from carving.data.catalogue import (
    GONE,
    Catalogue,
    Changes,
    Entry,
    deletions_in,
    place_of,
    read_catalogue,
    read_changed,
    yeses_in,
)
from carving.data.folder import DataFolder
from carving.data.grouping import check_names, check_one_value
from carving.data.images import Unreadable
from carving.data.keywords import KeywordPath
from carving.data.labelled import LabelledImages, check_amount, check_attribute_count
from carving.data.matching import Added, Offer, matched
from carving.data.migrations import first_catalogue
from carving.data.record import DataRecord, LibraryRecord
from carving.data.sidecars import sidecars_of
from carving.data.updates import NewRow, Update, with_update
from carving.data.vocabulary import Vocabulary
from carving.errors import CarveError, counted, some_of
from carving.folders import DATA
from carving.groups import Groups
from carving.labels import NO, UNKNOWN, YES, Labels, columns_of, name_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LibraryPhotos:
    folders: list[Path]
    photos: list[Path]  # in those, and named one by one
    choice: Mapping[str, tuple[str, ...]]  # `only` and `ignore`, if they are to replace the folder's
    empty: bool  # whether a new photo with no keyword has none of the attributes


def update_library(data: DataFolder, given: LibraryPhotos, unreadable: Unreadable) -> Added:
    """Call with the folder locked."""
    whole, (library, catalogue) = data.with_removed(), _remembered(data, given)
    read, known = read_changed(given.photos, catalogue, unreadable), whole.record.attributes
    rows = len(read) + sum(split.rows for split in data.record.splits.values())
    check_amount(rows, len(known))
    # What the keywords mean depends on the whole library, so the pictures are matched first.
    unknown = Labels.of(known, np.zeros((len(read), len(known)), bool))
    with matched(whole, Offer(list(read), unknown, ["train"] * len(read)), unreadable) as match:
        update, read = match.update, {file.absolute(): entry for file, entry in read.items()}
        fresh = {
            place_of(file): replace(read[file], picture=picture)
            for file, picture in zip(update.files, update.pictures.digest_list(), strict=True)
        }
        month = _Month(whole, library, catalogue, fresh, given.folders, match.versions())
        new = [name for name in month.attributes if name not in known]
        check_attribute_count(month.vocabulary.counts(), len(known) + len(new))
        check_amount(rows, len(known) + len(new))
        check_names(whole.record.groups, [*known, *new], whole.record.renamed)
        update.widen(new)
        record = _without_unwanted(data.record, month.vocabulary)
        relabelled = _relabel(whole, update, month, given.empty, record)
        update.library = month.changes()
        record = replace(with_update(data, update), library=record.library).with_names(record.renamed)
        _settle_answers(whole, month)
        if record != data.record:
            DATA.write(data.path, record)
    match.announce(with_known=False)
    if update.library:
        month.vocabulary.announce()
    added = match.added(data.record, record, also_changed=relabelled | {one for one, _ in month.new_noes})
    unchanged = len(given.photos) - len(unreadable.causes) - len(fresh)
    return replace(added, known=added.known + unchanged, deleted=len(month.new_noes), gone=month.gone)


def _remembered(data: DataFolder, given: LibraryPhotos) -> tuple[LibraryRecord, Catalogue]:
    library, catalogue = data.record.library, read_catalogue(data.keyword_files())
    if not library:
        library, catalogue = first_catalogue(data)
    roots = list(library.roots)
    for folder in map(Path.resolve, given.folders):
        roots += [] if any(map(folder.is_relative_to, roots)) else [str(folder)]
    only, ignore = given.choice.get("only", library.only), given.choice.get("ignore", library.ignore)
    return replace(library, roots=roots, only=only, ignore=ignore), catalogue


class _Month:
    """What the files said the last time, and what they say now. Its cells have present digests and names."""

    def __init__(
        self,
        data: DataFolder,
        library: LibraryRecord,
        stored: Catalogue,
        fresh: Catalogue,
        folders: Sequence[Path],
        retouched: Mapping[str, str],
    ) -> None:
        self._data, self._stored, self.fresh, self.retouched = data, stored, fresh, retouched
        self._was = {place: replace(one, picture=self.version(one.picture)) for place, one in stored.items()}
        now, self.gone = self._without_the_gone(folders)
        now = self._without_stale_copies(now)
        self.vocabulary = Vocabulary(_by_picture(now), library, data.attributes, data.record.renamed)
        self.now = {place: replace(one, labels=self.vocabulary.labels(one.own)) for place, one in now.items()}

        spelling = {name_key(name): name for name in data.attributes}
        self._present = cache(lambda name: spelling.get(name_key(one := data.present_names([name])[0]), one))
        self.attributes = list(dict.fromkeys(map(self._present, self.vocabulary.record.paths)))
        self.yeses, had = self._cells(yeses_in(self.now.values())), self._cells(yeses_in(self._was.values()))
        shown = {one.picture for one in now.values()}  # an overwritten picture keeps its labels
        self.gained, self.lost = self.yeses - had, {cell for cell in had - self.yeses if cell[0] in shown}
        earlier = {(self.version(picture), name) for picture, name in data.deletions}
        deleted = self._cells(deletions_in(self.now.values(), self.vocabulary))
        self.noes = (earlier - self._put_back() | deleted | self._taken_off()) - self.yeses
        self.new_noes = self.noes - earlier

    def version(self, picture: str) -> str:
        picture = self._data.log.replaced.get(picture, picture)
        return self.retouched.get(picture, picture)

    def _cells(self, cells: Iterable[Cell]) -> set[Cell]:
        return {(picture, self._present(name)) for picture, name in cells}

    def _without_the_gone(self, folders: Sequence[Path]) -> tuple[Catalogue, int]:
        """A file that is gone is forgotten if another shows its picture. Also counts the others."""
        entries, seen = self._was | self.fresh, {one.picture for one in self.fresh.values()}
        inside = tuple(os.path.join(folder.resolve(), "") for folder in folders)  # noqa: PTH118
        gone = {
            place: one
            for place, one in self._was.items()
            if place not in self.fresh
            and (place.startswith(inside) or one.picture in seen)
            and not os.path.lexists(place)
        }
        now = {place: one for place, one in entries.items() if place not in gone}
        shown = {one.picture for one in now.values()}
        last = {place: one for place, one in gone.items() if one.picture not in shown}
        count = sum(one.stamp != GONE for one in last.values())
        return now | {place: replace(one, stamp=GONE) for place, one in last.items()}, count

    def _without_stale_copies(self, now: Catalogue) -> Catalogue:
        """A keyword that was taken off one file of a picture stops counting in its unchanged ones."""
        removed: dict[str, set[KeywordPath]] = defaultdict(set)
        for place, one in self.fresh.items():
            if (was := self._was.get(place)) and was.picture == one.picture:
                removed[one.picture] |= set(was.own) - set(one.own)
        return now | {
            place: replace(one, own=[path for path in one.own if path not in removed[one.picture]])
            for place, one in now.items()
            if one.picture in removed and place not in self.fresh
        }

    def _taken_off(self) -> set[Cell]:
        """A photo that has moved and has no keyword at all may only have left its sidecar behind."""
        moved = {one.picture: one for place, one in self._was.items() if place not in self.now}
        found = []
        for place, one in self.fresh.items():
            was = self._was.get(place) or (moved.get(one.picture) if one.own else None)
            if was and was.picture == one.picture and set(was.own) - set(one.own):
                found.append(was)
        return self._cells(yeses_in(found))

    def _put_back(self) -> set[Cell]:
        """One of ours that was deleted and is there again is no longer a no, and still no yes."""
        return self._cells(
            (one.picture, name)
            for place, one in self.fresh.items()
            if (was := self._was.get(place))
            for name in self.vocabulary.written_for(set(was.deleted) & set(one.ours))
        )

    def changes(self) -> Changes:
        places = self._stored.keys() | self.now.keys()
        entries = {
            one: self.now.get(one) for one in sorted(places) if self._stored.get(one) != self.now.get(one)
        }
        return Changes(entries, None if self.noes == self._data.deletions else self.noes)


def _by_picture(catalogue: Catalogue) -> list[Entry]:
    found: dict[str, Entry] = {}
    for one in catalogue.values():
        other = found.get(one.picture)
        found[one.picture] = (
            replace(one, own=[*other.own, *one.own], people=[*other.people, *one.people]) if other else one
        )
    return list(found.values())


def _without_unwanted(record: DataRecord, vocabulary: Vocabulary) -> DataRecord:
    """As `carve attributes --remove` does, but only once for each, so that `--restore` has the last word."""
    library, renamed = vocabulary.record, dict(record.renamed)
    present = {name: renamed.get(name) or name for name in library.paths}
    faulty = vocabulary.unwanted()
    unwanted = {present[name] for name in faulty} - {present[name] for name in present.keys() - faulty}
    dropped = [name for name in library.dropped if name in unwanted]
    for name in library.dropped:
        if name not in unwanted and renamed.get(name) == "":
            del renamed[name]
    for name in sorted(unwanted - set(dropped)):
        if renamed.get(name) != "":
            renamed[name] = ""
            dropped.append(name)
    return replace(record, renamed=renamed, library=replace(library, dropped=dropped))


def _relabel(data: DataFolder, update: Update, month: _Month, empty: bool, record: DataRecord) -> set[str]:
    """Puts the keywords into the update's rows, and adds those that they change. Returns their pictures."""
    names, fresh = update.attributes, {one.picture for one in month.fresh.values()}
    groups = Groups(data.record.groups, names, data.record.renamed)
    column = {name: number for number, name in enumerate(names)}
    said: dict[str, dict[int, int]] = defaultdict(dict)
    for cells, value in ((month.lost, UNKNOWN), (month.yeses, YES)):
        for cell in cells:
            if cell[1] in column and (value != YES or cell[0] in fresh or cell in month.gained):
                said[cell[0]][column[cell[1]]] = value
    if groups:
        _check_values(groups, names, month)
    offered, changed = update.pictures.digest_list(), set()
    is_kept = columns_of(names, [name for name, now in record.renamed.items() if not now]) < 0
    for split in ("train", "val"):
        images = data.images(split)
        stored, digests = images.labels(names, data.record.renamed).cells.copy(), images.digests()
        rows = update.rows.pop(split, [])
        replaced = {row.replaces for row in rows}
        rows += [
            NewRow(None, stored[number].copy(), number, is_same_photo=True)
            for number, digest in enumerate(digests)
            if digest in said and number not in replaced
        ]
        for row in rows:
            picture = digests[row.replaces or 0] if row.file is None else offered[row.file]
            new = _with_keywords(row.cells, said.get(picture, {}), groups)
            if row.replaces is None:
                new[:] = NO if empty and not new.any() else new
            elif (new != row.cells).any():
                stored[row.replaces] = new
                changed.add(picture)
            elif row.file is None:
                continue
            update.rows[split].append(replace(row, cells=new))
        labels = np.vstack([stored, *(row.cells for row in update.rows.get(split, ()))])
        if is_kept.sum() < 2 or not (labels[:, is_kept] == YES).any():
            raise CarveError(
                f"{data.path} must keep two attributes, and a label in train and in val, so nothing was "
                "changed. Check --only and --ignore, and that the photos still have their keywords and "
                "sidecars. For quite other keywords, run `carve prep` with another --out."
            )
    return changed


def _with_keywords(cells: np.ndarray, said: Mapping[int, int], groups: Groups) -> np.ndarray:
    """A keyword overrules "none of these", and another value of its group."""
    new: np.ndarray = cells * (YES not in said.values() or not (cells == NO).all())
    for column, value in said.items():
        if value == YES and groups:
            rivals = groups.rivals(column)
            new[rivals[new[rivals] == YES]] = UNKNOWN
        if value == YES or new[column] == YES:
            new[column] = value
    return new


def _check_values(groups: Groups, names: list[str], month: _Month) -> None:
    labelled = LabelledImages.of(
        (Path(place), [name for name in names if (one.picture, name) in month.yeses])
        for place, one in month.fresh.items()
    )
    check_one_value(groups, labelled.labels.for_attributes(names), np.arange(len(labelled)), labelled.place)


def _settle_answers(data: DataFolder, month: _Month) -> None:
    """Where a changed keyword contradicts an answer in review, the later of the two counts."""
    said = dict.fromkeys(month.gained, YES) | dict.fromkeys(month.new_noes, NO)
    standing = {
        (month.version(one), name): value for (one, name), value in data.log.standing().values.items()
    }
    if not (disputed := sorted(cell for cell in said if standing.get(cell) == -said[cell])):
        return
    times = {
        (month.version(picture), data.present_names([name])[0]): time
        for (picture, name), time in answer_times(data.path).items()
    }
    files = {one.picture: Path(place) for place, one in (*month.now.items(), *month.fresh.items())}
    newer = [cell for cell in disputed if times.get(cell, np.inf) <= _saved_at(files[cell[0]])]
    if newer:
        append_answers(data.path, [Answer(*cell, said[cell], str(files[cell[0]])) for cell in newer])
    for cells, outcome in (
        (newer, "The keywords were saved later, so they replace those answers"),
        ([cell for cell in disputed if cell not in newer], "The answers are newer, so they stand"),
    ):
        if cells:
            listed = (f"{files[one].name}: {WORDS[standing[one, name]]} to {name}" for one, name in cells)
            count = counted(len(cells), "answer")
            log.warning("The keywords contradict %s in review (%s). %s.", count, some_of(listed, 5), outcome)


def _saved_at(photo: Path) -> float:
    files = [photo, *sidecars_of(photo).values()]
    return max((file.stat().st_mtime for file in files if file.exists()), default=0)

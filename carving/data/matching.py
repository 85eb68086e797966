"""What some files mean for a data folder: which are new, and which are its own photos, moved or changed.

Pictures are known by their content. A path only counts where the content is new: it then says which stored
picture the file may be a retouched version of. If it is not, both are kept, so no answer ever passes from
one photo to another.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from carving.arrays import Pixels
from carving.data.folder import DataFolder
from carving.data.grouping import check_split
from carving.data.images import Unreadable, UnreadableImageError
from carving.data.known_files import KnownFiles, Loader
from carving.data.originals import is_retouched
from carving.data.pictures import Pictures, read_pictures
from carving.data.record import DataRecord, source_digest
from carving.data.stores import Spool, picture_digest
from carving.data.updates import NewRow, Update
from carving.errors import CarveError, counted, some_of
from carving.groups import NO_GROUP, Groups
from carving.labels import UNKNOWN, YES, Labels, name_key, present_names

log = logging.getLogger(__name__)

LOOKALIKES = 5


@dataclass(frozen=True)
class Offer:
    """Files with their labels, and the split that each is meant for."""

    files: Sequence[Path]
    labels: Labels
    splits: Sequence[str]
    is_whole: bool = False  # from prep: it lists every photo, so a new path is a move and not a copy
    origin: Callable[[int], str] | None = None  # of each row, if the labels are to be checked against groups
    source: Path | None = None  # the one table or folder that they are from: it may correct what it once said


@dataclass(frozen=True)
class Added:
    images: int  # that are new
    unlabelled: int  # of those
    attributes: list[str]  # that are new
    moved: int  # photos that the folder had, and has found in a new place
    changed: int  # photos that the folder had, and that were retouched or have other labels now
    known: int = 0  # of the given photos, those that the folder had
    deleted: int = 0  # keywords that were taken off a photo, and are noes now
    gone: int = 0  # photos that have left the library
    removed: list[str] = field(default_factory=list)  # attributes whose keywords are left out now

    def __add__(self, other: "Added") -> "Added":
        return Added(*(vars(self)[name] + value for name, value in vars(other).items()))


@dataclass(slots=True)
class StoredRow:
    split: str
    number: int
    digest: str
    file: Path | None  # None if the folder's list of files is damaged
    cells: np.ndarray


class Match:
    """Its `update` takes the offer in. The lists say what that does, by the position of each file."""

    def __init__(self, data: DataFolder, offer: Offer, update: Update) -> None:
        self._data, self._offer, self.update = data, offer, update
        self._digests = update.pictures.digest_list()
        self._offered: dict[str, list[int]] = defaultdict(list)  # by digest
        for position, digest in enumerate(self._digests):
            self._offered[digest].append(position)
        self._shown = dict(zip(offer.files, self._digests, strict=True))
        self._loader = Loader(data.record.size, data.record.size)
        self._known = KnownFiles(self._loader)
        self._rows = list(self._stored_rows())
        self._had = {row.digest for row in self._rows}
        self._shows = cache(self._read_digest)
        self._near = {  # for each file, the row of its copy in that split, or -1
            name: update.pictures.find_in(data.images(name).pictures, not data.record.keeps_near_copies)
            for name in data.record.splits.keys() - {"train"}
        }
        self._answered = {one.picture for one in data.answers} if offer.is_whole else set()
        self.retouched: list[int] = []
        self.relabelled: list[int] = []
        self.extended: list[int] = []  # val photos that gain a label
        self.corrected: list[int] = []  # photos that have another value of a group now
        self.revised: list[int] = []  # photos that have lost a label which their source once gave them
        self.new: list[int] = []
        self.overwriting: list[int] = []  # another picture under a stored one's path
        self._replacements: dict[tuple[str, int], NewRow] = {}
        self._left_out: dict[tuple[str, bool], int] = defaultdict(int)  # by the reason, and being stored
        self._follow_moves()
        self._follow_edits()
        self._follow_corrections()
        self._follow_revisions()
        self._add_the_rest()

    def _stored_rows(self) -> Iterator[StoredRow]:
        for split in self._data.record.splits:
            images = self._data.images(split)
            files: Sequence[Path | None] = [None] * len(images)
            with suppress(CarveError):
                files = self._data.sources(split)
            cells = images.labels(self.update.attributes, self._data.record.renamed).cells
            for number, row in enumerate(zip(images.digests(), files, cells, strict=True)):
                yield StoredRow(split, number, *row)

    def _read_digest(self, file: Path | None) -> str | None:
        if not file or file in self._shown:
            return self._shown[file] if file else None
        with suppress(UnreadableImageError):
            return (file.exists() and self._known.digests([file])[0]) or self._loader.digest(file)
        return None

    def _follow_moves(self) -> None:
        files, cells = self._offer.files, self._offer.labels.cells
        for row in self._rows:
            found = self._offered.get(row.digest)
            if not found or any(files[position] == row.file for position in found):
                continue
            if not self._offer.is_whole and self._shows(row.file) == row.digest:
                continue  # the file is only a copy
            agreeing = [one for one in found if ((cells[one] == YES) & (row.cells == YES)).any()]
            position = (agreeing or found)[0]
            if not agreeing and (refiled := self._refiled(row, position)) is not None:
                self._replace(row, position, refiled)
                self.relabelled.append(position)
            else:
                self.update.moved[row.split, row.number] = row.file = files[position]

    def _refiled(self, row: StoredRow, position: int) -> np.ndarray | None:
        """The labels of a photo that has moved from one attribute's folder to another's."""
        given = self._offer.labels.cells[position]
        before, now = (self._filed_under(file) for file in (row.file, self._offer.files[position]))
        left, entered = before & ~now & (row.cells == YES), now & ~before & (given == YES)
        if not (left.any() and entered.any()):
            return None
        return np.where(entered, YES, np.where(left, given, row.cells)).astype(np.int8)

    def _filed_under(self, file: Path | None) -> np.ndarray:
        folders = set(map(name_key, self._data.present_names(file.parent.parts if file else ())))
        return np.array([name_key(name) in folders for name in self.update.attributes])

    def _follow_edits(self) -> None:
        """Finds retouched or overwritten photos, by path or, after a move, by name."""
        known, named = {row.digest for row in self._rows}, defaultdict(list)
        for row in self._rows:
            if row.file and row.digest not in self._offered:
                named[row.file.stem].append(row)
        places = cache(lambda stem: _by_place(named[stem]))
        for position, (file, digest) in enumerate(zip(self._offer.files, self._digests, strict=True)):
            if digest in known:
                continue
            there, gone = (places(file.stem)[place] for place in (file.resolve(), None))
            for row in there or [row for row in gone if self._looks_alike(row, position)]:
                if row.digest in self._offered:  # another of these files has replaced it
                    continue
                if self._is_retouched(row, position):
                    refiled = self._refiled(row, position)
                    self._replace(row, position, row.cells if refiled is None else refiled)
                    self.relabelled += [position] * (refiled is not None)
                    self.retouched.append(position)
                elif there and self._may_give_way(row, position):
                    self._replace(row, position, self._offer.labels.cells[position], is_same_photo=False)
                    self.overwriting.append(position)
                    break

    def _follow_corrections(self) -> None:
        """A photo has one value of a group, so a new one takes the stored one's place."""
        groups = Groups(self._data.record.groups, self.update.attributes, self._data.record.renamed)
        for row in self._rows if groups and not self._offer.is_whole else ():
            if row.split == "test" or not (found := self._offered.get(row.digest)):
                continue
            cells, given = row.cells.copy(), self._offer.labels.yes[found].any(axis=0)
            for column in np.flatnonzero(given & (groups.of_column != NO_GROUP)).tolist():
                rivals = groups.rivals(column)
                if (overruled := rivals[cells[rivals] == YES]).size:
                    cells[overruled], cells[column] = UNKNOWN, YES
            if (cells != row.cells).any():
                self._replace(row, found[0], cells)
                self.corrected.append(found[0])

    def _follow_revisions(self) -> None:
        """What a source no longer says of a photo that it still lists is taken back."""
        if not (source := self._offer.source):
            return
        own = {name: self._data.labelled_by(source, name) for name in ("train", "val")}
        rows_of = defaultdict(list)
        for row in self._rows:
            if row.split in own and row.digest in self._offered:
                rows_of[row.digest].append(row)
        for digest, rows in rows_of.items():
            found = self._offered[digest]
            said = self._offer.labels.cells[found]
            for row in (row for row in rows if own[row.split][row.number]):
                kept = row.cells * (said == row.cells).any(axis=0)
                # A blank row is no news of a photo that came with --none.
                if (kept == row.cells).all() or not (said.any() or (row.cells == YES).any()):
                    continue
                others = [kept, *(one.cells for one in rows if one is not row)]
                new = [one for one in range(len(found)) if _says_more(said[one], others)]
                first = (new or [0])[0]
                cells = np.where(said[first] != UNKNOWN, said[first], kept) if new or not kept.any() else kept
                self._replace(row, found[first], cells)
                self.revised.append(found[first])

    def _is_retouched(self, row: StoredRow, position: int) -> bool:
        """Before a fixed background, another subject looks like a mended spot. So if the file would pass for
        another stored picture too, it must be a copy of this one."""
        own, train = self._data.images(row.split), self._data.images("train")
        pixels, picture = self.update.load(position), self.update.pictures[[position]]
        if not is_retouched(own.image(row.number), pixels):
            return False
        stored = own.pictures[[row.number]]
        others = train.pictures.nearest(picture, LOOKALIKES, besides=stored)
        is_ambiguous = any(is_retouched(train.image(other), pixels) for other in others.tolist())
        return not is_ambiguous or bool(picture.find_in(stored)[0] >= 0)

    def _may_give_way(self, row: StoredRow, position: int) -> bool:
        """Whether another picture at its path may replace it: only in prep, and if it has no answers."""
        is_copy = any(
            self._near[name][position] >= 0 for name in _OUTRANKED_BY[row.split] if name in self._near
        )
        return self._offer.is_whole and not is_copy and row.digest not in self._answered

    def _looks_alike(self, row: StoredRow, position: int) -> bool:
        return self._data.images(row.split).pictures.has_hash_near(row.number, self.update.pictures, position)

    def _replace(self, row: StoredRow, position: int, cells: np.ndarray, is_same_photo: bool = True) -> None:
        if earlier := self._replacements.get((row.split, row.number)):  # a row is replaced only once
            self.update.rows[row.split] = [one for one in self.update.rows[row.split] if one is not earlier]
        new = self._replacements[row.split, row.number] = NewRow(position, cells, row.number, is_same_photo)
        self.update.rows[row.split].append(new)
        row.digest, row.file, row.cells = self._digests[position], self._offer.files[position], cells

    def _add_the_rest(self) -> None:
        """Adds the other files as new rows, except copies of val or test, and rows with no new label."""
        record, offer = self._data.record, self._offer
        rows_of: dict[str, list[StoredRow]] = {digest: [] for digest in self._offered}
        for row in self._rows:
            rows_of.get(row.digest, []).append(row)
        split_at = {row.file: row.split for row in self._rows}
        changed = {*self.retouched, *self.relabelled, *self.corrected, *self.revised}
        for position, (file, split) in enumerate(zip(offer.files, offer.splits, strict=True)):
            rows, cells = rows_of[self._digests[position]], offer.labels.cells[position]
            rivals = [] if record.keeps_overlap and offer.is_whole else _OUTRANKED_BY[split]
            there = {row.split for row in rows} | {
                name for name, near in self._near.items() if near[position] >= 0
            }
            there |= {split_at.get(file, "")} & {"test"}  # it may be that photo, cropped
            in_val = next((row for row in rows if row.split == "val"), None)
            if split == "train" and not rows and split_at.get(file) == "val":
                split = "val"  # it may be that photo, cropped
            if in_val and not offer.is_whole and ((cells == YES) & (in_val.cells != YES)).any():
                self._replace(in_val, position, np.where(cells == YES, YES, in_val.cells).astype(np.int8))
                self.extended.append(position)
            elif held_out := [name for name in rivals if name in there]:
                self._left_out[f"in {held_out[0]}", bool(rows)] += position not in changed
            elif (own := [row.cells for row in rows if row.split == split]) and not _says_more(cells, own):
                self._left_out["there already", True] += position not in changed
            else:
                self.update.rows[split].append(NewRow(position, cells))
                self.new.append(position)
                self.overwriting += [position] * (file in split_at and not rows)
                rows.append(StoredRow(split, -1, self._digests[position], file, cells))

    def changes_only_photos(self) -> bool:
        """Whether the offer is prep's first input again, but for photos that have moved, changed or gone."""
        if not set(self.new) <= set(self.overwriting) or 2 * len(self.overwriting) > len(self._digests):
            return False
        offer, first = self._offer, self._data.record.parts[0].splits
        for row in self._rows if not self._data.record.earlier else ():  # else added rows are mixed in
            if self._data.images(row.split).slots[row.number] >= first[row.split].rows:
                continue
            if found := self._offered.get(row.digest):
                splits = {offer.splits[position] for position in found}
                is_held_out = row.split == "val" and "train" in splits and "val" not in offer.splits
                # A test image's noes follow from the yeses of its table.
                said, own = (
                    offer.labels.cells[found],
                    row.cells.clip(UNKNOWN if row.split == "test" else None, YES),
                )
                if not (row.split in splits or is_held_out) or _says_more(own, said):
                    return False
                if is_held_out and any(_says_more(cells, [row.cells]) for cells in said):
                    return False
            elif self._shows(row.file) == row.digest:
                return False
        return True

    def versions(self) -> dict[str, str]:
        """For each picture that was retouched, the digest of its new version."""
        digests = cache(lambda split: self._data.images(split).digests())
        return {
            digests(split)[number]: self._digests[row.file]
            for (split, number), row in self._replacements.items()
            if row.is_same_photo
            and row.file is not None
            and digests(split)[number] != self._digests[row.file]
        }

    def added(self, before: DataRecord, after: DataRecord, also_changed: Collection[str] = ()) -> Added:
        """Each picture counts once, however many rows it has."""
        had, labelled = self._had | set(self.versions().values()), dict[str, bool]()
        is_shown = np.array(present_names(self.update.attributes, after.renamed)) != ""
        changed = set(also_changed)
        for row in (row for rows in self.update.rows.values() for row in rows):
            if row.file is not None and (picture := self._digests[row.file]) in had:
                changed.add(picture)
            elif row.file is not None:
                labelled[picture] = labelled.get(picture, False) or bool(row.cells[is_shown].any())
        return Added(
            images=len(labelled),
            unlabelled=len(labelled) - sum(labelled.values()),
            attributes=[name for name in after.attributes if name not in before.attributes],
            moved=len(set(self.update.moved.values())),
            changed=len(changed & had),
            known=len({file for file, picture in self._shown.items() if picture in had}),
            removed=[name for name in before.attributes if name not in after.attributes],
        )

    def announce(self, with_known: bool = True) -> None:
        for (reason, is_known), count in self._left_out.items():
            if count and not self._offer.is_whole and (with_known or not is_known):
                log.info("Left out, for being %s: %s.", reason, counted(count, "image"))
        for positions, what in (
            (self.retouched, "Retouched, and kept with the same labels and answers"),
            (self.extended, "In val, and given another label"),
            (self.corrected, "Given another value of a group, in place of the one that it had"),
            (self.revised, "Given other labels, in place of those that the same table or folder gave"),
            (self.relabelled, "Moved to another attribute's folder, and relabelled"),
            (self.overwriting, "Showing another picture now, which gets none of the earlier one's answers"),
        ):
            if files := list(dict.fromkeys(self._offer.files[position].name for position in positions)):
                log.info("%s: %s (%s).", what, counted(len(files), "photo"), some_of(files, 5))


_OUTRANKED_BY = {"train": ["test", "val"], "val": ["test"], "test": []}


def _by_place(rows: list[StoredRow]) -> dict[Path | None, list[StoredRow]]:
    """By their file, however its path was spelt. Those whose file is gone are under None."""
    found = defaultdict(list)
    for row in rows:
        found[row.file.resolve() if row.file and row.file.exists() else None].append(row)
    return found


def _says_more(cells: np.ndarray, others: Sequence[np.ndarray] | np.ndarray) -> bool:
    """Whether a row has a label that no other row of its picture has. "None of these" loses to any yes."""
    stacked = np.asarray(others)
    if (cells < UNKNOWN).all() and (stacked == YES).any():
        return False
    return not ((stacked == cells).any(axis=0) | (cells == UNKNOWN)).all()


@contextmanager
def matched(data: DataFolder, offer: Offer, unreadable: Unreadable) -> Iterator[Match]:
    """Reads the files, but for unchanged ones whose picture is stored. The pixels of new pictures wait on the
    disk until the block ends."""
    size, spooled = data.record.size, dict[str, int]()
    known = {
        digest: (images, row)
        for images in map(data.images, data.record.splits)
        for row, digest in enumerate(images.digests())
    }
    with Spool(data.path, size) as spool:

        def keep(image: Pixels) -> None:
            if (digest := picture_digest(image)) not in known and digest not in spooled:
                spooled[digest] = len(spooled)
                spool.add(image)

        seen = KnownFiles(Loader(size, size)).digests(offer.files)
        stored = {position: known[one] for position, one in enumerate(seen) if one and one in known}
        others = np.setdiff1d(np.arange(len(seen)), list(stored))
        read, pictures = read_pictures(
            [offer.files[one] for one in others], (size, size), unreadable, keep=keep
        )
        read = np.append(others[read], np.fromiter(stored, np.intp))
        pictures = Pictures.joined([pictures, *(images.pictures[[row]] for images, row in stored.values())])
        read, pictures = np.sort(read), pictures[np.argsort(read)]
        unreadable.announce()
        files, digests = [offer.files[position].absolute() for position in read], pictures.digest_list()

        def load(position: int) -> Pixels:
            if digests[position] in spooled:
                return spool.image(spooled[digests[position]])
            images, row = known[digests[position]]
            return images.image(row)

        offer = replace(
            offer, files=files, labels=offer.labels[read], splits=[offer.splits[one] for one in read]
        )
        if origin := offer.origin:
            groups, renamed, (_, numbers) = data.record.groups, data.record.renamed, pictures.groups()
            check_split(groups, renamed, "train", offer.labels, numbers, lambda row: origin(read[row]))
        source = source_digest(offer.source) if offer.source else ""
        yield Match(data, offer, Update(offer.labels.names, files, pictures, load, source=source))

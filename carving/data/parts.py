"""The parts of a data folder: rows that one command wrote, and that no later command changes.

Each row of a split has a slot, and slots are numbered in the order in which they joined. A later part may
bring new slots, put a retouched or relabelled photo into an old one, or say where a photo's file is now.
"""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from carving.arrays import Indices, Mask, Pixels
from carving.data.labelled import LabelledImages
from carving.data.pictures import Pictures, load_pictures
from carving.data.record import (
    DELETED,
    IMAGES,
    KEYWORDS,
    LABELS,
    MOVED,
    PICTURES,
    PLACES,
    SOURCES,
    PartRecord,
    SplitRecord,
)
from carving.data.stores import (
    LABEL_DATASET,
    ImageStore,
    ImageWriter,
    find_mispairing,
    picture_digest,
    row_key,
)
from carving.data.tables import table_rows
from carving.errors import CarveError
from carving.files import original_cell, read_arrays, short_digest, write_arrays, write_csv
from carving.folders import DATA, checksums_of, verify
from carving.groups import NO_GROUP, NO_GROUPS, Groups
from carving.labels import Labels

NEW_SLOT = -1
PREPARE_AGAIN = "run `carve prep` into a new folder and keep this one, which holds any answers"
FIND_AGAIN = "give `carve add` the folder that holds the photos"


def split_record(name: str, digests: Sequence[str], labels: Labels) -> SplitRecord:
    keys = map(row_key, range(len(labels)), digests, labels.yes)
    is_usual = np.array_equal(labels.no, _usual_noes(name, labels.yes))
    noes = "" if is_usual else short_digest(np.packbits(labels.no).tobytes())
    return SplitRecord(len(labels), short_digest("\n".join(keys).encode()), noes)


def _usual_noes(split: str, yes: Mask) -> Mask:
    return ~yes & (split == "test")


def write_images(path: Path, images: Iterable[Pixels], labels: Labels, size: int) -> list[str]:
    """Returns their digests."""
    digests = []
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(ImageWriter(path, len(labels), 3 * size**2)) as writer:
        for image, yes in zip(images, labels.yes, strict=True):
            digests.append(picture_digest(image))
            writer.add(image, digests[-1], yes)
        writer.commit()
    return digests


def write_split(
    folder: Path, name: str, rows: LabelledImages, images: Iterable[Pixels], size: int
) -> SplitRecord:
    digests = write_images(folder / IMAGES, images, rows.labels, size)
    write_arrays(
        folder / LABELS, label=rows.labels.yes.astype(np.float32), no=rows.labels.no.astype(np.uint8)
    )
    write_csv(folder / SOURCES, table_rows(rows, complete=name == "test"))
    return split_record(name, digests, rows.labels)


def part_checksums(root: Path, folder: str = "") -> dict[str, int]:
    """The labels need none: data.json has their digest."""
    patterns = (
        "*.binaryproto",
        "*.h5",
        MOVED,
        KEYWORDS,
        DELETED,
        f"[!.]*/{SOURCES}",
        f"[!.]*/{IMAGES}/data.mdb",
    )
    return checksums_of(root, (path for pattern in patterns for path in (root / folder).glob(pattern)))


def read_csv_rows(path: Path) -> list[list[str]]:
    """Of a table that `write_csv` wrote, without its header."""
    with path.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        return [list(map(original_cell, row)) for row in csv.reader(file)][1:]


class Part:
    """It reads and verifies a file when that is first needed, so labels never cost a pass over the pixels."""

    def __init__(self, root: Path, record: PartRecord, checksums: Mapping[str, int], pictures: Path) -> None:
        self.record, self._root, self._checksums, self._pictures_file = record, root, checksums, pictures
        self.store, self.labels, self.sources = cache(self._store), cache(self._labels), cache(self._sources)

    def _verified(self, name: str, advice: str = PREPARE_AGAIN) -> Path:
        verify(self._root, self._checksums, Path(self.record.folder, name), advice)
        return self._root / self.record.folder / name

    def file(self, name: str) -> Path | None:
        """One that not every part has."""
        return self._verified(name) if Path(self.record.folder, name).as_posix() in self._checksums else None

    @cached_property
    def pictures(self) -> dict[str, Pictures]:
        self._verified(PICTURES)
        return load_pictures(self._pictures_file)

    def _store(self, split: str) -> ImageStore:
        return ImageStore(self._verified(f"{split}/{IMAGES}"))

    def _labels(self, split: str) -> Labels:
        folder = self._root / self.record.folder / split
        arrays, digests = read_arrays(folder / LABELS, LABEL_DATASET), self.pictures[split].digest_list()
        yes = arrays[LABEL_DATASET] > 0.5
        no = arrays.get("no", _usual_noes(split, yes)) > 0
        if yes.shape == no.shape == (len(digests), len(self.record.attributes)):
            labels = Labels.of(self.record.attributes, yes, no)
            if split_record(split, digests, labels) == self.record.splits[split]:
                return labels
        fault = find_mispairing(self.store(split).keys(), yes)
        raise CarveError(
            f"{folder / IMAGES} and {folder / LABELS} are not a pair: "
            f"{fault or f'they are not the ones that {DATA.manifest} lists'}. Restore them, or "
            f"{PREPARE_AGAIN}."
        )

    def _sources(self, split: str) -> list[str]:
        return [row[0] for row in read_csv_rows(self._verified(f"{split}/{SOURCES}", FIND_AGAIN))]

    def places(self, split: str) -> tuple[Indices, Indices, Mask]:
        """The slot that each of its rows fills, or NEW_SLOT; the row that each new slot goes before; and
        whether each of its rows is a version of the photo that its slot had."""
        if not self.record.folder:
            rows = self.record.splits[split].rows
            return np.full(rows, NEW_SLOT), np.zeros(rows, np.intp), np.zeros(rows, bool)
        arrays = read_arrays(self._verified(PLACES))
        return arrays[f"{split}_slots"], arrays[f"{split}_places"], arrays[f"{split}_same"]

    def moved(self, split: str) -> dict[int, str]:
        """By slot, where its file is now."""
        rows = read_csv_rows(self._verified(MOVED)) if self.record.folder else []
        return {int(slot): path for name, slot, path in rows if name == split}


class StoredImages:
    """A split's images, from all the parts and in the order of its rows."""

    def __init__(self, split: str, parts: Sequence[Part]) -> None:
        self._split, self._parts = split, parts
        self._holding = [part for part in parts if split in part.record.splits]
        self._starts = np.cumsum([0, *(part.record.splits[split].rows for part in self._holding)])
        self.slots = np.empty(0, np.intp)  # of each row
        self._slot_of = np.empty(0, np.intp)  # the slot of each stored row, part after part
        self._is_version = np.empty(0, bool)  # for each stored row: it retouches or relabels its slot's photo

        for part in self._holding:
            slots, places, same = part.places(split)
            self._is_version = np.append(self._is_version, same)
            slots[slots == NEW_SLOT] = new = len(self.slots) + np.arange(len(places))
            self.slots, self._slot_of = np.insert(self.slots, places, new), np.append(self._slot_of, slots)
        latest = np.zeros(len(self.slots), np.intp)
        np.maximum.at(latest, self._slot_of, np.arange(len(self._slot_of)))
        self._held = latest[self.slots]  # for each row, its place among all that the parts hold

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[Pixels]:
        return map(self.image, range(len(self)))

    def image(self, row: int) -> Pixels:
        part, own_row = self._find(row)
        return part.store(self._split).image(own_row)

    def _find(self, row: int) -> tuple[Part, int]:
        number = int(np.searchsorted(self._starts, self._held[row], "right")) - 1
        return self._holding[number], int(self._held[row] - self._starts[number])

    def single_store(self) -> ImageStore | None:
        """The LMDB that has just these rows, unless an update has added or replaced some."""
        return self._holding[0].store(self._split) if len(self._holding) == 1 else None

    @cached_property
    def _all_pictures(self) -> Pictures:
        return Pictures.joined([part.pictures[self._split] for part in self._holding])

    @cached_property
    def pictures(self) -> Pictures:
        return self._all_pictures[self._held]

    def digests(self) -> list[str]:
        """Each row's `picture_digest`."""
        return self.pictures.digest_list()

    def replaced(self) -> dict[str, str]:
        """For each earlier version of a photo, the digest of the one that is there now."""
        everything, first = np.arange(len(self._slot_of)), np.zeros(len(self), np.intp)
        np.maximum.at(
            first, self._slot_of, everything * ~self._is_version
        )  # where each slot's present photo begins
        former = np.setdiff1d(everything[everything >= first[self._slot_of]], self._held)
        rows = np.argsort(self.slots)[self._slot_of[former]]
        return dict(
            zip(self._all_pictures[former].digest_list(), self.pictures[rows].digest_list(), strict=True)
        )

    def only_from(self, parts: Callable[[PartRecord], bool]) -> Mask:
        """The rows that no other parts have written a version of."""
        is_foreign = np.repeat([not parts(part.record) for part in self._holding], np.diff(self._starts))
        return ~np.isin(self.slots, self._slot_of[is_foreign])

    def labels(self, names: Sequence[str], renamed: Mapping[str, str], groups: Groups = NO_GROUPS) -> Labels:
        """A row that has no attribute also lacks the values that its `groups` have gained since."""
        parts = []
        for given in (part.labels(self._split) for part in self._holding):
            own = given.for_attributes(names, renamed)
            if groups and (empty := given.empty_rows[:, None]).any():
                covered = groups.of_column[own.known.any(axis=0)]
                gained = np.isin(groups.of_column, covered[covered != NO_GROUP])
                own = Labels.of(names, own.yes, own.no | (empty & gained))
            parts.append(own)
        return Labels.stack(parts)[self._held]

    def sources(self) -> list[Path]:
        moved: dict[int, str] = {}
        for part in self._parts[1:]:
            if self._split in part.record.splits:  # a replacement comes with a file of its own
                for slot in part.places(self._split)[0].tolist():
                    moved.pop(slot, None)
            moved |= part.moved(self._split)
        numbers = np.searchsorted(self._starts, self._held, "right") - 1
        rows = zip(self.slots.tolist(), numbers.tolist(), self._held - self._starts[numbers], strict=True)
        return [
            Path(moved.get(slot) or self._holding[number].sources(self._split)[row])
            for slot, number, row in rows
        ]

    def pictures_by_path(self) -> dict[str, set[str]]:
        """Every photo that a path has ever stood for, by the digest of its latest version."""
        found, latest = defaultdict(set), self.replaced()
        by_slot = dict(zip(self.slots.tolist(), self.digests(), strict=True))
        for part in self._parts:
            for slot, path in part.moved(self._split).items():
                found[path].add(by_slot[slot])
        for part in self._holding:
            with suppress(CarveError):  # a damaged list, which later moves have replaced
                for path, digest in zip(
                    part.sources(self._split), part.pictures[self._split].digest_list(), strict=True
                ):
                    found[path].add(latest.get(digest, digest))
        return found

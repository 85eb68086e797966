"""Changing a data folder: new rows as a part of their own, and new names for its attributes."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from operator import call
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from carving.arrays import Pixels
from carving.data.answers import NEW_ATTRIBUTE, Answer, append_answers
from carving.data.catalogue import Changes
from carving.data.folder import DataFolder
from carving.data.grouping import check_names, check_one_value, check_split
from carving.data.labelled import LabelledImages
from carving.data.migrations import clear_leftovers
from carving.data.parts import NEW_SLOT, part_checksums, write_split
from carving.data.pictures import Pictures, save_pictures
from carving.data.record import MOVED, PICTURES, PLACES, UPDATES, DataRecord, PartRecord, SplitRecord
from carving.errors import CarveError, some_of
from carving.files import short_digest, to_json, write_arrays, write_csv
from carving.folders import DATA, locked
from carving.labels import UNKNOWN, YES, Labels, columns_of, name_key, present_names, tidy

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewRow:
    file: int | None  # which of the update's files it shows; None keeps the picture that it replaces
    cells: NDArray[np.int8]  # its labels
    replaces: int | None = None  # a row of its split
    is_same_photo: bool = False  # as the one that it replaces, whose answers it then has


@dataclass
class Update:
    attributes: list[str]  # the folder's, also the removed ones, and then any new ones
    files: Sequence[Path]
    pictures: Pictures  # of the files
    load: Callable[[int], Pixels]
    rows: dict[str, list[NewRow]] = field(default_factory=lambda: defaultdict(list))  # by split
    moved: dict[tuple[str, int], Path] = field(default_factory=dict)  # by split and row
    source: str = ""  # as in `PartRecord`
    library: Changes = field(default_factory=Changes)

    def widen(self, attributes: Sequence[str]) -> None:
        """They are unknown in its rows."""
        self.attributes = [*self.attributes, *attributes]
        for rows in self.rows.values():
            rows[:] = [replace(row, cells=np.pad(row.cells, (0, len(attributes)))) for row in rows]


@contextmanager
def updating(path: Path) -> Iterator[DataFolder]:
    """The folder, for one command that changes it. Commands that only read it are not held up."""
    DataFolder(path)  # refuses anything else, before the lock leaves its file there
    with locked(path):
        data = DataFolder(path)
        clear_leftovers(path)
        shutil.rmtree(path / _next_part(data), ignore_errors=True)  # from a command that was killed
        yield data


def _next_part(data: DataFolder) -> str:
    return f"{UPDATES}/{len(data.record.parts):04d}"


def with_update(data: DataFolder, update: Update) -> DataRecord:
    """Writes the update's part. It counts once the record that this returns is in data.json."""
    record, name = data.record, _next_part(data)
    if not (update.rows or update.moved or update.library):
        return record
    try:
        own, totals = _write_part(data, update, data.path / name)
    except BaseException:
        shutil.rmtree(data.path / name, ignore_errors=True)
        raise
    parts = [
        *record.parts,
        PartRecord(name, update.attributes if update.rows else [], own, totals, update.source),
    ]
    checksums = record.checksums | part_checksums(data.path, name)
    return replace(record, splits=totals, parts=parts, checksums=checksums).with_names(record.renamed)


def _write_part(
    data: DataFolder, update: Update, folder: Path
) -> tuple[dict[str, SplitRecord], dict[str, SplitRecord]]:
    own, totals, pictures, places = {}, dict(data.record.splits), {}, dict[str, np.ndarray]()
    for split, rows in update.rows.items():
        before, slots = totals[split], data.images(split).slots
        files, own_pictures, loaders = zip(*(_content(data, update, split, row) for row in rows), strict=True)
        labels = Labels(update.attributes, np.stack([row.cells for row in rows]))
        labelled = LabelledImages(list(files), labels)
        own[split] = write_split(folder / split, split, labelled, map(call, loaders), data.record.size)
        pictures[split] = Pictures.joined(own_pictures)
        filled = np.array(
            [NEW_SLOT if row.replaces is None else slots[row.replaces] for row in rows], np.intp
        )
        new = int((filled == NEW_SLOT).sum())
        # Caffe cannot shuffle, and others take the first rows for a sample. So new rows go to random places.
        spread = np.random.default_rng(before.rows).integers(0, before.rows + 1, new)
        places |= {f"{split}_slots": filled, f"{split}_places": spread}
        places[f"{split}_same"] = np.array([row.is_same_photo for row in rows])
        content = to_json((before, own[split], update.attributes, filled.tolist())).encode()
        totals[split] = SplitRecord(before.rows + new, short_digest(content), before.noes)
    save_pictures(folder / PICTURES, pictures)
    write_arrays(folder / PLACES, **places)
    moves = ((split, data.images(split).slots[row], file) for (split, row), file in update.moved.items())
    write_csv(folder / MOVED, [("split", "slot", "image"), *moves])
    update.library.write(folder)
    return own, totals


def _content(
    data: DataFolder, update: Update, split: str, row: NewRow
) -> tuple[Path, Pictures, Callable[[], Pixels]]:
    if row.file is not None:
        return update.files[row.file], update.pictures[[row.file]], partial(update.load, row.file)
    assert row.replaces is not None
    images, old = data.images(split), row.replaces
    return data.sources(split)[old], images.pictures[[old]], partial(images.image, old)


def _files(data: DataFolder, split: str) -> Callable[[int], str]:
    return lambda row: str(data.sources(split)[row])


def check_folder(data: DataFolder, remedy: str) -> None:
    """Refuses groups that its labels and answers contradict."""
    for name in data.record.splits:
        labels, (_, pictures) = data.split(name).labels, data.images(name).pictures.groups()
        advice = remedy * (name != "test")  # answers do not reach it
        check_split(
            data.record.groups, data.record.renamed, name, labels, pictures, _files(data, name), advice
        )


def write_regrouped(data: DataFolder, record: DataRecord) -> None:
    """A value that only a group named stays an attribute, if somebody has answered about it."""
    if record.groups != data.record.groups:
        answered = {name_key(one.attribute) for one in data.answers}
        answered -= set(map(name_key, data.with_groups(record.groups).attributes))
        if lost := [name for name in data.attributes if name_key(name) in answered]:
            append_answers(data.path, [Answer(NEW_ATTRIBUTE, name, UNKNOWN) for name in lost])
        log.info("%s now has %s.", data.path, "other groups" if record.groups else "no groups")
    DATA.write(data.path, record)


def change_attributes(
    path: Path,
    rename: Mapping[str, str],
    merge: Mapping[str, str],
    remove: Sequence[str],
    restore: Sequence[str],
) -> None:
    """Only data.json changes. The labels and answers keep the names that they were given under, and are read
    through its table of former names."""
    with updating(path) as data:
        renamed, names = dict(data.record.renamed), data.attributes
        for name in restore:
            removed = [former for former, now in renamed.items() if not now]
            names = [*names, _one_of(name, removed, f"{path} has no removed attribute")]
            del renamed[names[-1]]

        def present(name: str) -> str:
            return _one_of(
                name, list(filter(None, present_names(names, renamed))), f"{path} has no attribute"
            )

        for old, new in rename.items():
            renamed = _followed(renamed, present(old), _unused(new, present(old), names, renamed))
        for old, new in merge.items():
            renamed = _followed(renamed, present(old), present(new))
        for name in remove:
            renamed[present(name)] = ""
        record = data.record.with_names(renamed)
        if len(record.attributes) < 2 or not all(
            data.images(split).labels(record.attributes, renamed).yes.any() for split in ("train", "val")
        ):
            raise CarveError(f"{path} must keep two attributes, and a label in train and in val. Keep more.")
        if record.groups:
            _check_groups(data.with_names(renamed), is_joining=bool(merge or restore))
        DATA.write(path, record)
        if merge:
            _keep_yeses(data, DataFolder(path))


def _check_groups(data: DataFolder, is_joining: bool) -> None:
    check_names(data.record.groups, data.attributes, data.record.renamed)
    for name in data.record.splits if is_joining else ():
        _, pictures = data.images(name).pictures.groups()
        remedy = "That would follow from this change, so nothing was changed."
        check_one_value(data.groups, data.split(name).labels, pictures, _files(data, name), remedy)


def _keep_yeses(before: DataFolder, after: DataFolder) -> None:
    """A "no" that was said of one of two merged attributes must not undo a yes of the other."""
    answers = []
    for name in ("train", "val"):
        was, now = (
            before.split(name).labels.for_attributes(after.attributes, after.record.renamed),
            after.split(name),
        )
        digests, files = now.images.digests(), after.sources(name)
        for row, column in np.argwhere(was.yes & ~now.labels.yes):
            answers.append(Answer(digests[row], after.attributes[column], YES, str(files[row])))
    if answers:
        append_answers(after.path, answers)


def _one_of(name: str, names: list[str], absence: str) -> str:
    if (column := columns_of([name], names)[0]) < 0:
        raise CarveError(f"{absence} {name[:80]!r}. It has: {some_of(names, 30) or 'none'}.")
    return names[int(column)]


def _unused(typed: str, old: str, names: list[str], renamed: Mapping[str, str]) -> str:
    """The new name for `old`. No other attribute may have it, or have had it."""
    if not (name := tidy(typed)) or not name.isprintable():
        raise CarveError(f"{typed[:80]!r} is blank or has control characters. Choose another name.")
    (now,) = present_names([name], renamed)
    if not now:
        raise CarveError(f"{name!r} is an attribute that was removed. Choose another name, or --restore it.")
    if owners := [
        one for one in present_names(names, renamed) if one != old and name_key(one) == name_key(now)
    ]:
        raise CarveError(
            f"{name!r} is taken by the attribute {owners[0]!r}. Choose another name, or make the two one "
            "with --merge."
        )
    return name


def _followed(renamed: Mapping[str, str], old: str, new: str) -> dict[str, str]:
    followed = {former: new if now == old else now for former, now in renamed.items()} | {old: new}
    return {former: now for former, now in followed.items() if former != now}

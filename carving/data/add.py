"""More photos for a data folder. New ones join train; val, test, the answers and the cached features stay."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from carving.data.catalogue import photos_in
from carving.data.folder import DataFolder
from carving.data.grouping import check_names, groups_of, joined, place_of
from carving.data.images import Unreadable, has_image_suffix
from carving.data.labelled import LabelledImages, attribute_counts, check_amount, check_attribute_count
from carving.data.library_update import LibraryPhotos, update_library
from carving.data.matching import Added, Offer, matched
from carving.data.published import find_published
from carving.data.sources import read_source, read_without_attributes
from carving.data.tables.categories import check_categories_found
from carving.data.tables.locate import FileFinder
from carving.data.tables.reading import Reading, ReadingArguments
from carving.data.updates import updating, with_update
from carving.data.walk import Walk, image_files
from carving.errors import CarveError
from carving.folders import DATA
from carving.labels import NO, Labels, columns_of, commonest_spellings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Additions:
    labelled: list[LabelledImages]
    unlabelled: list[Path]
    none: list[Path]  # they have no attribute
    reading: Reading
    source: Path | None  # if all the labels are from one, which is read as usual
    library: LibraryPhotos | None


def read_additions(
    data: DataFolder,
    labelled: Sequence[Path],
    unlabelled: Sequence[Path],
    none: Sequence[Path],
    given: ReadingArguments,
    unreadable: Unreadable,
) -> Additions:
    """With prep's options, but for those that are `given`."""
    if given.get("groups"):
        raise CarveError("`add` keeps the groups. To change them, give prep's command again, with --groups.")
    usual, known = data.record.reading, data.known()
    # prep has settled the first class, and a few more photos may lack it.
    reading = replace(usual, root=None, first_class=usual.first_class or (0 if usual.labels else None))
    reading = reading.changed(**given)

    libraries = [one for one in labelled if _is_library(one, data, given.get("keywords"))]
    library = _library_photos(libraries, [*none, data.path], reading, given) if libraries else None
    labelled, reading = [one for one in labelled if one not in libraries], replace(reading, keywords=False)

    def has_no_labels(path: Path) -> bool:
        if not path.is_dir():
            return has_image_suffix(path.name)
        is_flat = all(one.parent == path for one in Walk().images(path))
        return is_flat and not find_published(path, reading)

    plain = list(filter(has_no_labels, labelled))
    parts, sources = [], [one for one in labelled if one not in plain]
    for source in sources:
        parts.append(read_source(source, reading, False, [*none, data.path], unreadable, known))
        known = replace(known, groups=joined([*known.groups, *parts[-1].groups]))
    if given.get("categories"):
        check_categories_found(reading, parts)
    if usual.root and not reading.root:
        parts = [_from_either_root(part, Path(usual.root)) for part in parts]
    loose = [*unlabelled, *plain]
    if not (parts or loose or none or library):
        raise CarveError(
            "Name the photos to add: image files, a folder of them, attribute folders or a table."
        )
    empty = [image for folder in none for image in read_without_attributes(folder)]
    is_usual = (reading.only, reading.ignore) == (usual.only, usual.ignore)
    only_source = sources[0] if len(sources) == 1 and is_usual and not (none or loose) else None
    return Additions(parts, image_files(loose) if loose else [], empty, reading, only_source, library)


def _is_library(path: Path, data: DataFolder, asked: bool | None) -> bool:
    """Whether its keywords are to be read. A folder that was read so once is read so again."""
    roots = data.record.library.roots if data.record.library else []
    is_usual = data.record.reading.keywords or any(map(path.resolve().is_relative_to, roots))
    return (is_usual if asked is None else asked) and (path.is_dir() or has_image_suffix(path.name))


def _library_photos(
    named: Sequence[Path], besides: Sequence[Path], reading: Reading, given: ReadingArguments
) -> LibraryPhotos:
    folders, files = list(filter(Path.is_dir, named)), [one for one in named if not one.is_dir()]
    photos = image_files(files) if files else []
    for folder in folders:
        found, notes = photos_in(folder, besides)
        if not found:
            raise CarveError(f"{folder} holds no images. If it is on another drive, connect that.")
        photos += found
        for note in notes:
            log.info("%s: %s", folder, note)
    choice = {name: getattr(reading, name) for name in ("only", "ignore") if given.get(name) is not None}
    return LibraryPhotos(folders, list(dict.fromkeys(photos)), choice, reading.empty == "none")


def _from_either_root(part: LabelledImages, root: Path) -> LabelledImages:
    """A new table's paths may start at prep's --root, or beside the table."""
    files, images = FileFinder(root), []
    for row, image in enumerate(part.images):
        written = (
            part.table and image.is_relative_to(part.table.parent) and image.relative_to(part.table.parent)
        )
        other = files.find(str(written)) if written else image
        if image.is_file() and other.is_file() and not image.samefile(other):
            raise CarveError(f"{part.origin(row)}: both {image} and {other} fit. Say which with --root.")
        images.append(image if image.is_file() else other)
    return replace(part, images=images)


def add_photos(path: Path, additions: Additions, unreadable: Unreadable) -> Added:
    added = Added(0, 0, [], 0, 0)
    if additions.library:
        with updating(path) as data:
            added += update_library(data, additions.library, unreadable)
    if additions.labelled or additions.unlabelled or additions.none:
        added += _add_labelled(path, additions, unreadable)
    return added


def _add_labelled(path: Path, additions: Additions, unreadable: Unreadable) -> Added:
    parts, unlabelled, none = additions.labelled, additions.unlabelled, additions.none
    with updating(path) as data:
        before, brought = data.record, groups_of(parts, additions.reading)
        groups = joined([*before.groups, *brought])
        whole = data.with_groups(groups).with_removed()
        new = _new_attributes(whole, parts)
        check_names(groups, [*whole.record.attributes, *new], whole.record.renamed)
        names, files = [*whole.record.attributes, *new], [image for part in parts for image in part.images]
        noes = Labels(names, np.full((len(none), len(names)), NO, np.int8))
        given = (part.labels.for_attributes(names, whole.record.renamed) for part in parts)
        unknown = Labels(names, np.zeros((len(unlabelled), len(names)), np.int8))
        labels = Labels.stack([*map(additions.reading.for_empty_rows, given), unknown, noes])
        check_amount(len(labels) + sum(split.rows for split in data.record.splits.values()), len(names))
        origin = partial(place_of, [(part, row) for part in parts for row in range(len(part))])
        photos, splits = [*files, *unlabelled, *none], ["train"] * len(labels)
        offer = Offer(photos, labels, splits, origin=origin, source=additions.source)
        with matched(whole, offer, unreadable) as match:
            record = with_update(data, match.update)
            if groups != before.groups:
                record = replace(record, groups=groups, added_groups=joined([*before.added_groups, *brought]))
            if record != before:
                DATA.write(path, record)
    match.announce()
    return match.added(before, record)


def _new_attributes(data: DataFolder, parts: Sequence[LabelledImages]) -> list[str]:
    """A former name stands for the present one. One that was added by name keeps its spelling."""
    found = commonest_spellings(+attribute_counts(parts))
    found = list(dict.fromkeys(filter(None, data.present_names(found))))
    new = list(compress(found, columns_of(found, data.record.attributes) < 0))
    check_attribute_count(attribute_counts(parts), len(data.record.attributes) + len(new))
    columns = columns_of(new, data.attributes)
    return [
        data.attributes[column] if column >= 0 else name for name, column in zip(new, columns, strict=True)
    ]

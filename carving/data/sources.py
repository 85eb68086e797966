"""Labels as the user names them: a table, attribute folders, keywords, or a published set."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from carving.data.attribute_folders import read_attribute_folders
from carving.data.catalogue import Survey, photos_in, read_changed
from carving.data.images import Unreadable
from carving.data.labelled import LabelledImages
from carving.data.pictures import Pictures, read_pictures
from carving.data.published import find_published, unlisted
from carving.data.published.layout import Published
from carving.data.record import LibraryRecord
from carving.data.tables import read_table
from carving.data.tables.categories import NOTHING_KNOWN, Known, named
from carving.data.tables.reading import Reading
from carving.data.vocabulary import lineage, named_among
from carving.data.walk import Walk
from carving.errors import CarveError, counted, indented, some_of
from carving.groups import Group
from carving.labels import columns_of, name_key, present_names

log = logging.getLogger(__name__)

AS_USUAL = Reading()


class SplitReader(Protocol):
    def __call__(self, complete: bool, known: Known = ...) -> LabelledImages: ...


def read_source(
    path: Path,
    reading: Reading = AS_USUAL,
    complete: bool = False,
    besides: Collection[Path] = (),
    unreadable: Unreadable | None = None,
    known: Known = NOTHING_KNOWN,
) -> LabelledImages:
    """A `complete` source has every label of its images. `besides` are folders to leave out."""
    splits = open_source(path, reading, besides, unreadable)
    if len(splits) > 1 and not (complete and "test" in splits):
        raise CarveError(
            f"{path} holds the splits {some_of(splits)}, and one is wanted here. Name that one's own file "
            "or folder."
        )
    return splits["test" if len(splits) > 1 else next(iter(splits))](complete, known)


def open_source(
    path: Path,
    reading: Reading,
    besides: Collection[Path] = (),
    unreadable: Unreadable | None = None,
    unwanted: Collection[str] = (),
) -> dict[str, SplitReader]:
    """A reader for each of a published set's splits. Anything else is one split, train. The images of
    `unwanted` splits are counted as passed over."""
    if not path.exists():
        raise CarveError(f"{path} does not exist. Name a label table, or a folder of attribute folders.")
    if reading.keywords and path.is_dir():
        return {"train": partial(_read_keywords, path, reading, besides, unreadable or Unreadable())}
    others = {folder.resolve() for folder in besides} - {path.resolve(), *path.resolve().parents}

    def read_folder(complete: bool) -> tuple[LabelledImages, list[str]]:
        found, notes = read_attribute_folders(path, reading, others)
        return found.completed() if complete else found, notes

    published = find_published(path, reading, others)
    readers: Published = published or {
        "train": read_folder if path.is_dir() else partial(read_table, path, reading)
    }
    waiting, listed = readers.keys() - set(unwanted), list[Path]()

    def read(split: str, complete: bool, known: Known = NOTHING_KNOWN) -> LabelledImages:
        found, notes = readers[split](complete)
        found = named(found, reading, known, complete)
        waiting.discard(split)
        listed.extend(found.images)
        if published and not waiting:
            notes = [*notes, *unlisted(path, listed, others)]
        return _announced(
            f"{path}, {split}" if len(readers) > 1 else str(path), found.only(reading.wants), notes
        )

    return {split: partial(read, split) for split in readers}


def _announced(path: str, found: LabelledImages, notes: list[str]) -> LabelledImages:
    yes, no = int(found.labels.yes.sum()), int(found.labels.no.sum())
    counts = f"{yes:,} yes, {no:,} no, {found.labels.cells.size - yes - no:,} unknown"
    attributes = f"{counted(len(found.labels.names), 'attribute')} ({some_of(found.labels.names, 5)})"
    log.info("%s: %s, %s; %s\n%s", path, counted(len(found), "row"), attributes, counts, indented(notes))
    return found


def read_without_attributes(folder: Path) -> list[Path]:
    """The images of `--none`."""
    walk = Walk()
    if not folder.is_dir() or not (images := walk.images(folder)):
        raise CarveError(
            f"--none {folder} is not a folder with images. Name one whose photos have no attribute."
        )
    log.info(
        "%s: %s with none of the attributes%s",
        folder,
        counted(len(images), "image"),
        "".join(f"\n  {note}" for note in walk.notes()),
    )
    return images


def read_library(
    folder: Path, reading: Reading, besides: Collection[Path], unreadable: Unreadable
) -> tuple[LabelledImages, Survey]:
    """Every photo, with the keywords that are worth learning."""
    photos, notes = photos_in(folder, besides)
    survey = Survey(folder, photos, LibraryRecord(reading.only, reading.ignore), unreadable)
    return _announced(str(folder), survey.labelled(), ["the photos' keywords", *notes]), survey


def _read_keywords(
    folder: Path,
    reading: Reading,
    besides: Collection[Path],
    unreadable: Unreadable,
    complete: bool,
    known: Known = NOTHING_KNOWN,
) -> LabelledImages:
    """Where the attributes are known, any other keyword is passed over."""
    if known.attributes:
        (photos, notes), names = photos_in(folder, besides), {name_key(one): one for one in known.attributes}
        found = LabelledImages.of(
            (
                photo,
                filter(
                    None,
                    (named_among(part, names) for path in one.own for part in lineage(path)),
                ),
            )
            for photo, one in read_changed(photos, {}, unreadable).items()
        )
        if not found.labels.names:
            raise CarveError(f"No photo in {folder} has one of these keywords: {some_of(known.attributes)}.")
        _announced(str(folder), found, ["the photos' keywords", *notes])
    else:
        found, _ = read_library(folder, reading, besides, unreadable)
    return found.completed() if complete else found


def read_complete(
    source: Path,
    attributes: Sequence[str],
    size: int,
    reading: Reading,
    renamed: Mapping[str, str],
    groups: Sequence[Group] = (),
) -> tuple[LabelledImages, Pictures, Unreadable]:
    """Fully labelled images of a model's attributes, with one row for each picture."""
    known = Known([*attributes, *renamed], groups)
    found, unreadable = read_source(source, reading, complete=True, known=known), Unreadable()
    strangers = columns_of(present_names(found.labels.names, renamed), ["", *attributes]) < 0
    for column in np.flatnonzero(strangers & found.labels.yes.any(axis=0)):
        row = int(found.labels.yes[:, column].argmax())
        raise CarveError(
            f"{found.place(row)}: {found.labels.names[column]!r} is not one of the "
            f"attributes. Use only these: {some_of(attributes)}."
        )
    rows, pictures = read_pictures(found.images, (size, size), unreadable, found.origin)
    first, picture = pictures.groups()
    labels = found.labels[rows].united(picture).for_attributes(attributes, renamed)
    return replace(found.take(rows[first]), labels=labels), pictures[first], unreadable

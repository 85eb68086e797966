"""Making and changing a data folder."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

from carving.api.arguments import (
    AnyPath,
    as_names,
    as_paths,
)
from carving.data.add import add_photos, read_additions
from carving.data.folder import DataFolder, DataSummary
from carving.data.images import Unreadable
from carving.data.matching import Added
from carving.data.prep import PrepOptions, prepare_sources
from carving.data.tables.reading import Reading, ReadingArguments
from carving.data.updates import change_attributes
from carving.nets.frozen import stored_size


def prep(
    train: AnyPath,
    out: AnyPath,
    *,
    val: AnyPath | None = None,
    test: AnyPath | None = None,
    size: int = PrepOptions.size,
    net: AnyPath | None = None,
    none: AnyPath | Iterable[AnyPath] = (),
    seed: int = 0,
    skip_unreadable: bool = False,
    keep_near_copies: bool = False,
    **reading: Unpack[ReadingArguments],
) -> Path:
    """Writes a data folder, and returns its path."""
    sources = {name: Path(path) for name, path in (("train", train), ("val", val), ("test", test)) if path}
    options = PrepOptions(
        stored_size(net, size), seed, skip_unreadable, keep_near_copies, Reading.of(**reading)
    )
    return prepare_sources(sources, as_paths(none), Path(out), options).path


def add(
    data: AnyPath,
    photos: AnyPath | Iterable[AnyPath] = (),
    *,
    unlabelled: AnyPath | Iterable[AnyPath] = (),
    none: AnyPath | Iterable[AnyPath] = (),
    skip_unreadable: bool = False,
    **reading: Unpack[ReadingArguments],
) -> Added:
    """Adds training images: files, a folder of them, or anything that `prep` reads, with its options.
    Those that the folder has already may have moved, or been retouched."""
    named, folder = (as_paths(photos), as_paths(unlabelled), as_paths(none)), DataFolder(Path(data))
    # A library's unreadable files are still there next month.
    skipped = folder.record.reading.keywords and "--skip-unreadable" in folder.record.command
    unreadable = Unreadable(skip_unreadable or skipped)
    additions = read_additions(folder, *named, reading, unreadable)
    return add_photos(Path(data), additions, unreadable)


def attributes(
    data: AnyPath,
    *,
    rename: Mapping[str, str] | None = None,
    merge: Mapping[str, str] | None = None,
    remove: str | Sequence[str] = (),
    restore: str | Sequence[str] = (),
) -> list[str]:
    """Changes a data folder's attributes, and returns them. `rename` and `merge` map old names to new."""
    if rename or merge or remove or restore:
        change_attributes(Path(data), rename or {}, merge or {}, as_names(remove), as_names(restore))
    return DataFolder(Path(data)).attributes


def describe_data(data: AnyPath) -> DataSummary:
    return DataFolder(Path(data)).summary()

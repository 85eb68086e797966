"""Opening a data folder of any format version. No other module knows the earlier ones."""

import logging
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import lmdb
from google.protobuf.message import DecodeError

from carving.data.catalogue import UNREAD, Catalogue, Entry, place_of
from carving.data.parts import PREPARE_AGAIN, part_checksums, read_csv_rows
from carving.data.pictures import Pictures, fingerprint, save_pictures
from carving.data.record import (
    IMAGES,
    LABELS,
    PICTURES,
    SOURCES,
    SPLITS,
    DataRecord,
    LibraryRecord,
    PartRecord,
)
from carving.data.stores import ImageStore, picture_digest, read_labels
from carving.errors import CarveError
from carving.files import cache_folder, short_digest, to_json
from carving.folders import DATA, locked
from carving.labels import Labels, name_key

if TYPE_CHECKING:
    from carving.data.folder import DataFolder

log = logging.getLogger(__name__)

STAGED = ".adding"  # format 2 wrote a whole new split there, and then swapped it in


def read_record(path: Path) -> tuple[DataRecord, Path]:
    """In the newest format. Also returns the file with the first part's pictures."""
    _finish_swap(path)
    record, pictures = DATA.read(path, DataRecord), path / PICTURES
    if not record.parts:
        record = replace(record, parts=[PartRecord("", record.attributes, record.splits, record.splits)])
    if record.format_version == 1:
        return _from_format_1(path, replace(record, format_version=DATA.version))
    return replace(record, format_version=DATA.version), pictures


def first_catalogue(data: "DataFolder") -> tuple[LibraryRecord, Catalogue]:
    """For a folder that has none. If format 3 made it from keywords, its labels are what those were."""
    reading, entries = data.record.reading, Catalogue()
    if not reading.keywords:
        return LibraryRecord(reading.only, reading.ignore), entries
    names = list({name_key(one): one for part in data.record.parts for one in part.attributes}.values())
    for split in ("train", "val"):
        images = data.images(split)
        _, picture = images.pictures.groups()
        labels = images.labels(names, {}).united(picture)[picture]
        for row, (file, digest) in enumerate(zip(data.sources(split), images.digests(), strict=True)):
            own = labels.names_in(row)
            entries[place_of(file)] = Entry(UNREAD, [(name,) for name in own], picture=digest, labels=own)
    return LibraryRecord(reading.only, reading.ignore, paths={name: (name,) for name in names}), entries


def clear_leftovers(path: Path) -> None:
    """Call with the folder locked."""
    shutil.rmtree(path / STAGED, ignore_errors=True)


def _finish_swap(path: Path) -> None:
    """After a `carve add` of format 2 was killed with everything staged."""
    staged = path / STAGED
    if not (staged / DATA.manifest).is_file():
        return
    for name in SPLITS:
        if (staged / name).is_dir():
            with suppress(FileNotFoundError):
                (path / name).rename(staged / f"old-{name}")
            (staged / name).rename(path / name)
    for name in (PICTURES, DATA.manifest):
        with suppress(FileNotFoundError):
            (staged / name).replace(path / name)
    clear_leftovers(path)


def _from_format_1(path: Path, record: DataRecord) -> tuple[DataRecord, Path]:
    """It lacks the checksums and the pictures' hashes. They take a pass over the images, so they are kept:
    in the folder, or in the cache if the folder cannot be written."""
    cached = cache_folder() / "pictures" / f"{short_digest(to_json(record.splits).encode())}.h5"
    stores = {name: _verified_store(path / name / IMAGES) for name in record.splits}
    checksums = part_checksums(path)
    for name in record.splits:
        if not _lists_its_rows(path / name, record.attributes):
            checksums[f"{name}/{SOURCES}"] = -1  # no file has that checksum, so it counts as damaged
    record = replace(record, checksums=checksums)
    with suppress(OSError, CarveError), locked(path):
        if DATA.read(path, DataRecord).format_version == 1:  # and no other command has come first
            save_pictures(path / PICTURES, _pictures(stores))
            DATA.write(path, replace(record, checksums=part_checksums(path) | checksums))
            log.info("%s now has format version %d.", path, DATA.version)
        return DATA.read(path, DataRecord), path / PICTURES
    if not cached.exists():
        save_pictures(cached, _pictures(stores))
    return record, cached


def _pictures(stores: dict[str, ImageStore]) -> dict[str, Pictures]:
    return {
        name: Pictures.of((picture_digest(image), fingerprint(image)) for image in store)
        for name, store in stores.items()
    }


def _verified_store(path: Path) -> ImageStore:
    """Its pixels must have the digests that its keys have."""
    store = ImageStore(path)
    with suppress(lmdb.Error, DecodeError, ValueError, IndexError):
        if list(map(picture_digest, store)) == [key.split("_")[1] for key in store.keys()]:  # noqa: SIM118
            return store
    raise CarveError(f"{path} is damaged. Restore it from a copy, or {PREPARE_AGAIN}.")


def _lists_its_rows(split: Path, attributes: list[str]) -> bool:
    labels = Labels.of(attributes, read_labels(split / LABELS) > 0.5)
    rows = [[*row, "", ""] for row in read_csv_rows(split / SOURCES)] if (split / SOURCES).exists() else []
    return len(rows) == len(labels) and all(
        row[1] == ";".join(labels.names_in(number)) or row[1][:1] == "[" for number, row in enumerate(rows)
    )

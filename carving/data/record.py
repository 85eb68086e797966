"""data.json, and the names of the files that it lists. docs/formats.md describes them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from carving.data.tables.reading import Reading
from carving.files import short_digest
from carving.groups import Group
from carving.labels import name_key, present_names

SPLITS = ("train", "val", "test")
MEAN = "mean.binaryproto"
IMAGES = "images.lmdb"
LABELS = "labels.h5"
SOURCES = "sources.csv"
PICTURES = "pictures.h5"
UPDATES = "updates"  # it has a folder for each part after the first
PLACES, MOVED = "places.h5", "moved.csv"  # only in those
KEYWORDS, DELETED = "keywords.json", "deleted.csv"  # in a part that has read a photo library


def source_digest(source: Path) -> str:
    return short_digest(bytes(source.resolve()))


@dataclass(frozen=True)
class SplitRecord:
    rows: int
    digest: str  # of every picture and yes, in order
    noes: str = ""  # a digest of the noes; empty if train or val has none, or if test has no unknown label


@dataclass(frozen=True)
class PartRecord:
    """What one command wrote: first `carve prep`, and then each update."""

    folder: str  # inside the data folder; empty for the first
    attributes: list[str]  # the columns of its labels
    splits: dict[str, SplitRecord]  # its own rows
    totals: dict[str, SplitRecord]  # the whole folder's rows, once it had joined
    source: str = ""  # the `source_digest` of the one table or folder that an update's labels came from


@dataclass(frozen=True)
class LibraryRecord:
    """How a photo library is read."""

    only: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    roots: list[str] = field(default_factory=list)  # its folders
    paths: dict[str, tuple[str, ...]] = field(
        default_factory=dict
    )  # keywords, by their attribute's first name
    dropped: list[str] = field(default_factory=list)  # attributes that `add` has removed


@dataclass(frozen=True)
class DataRecord:
    format_version: int
    size: int
    attributes: list[str]
    splits: dict[str, SplitRecord]
    command: list[str]  # what made the folder, without --out and --size
    inputs_digest: str
    paths_digest: str = ""
    reading: Reading = field(default_factory=Reading)
    checksums: dict[str, int] = field(default_factory=dict)
    keeps_near_copies: bool = False
    keeps_overlap: bool = False  # a picture may be in several splits, and is scored all the same
    parts: list[PartRecord] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)  # former name -> present name, or "" if removed
    groups: list[Group] = field(default_factory=list)  # `renamed` has their values' present names
    added_groups: list[Group] = field(default_factory=list)  # the part of those that `add` has brought
    earlier: list[dict[str, SplitRecord]] = field(
        default_factory=list
    )  # the splits before each add of format 2
    library: LibraryRecord | None = None

    def with_names(self, renamed: dict[str, str]) -> "DataRecord":
        given = present_names([name for part in self.parts for name in part.attributes], renamed)
        return replace(
            self, renamed=renamed, attributes=list({name_key(one): one for one in given if one}.values())
        )

"""A data folder, as `carve prep` writes it. docs/formats.md describes the files."""

import csv
import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path

from carving.arrays import Labels
from carving.data.stores import ImageStore, find_mispairing, read_labels
from carving.errors import CarveError
from carving.folders import DATA

SPLITS = ("train", "val", "test")
MEAN = "mean.binaryproto"
IMAGES = "images.lmdb"
LABELS = "labels.h5"
SOURCES = "sources.csv"


@dataclass(frozen=True)
class SplitRecord:
    rows: int
    digest: str  # of the LMDB keys, and so of every picture and label in order


@dataclass(frozen=True)
class DataRecord:
    format_version: int
    size: int
    attributes: list[str]
    splits: dict[str, SplitRecord]
    command: list[str]  # what made the folder, without --out and --size
    inputs_digest: str


@dataclass(frozen=True)
class Split:
    images: ImageStore
    labels: Labels


@dataclass(frozen=True)
class DataSummary:
    size: int
    attributes: list[str]
    rows: dict[str, int]  # by split
    yes: dict[str, list[int]]  # by split, for each attribute


def keys_digest(keys: list[str]) -> str:
    return hashlib.sha256("\n".join(keys).encode()).hexdigest()[:24]


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = DATA.read(path, DataRecord)

    def split(self, name: str) -> Split:
        """Opens a split, and verifies that its images and labels are paired row for row."""
        if name not in self.record.splits:
            raise CarveError(
                f"{self.path} has no {name} split. Prepare the data with --{name}, or choose one of: "
                f"{', '.join(self.record.splits)}."
            )
        folder = self.path / name
        images, labels = ImageStore(folder / IMAGES), read_labels(folder / LABELS) > 0.5
        keys = images.keys()
        fault = find_mispairing(keys, labels)
        if not fault and keys_digest(keys) != self.record.splits[name].digest:
            fault = f"they are not the ones that {DATA.manifest} lists"
        if fault:
            raise CarveError(
                f"{folder / IMAGES} and {folder / LABELS} are not a pair: {fault}. "
                "To change images or labels, run `carve prep` into a new folder."
            )
        return Split(images, labels)

    def summary(self) -> DataSummary:
        rows = {name: split.rows for name, split in self.record.splits.items()}
        yes = {name: self.split(name).labels.sum(axis=0).tolist() for name in rows}
        return DataSummary(self.record.size, self.record.attributes, rows, yes)

    def sources(self, split: str) -> list[Path]:
        """The file that each row came from. It may have moved since."""
        path = self.path / split / SOURCES
        with path.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
            return [Path(row["image"]) for row in csv.DictReader(file)]

    def command_for_size(self, size: int) -> tuple[str, Path]:
        """The command that prepares the same data at another size, and the folder that it writes."""
        path = self.path.resolve()
        out = path.with_name(f"{path.name}-{size}")
        return shlex.join([*self.record.command, "--out", str(out), "--size", str(size)]), out

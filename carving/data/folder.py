"""A data folder, as `carve prep` writes it. docs/formats.md describes the files."""

import csv
import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path

from carving.arrays import Labels
from carving.data.stores import ImageStore, find_mispairing, read_labels
from carving.errors import CarveError
from carving.files import read_manifest

FORMAT_VERSION = 1
MANIFEST = "data.json"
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


def keys_digest(keys: list[str]) -> str:
    return hashlib.sha256("\n".join(keys).encode()).hexdigest()[:24]


class DataFolder:
    def __init__(self, path: Path) -> None:
        if not (path / MANIFEST).is_file():
            cause = f"it has no {MANIFEST}" if path.exists() else "it does not exist"
            raise CarveError(
                f"{path} is not a data folder: {cause}. `carve prep IMAGES --out DATA` makes one."
            )
        self.path = path
        self.record = read_manifest(path / MANIFEST, DataRecord, FORMAT_VERSION)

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
            fault = f"they are not the ones that {MANIFEST} lists"
        if fault:
            raise CarveError(
                f"{folder / IMAGES} and {folder / LABELS} are not a pair: {fault}. "
                "To change images or labels, run `carve prep` into a new folder."
            )
        return Split(images, labels)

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

"""What turns images into fixed features, for a head to learn from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from carving.arrays import Floats, Pixels
from carving.files import to_json, write_text

FORMAT_VERSION = 1
MANIFEST = "backbone.json"


@dataclass(frozen=True)
class BackboneRecord:
    format_version: int
    name: str
    identity: str
    size: int
    blocks: list[int]


class Backbone(ABC):
    name: str
    identity: str  # changes whenever the features would: weights, blob, size, preprocessing
    size: int  # the side of the square that it looks at
    blocks: list[int]  # the widths of the groups of features that are normalised one by one

    @property
    def width(self) -> int:
        return sum(self.blocks)

    @abstractmethod
    def feature_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        """For each batch (images, width). The images are BGR squares of any size."""

    def save(self, folder: Path) -> None:
        """Writes all that `load_backbone` needs. A backbone with weights writes those first."""
        record = BackboneRecord(FORMAT_VERSION, self.name, self.identity, self.size, self.blocks)
        write_text(folder / MANIFEST, to_json(record))

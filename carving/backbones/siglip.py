"""SigLIP as a backbone: embeddings of an image, of small windows of it, and of texts, in one space.

A window costs almost nothing: the model's attention pooling is run again, over 2 x 2 of its patches.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from carving.arrays import Floats
from carving.backbones import hardware
from carving.backbones.base import RECIPE_VERSION, NamedBackbone
from carving.backbones.cache import FeatureCache, Shelf
from carving.backbones.hub import REVISIONS
from carving.backbones.siglip_texts import nets, text_embeddings
from carving.backbones.tower import Tower, write_tower
from carving.errors import CarveError
from carving.files import file_digest, short_digest
from carving.folders import read_manifest

NAMES = {"siglip2-base": "google/siglip2-base-patch16-224"}
ANY = "siglip"  # before a colon and any other SigLIP's name on the Hugging Face Hub, or its folder
SMALL = "-int8"  # after either
OF_FOLDER = "files-"  # before a digest, in the place of a commit
MODEL_FILES = (".json", ".model", ".safetensors")


@dataclass(frozen=True)
class Recipe:
    format_version: int
    source: str  # on the Hugging Face Hub, or a folder; only new texts need it again
    vision: dict[str, int | float | str]  # the image tower's configuration
    revision: str | None = None  # of the source, so that the text tower is always this image tower's own


def source_of(name: str) -> str | None:
    """None if it is no SigLIP's name."""
    kind, colon, source = name.partition(":")
    return source if colon and kind.removesuffix(SMALL) == ANY else NAMES.get(name.removesuffix(SMALL))


class SiglipBackbone(Tower, NamedBackbone):
    RECIPE = "siglip.json"
    least_bfloat16_cosine = 0.98
    stored = np.dtype("<f2")  # it has 50 embeddings for each image

    def __init__(
        self, name: str, folder: Path, precision: str, fetch: Callable[[], Path] | None = None
    ) -> None:
        self._recipe = read_manifest(folder / self.RECIPE, Recipe, RECIPE_VERSION)
        self.is_small = name.partition(":")[0].endswith(SMALL)
        super().__init__(name, folder, precision, fetch)
        self.grid = math.isqrt(self.blocks[1] // self.blocks[0])

    @classmethod
    def pretrained(cls, name: str, precision: str) -> Self:
        source = str(source_of(name))
        if Path(source).is_dir():
            revision = _folder_revision(Path(source))
        else:
            revision = REVISIONS.get(source) or nets().newest_revision(source)
        return cls.fetched(name, precision, (source, revision), partial(_write, source, revision))

    def identity_in(self, precision: str) -> str:
        described = f"({self.weights_digest!r}, {self._recipe.vision}, torch.{precision})"
        return f"siglip-{short_digest(described.encode())}"

    def module(self, weights: dict[str, Any]) -> Any:
        return nets().ImageTower(self._recipe.vision, weights)

    def for_runtime(self, net: Any, precision: str) -> Any:
        return net.for_runtime(precision)

    def embed(self, texts: Sequence[str]) -> Floats:
        """Through the cache, so that the text tower, three times the size of the other, is seldom loaded."""
        # The identity is only the image tower's. With a preset's name, it tells the text tower too.
        revision = self._recipe.revision
        tower = "" if revision in (None, REVISIONS.get(self._recipe.source)) else f"-{revision}"
        here = self.on(hardware.local())  # texts are too few for a cluster
        gpu_precision = here.float_precision if here.hardware.on_gpu else None
        identity = f"texts-{self.identity_in(gpu_precision or 'float32')}{tower}"
        cache = FeatureCache(Shelf(f"{self.name.replace(SMALL, '', 1)}-texts", identity, self.blocks[0]))
        keys = [short_digest(text.encode(errors="replace")) for text in texts]
        if missing := cache.missing(keys):
            cache.store(
                [keys[row] for row in missing], self._embedded([texts[row] for row in missing], gpu_precision)
            )
        return cache.features(keys).array()

    def _embedded(self, texts: list[str], gpu_precision: str | None) -> Floats:
        source, revision = self._recipe.source, self._recipe.revision
        is_folder = Path(source).is_dir() or str(revision).startswith(OF_FOLDER)
        if revision and is_folder and _folder_revision(Path(source)) != revision:
            raise CarveError(
                "A new name needs the text model that this run was trained with, and "
                f"{Path(source).absolute()} does not hold it now. Put it back, or train into another --out."
            )
        return text_embeddings(texts, source, revision or REVISIONS.get(source), gpu_precision)


def _write(source: str, revision: str, folder: Path) -> None:
    net, vision, blocks = nets().pretrained_image_net(source, revision)
    recipe = Recipe(RECIPE_VERSION, source, vision, revision)
    write_tower(folder, net, SiglipBackbone.RECIPE, recipe, vision["image_size"], blocks)


def _folder_revision(folder: Path) -> str:
    files = [path for path in sorted(folder.glob("[!.]*")) if path.suffix in MODEL_FILES and path.is_file()]
    return OF_FOLDER + short_digest(repr([(path.name, file_digest(path)) for path in files]).encode())

"""A pretrained timm model as a backbone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from carving.backbones.base import RECIPE_VERSION
from carving.backbones.hub import REVISIONS
from carving.backbones.libraries import need_pretrained
from carving.backbones.tower import Tower, write_tower
from carving.files import short_digest
from carving.folders import read_manifest


@dataclass(frozen=True)
class Recipe:
    """The input is (RGB / 255 - mean) / std, in a square of `size`."""

    format_version: int
    model: str  # architecture.tag
    size: int
    resized: bool  # whether the position embedding is resampled to `size`
    mean: list[float]
    std: list[float]


class TimmBackbone(Tower):
    """A ViT gives two blocks, its class token and its mean patch token. Other nets give their pooled maps."""

    RECIPE = "timm.json"
    least_bfloat16_cosine = 0.999

    def __init__(
        self, name: str, folder: Path, precision: str, fetch: Callable[[], Path] | None = None
    ) -> None:
        self._recipe = read_manifest(folder / self.RECIPE, Recipe, RECIPE_VERSION)
        super().__init__(name, folder, precision, fetch)

    @classmethod
    def pretrained(cls, name: str, model: str, precision: str) -> Self:
        return cls.fetched(name, precision, (model, REVISIONS.get(f"timm/{model}")), partial(_write, model))

    def identity_in(self, precision: str) -> str:
        described = repr((self._recipe, self.weights_digest, precision == "bfloat16"))
        return f"{self._recipe.model}-{short_digest(described.encode())}"

    def module(self, weights: dict[str, Any]) -> Any:
        need_pretrained("timm")
        from carving.backbones import timm_nets

        return timm_nets.saved(self._recipe, weights, self._folder / self.RECIPE)


def _write(model: str, folder: Path) -> None:
    need_pretrained("timm")
    from carving.backbones import timm_nets

    recipe, tower = timm_nets.pretrained(model)
    write_tower(folder, tower.net, TimmBackbone.RECIPE, recipe, recipe.size, tower.widths())

"""timm's models on PyTorch, and fetching them."""

import difflib
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from carving.backbones.base import RECIPE_VERSION
from carving.backbones.hub import pretrained_timm
from carving.backbones.timm_model import Recipe
from carving.errors import CarveError

VIT_SIZE = 224  # DINOv2 is published at 518 pixels, which costs over five times as much


class ImageTower(nn.Module):
    """From RGB levels to features."""

    mean: Tensor
    std: Tensor

    def __init__(self, recipe: Recipe, net: Any) -> None:
        super().__init__()
        self.net, self._size = net.eval(), recipe.size
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(getattr(recipe, name)).view(3, 1, 1))

    def forward(self, rgb: Tensor) -> Tensor:
        return torch.cat(self._blocks(rgb), dim=1)

    @torch.no_grad()
    def widths(self) -> list[int]:
        return [block.shape[1] for block in self._blocks(torch.zeros(1, 3, self._size, self._size))]

    def _blocks(self, rgb: Tensor) -> list[Tensor]:
        net, pixels = self.net, (rgb - self.mean) / self.std
        if getattr(net, "cls_token", None) is None or not hasattr(net, "num_prefix_tokens"):
            return [net(pixels).float()]
        tokens = net.forward_features(pixels).float()  # (images, class + registers + patches, width)
        return [tokens[:, 0], tokens[:, net.num_prefix_tokens :].mean(dim=1)]


def pretrained(model: str) -> tuple[Recipe, ImageTower]:
    recipe = _published_recipe(model)
    return recipe, ImageTower(recipe, pretrained_timm(recipe.model, **_options(recipe)))


def saved(recipe: Recipe, weights: dict[str, Tensor], recipe_file: Path) -> ImageTower:
    # Only timm's own list: a name such as hf-hub:... would fetch a definition from elsewhere.
    if recipe.model not in timm.list_pretrained():
        raise CarveError(f"{recipe_file} names {recipe.model!r}, which this timm lacks. Upgrade timm.")
    net = timm.create_model(recipe.model, **_options(recipe))
    try:
        net.load_state_dict(weights)
    except RuntimeError:
        raise CarveError(
            f"The weights beside {recipe_file} are not those of {recipe.model}. Restore them."
        ) from None
    return ImageTower(recipe, net)


def _published_recipe(model: str) -> Recipe:
    known = timm.list_pretrained()
    if "." not in model and timm.is_model_pretrained(model):
        model = f"{model}.{timm.get_pretrained_cfg(model).tag}"
    if model not in known:
        close = difflib.get_close_matches(model, known)
        advice = f"Did you mean {' or '.join(close)}?" if close else "timm.list_pretrained() lists them."
        raise CarveError(f"timm has no pretrained model {model!r}. {advice}")
    config = timm.get_pretrained_cfg(model)
    resized = model.startswith("vit_") and config.fixed_input_size and config.input_size[-1] != VIT_SIZE
    size = VIT_SIZE if resized else config.input_size[-1]
    return Recipe(RECIPE_VERSION, model, size, resized, [*map(float, config.mean)], [*map(float, config.std)])


def _options(recipe: Recipe) -> dict[str, int]:
    return {"num_classes": 0} | ({"img_size": recipe.size} if recipe.resized else {})

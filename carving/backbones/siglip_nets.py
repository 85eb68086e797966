"""SigLIP's two towers on PyTorch, and fetching them."""

import copy
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from carving.arrays import Floats
from carving.backbones.hub import unfetchable
from carving.backbones.int8 import to_int8
from carving.backbones.on_torch import OnTorch
from carving.errors import CarveError

log = logging.getLogger(__name__)

WINDOW = 2  # patches to a side
SHAPE_SETTINGS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "image_size",
    "patch_size",
    "hidden_act",
    "layer_norm_eps",
)

transformers.logging.set_verbosity_error()  # loading one of the two towers lists the other's weights


class ImageTower(nn.Module):
    """From RGB levels to the embeddings of the whole image and of its windows, side by side."""

    hidden: Tensor

    def __init__(self, vision: dict[str, Any], weights: dict[str, Tensor]) -> None:
        super().__init__()
        with torch.device("meta"):  # drawing random weights first would take seconds
            self.net = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**vision))
        self.net.load_state_dict(weights, assign=True)
        self.net.embeddings.position_ids = torch.arange(self.net.embeddings.num_positions)[None]
        self.register_buffer("hidden", _hidden_patches(vision))

    def forward(self, rgb: Tensor) -> Tensor:
        return embeddings(self.net, rgb / 127.5 - 1, self.hidden).flatten(1)

    def for_runtime(self, precision: str) -> nn.Module:
        other = copy.deepcopy(self)
        if other.net.config.hidden_act == "gelu_pytorch_tanh":
            for block in (*other.net.encoder.layers, other.net.head):
                block.mlp.activation_fn = TanhGelu()
        if precision == "int8":
            to_int8(other)
        return other


class TanhGelu(nn.Module):
    """The same function by way of a sigmoid, which OpenVINO computes several times as fast."""

    def forward(self, x: Tensor) -> Tensor:
        slope = 2 * math.sqrt(2 / math.pi)
        return x * torch.sigmoid(x * (slope + 0.044715 * slope * x * x))


def embeddings(net: Any, pixels: Tensor, hidden: Tensor) -> Tensor:
    """(images, 1 + windows, width), from RGB between -1 and 1."""
    patches = net.post_layernorm(net.encoder(inputs_embeds=net.embeddings(pixels)).last_hidden_state)
    head = net.head
    probes = head.probe.expand(patches.shape[0], hidden.shape[0], -1)
    pooled, _ = head.attention(probes, patches, patches, attn_mask=hidden, need_weights=False)
    return functional.normalize((pooled + head.mlp(head.layernorm(pooled))).float(), dim=2)


def _hidden_patches(vision: dict[str, Any]) -> Tensor:
    """(1 + windows, patches): what each embedding may not look at. The first sees the whole image."""
    side = vision["image_size"] // vision["patch_size"]
    grid, place = math.ceil(side / WINDOW), torch.arange(side) // WINDOW
    window_of_patch = (place[:, None] * grid + place).flatten()
    return functional.pad(window_of_patch != torch.arange(grid**2)[:, None], (0, 0, 1, 0))


def pretrained_image_net(source: str, revision: str) -> tuple[Any, dict[str, Any], list[int]]:
    """The net, its configuration, and the blocks of its features."""
    config = _fetched(transformers.AutoConfig.from_pretrained, source, revision)
    if config.model_type != "siglip":
        raise CarveError(f"{source} is a {config.model_type} model. Choose a SigLIP with a fixed image size.")
    vision = {key: getattr(config.vision_config, key) for key in SHAPE_SETTINGS}
    net = _fetched(
        transformers.SiglipVisionModel.from_pretrained,
        source,
        revision,
        dtype=torch.float32,
        use_safetensors=True,
    )
    width, windows = vision["hidden_size"], len(_hidden_patches(vision)) - 1
    return net, vision, [width, windows * width]


class TextTower(nn.Module):
    """From tokens, as numbers of any type, to unit vectors."""

    def __init__(self, source: str, revision: str | None) -> None:
        super().__init__()
        self.tokenizer = _fetched(_tokenizer, source, revision)
        self.net = _fetched(
            transformers.SiglipTextModel.from_pretrained,
            source,
            revision,
            dtype=torch.float32,
            use_safetensors=True,
        )
        self.eval().requires_grad_(False)

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.normalize(self.net(input_ids=tokens.long()).pooler_output.float(), dim=1)

    def tokens(self, texts: list[str]) -> Tensor:
        """As in its training: padded to the full length, whose last token is read."""
        length = self.net.config.max_position_embeddings
        found: Tensor = self.tokenizer(
            texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        ).input_ids
        return found

    def on_torch(self, texts: list[str], gpu_precision: str | None = None) -> Iterator[Floats]:
        runner = OnTorch(self, "cuda", gpu_precision) if gpu_precision else OnTorch(self, "cpu")
        return runner(self.tokens(texts).numpy())


def newest_revision(source: str) -> str:
    # The cache keeps a file in a folder that is named after its commit.
    return Path(_fetched(transformers.utils.cached_file, source, None, filename="config.json")).parent.name


def _tokenizer(source: str, **options: Any) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    if len(tokenizer) <= len(set(tokenizer.all_special_tokens)):  # what transformers makes of missing files
        raise ValueError("its tokenizer's files are missing")
    return tokenizer


def _fetched(load: Callable[..., Any], source: str, revision: str | None, **options: Any) -> Any:
    """From the disk if it is there, so that a known model needs no network."""
    transformers.logging.disable_progress_bar()
    with suppress(Exception):
        return load(source, revision=revision, local_files_only=True, **options)
    try:
        if not Path(source).is_dir():
            log.info("Fetching %s from the Hugging Face Hub, once.", source)
        return load(source, revision=revision, **options)
    except Exception as error:  # the hub's client raises many kinds, which change between its versions
        raise unfetchable(source, error) from None

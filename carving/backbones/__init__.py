"""Frozen nets and descriptors that turn images into features. Each kind is imported only when opened."""

import logging
import re
from importlib import import_module
from pathlib import Path

from carving.backbones.base import (
    FORMAT_VERSION,
    MANIFEST,
    Backbone,
    BackboneRecord,
    JoinedBackbone,
    NamedBackbone,
)
from carving.backbones.caffe_blob import CaffeBackbone, CaffeFeatures
from carving.engines.base import Engine
from carving.engines.cards import install_advice
from carving.engines.installs import PRETRAINED
from carving.errors import CarveError
from carving.folders import read_manifest
from carving.formats.deploy import need_mean

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "dinov2-small"
SHORT_NAMES = {
    "dinov2-small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2-base": "vit_base_patch14_dinov2.lvd142m",
}
BEST = "siglip2-base+dinov2-small"  # what --net best stands for
SIGLIP_NAMES = {"siglip2-base": "google/siglip2-base-patch16-224"}
SIGLIP_PREFIX = "siglip:"  # before any other SigLIP's name on the Hugging Face Hub, or its folder
DESCRIPTORS = {"low-level": False, "low-level-normalised": True}  # name -> whether it is normalised


def resolved(name: str) -> str:
    return BEST if name == "best" else name


def knows_names(name: str) -> bool:
    first = resolved(name).partition("+")[0]
    return first in SIGLIP_NAMES or first.startswith(SIGLIP_PREFIX)


def is_backbone(name: str) -> bool:
    if (
        knows_names(name)
        or name in SHORT_NAMES
        or name in DESCRIPTORS
        or re.fullmatch(r"timm/\w+(\.[\w-]+)?", name)
    ):
        return True
    return bool(re.fullmatch(r"\w+\.[\w-]+", name)) and not Path(name).exists()  # my_net.v2 may be a folder


def open_backbone(name: str, precision: str = "auto") -> Backbone:
    """Downloads a pretrained model the first time."""
    if not is_backbone(name):
        raise CarveError(
            f"{name!r} is not a backbone. Choose "
            f"{', '.join([*SHORT_NAMES, *SIGLIP_NAMES, 'best', *DESCRIPTORS])}, or a timm model such as "
            "timm/resnet50.a1_in1k."
        )
    if knows_names(name):
        return open_named(name)
    if name in DESCRIPTORS:
        from carving.backbones.descriptors import DescriptorBackbone

        return DescriptorBackbone(normalised=DESCRIPTORS[name])
    need_pretrained("timm")
    from carving.backbones.timm_model import TimmBackbone

    return TimmBackbone.pretrained(name, SHORT_NAMES.get(name, name.removeprefix("timm/")))


def open_named(name: str) -> NamedBackbone:
    need_pretrained("transformers")
    from carving.backbones.siglip import SiglipBackbone

    first, *others = resolved(name).split("+")
    named = SiglipBackbone.pretrained(first, SIGLIP_NAMES.get(first, first.removeprefix(SIGLIP_PREFIX)))
    return JoinedBackbone(named, list(map(open_backbone, others))) if others else named


def open_features(source: str | CaffeFeatures, engine: Engine) -> Backbone:
    if isinstance(source, str):
        return open_backbone(source)
    need_mean(source.mean, Path(source.deploy))
    backbone = CaffeBackbone(
        engine, Path(source.deploy), Path(source.weights), source.mean, source.scale, source.blob, source.rgb
    )
    log.info("Features: %d from %r, at %d pixels.", backbone.width, backbone.blob, backbone.size)
    return backbone


def load_backbone(folder: Path, engine: Engine) -> Backbone:
    """What `Backbone.save` wrote. It needs no network. The engine is for a Caffe net."""
    record = read_manifest(folder / MANIFEST, BackboneRecord, FORMAT_VERSION)
    if knows_names(record.name):
        return load_named(folder, engine)
    if record.name == CaffeBackbone.name:
        return CaffeBackbone.load(folder, engine)
    if record.name in DESCRIPTORS:
        return open_backbone(record.name)
    need_pretrained("timm")
    from carving.backbones.timm_model import TimmBackbone

    return TimmBackbone.load(folder, record.name)


def load_named(folder: Path, engine: Engine) -> NamedBackbone:
    need_pretrained("transformers")
    from carving.backbones.siglip import SiglipBackbone

    first, *others = read_manifest(folder / MANIFEST, BackboneRecord, FORMAT_VERSION).name.split("+")
    if not others:
        return SiglipBackbone.load(folder, first)
    parts = [load_backbone(folder / str(number), engine) for number in range(1, 1 + len(others))]
    return JoinedBackbone(SiglipBackbone.load(folder / "0", first), parts)


def need_pretrained(library: str) -> None:
    """Says what to install, before an import of the library fails."""
    try:
        import_module("torchvision")
        import_module(library)
    except (ImportError, RuntimeError) as error:  # the second: a torchvision made for another PyTorch
        raise CarveError(
            f"Pretrained models need {library}, PyTorch and its own build of torchvision ({error}). "
            + install_advice(*PRETRAINED)
        ) from None

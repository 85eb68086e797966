"""Frozen nets and descriptors that turn images into features."""

import logging
import re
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
from carving.backbones.siglip import NAMES as SIGLIP_NAMES
from carving.backbones.siglip import SiglipBackbone, source_of
from carving.backbones.timm_model import TimmBackbone
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.folders import read_manifest
from carving.formats.deploy import need_mean

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "dinov2-small"
SHORT_NAMES = {
    "dinov2-small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2-base": "vit_base_patch14_dinov2.lvd142m",
}
PRESETS = {"best": "siglip2-base+dinov2-small", "fast": "siglip2-base-int8"}
DESCRIPTORS = {"low-level": False, "low-level-normalised": True}  # name -> whether it is normalised


def resolved(name: str) -> str:
    return PRESETS.get(name, name)


def knows_names(name: str) -> bool:
    return source_of(resolved(name).partition("+")[0]) is not None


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
            f"{', '.join([*SHORT_NAMES, *SIGLIP_NAMES, *PRESETS, *DESCRIPTORS])}, or a timm model such as "
            "timm/resnet50.a1_in1k."
        )
    if knows_names(name):
        return open_named(name, precision)
    if name in DESCRIPTORS:
        from carving.backbones.descriptors import DescriptorBackbone

        return DescriptorBackbone(normalised=DESCRIPTORS[name])
    return TimmBackbone.pretrained(name, SHORT_NAMES.get(name, name.removeprefix("timm/")), precision)


def open_named(name: str, precision: str = "auto") -> NamedBackbone:
    first, *others = resolved(name).split("+")
    named = SiglipBackbone.pretrained(first, precision)
    return JoinedBackbone(named, [open_backbone(other, precision) for other in others]) if others else named


def open_features(source: str | CaffeFeatures, engine: Engine) -> Backbone:
    if isinstance(source, str):
        return open_backbone(source, engine.asked_precision)
    need_mean(source.mean, Path(source.deploy))
    backbone = CaffeBackbone(
        engine, Path(source.deploy), Path(source.weights), source.mean, source.scale, source.blob, source.rgb
    )
    log.info("Features: %d from %r, at %d pixels.", backbone.width, backbone.blob, backbone.size)
    return backbone


def load_backbone(folder: Path, engine: Engine) -> Backbone:
    """What `Backbone.save` wrote. It needs no network. The engine is for a Caffe net."""
    record = read_manifest(folder / MANIFEST, BackboneRecord, FORMAT_VERSION)
    first, *others = record.name.split("+")
    if knows_names(first) and others:
        named, *parts = (load_backbone(folder / str(number), engine) for number in range(1 + len(others)))
        assert isinstance(named, NamedBackbone)
        return JoinedBackbone(named, parts)
    if record.name == CaffeBackbone.name:
        return CaffeBackbone.load(folder, engine)
    if record.name in DESCRIPTORS:
        return open_backbone(record.name)
    if engine.asked_precision == "float32" != record.precision:
        raise CarveError(
            f"The model in {folder} was trained with --precision {record.precision}, and keeps that. Leave "
            "--precision out, or choose another --out."
        )
    return (SiglipBackbone if knows_names(first) else TimmBackbone)(record.name, folder, record.precision)

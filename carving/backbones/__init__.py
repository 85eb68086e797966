"""Frozen nets and descriptors that turn images into features. Each kind is imported only when opened."""

import logging
import re
from importlib import import_module
from pathlib import Path

from carving.backbones.base import FORMAT_VERSION, MANIFEST, Backbone, BackboneRecord
from carving.backbones.caffe_blob import CaffeBackbone, CaffeFeatures
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.folders import read_manifest
from carving.formats.deploy import need_mean

__all__ = [
    "DEFAULT_BACKBONE",
    "Backbone",
    "is_backbone",
    "load_backbone",
    "need_pretrained",
    "open_backbone",
]

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "dinov2-small"
SHORT_NAMES = {
    "dinov2-small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2-base": "vit_base_patch14_dinov2.lvd142m",
}
DESCRIPTORS = {"low-level": False, "low-level-normalised": True}  # name -> whether it is normalised


def is_backbone(name: str) -> bool:
    if name in SHORT_NAMES or name in DESCRIPTORS or re.fullmatch(r"timm/\w+(\.[\w-]+)?", name):
        return True
    return bool(re.fullmatch(r"\w+\.[\w-]+", name)) and not Path(name).exists()  # my_net.v2 may be a folder


def open_backbone(name: str) -> Backbone:
    """Downloads a pretrained model the first time."""
    if not is_backbone(name):
        raise CarveError(
            f"{name!r} is not a backbone. Choose {', '.join([*SHORT_NAMES, *DESCRIPTORS])}, "
            "or a timm model such as timm/resnet50.a1_in1k."
        )
    if name in DESCRIPTORS:
        from carving.backbones.descriptors import DescriptorBackbone

        return DescriptorBackbone(normalised=DESCRIPTORS[name])
    need_pretrained("timm")
    from carving.backbones.timm_model import TimmBackbone

    return TimmBackbone.pretrained(name, SHORT_NAMES.get(name, name.removeprefix("timm/")))


def open_features(source: str | CaffeFeatures, engine: Engine) -> Backbone:
    if isinstance(source, str):
        return open_backbone(source)
    need_mean(source.mean, Path(source.deploy))
    backbone = CaffeBackbone(
        engine, Path(source.deploy), Path(source.weights), source.mean, source.scale, source.blob
    )
    log.info("Features: %d from %r, at %d pixels.", backbone.width, backbone.blob, backbone.size)
    return backbone


def load_backbone(folder: Path, engine: Engine) -> Backbone:
    """What `Backbone.save` wrote. It needs no network. The engine is for a Caffe net."""
    record = read_manifest(folder / MANIFEST, BackboneRecord, FORMAT_VERSION)
    if record.name == CaffeBackbone.name:
        return CaffeBackbone.load(folder, engine)
    if record.name in DESCRIPTORS:
        return open_backbone(record.name)
    need_pretrained("timm")
    from carving.backbones.timm_model import TimmBackbone

    return TimmBackbone.load(folder, record.name)


def need_pretrained(library: str) -> None:
    """Says what to install, before an import of the library fails."""
    try:
        import_module("torchvision")
        import_module(library)
    except (ImportError, RuntimeError) as error:  # the second: a torchvision made for another PyTorch
        raise CarveError(
            f"Pretrained models need {library}, PyTorch and its own build of torchvision ({error}). Run "
            "`make setup`, or `pip install '.[pretrained]'`, in the project's folder."
        ) from None

"""Frozen nets and descriptors that turn images into features. Each kind is imported only when opened."""

import re
from pathlib import Path

from carving.engines.base import Engine
from carving.errors import CarveError
from carving.files import read_manifest
from carving.models.backbones.base import FORMAT_VERSION, MANIFEST, Backbone, BackboneRecord
from carving.models.backbones.caffe_blob import CaffeBackbone
from carving.models.backbones.timm_import import import_timm

__all__ = [
    "DEFAULT_BACKBONE",
    "Backbone",
    "import_timm",
    "is_backbone",
    "load_backbone",
    "needs_engine",
    "open_backbone",
]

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
        from carving.models.backbones.descriptors import DescriptorBackbone

        return DescriptorBackbone(normalised=DESCRIPTORS[name])
    import_timm()  # says what to install, before the next line needs PyTorch
    from carving.models.backbones.timm_model import TimmBackbone

    return TimmBackbone.pretrained(name, SHORT_NAMES.get(name, name.removeprefix("timm/")))


def load_backbone(folder: Path, engine: Engine | None = None) -> Backbone:
    """What `Backbone.save` wrote. It needs no network, and an engine only if `needs_engine`."""
    record = _read_record(folder)
    if record.name == CaffeBackbone.name:
        if engine is None:
            raise CarveError(f"{folder} holds a Caffe net. Open it with an engine.")
        return CaffeBackbone.load(folder, engine)
    if record.name in DESCRIPTORS:
        return open_backbone(record.name)
    import_timm()
    from carving.models.backbones.timm_model import TimmBackbone

    return TimmBackbone.load(folder, record.name)


def needs_engine(folder: Path) -> bool:
    return _read_record(folder).name == CaffeBackbone.name


def _read_record(folder: Path) -> BackboneRecord:
    return read_manifest(folder / MANIFEST, BackboneRecord, FORMAT_VERSION)

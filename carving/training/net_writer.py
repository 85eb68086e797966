"""Writes a net folder that starts from trained weights, laid out for a person to edit."""

import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import Message

from carving.errors import CarveError
from carving.files import LOCK_NAME, locked, partial_name, write_text
from carving.formats.caffe_pb2 import (
    TEST,
    TRAIN,
    DataParameter,
    FillerParameter,
    LayerParameter,
    NetParameter,
    TransformationParameter,
)

ORIGIN = "origin.txt"
LINE_WIDTH = 110


def write_net_folder(out: Path, origin: str, files: Mapping[str, str | Callable[[Path], None]]) -> None:
    """Each file is its text, or a function that writes it. `origin` says what they are all made from.

    A folder of the same origin only gains the files that it lacks, so the user's edits stay.
    """
    _check_is_ours(out, origin)  # before the lock leaves its file there
    with locked(out):
        _check_is_ours(out, origin)
        for name, content in {ORIGIN: f"{origin}\n", **files}.items():
            if (out / name).exists():
                continue
            if isinstance(content, str):
                write_text(out / name, content)
            else:
                content(out / name)


def _check_is_ours(out: Path, origin: str) -> None:
    marker = out / ORIGIN
    if marker.is_file():
        if (found := marker.read_text(encoding="utf-8", errors="replace").strip()) != origin:
            raise CarveError(
                f"{out} holds another net:\n  there:  {found}\n  wanted: {origin}\n"
                "Choose another --out, or delete it first."
            )
    elif out.is_file() or (out.exists() and set(out.iterdir()) - {out / LOCK_NAME, partial_name(marker)}):
        raise CarveError(f"{out} exists and holds other files. Choose another --out.")


def data_layers(blob: str, transform: TransformationParameter, batch_size: int) -> list[LayerParameter]:
    """Images and labels for both phases. `carve train` fills in their paths."""
    layers = []
    for phase in (TRAIN, TEST):
        images = LayerParameter(name="data", type="Data", top=[blob], transform_param=transform)
        images.transform_param.mirror = phase == TRAIN
        images.data_param.batch_size, images.data_param.backend = batch_size, DataParameter.LMDB
        labels = LayerParameter(name="label", type="HDF5Data", top=["label"])
        for layer in (images, labels):
            layer.include.add(phase=phase)
            layers.append(layer)
    return layers


def renew_head(head: LayerParameter, lr_mult: float) -> None:
    """In place. Weights are matched by layer name, so under a new one the head starts at random."""
    head.name += "_new"
    settings = head.convolution_param if head.type == "Convolution" else head.inner_product_param
    settings.ClearField("bias_term")
    settings.weight_filler.CopyFrom(FillerParameter(type="gaussian", std=0.01))
    settings.bias_filler.CopyFrom(FillerParameter(type="constant", value=0))
    del head.param[:]
    head.param.add(lr_mult=lr_mult, decay_mult=1)
    head.param.add(lr_mult=2 * lr_mult, decay_mult=0)


def loss_layer(layer_type: str, logits: str) -> LayerParameter:
    return LayerParameter(name="loss", type=layer_type, bottom=[logits, "label"], top=["loss"])


def readable_net(name: str, layers: Sequence[LayerParameter], comment: str) -> str:
    """In the layout of the shipped nets, which is half as long as protobuf's own."""
    lines = [f"# {line}".rstrip() for line in comment.strip().splitlines()]
    lines += [text_format.MessageToString(NetParameter(name=name), as_utf8=True)]
    for position, layer in enumerate(layers):
        if position and layer.type in ("Convolution", "InnerProduct"):
            lines.append("")
        lines += _block("layer", layer, LINE_WIDTH)
    return "\n".join(lines) + "\n"


def _block(name: str, message: Message, width: int) -> list[str]:
    """One line if that fits, or else a line for each field."""
    inner = []
    for field, value in message.ListFields():
        for entry in value if hasattr(value, "extend") else [value]:
            if isinstance(entry, Message):
                inner += _block(field.name, entry, width - 2)
            else:
                text = io.StringIO()
                text_format.PrintField(field, entry, text, as_utf8=True)
                inner.append(text.getvalue().strip())
    short = " ".join([name, "{", *map(str.strip, inner), "}"])
    return [short] if len(short) <= width else [f"{name} {{", *(f"  {line}" for line in inner), "}"]

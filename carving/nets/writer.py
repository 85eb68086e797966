"""Writes a net folder that starts from trained weights, laid out for a person to edit."""

import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import Message

from carving.errors import CarveError
from carving.files import read_text, write_text
from carving.folders import NET
from carving.formats.caffe_pb2 import (
    TEST,
    TRAIN,
    DataParameter,
    FillerParameter,
    LayerParameter,
    NetParameter,
    TransformationParameter,
)

LINE_WIDTH = 110


def write_net_folder(out: Path, origin: str, files: Mapping[str, str | Callable[[Path], None]]) -> None:
    """Each file is its text, or a function that writes it. `origin` says what they are all made from.

    A folder of the same origin only gains the files that it lacks, so the user's edits stay.
    """
    with NET.claim(out):
        found = read_text(out / NET.manifest).strip() if NET.holds(out) else origin
        if found != origin:
            raise CarveError(
                f"{out} holds another net:\n  there:  {found[:200]}\n  wanted: {origin}\n"
                "Choose another --out, or delete it first."
            )
        for name, content in {NET.manifest: f"{origin}\n", **files}.items():
            if (out / name).exists():
                continue
            if isinstance(content, str):
                write_text(out / name, content)
            else:
                content(out / name)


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

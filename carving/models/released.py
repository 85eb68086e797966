"""Somebody else's deploy file and caffemodel as a tagger."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.arrays import Floats
from carving.data.folder import DataFolder
from carving.data.tables import read_names
from carving.engines.base import Engine, EngineError, Model, centre_crop
from carving.errors import CarveError
from carving.formats.caffe_pb2 import NetParameter
from carving.formats.deploy import read_deploy, released_mean
from carving.formats.graph import output_blobs
from carving.formats.weights import match_weights
from carving.models.tagger import CaffeTagger
from carving.nets.folder import SMALLEST_CROP_SHARE

log = logging.getLogger(__name__)

IMAGENET_CROPS = ((224, 224), (227, 227))  # such nets were trained on crops of 256-pixel images


@dataclass(frozen=True)
class ReleasedFiles:
    deploy: Path
    weights: Path
    mean: str | None = None  # a .binaryproto or .npy file, or one number per channel: "104,117,123"
    scale: float = 1.0
    labels: Path | None = None
    output: str | None = None  # the blob to read the scores from
    size: int | None = None  # to resize images to, before the centre crop


def released_tagger(files: ReleasedFiles, engine: Engine, data: DataFolder | None = None) -> CaffeTagger:
    """`data` is the folder that it will be scored on, if any: it supplies what the files leave open."""
    net = read_deploy(files.deploy)
    _, channels, height, width = net.layer[0].input_param.shape[0].dim
    mean = released_mean(files.mean, channels)
    size = _image_size(files, mean, (height, width), data)
    if mean.shape[1:] != (1, 1):
        mean = centre_crop(mean, height, width)
    model = Model(net, files.weights, mean, files.scale)
    blob = _score_blob(files, net)
    try:
        match_weights(files.weights, engine.parameter_shapes(net)).announce()
        (probe,) = engine.forward(model, [np.zeros((channels, height, width), np.uint8)], [blob])
    except EngineError as error:
        raise CarveError(f"{error} Check {files.deploy}.") from None
    log.info(
        "Images are resized to %d x %d and cropped to %d x %d, in %s, with %s and scale %g. Scores: %r.",
        *size, height, width, "BGR" if channels == 3 else "grey",
        f"the mean {files.mean}" if files.mean else "no --mean", files.scale, blob,
    )  # fmt: skip
    return CaffeTagger(engine, model, blob, _names(files, blob, probe.shape[1], data), size)


def _image_size(
    files: ReleasedFiles, mean: Floats, crop: tuple[int, int], data: DataFolder | None
) -> tuple[int, int]:
    size = (256, 256) if crop in IMAGENET_CROPS else crop
    if mean.shape[1:] not in ((1, 1), crop):
        size = (mean.shape[1], mean.shape[2])
        if files.size and size != (files.size, files.size):
            raise CarveError(
                f"--size is {files.size}, but the mean is {size[0]} x {size[1]}. Leave --size out."
            )
    elif files.size is not None:
        size = (files.size, files.size)
    elif data and SMALLEST_CROP_SHARE * data.record.size <= max(crop) <= data.record.size:
        size = (data.record.size, data.record.size)
    if size[0] < crop[0] or size[1] < crop[1]:
        raise CarveError(
            f"{files.deploy} takes {crop[0]} x {crop[1]} pixels, more than the {size[0]} x {size[1]} "
            "of --size or --mean. Give the model's own mean, or a larger size."
        )
    return size


def _score_blob(files: ReleasedFiles, net: NetParameter) -> str:
    producers = {top: layer for layer in net.layer for top in layer.top}
    outputs = output_blobs(net.layer)
    if files.output:
        if files.output not in producers:
            raise CarveError(
                f"{files.deploy} has no blob {files.output!r}. Choose from: {', '.join(producers)}."
            )
        return files.output
    probabilities = [blob for blob in outputs if producers[blob].type in ("Softmax", "Sigmoid")]
    blob = (probabilities or outputs)[-1]
    if len(outputs) > 1:
        log.info("The net has the outputs %s. Using %s; --output chooses another.", ", ".join(outputs), blob)
    return blob


def _names(files: ReleasedFiles, blob: str, width: int, data: DataFolder | None) -> list[str]:
    numbers = [str(number) for number in range(width)]
    if files.labels:
        names = read_names(files.labels)
        if len(names) != width:
            raise CarveError(
                f"{files.labels} has {len(names)} names, but {blob!r} has {width} scores. "
                "List one name per line, or choose the matching blob with --output."
            )
        return names
    attributes: Sequence[str] = data.record.attributes if data else []
    if set(attributes) <= set(numbers):
        return numbers
    if len(attributes) != width:
        raise CarveError(
            f"{blob!r} has {width} scores, and the data has {len(attributes)} attributes. "
            "Name the model's outputs, one per line, with --labels."
        )
    log.warning("No --labels: taking the outputs to be in the data's order: %s.", ", ".join(attributes))
    return list(attributes)

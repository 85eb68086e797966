"""A blob of a Caffe net as a backbone."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from carving.arrays import Floats, Pixels
from carving.backbones.base import RECIPE_VERSION, Backbone
from carving.data.images import resize_square
from carving.engines.base import Engine, EngineError, Model, centre_crop
from carving.errors import CarveError
from carving.files import file_digest, replacing, to_json, write_text
from carving.folders import read_manifest
from carving.formats.blobs import write_mean
from carving.formats.caffe_pb2 import NetParameter
from carving.formats.deploy import read_deploy, released_mean
from carving.formats.prototxt import as_text, write_prototxt
from carving.formats.weights import match_weights

RECIPE = "caffe.json"
DEPLOY = "deploy.prototxt"
WEIGHTS = "weights.caffemodel"
MEAN = "mean.binaryproto"


@dataclass(frozen=True)
class CaffeFeatures:
    """A released Caffe net, to take features from."""

    deploy: Path
    weights: Path
    mean: str | None = None  # a .binaryproto or .npy file, or one number per channel
    scale: float = 1.0
    blob: str | None = None  # the last hidden layer, if None
    rgb: bool = False  # the order of its input and its mean


@dataclass(frozen=True)
class Recipe:
    format_version: int
    blob: str
    scale: float
    rgb: bool = False


class CaffeBackbone(Backbone):
    """A blob with a height and width gives the mean of each map.

    `mean` is a .binaryproto or .npy file, or one number per channel. The engine should compute in float32,
    in which both engines give the same features.
    """

    name = "caffe"

    def __init__(
        self,
        engine: Engine,
        deploy: Path,
        weights: Path,
        mean: str | None = None,
        scale: float = 1.0,
        blob: str | None = None,
        rgb: bool = False,
    ) -> None:
        net = read_deploy(deploy)
        _, channels, self.size, width = net.layer[0].input_param.shape[0].dim
        if width != self.size:
            raise CarveError(f"{deploy} takes {self.size} x {width} pixels. A backbone needs a square input.")
        self.blob = _feature_blob(deploy, net, blob)
        self.model = Model(net, weights, _cropped_mean(mean, channels, self.size), scale, rgb)
        self._engine = engine
        try:
            match_weights(weights, engine.parameter_shapes(net))
            (probe,) = self.feature_batches([np.zeros((3, self.size, self.size), np.uint8)])
        except EngineError as error:
            raise CarveError(f"{error} Check {deploy}.") from None
        self.blocks = [probe.shape[1]]
        content = (as_text(net), file_digest(weights), self.model.mean.tobytes(), float(scale), self.blob)
        self.identity = f"caffe-{hashlib.sha256(repr(content).encode()).hexdigest()[:24]}{'-rgb' * rgb}"

    @classmethod
    def load(cls, folder: Path, engine: Engine) -> Self:
        recipe = read_manifest(folder / RECIPE, Recipe, RECIPE_VERSION)
        return cls(
            engine,
            folder / DEPLOY,
            folder / WEIGHTS,
            str(folder / MEAN),
            recipe.scale,
            recipe.blob,
            recipe.rgb,
        )

    def save(self, folder: Path) -> None:
        with replacing(folder / WEIGHTS) as partial:
            shutil.copyfile(self.model.weights, partial)
        write_prototxt(folder / DEPLOY, self.model.net)
        write_mean(folder / MEAN, self.model.mean)
        write_text(
            folder / RECIPE, to_json(Recipe(RECIPE_VERSION, self.blob, self.model.scale, self.model.rgb))
        )
        super().save(folder)

    def feature_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        squares = (resize_square(image, self.size) for image in images)
        return self._engine.outputs(self.model, squares, [self.blob])


def _feature_blob(deploy: Path, net: NetParameter, blob: str | None) -> str:
    """By default the last hidden layer: what the classifier reads."""
    blobs = list(dict.fromkeys(top for layer in net.layer[1:] for top in layer.top))
    weighted = [layer for layer in net.layer if layer.type in ("InnerProduct", "Convolution")]
    chosen = blob or (weighted[-1].bottom[0] if weighted else None)
    if chosen not in blobs:
        missing = f"blob {blob!r}" if blob else "hidden layer"
        raise CarveError(f"{deploy} has no {missing}. With --blob, choose from: {', '.join(blobs)}.")
    return chosen


def _cropped_mean(source: str | None, channels: int, size: int) -> Floats:
    mean = released_mean(source, channels)
    if mean.shape[1:] == (1, 1):
        return mean
    if min(mean.shape[1:]) < size:
        raise CarveError(
            f"--mean {source} is {mean.shape[1]} x {mean.shape[2]}, and the net takes {size} x {size} "
            "pixels. Give the model's own mean."
        )
    return centre_crop(mean, size, size)

"""A backbone on its way to a worker, which loads it once."""

import copy
import math
import pickle
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from carving.arrays import Floats, Pixels
from carving.backbones.base import Backbone
from carving.backbones.caffe_blob import CaffeBackbone
from carving.backbones.hardware import Hardware
from carving.backbones.tower import Tower
from carving.cluster.kept import kept
from carving.engines import ScoringEngine
from carving.errors import CarveError
from carving.files import file_digest
from carving.formats.caffe_pb2 import NetParameter

CPU_IMAGES, GPU_IMAGES = 16, 128  # to a job


@dataclass(frozen=True)
class SentBackbone:
    name: str
    identity: str  # under which its features will be cached
    open: Callable[[ExitStack], Backbone]

    def features(self, images: Sequence[Pixels]) -> Floats:
        return np.concatenate(list(kept(self.identity, self._checked).feature_batches(images)))

    def _checked(self, stack: ExitStack) -> Backbone:
        try:
            backbone = self.open(stack)
        except FileNotFoundError as error:
            raise CarveError(
                f"The worker on {socket.gethostname()} does not see {error.filename}. It needs the model's "
                "files at the same path as this command."
            ) from None
        # A worker with better hardware than the others computes as they do.
        plainer = [True] * (isinstance(backbone, Tower) and backbone.hardware.on_gpu) + [False]
        for one in (backbone, *(backbone.on(Hardware(on_gpu, has_bfloat16=False)) for on_gpu in plainer)):
            if one.identity == self.identity:
                return one
        raise CarveError(
            f"The worker on {socket.gethostname()} cannot give the same features of {self.name} as the "
            "others: its card, CPU or weights differ. Use workers that are alike."
        )


def job_images(backbone: Backbone) -> int:
    """Whole batches of the backbone's own, so that the features have the same bits as in one process."""
    if isinstance(backbone, CaffeBackbone):
        batch = backbone.model.input_shape[0]
        return batch * math.ceil(CPU_IMAGES / batch)
    return GPU_IMAGES if isinstance(backbone, Tower) and backbone.hardware.on_gpu else CPU_IMAGES


def sent(backbone: Backbone) -> SentBackbone:
    if not isinstance(backbone, CaffeBackbone):
        return SentBackbone(backbone.name, backbone.identity, partial(_unpickled, pickle.dumps(backbone)))
    # Its engine is a process, and its net's class is made at run time, so neither pickles.
    bare, model = copy.copy(backbone), backbone.model
    bare.model = replace(model, net=None, weights=model.weights.absolute())  # type: ignore[arg-type]
    bare._engine = ScoringEngine(backbone._engine.name)
    parts = pickle.dumps(bare), model.net.SerializeToString(), file_digest(model.weights)
    return SentBackbone(backbone.name, backbone.identity, partial(_caffe_backbone, *parts))


def _unpickled(content: bytes, _: ExitStack) -> Backbone:
    backbone: Backbone = pickle.loads(content)
    return backbone


def _caffe_backbone(content: bytes, net: bytes, weights_digest: str, stack: ExitStack) -> Backbone:
    backbone: CaffeBackbone = pickle.loads(content)
    backbone.model = replace(backbone.model, net=NetParameter.FromString(net))
    stack.enter_context(backbone._engine)
    if file_digest(backbone.model.weights) != weights_digest:
        backbone.identity = ""
    return backbone

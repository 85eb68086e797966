"""A Caffe net's scores as rows of the feature cache, so that a stopped `predict` can go on."""

import uuid
from collections.abc import Iterable, Iterator

import numpy as np

import carving
from carving.arrays import Floats, Pixels
from carving.backbones.base import Backbone
from carving.engines.base import Engine, Model
from carving.files import file_digest, short_digest
from carving.formats.prototxt import as_text
from carving.models.odds import softmax_log_odds


class NetScores(Backbone):
    """Two blocks: the scores in those `columns` of a blob, and their log-odds. If the blob is no sigmoid or
    softmax of another, the second block is the first again."""

    name = "the net"

    def __init__(
        self, engine: Engine, model: Model, blob: str, columns: list[int], image_size: tuple[int, int]
    ) -> None:
        self._engine, self._model, self._columns, self._blobs = engine, model, columns, [blob]
        self.size, self.blocks = max(image_size), [len(columns)] * 2
        self._last = next(layer for layer in reversed(model.net.layer) if blob in layer.top)
        if self._last.type in ("Sigmoid", "Softmax") and self._last.bottom[0] != blob:
            self._blobs.append(self._last.bottom[0])
        has_code = any(layer.type == "Python" for layer in model.net.layer)  # which may change unseen
        net = as_text(model.net), file_digest(model.weights), has_code and uuid.uuid4()
        inputs = image_size, model.mean.shape, model.mean.tobytes(), float(model.scale), model.rgb
        content = carving.__version__, engine.name, net, inputs, blob, columns
        self.identity = f"scores-{short_digest(repr(content).encode())}"

    def feature_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        for batch in self._engine.outputs(self._model, images, self._blobs):
            scores, *logits = np.split(batch, len(self._blobs), axis=1)
            odds = logits[0] if logits else scores
            if logits and self._last.type == "Softmax":
                odds = softmax_log_odds(odds)
            yield np.hstack([scores[:, self._columns], odds[:, self._columns]])

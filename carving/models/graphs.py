"""Each kind of tagger as PyTorch operations from raw pixels to scores, for an exporter to trace."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from carving.backbones.base import Backbone, JoinedBackbone
from carving.engines.torch.checkpoints import read_weights
from carving.engines.torch.layers.base import Context
from carving.engines.torch.net import Net
from carving.errors import CarveError
from carving.formats.caffe_pb2 import TEST, NetParameter
from carving.formats.deploy import with_stored_statistics
from carving.formats.graph import leading_to
from carving.models.decide import Outputs
from carving.models.feature_tagger import FeatureTagger
from carving.models.tagger import CaffeTagger, Tagger

Step = Callable[[Tensor], Tensor]


class TaggerGraph(torch.nn.Module):
    """RGB uint8 (images, height, width, 3) -> scores and answers (images, attributes)."""

    def __init__(self, tagger: Tagger) -> None:
        super().__init__()
        assert tagger.decider
        self._size, self._decider = tagger.image_size, tagger.decider
        self.nets = torch.nn.ModuleList()  # so that the exporter takes their weights as parameters
        if isinstance(tagger, FeatureTagger):
            self._features, self._head = self._backbone(tagger.backbone), tagger.traced(as_tensor)
        else:
            assert isinstance(tagger, CaffeTagger)
            self._features, self._head = lambda bgr: bgr, caffe_net(tagger)

    def forward(self, images: Tensor) -> tuple[Any, Any]:
        bgr = resized(images.permute(0, 3, 1, 2).float(), *self._size)[:, [2, 1, 0]]
        outputs = self._head(self._features(bgr))
        return outputs.scores, self._decider(outputs)

    def _backbone(self, backbone: Backbone) -> Step:
        if isinstance(backbone, JoinedBackbone):
            parts = list(map(self._backbone, backbone.parts))
            return lambda bgr: torch.cat([part(bgr) for part in parts], dim=1)
        if (net := backbone.traceable()) is None:
            raise CarveError(
                f"{backbone.name} is no neural net, so ONNX cannot hold it. Train with --net best, fast or "
                "dinov2-small."
            )
        self.nets.append(net)
        return lambda bgr: net(resized(bgr, backbone.size, backbone.size)[:, [2, 1, 0]])


def resized(x: Tensor, height: int, width: int) -> Tensor:
    """As `data.images` resizes, down to OpenCV's rounding: a ViT's scores move by hundredths with that."""
    return _stretched(_stretched(x, width, False).mT, height, True).mT


def _stretched(x: Tensor, length: int, is_vertical: bool) -> Tensor:
    """Along the last axis, whose length may be symbolic: by areas when it shrinks, and else linearly."""
    source, target = (torch.arange(count, dtype=torch.float64) for count in (x.shape[-1], length))
    last = source.max()
    step = (last + 1) / length
    starts = target[:, None] * step
    shares = (torch.minimum(source + 1, starts + step) - torch.maximum(source, starts)) / step
    by_area = (x @ (shares * (shares > 1e-9)).float().T).round()

    place = ((target + 0.5) * step - 0.5).float()
    weight = ((place - place.floor()) * 2048).round()  # it has 11 bits
    first, second = (
        x.index_select(-1, torch.minimum((place.floor() + offset).relu(), last.float()).long()) * share / 512
        for offset, share in enumerate((2048 - weight, weight))
    )
    quarters = first.floor() + second.floor() if is_vertical else first + second
    return torch.where(step > 1, by_area, (quarters / 4 + 0.5).floor())


def caffe_net(tagger: CaffeTagger) -> Callable[[Any], Outputs]:
    model, (_, _, height, width) = tagger.model, tagger.model.input_shape
    layers = leading_to([tagger.score_blob], with_stored_statistics(model.net).layer)
    net = Net(NetParameter(layer=layers), Context(TEST, torch.Generator()))
    net.load(read_weights(model.weights))
    for layer in net.layers:
        layer.blobs = [blob.contiguous() for blob in layer.blobs]
    mean, blob = as_tensor(model.mean), tagger.score_blob

    def scores(bgr: Tensor) -> Outputs:
        top, left = (bgr.shape[2] - height) // 2, (bgr.shape[3] - width) // 2
        x = (bgr[:, :, top : top + height, left : left + width] - mean) * model.scale
        found = net.forward({model.net.layer[0].top[0]: x}, [blob])[0][blob]
        means: Any = found.flatten(2).mean(2) if found.dim() > 2 else found
        return Outputs(means).columns(tagger.score_columns)

    return scores


def as_tensor(values: object) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))

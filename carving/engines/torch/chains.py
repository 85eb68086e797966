"""Training on a CPU takes a large batch through a chain of layers a few images at a time.

One layer's top is then still in the cache for the next, and gradients never exist for the whole batch at
once. Autograd goes back through the parts one by one, and sums their gradients for the weights.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from carving.engines.torch.layers.base import Layer
from carving.formats.caffe_pb2 import LayerParameter

PART_ELEMENTS = 2**22  # of a part's largest blob


class Chain(Layer):
    def __init__(self, layers: Sequence[Layer], parts: int) -> None:
        first, last = layers[0], layers[-1]
        super().__init__(LayerParameter(bottom=first.spec.bottom, top=last.spec.top), first.context)
        self._layers, self._parts = layers, parts

    def forward(self, batch: Tensor) -> Tensor:
        tops = []
        for x in batch.chunk(self._parts):
            for layer in self._layers:
                (x,) = layer.tops(x)
            tops.append(x)
        return torch.cat(tops)


def chained(layers: Sequence[Layer], top_elements: Mapping[Layer, int]) -> list[Layer]:
    """The same net, with a Chain in the place of each run of layers that is worth splitting."""
    runs: list[list[Layer]] = []
    for index, layer in enumerate(layers):
        if runs and _feeds_only(runs[-1][-1], layer, layers[index + 1 :]):
            runs[-1].append(layer)
        else:
            runs.append([layer])
    steps: list[Layer] = []
    for run in runs:
        parts = max(top_elements[layer] for layer in run) // PART_ELEMENTS
        steps += [Chain(run, parts)] if parts > 1 and len(run) > 1 else run
    return steps


def _feeds_only(giver: Layer, taker: Layer, later: Sequence[Layer]) -> bool:
    if not (_is_link(giver) and _is_link(taker) and giver.spec.top == taker.spec.bottom):
        return False
    in_place = taker.spec.top == taker.spec.bottom
    return in_place or not any(giver.spec.top[0] in layer.spec.bottom for layer in later)


def _is_link(layer: Layer) -> bool:
    spec = layer.spec
    is_plain = len(spec.bottom) == len(spec.top) == 1 and not spec.loss_weight and not spec.propagate_down
    return layer.per_image and is_plain

"""Questions about how a net's layers are connected."""

from collections.abc import Iterable, Sequence

from carving.formats.caffe_pb2 import LayerParameter, NetParameter, NetState, NetStateRule, Phase
from carving.formats.prototxt import copy_of

ACTIVATIONS = {"ReLU", "PReLU", "ELU", "Sigmoid", "TanH"}
RESCALINGS = {"BatchNorm", "Scale", "Bias"}


def layers_in_phase(net: NetParameter, phase: Phase.ValueType) -> list[LayerParameter]:
    """The layers that Caffe builds in a phase, by their include and exclude rules."""
    state = copy_of(net.state)
    state.phase = phase
    return [
        layer
        for layer in net.layer
        if (not layer.include or any(_meets(state, rule) for rule in layer.include))
        and not any(_meets(state, rule) for rule in layer.exclude)
    ]


def _meets(state: NetState, rule: NetStateRule) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or rule.min_level <= state.level)
        and (not rule.HasField("max_level") or rule.max_level >= state.level)
        and set(rule.stage) <= set(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )


def head_of(layers: Sequence[LayerParameter], blob: str) -> LayerParameter | None:
    """The nearest layer above `blob` that has a num_output, and so sets the number of classes."""
    for layer in reversed(layers):
        if blob in layer.top:
            if layer.type in ("InnerProduct", "Convolution"):
                return layer
            if len(layer.bottom) != 1:
                return None
            blob = layer.bottom[0]
    return None


def activated_blob(layers: Sequence[LayerParameter], position: int) -> str:
    """The blob that holds a layer's output after its activation, whether or not that works in place.

    In a residual block the activation comes after the sum.
    """
    blob = layers[position].top[0]
    for layer in layers[position + 1 :]:
        if blob not in layer.bottom:
            continue
        if layer.type not in ACTIVATIONS | RESCALINGS | {"Eltwise"}:
            break
        blob = layer.top[0]
        if layer.type in ACTIVATIONS:
            break
    return blob


def output_blobs(layers: Sequence[LayerParameter]) -> list[str]:
    """The blobs that no later layer reads, in the order in which they are finished."""
    unread: list[str] = []
    for layer in layers:
        unread = [blob for blob in unread if blob not in layer.bottom] + list(layer.top)
    return unread


def leading_to(blobs: Iterable[str], layers: Sequence[LayerParameter]) -> list[LayerParameter]:
    """The layers that these blobs depend on."""
    needed, kept = set(blobs), []
    for layer in reversed(layers):
        if not needed.isdisjoint(layer.top):
            needed.update(layer.bottom)
            kept.append(layer)
    return kept[::-1]


def after_head(layers: Sequence[LayerParameter], loss: LayerParameter) -> list[LayerParameter]:
    """The layers between a loss and the last layer with weights above it."""
    above = leading_to(loss.bottom[:1], layers[: layers.index(loss)])
    head = head_of(above, loss.bottom[0])
    return above[above.index(head) + 1 :] if head else []

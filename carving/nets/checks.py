"""Edits that Caffe accepts, and that leave a net unable to learn."""

from collections.abc import Collection, Sequence

from carving.formats.caffe_pb2 import TRAIN, LayerParameter
from carving.formats.graph import after_head, leading_to
from carving.nets.wiring import Wiring

WEIGHTED = ("Convolution", "Deconvolution", "InnerProduct")
SQUASHING = ("Sigmoid", "TanH", "Softmax", "AbsVal", "BNLL", "Threshold", "Exp", "ELU")


def check_can_learn(wiring: Wiring, pretrained: Collection[str]) -> None:
    """`pretrained` names the layers that start from a file's weights."""
    layers, heads = wiring.layers[TRAIN], {head.name for head in wiring.heads}
    losses = [loss for loss in wiring.losses[TRAIN] if list(loss.loss_weight) != [0]]
    if not losses:
        wiring.refuse("every loss has `loss_weight: 0`, so nothing is learnt. Delete that line.")
    for loss in losses:
        for layer in after_head(layers, loss):
            if layer.type in SQUASHING:
                wiring.refuse(
                    f"layer {layer.name!r} is a {layer.type} between the last layer and the loss, which "
                    "needs the raw scores. Delete it."
                )
    objectives = [layer for layer in layers if layer.type.endswith("Loss") or any(layer.loss_weight)]
    useful = {layer.name for layer in leading_to([top for one in objectives for top in one.bottom], layers)}
    if not {blob for layer in layers for blob in layer.bottom} <= {
        blob for layer in layers for blob in layer.top
    }:
        return  # a misspelt blob, which the engine names
    filled = set()  # the names of shared parameters
    for layer in (layer for layer in layers if layer.type in WEIGHTED):
        if layer.name not in useful:
            wiring.refuse(
                f"nothing that leads to the loss reads the output of layer {layer.name!r}, so it would never "
                f"learn. Make {layer.top[0] if layer.top else layer.name!r} the bottom of the next layer, "
                "or delete it."
            )
        settings = layer.inner_product_param if layer.type == "InnerProduct" else layer.convolution_param
        shared = layer.param[0].name if layer.param else ""
        # From equal weights, all outputs get the same gradient. The loss tells a head's outputs apart, and a
        # residual branch may end in zeros.
        has_start = layer.name in heads or layer.name in pretrained or shared in filled
        on_purpose = settings.HasField("weight_filler") and _ends_a_branch(layer, layers)
        if settings.weight_filler.type == "constant" and not has_start and not on_purpose:
            wiring.refuse(
                f"layer {layer.name!r} has no random weight_filler, so its weights start equal and stay so. "
                'Add `weight_filler { type: "msra" }`, or fill it with --weights.'
            )
        filled |= {shared} - {""}


def _ends_a_branch(layer: LayerParameter, layers: Sequence[LayerParameter]) -> bool:
    return any(other.type == "Eltwise" and layer.top[0] in other.bottom for other in layers)

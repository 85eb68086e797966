"""A train_val as Caffe users write them, rewired to take its images and labels from a data folder.

Its own sources may be ImageData, an LMDB with a class in each Datum, or one LMDB for the images and another
for the labels. Each phase gets a Data layer in their place, and a source for the labels.
"""

from collections.abc import Sequence
from pathlib import Path

from carving.errors import CarveError
from carving.formats.caffe_pb2 import TEST, LayerParameter, NetParameter, Phase
from carving.formats.graph import layers_in_phase, leading_to
from carving.formats.prototxt import copy_of
from carving.methods import SIGMOID
from carving.nets.wiring import LOSS_TYPES, PHASES

SOURCES = ("Data", "ImageData", "HDF5Data")
OTHER_LOSSES = ("EuclideanLoss", "HingeLoss")  # that a classifier may end in


def adopted(net: NetParameter, source: Path) -> NetParameter:
    """A net that is already wired so is left as it is."""
    net = copy_of(net)
    losses = [layer for layer in net.layer if layer.type in LOSS_TYPES and len(layer.bottom) == 2]
    if not losses:
        losses = [layer for layer in net.layer if layer.type in OTHER_LOSSES and len(layer.bottom) == 2]
        for loss in losses:
            loss.type = SIGMOID.layer_type
            loss.ClearField("hinge_loss_param")
    if not losses:
        return net  # which `Wiring` refuses
    if not any(layer in losses for layer in layers_in_phase(net, TEST)):
        for loss in losses:
            del loss.include[:], loss.exclude[:]
    if len({loss.bottom[1] for loss in losses}) > 1:
        raise CarveError(
            f"{source}: its losses read different labels, and a data folder has one set. Keep the losses "
            "of one task."
        )

    label, logits = losses[0].bottom[1], [loss.bottom[0] for loss in losses]
    feeding = leading_to(logits, net.layer)
    images = [layer for layer in feeding if layer.type in SOURCES[:2] and layer.top]
    if not images and any(layer.type in SOURCES[:2] for layer in net.layer):
        return net  # a bottom is misspelt, and the engine says which
    if not images:
        raise CarveError(
            f"{source} reads its images from no Data or ImageData layer. Name a net's train_val, not its "
            "deploy file."
        )
    # Whatever made or reshaped the labels goes, unless it is an HDF5Data layer that gives just them.
    makers = [layer for layer in leading_to([label], net.layer) if layer not in feeding]
    keeps_makers = bool(makers) and all(
        layer.type == "HDF5Data" and list(layer.top) == [label] and layer.include for layer in makers
    )
    kept = []
    for layer in net.layer:
        if layer in images:
            kept += [
                _as_data(layer, phase, [] if keeps_makers else [label])
                for phase in _phases_for(layer, images, net)
            ]
        elif layer not in makers or keeps_makers:
            kept.append(copy_of(layer))
    old_blobs = {blob for layer in net.layer for blob in layer.top}
    del net.layer[:]
    for layer in kept:  # such as a Silence on an LMDB's unused class
        gone = old_blobs - {blob for other in net.layer for blob in other.top}
        if layer.type in LOSS_TYPES or gone.isdisjoint(layer.bottom):
            net.layer.append(layer)
    return net


def _phases_for(
    layer: LayerParameter, images: Sequence[LayerParameter], net: NetParameter
) -> list[Phase.ValueType]:
    """Those that it is in, and those that have no images of their own."""
    present = {phase: [one for one in layers_in_phase(net, phase) if one in images] for phase in PHASES}
    return [
        phase for phase in PHASES if layer in present[phase] or (not present[phase] and layer == images[0])
    ]


def _as_data(layer: LayerParameter, phase: Phase.ValueType, labels: list[str]) -> LayerParameter:
    data = copy_of(layer)
    if layer.type == "ImageData":
        data.type, data.data_param.batch_size = "Data", layer.image_data_param.batch_size
        data.ClearField("image_data_param")
    data.top[:] = [layer.top[0], *labels]
    if [rule.phase for rule in layer.include if rule.HasField("phase")] != [phase]:
        del data.include[:], data.exclude[:]
        data.include.add(phase=phase)
        if phase == TEST:
            data.transform_param.ClearField("mirror")
    data.data_param.ClearField("rand_skip")
    if data.HasField("transform_param"):
        data.transform_param.ClearField("force_color")
        data.transform_param.ClearField("force_gray")
    return data


def declared_size(net: NetParameter) -> int | None:
    """What its ImageData layers resize to."""
    return next(
        (layer.image_data_param.new_height for layer in net.layer if layer.image_data_param.new_height), None
    )

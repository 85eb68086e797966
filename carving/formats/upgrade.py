"""Older prototxt to today's, as Caffe upgrades it on loading.

V0 is `layers { layer { type: "conv" } }`, V1 is `layers { type: CONVOLUTION }`, and today's is
`layer { type: "Convolution" }`.
"""

from google.protobuf.message import Message

from carving.formats.caffe_pb2 import (
    LayerParameter,
    NetParameter,
    SolverParameter,
    V0LayerParameter,
    V1LayerParameter,
)

# V1 types whose new name is not their old one in CamelCase.
V1_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
# V0 types whose V1 name is not their old one in capitals.
V0_TYPES = {"conv": "CONVOLUTION", "images": "IMAGE_DATA", "innerproduct": "INNER_PRODUCT", "pool": "POOLING"}
V0_FIELDS = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")
SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")  # in the old enum's order


def upgrade_net(net: NetParameter) -> None:
    """In place. Raises ValueError for what cannot be upgraded."""
    if net.layers and net.layer:
        raise ValueError("it mixes `layers {` and `layer {`")
    for old in _from_v0(list(net.layers)):
        net.layer.append(_from_v1(old))
    net.ClearField("layers")
    _move_inputs_to_a_layer(net)
    for layer in net.layer:
        _move_transform_fields(layer)
        if layer.type == "BatchNorm" and len(layer.param) == 3:  # once the way to freeze its statistics
            for param in layer.param:
                param.lr_mult = param.decay_mult = 0


def upgrade_solver(solver: SolverParameter) -> None:
    if solver.HasField("solver_type"):
        solver.type = SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")


def _assign(message: Message, name: str, value: object) -> None:
    field = getattr(message, name)
    if isinstance(field, Message):
        field.CopyFrom(value)  # type: ignore[arg-type]
    elif not hasattr(field, "extend"):
        setattr(message, name, value)
    else:
        field.extend(value if hasattr(value, "extend") else [value])


def _from_v0(layers: list[V1LayerParameter]) -> list[V1LayerParameter]:
    upgraded = []
    padding: dict[str, V1LayerParameter] = {}  # V0 padded in a layer of its own
    for layer in layers:
        if not layer.HasField("layer"):
            upgraded.append(layer)
        elif layer.layer.type == "padding":
            padding[layer.top[0]] = layer
        else:
            if layer.bottom and (before := padding.get(layer.bottom[0])):
                layer.bottom[0], layer.layer.pad = before.bottom[0], before.layer.pad
            upgraded.append(_v0_layer(layer.layer, V1LayerParameter(bottom=layer.bottom, top=layer.top)))
    return upgraded


def _v0_layer(old: V0LayerParameter, new: V1LayerParameter) -> V1LayerParameter:
    v1_type = V0_TYPES.get(old.type, old.type.upper())
    if v1_type not in V1LayerParameter.LayerType.keys():  # noqa: SIM118 - an enum, not a dict
        raise ValueError(f"layer {old.name!r} has the unknown type {old.type!r}")
    new.type = V1LayerParameter.LayerType.Value(v1_type)
    section = getattr(new, f"{v1_type.lower()}_param", None)
    for field, value in old.ListFields():
        name = V0_FIELDS.get(field.name, field.name)
        if name in ("name", "blobs", "blobs_lr", "weight_decay"):
            _assign(new, name, value)
        elif section is not None and hasattr(section, name):
            _assign(section, name, value)
        elif name != "type":
            raise ValueError(f"layer {old.name!r} has {field.name}, which a {old.type} layer does not take")
    return new


def _from_v1(old: V1LayerParameter) -> LayerParameter:
    v1_type = V1LayerParameter.LayerType.Name(old.type)
    new = LayerParameter(type=V1_TYPES.get(v1_type, v1_type.title().replace("_", "")))
    per_blob = {
        "param": "name",
        "blob_share_mode": "share_mode",
        "blobs_lr": "lr_mult",
        "weight_decay": "decay_mult",
    }
    for field, value in old.ListFields():
        if field.name in per_blob:
            for index, entry in enumerate(value):
                param = new.param[index] if index < len(new.param) else new.param.add()
                setattr(param, per_blob[field.name], entry)
        elif field.name != "type":
            _assign(new, field.name, value)
    return new


def _move_inputs_to_a_layer(net: NetParameter) -> None:
    if net.input and (net.input_shape or net.input_dim):
        layer = LayerParameter(name="input", type="Input", top=net.input)
        layer.input_param.shape.extend(net.input_shape)
        for start in range(0, len(net.input_dim), 4):
            layer.input_param.shape.add(dim=net.input_dim[start : start + 4])
        net.layer.insert(0, layer)
    for field in ("input", "input_shape", "input_dim"):
        net.ClearField(field)


def _move_transform_fields(layer: LayerParameter) -> None:
    for section in (layer.data_param, layer.image_data_param, layer.window_data_param):
        for field, value in section.ListFields():
            if field.name in TRANSFORM_FIELDS:
                setattr(layer.transform_param, field.name, value)
                section.ClearField(field.name)  # type: ignore[arg-type]

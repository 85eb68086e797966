"""A timm ResNet as a net folder, with its deploy file and weights."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carving.backbones.hub import pretrained_timm
from carving.backbones.libraries import need_pretrained
from carving.data.prep import MAX_SIZE
from carving.errors import CarveError
from carving.formats.caffe_pb2 import LayerParameter, NetParameter, TransformationParameter
from carving.formats.caffemodel import write_caffemodel
from carving.formats.prototxt import copy_of
from carving.methods import SIGMOID, SOFTMAX
from carving.nets.folder import DEPLOY, SCHEDULE, SOLVER, STORED_PER_CROP, TRAIN_VAL
from carving.nets.writer import data_layers, loss_layer, readable_net, renew_head, write_net_folder

PINNED = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}  # timm's defaults may change
CLASS_NAMES = "labels.txt"
MIN_CROP, MAX_CROP = 32, int(MAX_SIZE / STORED_PER_CROP)
BATCH_SIZE = 32
HEAD_LR_MULT = 10

NET_COMMENT = """
timm's {name}, for {crop}-pixel crops. It reads BGR from 0 to 255: the first layer normalises it.
"""
TRAIN_COMMENT = """
Edit freely. `carve train` fills in the paths, the last layer's num_output and the loss. It needs
`--weights {name}.caffemodel`, whose layers it matches by name.
BatchNorm uses each batch's statistics in training. For batches under 16, give it `use_global_stats: true`.
"""
SOLVER_TEXT = f"""\
# base_lr is the rate of the pretrained layers. The new head has lr_mult {HEAD_LR_MULT}.
net: "{TRAIN_VAL}"
type: "Adam"
base_lr: 0.0003
lr_policy: "multistep"
gamma: 0.1
momentum: 0.9
momentum2: 0.999
display: 20
"""
SCHEDULE_TEXT = """\
# Options of `carve train` override these. Longer runs learn that the unknown labels are absent.
epochs = 6
carve_start = 2
carve_every = 1
# Where the rate drops, as shares of the run.
rate_steps = [0.667]
"""


@dataclass(frozen=True)
class Converted:
    weights: Path
    class_names: Path | None  # for the deploy file's outputs, where timm knows them


def convert_resnet(name: str, out: Path, crop: int | None = None) -> Converted:
    """A second call with the same name and crop leaves the folder as it is, edits included."""
    if crop is not None and not MIN_CROP <= crop <= MAX_CROP:
        raise CarveError(f"--crop is {crop}. Choose {MIN_CROP} to {MAX_CROP} pixels.")
    need_pretrained("timm")
    import timm

    from carving.nets.resnet_layers import CaffeResNet

    name = _full_name(timm, name)
    untrained = timm.create_model(name)  # refuses a model before anything is downloaded
    body = CaffeResNet(untrained, name).layers
    crop = crop or untrained.pretrained_cfg["input_size"][-1]

    def write_weights(path: Path) -> None:
        weights = CaffeResNet(pretrained_timm(name), name).weights
        write_caffemodel(path, NetParameter(name=name, layer=body), weights)

    comment = NET_COMMENT.format(name=name, crop=crop)
    class_names = _class_names(timm, untrained)
    write_net_folder(
        out,
        f"timm's {name}, for {crop}-pixel crops",
        {
            f"{name}.caffemodel": write_weights,
            DEPLOY: readable_net(name, _for_deploy(body, crop), comment),
            **({CLASS_NAMES: class_names} if class_names else {}),
            SCHEDULE: SCHEDULE_TEXT,
            SOLVER: SOLVER_TEXT,
            TRAIN_VAL: readable_net(
                name, _for_training(body, crop), comment + TRAIN_COMMENT.format(name=name)
            ),
        },
    )
    return Converted(out / f"{name}.caffemodel", out / CLASS_NAMES if class_names else None)


def _full_name(timm: Any, name: str) -> str:
    """With the tag of its weights, as in resnet18.a1_in1k."""
    name = name.removeprefix("timm/")
    known: list[str] = timm.list_pretrained()
    name = PINNED.get(name, name)
    if "." not in name and name in timm.list_models():
        name = f"{name}.{timm.get_pretrained_cfg(name).tag}"
    if name not in known:
        closest = difflib.get_close_matches(name, known, cutoff=0)
        raise CarveError(
            f"timm has no pretrained model {name!r}. The nearest names are {', '.join(closest)}."
        )
    return name


def _class_names(timm: Any, model: Any) -> str:
    subset = timm.data.infer_imagenet_subset(model)
    names = timm.data.ImageNetInfo(subset).label_descriptions() if subset else []
    return "".join(f"{synonyms.split(',')[0]}\n" for synonyms in names)


def _for_deploy(body: list[LayerParameter], crop: int) -> list[LayerParameter]:
    entry = LayerParameter(name="data", type="Input", top=["data"])
    entry.input_param.shape.add(dim=[10, 3, crop, crop])
    return [
        entry,
        *body,
        LayerParameter(name="prob", type=SOFTMAX.score_type, bottom=body[-1].top, top=["prob"]),
    ]


def _for_training(body: list[LayerParameter], crop: int) -> list[LayerParameter]:
    head = copy_of(body[-1])
    renew_head(head, HEAD_LR_MULT)
    inputs = data_layers("data", TransformationParameter(crop_size=crop), BATCH_SIZE)
    return [*inputs, *body[:-1], head, loss_layer(SIGMOID.layer_type, head.top[0])]

"""A timm ResNet as Caffe layers and their blobs, using only layer types that both engines have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from carving.arrays import Floats
from carving.errors import CarveError
from carving.formats.caffe_pb2 import LayerParameter, PoolingParameter

# The parts that each `forward` runs, in its order. A block then adds its shortcut, and activates the sum.
TRUNK = "conv1 bn1 act1 maxpool layer1 layer2 layer3 layer4 global_pool.pool fc"
BLOCKS: dict[type[nn.Module], tuple[str, str]] = {
    BasicBlock: ("conv1 bn1 drop_block act1 aa conv2 bn2 se drop_path", "act2"),
    Bottleneck: ("conv1 bn1 act1 conv2 bn2 drop_block act2 aa conv3 bn3 se drop_path", "act3"),
}
ADVICE = "Choose a plain ResNet or ResNeXt, such as resnet18 or resnet50."


class CaffeResNet:
    """`layers` lead from the blob "data", BGR from 0 to 255, to the logits. They are named as in timm."""

    def __init__(self, model: nn.Module, name: str) -> None:
        if type(model) is not ResNet:
            raise CarveError(f"{name} is a {type(model).__name__}, which cannot be converted. {ADVICE}")
        self.layers: list[LayerParameter] = []
        self.weights: dict[str, list[Floats]] = {}
        self._unknown: dict[str, str] = {}  # a kind of part -> the first place that has it
        config: Any = model.pretrained_cfg
        self._parts(model, "", TRUNK, self._normalise(config["mean"], config["std"]))
        if self._unknown:
            parts = ", ".join(f"{kind} ({place})" for kind, place in self._unknown.items())
            raise CarveError(f"{name} has parts that cannot be converted: {parts}. {ADVICE}")
        first = self.weights[self.layers[1].name]
        first[0] = first[0][:, ::-1]  # timm reads RGB

    def _layer(
        self, name: str, kind: str, *bottoms: str, in_place: bool = False, **settings: Any
    ) -> LayerParameter:
        top = bottoms[0] if in_place else name
        self.layers.append(LayerParameter(name=name, type=kind, bottom=bottoms, top=[top], **settings))
        return self.layers[-1]

    def _normalise(self, mean: Sequence[float], std: Sequence[float]) -> str:
        """(x / 255 - mean) / std. Caffe's transform_param has only one scale for all channels."""
        frozen = [{"lr_mult": 0, "decay_mult": 0}] * 2
        self._layer("normalise", "Scale", "data", param=frozen, scale_param={"bias_term": True})
        self.weights["normalise"] = [1 / (255 * np.flip(std)), -np.flip(mean) / np.flip(std)]
        return "normalise"

    def _parts(self, owner: nn.Module, prefix: str, parts: str, blob: str) -> str:
        modules = dict(owner.named_modules())
        for part in parts.split():
            if part in modules:
                blob = self._add(modules[part], prefix + part.removesuffix(".pool"), blob)
        return blob

    def _add(self, module: Any, name: str, blob: str) -> str:
        """Returns the blob of its output. Types must match exactly: a subclass may compute anything."""
        kind = type(module)
        if kind is nn.Identity:
            return blob
        if kind is nn.Sequential:
            for part, child in module.named_children():
                blob = self._add(child, f"{name}_{part}", blob)
            return blob
        if kind in BLOCKS:
            branch, activation = BLOCKS[kind]
            residual = self._parts(module, f"{name}_", branch, blob)
            self._layer(name, "Eltwise", residual, self._parts(module, f"{name}_", "downsample", blob))
            return self._parts(module, f"{name}_", activation, name)
        if kind is nn.BatchNorm2d:
            self._batch_norm(module, name, blob)
        elif kind is nn.ReLU:
            self._layer(name, "ReLU", blob, in_place=True)
        elif kind is nn.Conv2d:
            self._convolution(module, name, blob)
        elif kind is nn.Linear:
            self._layer(name, "InnerProduct", blob, inner_product_param={"num_output": module.out_features})
            self.weights[name] = _arrays(module.weight, module.bias)
        elif kind is nn.AdaptiveAvgPool2d and module.output_size == 1:
            self._pooling(name, blob, pool=PoolingParameter.AVE, global_pooling=True)
        elif kind is nn.AvgPool2d and module.ceil_mode and not module.padding:
            self._pooling(
                name, blob, pool=PoolingParameter.AVE, kernel_size=module.kernel_size, stride=module.stride
            )
        elif kind is nn.MaxPool2d and (module.kernel_size, module.stride, module.padding) == (3, 2, 1):
            # Caffe rounds the output's size up, so this pooling would give an extra row and column.
            # Two of 2 x 2 cover the same windows, and give PyTorch's size for any input.
            self._pooling(f"{name}_a", blob, pool=PoolingParameter.MAX, kernel_size=2)
            self._pooling(name, f"{name}_a", pool=PoolingParameter.MAX, kernel_size=2, stride=2, pad=1)
        else:
            self._unknown.setdefault(kind.__name__, name)
        return self.layers[-1].top[0]

    def _pooling(self, name: str, blob: str, **settings: int) -> None:
        self._layer(name, "Pooling", blob, pooling_param=settings)

    def _convolution(self, conv: Any, name: str, blob: str) -> None:
        settings = self._layer(name, "Convolution", blob).convolution_param
        settings.num_output, settings.bias_term = conv.out_channels, conv.bias is not None
        for field, (height, width), default in (
            (settings.kernel_size, conv.kernel_size, 0),
            (settings.stride, conv.stride, 1),
            (settings.pad, conv.padding, 0),
            (settings.dilation, conv.dilation, 1),
        ):
            if (height, width) != (default, default):
                field.extend([height] if height == width else [height, width])
        if conv.groups > 1:
            settings.group = conv.groups
        settings.weight_filler.type = "msra"  # for a layer that the user renames
        self.weights[name] = _arrays(conv.weight, conv.bias)

    def _batch_norm(self, norm: nn.BatchNorm2d, name: str, blob: str) -> None:
        """Caffe stores decayed sums and their total weight, which settles at 1 / momentum.

        Starting at that weight, fine-tuning updates the statistics at PyTorch's pace. With a weight of 1,
        the first batch would count as much as all of ImageNet.
        """
        momentum = norm.momentum or 0.1
        settings = {"moving_average_fraction": 1 - momentum, "eps": norm.eps}
        self._layer(name, "BatchNorm", blob, in_place=True, batch_norm_param=settings)
        statistics = [*_arrays(norm.running_mean, norm.running_var), np.ones(1)]
        self.weights[name] = [values / momentum for values in statistics]
        self._layer(f"{name}_scale", "Scale", blob, in_place=True, scale_param={"bias_term": True})
        self.weights[f"{name}_scale"] = _arrays(norm.weight, norm.bias)


def _arrays(*tensors: Tensor | None) -> list[Floats]:
    return [tensor.detach().numpy() for tensor in tensors if tensor is not None]

"""A prototxt net in one phase."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Size, Tensor

from carving.engines.base import EngineError
from carving.engines.torch.chains import chained
from carving.engines.torch.fields import check_fields, unimplemented
from carving.engines.torch.fillers import fill
from carving.engines.torch.layers import make_layer
from carving.engines.torch.layers.base import BlobSpec, Context, Layer
from carving.engines.torch.layers.data import Input, Source
from carving.formats.caffe_pb2 import TEST, NetParameter, ParamSpec
from carving.formats.caffemodel import Shapes
from carving.formats.graph import layers_in_phase

Blobs = dict[str, Tensor]


@dataclass
class Parameter:
    """One entry of the solver's history. Layers whose `param` has the same name share it."""

    value: Tensor
    spec: ParamSpec


class Net:
    """Building finds every shape and checks every layer, without computing. `load` then gives it values."""

    def __init__(self, spec: NetParameter, context: Context) -> None:
        # force_backward only adds gradients, which a TEST net never computes.
        check_fields(
            spec, ["name", "layer", "state", *["force_backward"] * (context.phase == TEST)], "The net"
        )
        self.spec, self.context, self.device = spec, context, context.generator.device
        self.layers = [make_layer(layer, context) for layer in layers_in_phase(spec, context.phase)]
        self.parameters: list[Parameter] = []
        self._blob_specs: list[list[BlobSpec]] = []
        blobs: Blobs = {}
        writers: dict[str, Layer] = {}  # the last layer that touched each blob
        top_elements: dict[Layer, int] = {}
        for layer in self.layers:
            bottoms, tops = layer.spec.bottom, layer.spec.top
            if missing := [name for name in bottoms if name not in blobs]:
                raise EngineError(
                    f"{layer.owner} reads the blob {missing[0]!r}, which no earlier layer gives."
                )
            if twice := [name for name in tops if name in blobs and name not in bottoms]:
                raise EngineError(f"{layer.owner} gives the blob {twice[0]!r}, as an earlier layer does.")
            try:
                blobs.update(zip(tops, self._trace(layer, [blobs[name] for name in bottoms]), strict=False))
            except (ValueError, RuntimeError, IndexError, TypeError, ZeroDivisionError) as error:
                raise EngineError(
                    f"{layer.owner} cannot be built: {str(error).splitlines()[0].rstrip('.')}."
                ) from None
            # The gradients of these two types do not need their output, and nobody else has read it.
            layer.may_overwrite_bottom = (
                len(tops) == 1
                and tops == bottoms
                and (
                    writers[tops[0]].spec.type in ("Convolution", "InnerProduct")
                    and tops[0] not in writers[tops[0]].spec.bottom
                )
            )
            writers.update(dict.fromkeys([*bottoms, *tops], layer))
            top_elements[layer] = sum(blobs[name].numel() for name in tops)
        self._training_steps = (
            chained(self.layers, top_elements) if self.device.type == "cpu" else self.layers
        )
        self.blob_shapes = {name: tuple(blob.shape) for name, blob in blobs.items()}

    def _trace(self, layer: Layer, bottoms: list[Tensor]) -> Sequence[Tensor]:
        """Runs a layer on tensors that have shapes and no values."""
        specs = layer.set_up(*(bottom.shape for bottom in bottoms))
        self._blob_specs.append(specs)
        layer.blobs = [_placeholder(spec.shape) for spec in specs]
        if isinstance(layer, Source):
            tops: Sequence[Tensor] = [_placeholder(shape) for shape in layer.top_shapes()]
        else:
            tops = layer.tops(*bottoms)
        named = len(layer.spec.top)
        if named > len(tops):
            raise unimplemented(layer.owner, f"{named} tops")
        if named < len(tops) and not layer.is_loss:
            raise ValueError(f"it gives {len(tops)} tops, and names {named}")
        for field, allowed in (("loss_weight", len(tops)), ("propagate_down", len(bottoms))):
            if len(getattr(layer.spec, field)) not in (0, allowed):
                raise ValueError(f"it needs {allowed} values of {field}, or none")
        if len(layer.spec.param) > len(specs):
            raise ValueError(f"it has {len(layer.spec.param)} `param` entries for {len(specs)} blobs")
        return tops

    @property
    def shapes(self) -> Shapes:
        return {name: [tuple(blob.shape) for blob in blobs] for name, blobs in self.weights.items()}

    @property
    def weights(self) -> dict[str, list[Tensor]]:
        return {layer.spec.name: layer.blobs for layer in self.layers if layer.blobs}

    def load(self, weights: Mapping[str, Sequence[Tensor]], seed: int = 0) -> None:
        """Adopts these tensors, without a copy where they are in place already. Fillers do the rest."""
        generator = torch.Generator().manual_seed(seed)
        shared: dict[str, Parameter] = {}
        for layer, specs in zip(self.layers, self._blob_specs, strict=True):
            given = weights.get(layer.spec.name)
            for index, blob in enumerate(specs):
                param = ParamSpec()
                if index < len(layer.spec.param):
                    param.CopyFrom(layer.spec.param[index])
                if not layer.learns:
                    param.lr_mult = 0
                if param.name in shared:
                    parameter = _share(shared[param.name], param, blob, layer)
                else:
                    value = given[index].detach() if given else fill(blob, generator, layer.owner)
                    parameter = Parameter(self.placed(value, Size(blob.shape)), param)
                    self.parameters.append(parameter)
                    if param.name:
                        shared[param.name] = parameter
                layer.blobs[index] = parameter.value

    def placed(self, value: Tensor, shape: Size) -> Tensor:
        """On the device, and with filters in the memory order of the activations."""
        order = self.context.order if len(shape) == 4 else torch.contiguous_format
        return value.reshape(shape).to(self.device).contiguous(memory_format=order)

    def forward(self, inputs: Blobs, keep: Collection[str] = (), watch: bool = False) -> tuple[Blobs, Tensor]:
        """The blobs in `keep`, and the weighted sum of the losses.

        With `keep` it stops at the last layer that gives one of them. With `watch` it raises BrokenLayerError
        at the first top that is not finite.
        """
        layers = self.layers if keep or watch else self._training_steps
        while keep and set(layers[-1].spec.top).isdisjoint(keep):
            layers = layers[:-1]
        last_reader = {name: layer for layer in layers for name in layer.spec.bottom}
        blobs, loss = dict(inputs), torch.zeros((), device=self.device)
        for layer in layers:
            spec = layer.spec
            if isinstance(layer, Input):
                tops: Sequence[Tensor] = [inputs[name] for name in spec.top]
            else:
                bottoms = [blobs[name] for name in spec.bottom]
                for index, propagates in enumerate(spec.propagate_down):
                    bottoms[index] = bottoms[index] if propagates else bottoms[index].detach()
                tops = layer.tops(*bottoms)
            for name in spec.bottom:
                if last_reader[name] is layer and name not in keep:
                    blobs.pop(name, None)  # frees its memory, unless a gradient needs it
            blobs.update(zip(spec.top, tops, strict=False))
            for weight, top in zip(spec.loss_weight or [layer.is_loss], tops, strict=False):
                if weight:
                    loss = loss + weight * top.float().sum()
            if watch and not all(top.isfinite().all() for top in tops):
                raise BrokenLayerError(spec.name)
        return {name: blobs[name] for name in keep}, loss


class BrokenLayerError(Exception):
    """Its argument is the layer's name."""


def _share(owner: Parameter, param: ParamSpec, blob: BlobSpec, layer: Layer) -> Parameter:
    if owner.value.shape != Size(blob.shape):
        raise unimplemented(layer.owner, f"the shared param {param.name!r} in another shape")
    for field in ("lr_mult", "decay_mult"):
        if (
            param.HasField(field)
            and owner.spec.HasField(field)
            and getattr(param, field) != getattr(owner.spec, field)
        ):
            raise EngineError(f"{layer.owner} gives the shared param {param.name!r} another {field}.")
    owner.spec.MergeFrom(param)
    return owner


def _placeholder(shape: Sequence[int]) -> Tensor:
    return torch.empty(tuple(shape), device="meta")

"""Layers that only rearrange values."""

from collections.abc import Sequence

import torch
from torch import Tensor

from carving.engines.torch.layers.base import Layer, canonical_axis


class Concat(Layer):
    fields = {"concat_param": "axis concat_dim"}

    def forward(self, *bottoms: Tensor) -> Tensor:
        p = self.spec.concat_param
        return torch.cat(bottoms, p.concat_dim if p.HasField("concat_dim") else p.axis)


class Slice(Layer):
    """Cuts at each slice_point, or into equal parts, one per top."""

    fields = {"slice_param": "axis slice_dim slice_point"}

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        p = self.spec.slice_param
        axis = p.slice_dim if p.HasField("slice_dim") else p.axis
        if not p.slice_point and x.shape[axis] % len(self.spec.top):
            raise ValueError(f"{x.shape[axis]} values do not divide evenly among {len(self.spec.top)} tops")
        return (
            x.tensor_split(list(p.slice_point), axis) if p.slice_point else x.chunk(len(self.spec.top), axis)
        )


class Split(Layer):
    def forward(self, x: Tensor) -> list[Tensor]:
        return [x] * len(self.spec.top)


class Flatten(Layer):
    fields = {"flatten_param": "axis end_axis"}

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.spec.flatten_param.axis, self.spec.flatten_param.end_axis)


class Reshape(Layer):
    """Replaces `num_axes` axes from `axis` on by `shape`, where 0 copies an axis and -1 takes the rest."""

    fields = {"reshape_param": "shape axis num_axes"}

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.reshape_param
        start = canonical_axis(p.axis, x.dim() + 1)  # -1 is after the last axis
        end = x.dim() if p.num_axes == -1 else start + p.num_axes
        middle = [size or x.shape[start + offset] for offset, size in enumerate(p.shape.dim)]
        return x.reshape([*x.shape[:start], *middle, *x.shape[end:]])


class Crop(Layer):
    """Cuts the first bottom to the second's size on each axis from `axis` on, beginning at `offset`."""

    fields = {"crop_param": "axis offset"}

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        p = self.spec.crop_param
        axes = range(canonical_axis(p.axis, x.dim()), x.dim())
        offsets = p.offset if len(p.offset) > 1 else list(p.offset or [0]) * len(axes)
        if like.dim() != x.dim() or len(offsets) != len(axes):
            raise ValueError("its bottoms need as many axes, and one offset for all cropped axes or for each")
        for axis, offset in zip(axes, offsets, strict=True):
            x = x.narrow(axis, offset, like.shape[axis])
        return x


class Tile(Layer):
    """Puts `tiles` copies side by side along `axis`."""

    fields = {"tile_param": "axis tiles"}

    def forward(self, x: Tensor) -> Tensor:
        p = self.spec.tile_param
        if p.tiles < 1:
            raise ValueError("tiles must be above zero")
        return torch.cat([x] * p.tiles, p.axis)


class Silence(Layer):
    """Takes blobs that no other layer reads, so that they are not outputs of the net."""

    def forward(self, *_: Tensor) -> list[Tensor]:
        return []

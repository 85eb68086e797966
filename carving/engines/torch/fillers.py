"""Caffe's fillers. They draw on the CPU, so one seed gives the same start on every device."""

import math

import torch
from torch import Tensor

from carving.engines.base import EngineError
from carving.engines.torch.fields import unimplemented
from carving.engines.torch.layers.base import BlobSpec
from carving.formats.caffe_pb2 import FillerParameter


def fill(spec: BlobSpec, generator: torch.Generator, owner: str) -> Tensor:
    filler, blob = spec.filler, torch.empty(tuple(spec.shape))
    if filler.sparse >= 0 and filler.type != "gaussian":
        raise unimplemented(owner, f"`sparse` in a {filler.type} filler")
    match filler.type:
        case "constant":
            return blob.fill_(filler.value)
        case "uniform":
            return blob.uniform_(filler.min, filler.max, generator=generator)
        case "gaussian":
            blob.normal_(filler.mean, filler.std, generator=generator)
            if filler.sparse >= 0:  # each input keeps about `sparse` of its weights
                blob *= torch.rand(blob.shape, generator=generator) < filler.sparse / len(blob)
            return blob
        case "xavier":
            bound = math.sqrt(3 / _fan(blob, filler))
            return blob.uniform_(-bound, bound, generator=generator)
        case "msra":
            return blob.normal_(0, math.sqrt(2 / _fan(blob, filler)), generator=generator)
        case "positive_unitball":
            rows = blob.uniform_(generator=generator).view(len(blob), -1)
            return (rows / rows.sum(1, keepdim=True)).view(blob.shape)
        case "bilinear":
            if blob.dim() != 4 or blob.shape[2] != blob.shape[3]:
                raise EngineError(f"{owner} has a bilinear filler, which needs square filters.")
            return blob.copy_(_bilinear(blob.shape[3]))
    raise unimplemented(owner, f"a filler of the type {filler.type!r}")


def _bilinear(size: int) -> Tensor:
    """(size, size): with it, a Deconvolution of stride `factor` interpolates."""
    factor = math.ceil(size / 2)
    centre = (2 * factor - 1 - factor % 2) / (2 * factor)
    tent = 1 - (torch.arange(size) / factor - centre).abs()
    return tent.outer(tent)


def _fan(blob: Tensor, filler: FillerParameter) -> float:
    """Caffe divides by the first two axes alone, so fan-out ignores groups."""
    fan_in, fan_out = (blob.numel() / size for size in (*blob.shape, 1, 1)[:2])
    if filler.variance_norm == FillerParameter.AVERAGE:
        return (fan_in + fan_out) / 2
    return fan_out if filler.variance_norm == FillerParameter.FAN_OUT else fan_in

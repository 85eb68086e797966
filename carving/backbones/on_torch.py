"""A net on PyTorch: on a GPU, or to check a conversion against."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from carving.arrays import Floats
from carving.engines.torch import devices
from carving.files import batched

BATCH_SIZES = {"cpu": 8, "cuda": 128}


class OnTorch:
    def __init__(self, net: torch.nn.Module, device: str, precision: str = "float32") -> None:
        if device == "cuda":
            devices.configure_cuda()
        self._net, self._device, self._is_rounded = net.to(device), device, precision == "bfloat16"

    def __call__(self, inputs: Iterable[np.ndarray]) -> Iterator[Floats]:
        for batch in batched(inputs, BATCH_SIZES[self._device]):
            values = torch.from_numpy(np.stack(batch)).to(self._device).float()
            with torch.no_grad(), torch.autocast(self._device, torch.bfloat16, enabled=self._is_rounded):
                found = self._net(values).float().cpu().numpy()
            yield from found

"""A transformer's linear layers in 8-bit integers.

Each token is scaled to 0..255 by its own least and greatest value, so no calibration photos are needed:

    x ~ step * (levels - zero)      W ~ scales * whole      x W' ~ step * (levels W' - zero * sum(W))

The weights take 7 bits, since a CPU without VNNI adds two products in 16 bits: 2 * 255 * 63 still fits.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

LEVELS, LARGEST_WEIGHT = 255, 63
TINY = 1e-12


class Int8Linear(nn.Module):
    whole: Tensor  # (outputs, inputs)
    scales: Tensor
    sums: Tensor

    def __init__(self, exact: nn.Linear) -> None:
        super().__init__()
        self.register_buffer("scales", exact.weight.abs().amax(1).clamp(min=TINY) / LARGEST_WEIGHT)
        self.register_buffer("whole", (exact.weight / self.scales[:, None]).round().to(torch.int8))
        self.register_buffer("sums", self.whole.sum(1) * self.scales)
        self.bias = exact.bias

    def forward(self, x: Tensor) -> Tensor:
        """(images, tokens, inputs) -> (images, tokens, outputs)"""
        low, high = x.amin(2, keepdim=True), x.amax(2, keepdim=True)
        step = (high - low) / LEVELS + TINY
        # Zero must be a level: most values after a GELU are near it, and would all be rounded the same way.
        zero = (-low / step).round()
        levels = x / step + zero
        if torch.onnx.is_in_onnx_export():
            inputs, shape = (
                (levels.round().clamp(0, LEVELS).to(torch.uint8), self.whole.T),
                (*x.shape[:2], len(self.whole)),
            )
            product = (
                torch.onnx.ops.symbolic("MatMulInteger", inputs, dtype=torch.int32, shape=shape) * self.scales
            )
        else:
            # As a 1 x 1 convolution: without VNNI, OpenVINO's int8 matrix product is no quicker than float32.
            maps = torch.fake_quantize_per_tensor_affine(
                levels[:, :, None].permute(0, 3, 1, 2), 1.0, 0, 0, LEVELS
            )
            filters = self.whole[..., None, None].float() * self.scales[:, None, None, None]
            product = functional.conv2d(maps, filters).permute(0, 2, 3, 1).flatten(1, 2)
        return (product - zero * self.sums) * step + self.bias


def to_int8(module: nn.Module) -> None:
    for name, layer in list(module.named_modules()):
        if type(layer) is nn.Linear:  # PyTorch's attention reads its own subclass's weights directly
            module.set_submodule(name, Int8Linear(layer))

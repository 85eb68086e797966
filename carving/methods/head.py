"""Fitting a linear head that keeps the attributes' names inside, and learns only their correction.

    logit[r, m] = (a + a[m]) . o[r, m] + x[r] . W[m] + b[m]        o: the name's opinions;  x: the features

All attributes share a, so one with five examples still gets it. Decay draws a[m] and W to 0. Where the names
mean nothing, a goes to 0 too, and an ordinary linear head is left.
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from carving.arrays import Floats
from carving.methods import SOFTMAX, Loss
from carving.methods.targets import NO_CLASS

DECAY, OWN_DECAY, BIAS_DECAY = 0.1, 30.0, 0.1  # against the summed cost, so more rows outweigh them
ITERATIONS = 80
SCHEDULE_STEPS = 4  # for a loss that changes over a run


@dataclass(frozen=True)
class HeadWeights:
    features: Floats  # W: (features, attributes)
    opinions: Floats  # a + a[m]: (attributes, kinds)
    bias: Floats
    cost: float  # per row


def fit_head(x: Floats, opinions: Floats, targets: Floats, loss: Loss, decay: float = DECAY) -> HeadWeights:
    """`x` has a mean square norm of 1, and `targets` are the loss's own."""
    rows, attributes, kinds = opinions.shape
    inputs, wanted = torch.from_numpy(x), torch.from_numpy(targets)
    by_attribute = torch.from_numpy(opinions).transpose(0, 1).contiguous()
    shapes = (x.shape[1], attributes), (kinds,), (attributes, kinds), (attributes,)
    point = [torch.zeros(shape, requires_grad=True) for shape in shapes]

    def unpacked() -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Scaled so that one step of the search moves all alike."""
        return 8 * point[0], attributes**-0.5 * point[1], point[2], 3 * point[3] - math.log(attributes)

    def cost(progress: float) -> Tensor:
        weights, shared, own, bias = unpacked()
        logits = inputs @ weights + (by_attribute @ (shared + own)[:, :, None])[:, :, 0].T + bias
        decays = (
            decay * weights.square().sum()
            + OWN_DECAY * own.square().sum()
            + BIAS_DECAY * (bias - bias.mean()).square().sum()
        )
        total: Tensor = (_summed_cost(loss, logits, wanted, progress) + decays / 2) / rows
        return total

    def cost_with_gradient(progress: float) -> Tensor:
        total = cost(progress)
        for tensor, gradient in zip(point, torch.autograd.grad(total, point), strict=True):
            tensor.grad = gradient
        return total.detach()

    steps = SCHEDULE_STEPS if loss.function else 1
    for step in range(steps):
        search = torch.optim.LBFGS(
            point,
            max_iter=ITERATIONS // min(steps, 2),
            history_size=12,
            tolerance_change=1e-6,
            line_search_fn="strong_wolfe",
        )
        search.step(partial(cost_with_gradient, (step + 1) / steps))
    weights, shared, own, bias = (part.detach().numpy() for part in unpacked())
    return HeadWeights(weights, shared + own, bias, float(cost(1).detach()))


def _summed_cost(loss: Loss, logits: Tensor, targets: Tensor, progress: float) -> Tensor:
    if loss is SOFTMAX:  # the last class is "none of these", with a logit of 0
        return functional.cross_entropy(
            functional.pad(logits, (0, 1)), targets.long(), ignore_index=NO_CLASS, reduction="sum"
        )
    if loss.function:
        total: Tensor = loss.entries(logits, targets, progress).sum()
        return total
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")

"""Each loss against its formula, written entry by entry, and its defaults from 5 to 300 attributes."""

import math

import numpy as np
import pytest
import torch

from carving.methods import METHODS
from carving.metrics import score
from tests.support import complete, yeses

FIELD = ["an", "an-ls", "wan", "em", "ll-r", "ll-ct", "hill", "gr"]


def sigmoid(s):
    return 1 / (1 + math.exp(-s))


def naive(name, logits, observed, denied, progress, frozen):
    """The summed cost. What takes no gradient is computed from `frozen`, a copy of the logits."""
    batch, classes = logits.shape
    unknown = sorted(
        ((frozen[i], i) for i in np.ndindex(batch, classes) if not observed[i] | denied[i]), reverse=True
    )
    diluted = min(1, 20 / classes)
    delta = diluted * {"ll-r": 0.005, "ll-ct": 0.002}.get(name, 0)
    picked = {i for _, i in unknown[: math.ceil(batch * classes * min(int(progress * 10), 9) * delta)]}
    total = 0
    for i in np.ndindex(batch, classes):
        p, d, p_margin = sigmoid(logits[i]), sigmoid(frozen[i]), sigmoid(logits[i] - 1)
        positive, negative = -math.log(p), -math.log(1 - p)
        if denied[i]:
            total += negative
            continue
        k = sigmoid((2 - math.log(diluted)) * (progress * d - 1))
        v = math.exp(-((d - (0.5 + 0.3 * progress)) ** 2) / (2 * (2 - 1.5 * progress) ** 2))
        total += {
            "an": (negative, positive),
            "an-ls": (
                0.1 * diluted * positive + (1 - 0.1 * diluted) * negative,
                0.9 * positive + 0.1 * negative,
            ),
            "wan": (negative / (classes - 1), positive),
            "em": (-4 / (classes - 1) * (p * positive + (1 - p) * negative), positive),
            "ll-r": (0 if i in picked else negative, positive),
            "ll-ct": (positive if i in picked else negative, positive),
            "hill": ((1.5 - p) * p**2, (1 - p_margin) ** 2 * -math.log(p_margin)),
            "gr": (v * (k * (1 - p**0.01) / 0.01 + (1 - k) * (1 - (1 - p))), positive),
        }[name][int(observed[i])]
    return total


def cost(name, logits, observed, progress, denied=None):
    loss = METHODS[name].loss
    targets = torch.from_numpy(loss.targets(yeses(observed, denied))).to(logits.dtype)
    if loss.function:
        return loss.entries(logits, targets, progress).sum()
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")


@pytest.mark.parametrize("name", FIELD)
@pytest.mark.parametrize(("progress", "noes"), [(0, 0), (0.09, 0.3), (0.47, 0), (1, 0.3)])
@pytest.mark.parametrize("classes", [5, 11, 300])
def test_value_and_gradient(name, progress, noes, classes):
    rng = np.random.default_rng(int(100 * progress))
    logits, observed = (
        rng.normal(0, 3, (16, classes)),
        np.eye(classes, dtype=bool)[rng.integers(classes, size=16)],
    )
    denied = ~observed & (rng.random(observed.shape) < noes)
    tensor = torch.tensor(logits, requires_grad=True)
    ours = cost(name, tensor, observed, progress, denied)
    ours.backward()
    assert ours.item() == pytest.approx(naive(name, logits, observed, denied, progress, logits), rel=1e-6)
    step = 1e-6 * rng.normal(size=logits.shape)
    up, down = (naive(name, logits + sign * step, observed, denied, progress, logits) for sign in (1, -1))
    assert (tensor.grad.numpy() * step).sum() == pytest.approx((up - down) / 2, rel=1e-4)


@pytest.mark.parametrize("name", FIELD)
def test_extreme_logits_and_full_rows_stay_finite(name):
    logits = torch.tensor([[-200.0, 200, 0], [200, -200, 1]], requires_grad=True)
    for observed in (np.array([[1, 0, 0], [1, 0, 0]], bool), np.ones((2, 3), bool)):
        total = cost(name, logits, observed, 0.95)
        assert total.isfinite()
        assert torch.autograd.grad(total, logits)[0].isfinite().all()


@pytest.mark.parametrize("attributes", [5, 40, 300])
@pytest.mark.parametrize("name", FIELD)
def test_the_defaults_hold_for_few_and_many_attributes(name, attributes):
    """A linear model on features that show each of an image's one to three attributes, in noise."""
    rng = np.random.default_rng(0)
    rows, steps = 600 + 12 * attributes, 150
    ranks = rng.random((rows, attributes)).argsort(axis=1)
    truth = ranks < rng.integers(1, 4, size=(rows, 1))
    features = (
        torch.tensor(truth @ rng.normal(size=(attributes, 64)) + rng.normal(size=(rows, 64))).float() / 8
    )
    weights, bias = (
        torch.zeros(64, attributes, requires_grad=True),
        torch.zeros(attributes, requires_grad=True),
    )
    optimiser = torch.optim.Adam(
        [{"params": weights, "weight_decay": 1e-3 / attributes}, {"params": bias}], 0.1
    )
    for step in range(steps):
        batch = rng.integers(300, rows, size=256)
        optimiser.zero_grad()
        (cost(name, features[batch] @ weights + bias, ranks[batch] == 0, step / steps) / 256).backward()
        optimiser.step()
    scores = score((features[:300] @ weights + bias).detach().numpy(), complete(truth[:300]))
    assert scores.precision_at_k > 0.8  # chance is 0.4 at most

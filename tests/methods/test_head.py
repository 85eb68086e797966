"""The head's fit, against scikit-learn and PyTorch's gradients."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from carving.groups import Group, Groups, chances_of
from carving.methods import METHODS, SIGMOID, SOFTMAX, head
from carving.methods.head import HeadRows
from tests.support import yeses


def test_without_names_it_is_scikit_learns_regression(monkeypatch):
    monkeypatch.setattr(head, "BIAS_DECAY", 0)
    rng = np.random.default_rng(0)
    monkeypatch.setattr(head, "BLOCK_CELLS", 1)
    x = (rng.normal(size=(2500, 100)) * np.geomspace(0.3, 0.003, 100)).astype(np.float32)  # three blocks
    y = x[:, :3] * 5 + rng.logistic(size=(2500, 3)) > [0.5, 2, 5]
    found, _ = head.fit_head([(HeadRows(x), y.astype(np.float32))], 3, SIGMOID)
    for column in range(3):
        peer = LogisticRegression(C=1 / head.DECAY, tol=1e-8).fit(x, y[:, column])
        np.testing.assert_allclose(found.features[:, column], peer.coef_[0], atol=0.05)


@pytest.mark.parametrize("method", ["sigmoid", "softmax", "wan"])
def test_with_names_it_ends_where_the_gradient_of_the_formula_is_zero(method):
    rng, loss = np.random.default_rng(0), METHODS[method].loss
    x, opinions = (rng.normal(size=shape).astype(np.float32) / 3 for shape in ((200, 9), (200, 4, 2)))
    opinions[:, :, 1] = opinions[:, :1, 1]  # all attributes share this one
    given = yeses(np.eye(4)[(x[:, :4] + opinions[:, :, 0] + rng.normal(size=(200, 4)) / 3).argmax(axis=1)])
    targets = loss.targets(given)
    rows = HeadRows(x, [opinions[:, :, 0], opinions[:, :1, 1]])
    found, _ = head.fit_head([(rows[:150], targets[:150]), (rows[150:], targets[150:])], 4, loss)

    w, a, b = (torch.tensor(one, requires_grad=True) for one in vars(found).values())
    logits, wanted = torch.tensor(x) @ w + (torch.tensor(opinions) * a).sum(2) + b, torch.tensor(targets)
    if loss is SOFTMAX:
        cost = functional.cross_entropy(functional.pad(logits, (0, 1)), wanted.long(), reduction="sum")
    elif loss is SIGMOID:
        cost = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
    else:
        cost = loss.entries(logits, wanted, 1).sum()
    decays = head.DECAY * w.square().sum() + head.OWN_DECAY * (a - a.mean(0)).square().sum()
    decays += head.SHARED_DECAY * a.mean(0).square().sum()
    (cost + (decays + head.BIAS_DECAY * (b - b.mean()).square().sum()) / 2).backward()
    assert max(one.grad.abs().max() for one in (w, a, b)) < 0.2  # at the start, it is over 10


def test_a_group_is_scikit_learns_multinomial_regression(monkeypatch):
    monkeypatch.setattr(head, "BIAS_DECAY", 0)
    rng, groups = np.random.default_rng(0), Groups([Group("g", list("abc"))], list("abc"))
    x = (rng.normal(size=(300, 10)) / 10**0.5).astype(np.float32)
    y = (x[:, :3] * 5 + rng.gumbel(size=(300, 3))).argmax(axis=1)
    found, _ = head.fit_head([(HeadRows(x), np.eye(3, dtype=np.float32)[y])], 3, SIGMOID, groups=groups)
    peer = LogisticRegression(C=1 / head.DECAY, tol=1e-8).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(chances_of(found.logits(HeadRows(x)), groups.members), peer, atol=0.02)


def test_a_few_rows_that_the_names_tell_apart_do_not_make_it_certain():
    y = np.repeat(np.eye(2, dtype=np.float32), 4, axis=0)
    rows = HeadRows(np.zeros((8, 1), np.float32), [2 * y - 1])
    assert 1 < abs(head.fit_head([(rows, y)], 2, SIGMOID)[0].logits(rows)).max() < 4

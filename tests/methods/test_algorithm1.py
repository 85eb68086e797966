import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from carving.arrays import HOST
from carving.engines.torch import devices
from carving.methods.algorithm1 import pseudo_labels
from carving.methods.targets import class_indices, soft_targets
from tests.support import literal_algorithm_1, yeses


def assert_equals_the_paper(v, given, gamma, block_elements=50):
    v, given = np.array(v, np.float32), np.array(given, bool)
    expected = literal_algorithm_1(v, [set(np.flatnonzero(row)) for row in given], given.shape[1], gamma)
    for workspace in (HOST, devices.workspace(torch.device("cpu"))):
        found = pseudo_labels(v, yeses(given), gamma, replace(workspace, block_elements=block_elements))
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_random_inputs(seed):
    rng = np.random.default_rng(seed)
    rows, maps, attributes = rng.integers(1, 25), rng.integers(1, 12), rng.integers(1, 7)
    v = [
        rng.gamma(4, size=(rows, maps)),
        rng.normal(size=(rows, maps)),  # without a ReLU
        rng.integers(0, 3, (rows, maps)),  # many responses on the bounds
    ][seed % 3]
    given = np.eye(attributes, dtype=bool)[rng.integers(attributes, size=rows)]
    given |= rng.random(given.shape) < 0.1 * (seed % 2)
    assert_equals_the_paper(v, given, rng.choice([0, 0.5, 0.7, 1]), int(rng.integers(1, 100)))


@pytest.mark.parametrize(
    ("v", "given"),
    [
        pytest.param([[0, 0], [0, 0]], [[1, 0], [0, 1]], id="dead maps"),
        pytest.param([[-2], [-2]], [[1, 0], [0, 1]], id="negative class mean"),
        pytest.param([[1], [1]], [[1, 0, 0], [0, 1, 0]], id="an attribute without rows"),
        pytest.param([[0.1, 0.3]] * 2, [[1, 0], [0, 1]], id="one image under two attributes"),
        pytest.param([[3]], [[1, 1]], id="nothing unknown"),
        pytest.param([[1e-42], [9e-43]], [[1, 0], [0, 1]], id="subnormal"),
        pytest.param([[3e38], [3e38], [2.5e38]], [[1, 0], [1, 0], [0, 1]], id="a sum beyond float32"),
    ],
)
@pytest.mark.parametrize("gamma", [0, 0.7, 1])
def test_edge_inputs(v, given, gamma):
    assert_equals_the_paper(v, given, gamma)


def test_both_bounds_are_inclusive():
    v = np.array([[8], [3.9], [4], [6], [8], [8.1]], np.float32)  # the first row makes h = 8
    given = np.array([[1, 0]] + [[0, 1]] * 5, bool)
    assert pseudo_labels(v, yeses(given), 0.5)[:, 0] == pytest.approx([0.95, 0.05, 0.5, 0.75, 1, 0.05])


def test_it_is_pure_and_needs_less_memory_than_its_input():
    rng = np.random.default_rng(0)
    v, given = rng.random((4000, 500), np.float32), np.eye(40, dtype=bool)[rng.integers(40, size=4000)]
    v.flags.writeable = given.flags.writeable = False
    tracemalloc.start()
    pseudo_labels(v, yeses(given), 0.7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < v.nbytes  # z would take 40 times as much


def test_first_targets():
    given = np.array([[0, 1, 0], [1, 0, 1]] * 50, bool)
    np.testing.assert_allclose(soft_targets(yeses(given))[:2], [[0.05, 0.95, 0.05], [0.95, 0.05, 0.95]])
    assert set(class_indices(yeses(given))[::2]) == {1}
    assert set(class_indices(yeses(given))[1::2]) == {0, 2}

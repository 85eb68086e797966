"""Whole blobs, from both engines."""

import numpy as np
import pytest
from google.protobuf import text_format

from carving.engines import ScoringEngine
from carving.engines.base import Model
from carving.errors import CarveError
from carving.formats.caffe_pb2 import NetParameter
from carving.formats.caffemodel import write_caffemodel
from tests.support import assert_close

NET = """
layer { name: "in" type: "Input" top: "in" input_param { shape { dim: 4 dim: CHANNELS dim: 7 dim: 6 } } }
layer { name: "conv" type: "Convolution" bottom: "in" top: "a/conv"
        convolution_param { num_output: 5 kernel_size: 3 bias_term: false } }
layer { name: "bn" type: "BatchNorm" bottom: "a/conv" top: "bn" batch_norm_param { use_global_stats: false } }
layer { name: "relu" type: "ReLU" bottom: "bn" top: "bn" }
layer { name: "flat" type: "Flatten" bottom: "bn" top: "flat" }
"""
IMAGES = list(np.random.default_rng(0).integers(256, size=(6, 3, 9, 9), dtype=np.uint8))


@pytest.fixture(params=[3, 1], ids=["colour", "grey"])
def model(request, tmp_path):
    net = text_format.Parse(NET.replace("CHANNELS", str(request.param)), NetParameter())
    filters = np.random.default_rng(1).normal(size=(5, request.param, 3, 3)).astype(np.float32)
    statistics = [np.zeros(5, np.float32), np.full(5, 4, np.float32), np.ones(1, np.float32)]
    write_caffemodel(tmp_path / "weights", net, {"conv": [filters], "bn": statistics})
    return Model(net, tmp_path / "weights", np.full((request.param, 1, 1), 120, np.float32), 0.1)


def test_both_engines_give_the_same_whole_blobs(model, caffe):
    names = ["flat", "in", "bn", "a/conv"]
    with ScoringEngine("torch") as scoring:
        ours, reference = (list(engine.blobs(model, IMAGES, names)) for engine in (scoring, caffe))
    assert [batch["bn"].shape for batch in reference] == [(4, 5, 5, 4), (2, 5, 5, 4)]
    for batch, wanted in zip(ours, reference, strict=True):
        assert list(batch) == list(wanted) == names
        assert_close(wanted["bn"], np.maximum(wanted["a/conv"] / 2, 0), what="by the stored statistics")
        for name in names:
            assert batch[name].dtype == wanted[name].dtype == np.float32
            assert_close(batch[name], wanted[name], what=name)


def test_an_unknown_blob_is_named(model, torch_engine):
    with pytest.raises(CarveError, match=r"no blob 'fc7'.+Choose from in, a/conv, bn, flat"):
        torch_engine.blobs(model, IMAGES, ["bn", "fc7"])

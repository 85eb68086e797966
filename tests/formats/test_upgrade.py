"""Old files, against what Caffe's own upgrade tools make of them."""

import pytest
from google.protobuf import text_format

from carving.errors import CarveError
from carving.formats.caffe_pb2 import NetParameter, V1LayerParameter
from carving.formats.prototxt import read_net
from tests.support import caffe_tool


def assert_upgraded_as_by_caffe(path, tmp_path):
    caffe_tool("upgrade_net_proto_text", path, "upgraded", cwd=tmp_path)
    assert read_net(path) == text_format.Parse((tmp_path / "upgraded").read_text(), NetParameter())


@pytest.mark.parametrize(
    "name",
    [
        "places205/places205CNN_deploy.prototxt",
        "places205/places205CNN_deploy_FC7.prototxt",
        "bvlc_alexnet_v1/deploy.prototxt",
        "bvlc_alexnet_v1/train_val.prototxt",
        "lenet_v1/lenet.prototxt",
    ],
)
def test_released_files(real_data, tmp_path, name):
    assert_upgraded_as_by_caffe(real_data / "caffe" / name, tmp_path)


V0_TRAINING_NET = """
layers { layer { name: "d" type: "data" source: "s" meanfile: "m" batchsize: 4
                 cropsize: 9 mirror: true scale: 0.5 } top: "d" top: "l" }
layers { layer { name: "pad" type: "padding" pad: 2 } bottom: "d" top: "padded" }
layers { layer { name: "c" type: "conv" num_output: 2 kernelsize: 3 biasterm: false }
         bottom: "padded" top: "c" }
layers { layer { name: "j" type: "concat" concat_dim: 0 } bottom: "c" top: "j" }
layers { layer { name: "loss" type: "softmax_loss" } bottom: "j" bottom: "l" }
"""
EVERY_V1_TYPE = "".join(f"layers {{ type: {kind} }}" for kind in V1LayerParameter.LayerType.keys()[1:])


@pytest.mark.parametrize(
    "text",
    [
        V0_TRAINING_NET,
        EVERY_V1_TYPE,
        'layers { type: CONVOLUTION param: "w" blob_share_mode: PERMISSIVE weight_decay: 0 weight_decay: 2 }',
        'input: "x" input_shape { dim: 1 dim: 3 } layer { type: "BatchNorm" param { } param { } param { } }',
    ],
    ids=["V0", "V1 types", "V1 params", "input and BatchNorm"],
)
def test_written_files(tmp_path, text):
    (tmp_path / "old").write_text(text)
    assert_upgraded_as_by_caffe(tmp_path / "old", tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layers { } layer { }", "mixes"),
        ('layers { layer { name: "a" type: "cnv" } }', "'a' has the unknown type 'cnv'"),
        ('layers { layer { name: "a" type: "relu" stride: 2 } }', "'a' has stride"),
    ],
)
def test_what_cannot_be_upgraded(tmp_path, text, message):
    (tmp_path / "old").write_text(text)
    with pytest.raises(CarveError, match=message):
        read_net(tmp_path / "old")

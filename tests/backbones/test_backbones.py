import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from carving.backbones import is_backbone, load_backbone, open_backbone, runtime
from carving.backbones.caffe_blob import CaffeBackbone, _feature_blob
from carving.backbones.runtime import Converted
from carving.data.images import load_centre_square, load_image, resize_square
from carving.engines import ScoringEngine
from carving.errors import CarveError
from carving.formats.prototxt import read_net
from tests.support import ROOT, assert_close, pycaffe

RUN = ROOT / "tests/fixtures/v1/run"
FILES = (RUN / "deploy.prototxt", RUN / "snapshots/net_iter_20.caffemodel", str(RUN / "mean.binaryproto"))


def blotches(count, side):
    rng = np.random.default_rng(0)
    return [resize_square(rng.integers(0, 256, (3, 9, 9), np.uint8), side) for _ in range(count)]


def features(backbone, images):
    return np.concatenate(list(backbone.feature_batches(iter(images))))


@pytest.fixture(scope="module")
def dinov2():
    return open_backbone("dinov2-small", "float32")


def test_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_net.v2").mkdir()
    assert all(map(is_backbone, ["dinov2-base", "low-level", "timm/resnet18", "resnet50.a1_in1k"]))
    assert not any(map(is_backbone, ["alexnet", "my_net.v2", "nets/a.b", "hf-hub:someone/net.a"]))
    with pytest.raises(CarveError, match="Choose dinov2-small"):
        open_backbone("alexnet")
    with pytest.raises(CarveError, match=r"Did you mean resnet18\.a1_in1k"):
        open_backbone("timm/resnet18.a1_in1kk")


def test_naming_a_backbone_imports_no_torch_and_a_missing_timm_is_explained():
    script = (
        "import sys; from carving.backbones import *; assert is_backbone('dinov2-small');"
        "assert 'torch' not in sys.modules; sys.modules['timm'] = None; open_backbone('dinov2-base')"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "CarveError: Pretrained models need timm" in done.stderr


def test_an_unreachable_hub_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("CARVING_CACHE", str(tmp_path / "cache"))
    with pytest.raises(CarveError, match="cannot be fetched from the Hugging Face Hub"):
        open_backbone("timm/resnet18")


@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k"])
def test_features_are_timms(name, dinov2):
    import timm
    import torch

    is_vit = name.startswith("vit")
    backbone = dinov2 if is_vit else open_backbone(f"timm/{name}", "float32")
    net = timm.create_model(name, pretrained=True, num_classes=0, **({"img_size": 224} if is_vit else {}))
    config = timm.data.resolve_data_config({"input_size": (3, 224, 224), "crop_pct": 1.0}, model=net)
    transform = timm.data.create_transform(**config)
    images = blotches(2, 224)
    batch = torch.stack([transform(Image.fromarray(image[::-1].transpose(1, 2, 0))) for image in images])
    with torch.no_grad():
        expected = net.eval()(batch)
        if is_vit:
            expected = torch.cat([expected, net.forward_features(batch)[:, 1:].mean(1)], 1)
    assert backbone.blocks == ([384, 384] if is_vit else [512])
    assert_close(features(backbone, images), expected.numpy())
    assert isinstance(backbone._runner, Converted)
    if runtime.has_bfloat16():
        rounded = torch.from_numpy(features(open_backbone(backbone.name), images))
        assert torch.cosine_similarity(rounded, expected).min() > 0.99


def test_a_saved_timm_model_loads_alone(dinov2, tmp_path, monkeypatch):
    dinov2.save(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    loaded, images = load_backbone(tmp_path, ScoringEngine()), blotches(2, 50)
    assert (loaded.name, loaded.identity) == (dinov2.name, dinov2.identity)
    np.testing.assert_array_equal(features(loaded, images), features(dinov2, images))
    weights = tmp_path / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(CarveError, match="is damaged"):
        load_backbone(tmp_path, ScoringEngine()).traceable()


def test_caffe_features_are_pycaffes_last_hidden_layer(engine, tmp_path):
    backbone = CaffeBackbone(engine, *FILES[:2], mean="100,110,120", scale=0.02, blob=None)
    images = blotches(9, 15)
    np.save(tmp_path / "images.npy", images)
    expected = pycaffe(
        f"net = caffe.Net({str(FILES[0])!r}, {str(FILES[1])!r}, caffe.TEST)\n"
        "net.blobs['pixels'].reshape(9, 3, 15, 15)\n"
        "net.forward(pixels=(np.load('images.npy') - np.array([100., 110, 120])[:, None, None]) * 0.02)\n"
        "result = net.blobs['pool'].data.mean(axis=(2, 3)).tolist()",
        tmp_path,
    )
    assert (backbone.blob, backbone.size, backbone.blocks) == ("pool", 15, [5])
    assert_close(features(backbone, images), expected)


def test_a_saved_caffe_net_keeps_its_identity_and_settings_change_it(caffe, tmp_path):
    backbone = CaffeBackbone(caffe, *FILES, scale=0.02, blob="edges")
    backbone.save(tmp_path)
    loaded, images = load_backbone(tmp_path, caffe), blotches(3, 40)
    np.testing.assert_array_equal(features(loaded, images), features(backbone, images))
    assert loaded.identity == backbone.identity
    others = [
        CaffeBackbone(caffe, *FILES, scale=0.02),
        CaffeBackbone(caffe, *FILES, scale=0.03, blob="edges"),
        CaffeBackbone(caffe, *FILES[:2], scale=0.02, blob="edges"),
        CaffeBackbone(caffe, FILES[0], RUN / "snapshots/net_iter_15.caffemodel", FILES[2], 0.02, "edges"),
    ]
    assert len({other.identity for other in [backbone, *others]}) == 5
    with pytest.raises(CarveError, match=r"no blob 'fc7'.*edges, parts"):
        CaffeBackbone(caffe, *FILES, blob="fc7")


def test_released_nets_give_their_last_hidden_layer(real_data, caffe):
    for folder in ("bvlc_alexnet", "bvlc_alexnet_v1", "bvlc_reference_caffenet", "places205"):
        deploy = min((real_data / "caffe" / folder).glob("*deploy*.prototxt"))
        assert _feature_blob(deploy, read_net(deploy), None) == "fc7"
    (deploy,), (weights,) = (
        (real_data / "caffe/lenet").glob(kind) for kind in ("*.prototxt", "*.caffemodel")
    )
    found = features(CaffeBackbone(caffe, deploy, weights, scale=1 / 256), blotches(2, 40))  # a grey net
    assert (found.shape, found.min()) == ((2, 500), 0)


def test_the_centre_square_keeps_the_aspect(tmp_path):
    wide = np.random.default_rng(0).integers(0, 256, (20, 50, 3), np.uint8)
    Image.fromarray(wide).save(tmp_path / "wide.png")
    Image.fromarray(wide[:, 15:35]).save(tmp_path / "middle.png")
    np.testing.assert_array_equal(
        load_centre_square(tmp_path / "wide.png", 8), load_image(tmp_path / "middle.png", 8, 8)
    )

"""Towers on OpenVINO: their numbers, their conversion, and what they leave alone."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from carving import api
from carving.backbones import hardware, kept, load_backbone, open_backbone, runtime, tower
from carving.backbones.hardware import Hardware
from carving.backbones.int8 import Int8Linear
from carving.backbones.on_torch import OnTorch
from carving.backbones.runtime import Converted
from carving.data.folder import DataFolder
from carving.data.images import resize_square
from carving.engines import ScoringEngine
from carving.training.run import Run
from tests.support import ROOT

GPU, NEW_CPU, OLD_CPU = Hardware(True, True), Hardware(False, True), Hardware(False, False)


@pytest.fixture(scope="module")
def tiny_fast(tiny_best):
    return tiny_best.replace(":", "-int8:", 1)


@pytest.fixture(scope="module")
def images(landscapes):
    stored = DataFolder(landscapes.data).images("val")
    return [resize_square(stored.image(row), 32) for row in range(11)]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/models"


def features(backbone, images):
    return np.concatenate(list(backbone.feature_batches(iter(images)))).astype(np.float32)


def on_pytorch(name, images, precision="float32"):
    return np.stack(
        list(
            OnTorch(open_backbone(name, "float32").traceable(), "cpu", precision)(one[::-1] for one in images)
        )
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_layer_in_int8_errs_by_no_more_than_its_steps(seed):
    torch.manual_seed(seed)
    exact = torch.nn.Linear(40, 7).requires_grad_(False)
    x = torch.randn(2, 5, 40) * 10 ** torch.empty(2, 5, 1).uniform_(-3, 3)
    x[0, 0], x[0, 1] = 0, 3
    x_step = (x.amax(2, keepdim=True) - x.amin(2, keepdim=True)) / 255
    w_step = exact.weight.abs().amax(1) / 63
    bound = x_step * exact.weight.abs().sum(1) / 2 + (x.abs() + x_step).sum(2, keepdim=True) * w_step / 2
    assert ((Int8Linear(exact)(x) - exact(x)).abs() <= bound + 1e-5).all()


def test_zeros_stay_zeros_in_int8():
    """As after a GELU: one large value, one small negative one, and many of nearly nothing."""
    exact, x = torch.nn.Linear(3000, 1).requires_grad_(False), torch.zeros(1, 1, 3000)
    exact.weight[:], x[0, 0, :2] = 1, torch.tensor([100, -0.17])
    assert Int8Linear(exact)(x).item() == pytest.approx(exact(x).item(), abs=0.4)


def test_each_precision_gives_pytorchs_features(tiny_best, tiny_fast, images):
    expected = on_pytorch(tiny_best, images)
    exact, small = open_backbone(tiny_best, "float32"), open_backbone(tiny_fast)
    np.testing.assert_allclose(features(exact, images), expected, atol=1e-3)
    assert 0.99 < tower.least_cosine(features(small, images), expected, small.blocks) < 0.999999
    assert (exact._runner.precision, small._runner.precision) == ("float32", "int8")
    (compiled,) = small._runner._by_streams.values()
    kernels = [node.rt_info for node in compiled.get_runtime_model().get_ops()]
    products = [
        one for one in kernels if one["layerType"].astype(str).startswith(("Conv", "Fully", "MatMul"))
    ]
    assert any(one["runtimePrecision"].astype(str) in ("u8", "i8") for one in products)
    assert 0.98 < tower.least_cosine(on_pytorch(tiny_best, images, "bfloat16"), expected, small.blocks) < 1


def test_features_depend_on_neither_company_nor_threads(tiny_fast, images, monkeypatch):
    expected = features(open_backbone(tiny_fast), images)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    backbone = open_backbone(tiny_fast)
    np.testing.assert_allclose(features(backbone, images[::-1])[::-1], expected, atol=1e-3)
    np.testing.assert_allclose(features(backbone, images[4:5]), expected[4:5], atol=1e-3)
    assert list(backbone.feature_batches([])) == []


def test_the_identity_follows_the_precision_and_travels(tiny_best, tiny_fast):
    best, fast = open_backbone(tiny_best), open_backbone(tiny_fast)
    assert [fast.on(one).precision for one in (GPU, NEW_CPU, OLD_CPU)] == ["bfloat16", "int8", "int8"]
    assert fast.on(GPU).identity == best.on(NEW_CPU).identity
    assert len({one.identity for one in (fast, best.on(NEW_CPU), best.on(OLD_CPU))}) == 3
    assert open_backbone(tiny_fast, "float32").on(GPU).identity == best.on(OLD_CPU).identity
    with hardware.assumed(GPU):
        content = pickle.dumps(open_backbone(tiny_fast))
    assert len(content) < 4096
    assert pickle.loads(content).identity == fast.identity


def test_a_run_keeps_the_precision_that_it_was_given(landscapes, tiny_best, tiny_fast, carve, tmp_path):
    carve("train", landscapes.data, "--out", tmp_path / "run", "--net", tiny_fast, "--precision", "float32")
    with hardware.assumed(NEW_CPU):
        runs = (Run.open(path) for path in (tmp_path / "run", landscapes.run))
        assert [run.backbone(ScoringEngine()).precision for run in runs] == ["float32", "bfloat16"]
    words = ["train", landscapes.data, "--out", landscapes.run, "--net", tiny_best, "--precision", "float32"]
    assert "was trained with --precision auto" in carve(*words, status=1).err


def test_fast_tags_as_well_and_then_needs_no_pytorch_network_or_telemetry(landscapes, tiny_fast, tmp_path):
    run = api.train(landscapes.data, tmp_path / "run", net=tiny_fast)
    assert api.evaluate(run).map == pytest.approx(api.evaluate(landscapes.run).map, abs=0.02)
    photo = DataFolder(landscapes.data).sources("val")[0]
    script = f"""
import sys, ctypes, numpy
def refuse(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event
sys.addaudithook(refuse)
from carving import api
with api.open_model({str(run)!r}) as model:
    assert model.predict(numpy.full((9, 9, 3), 77, numpy.uint8)).scores.shape == (1, 8)
assert api.find({str(run)!r}, {str(photo)!r}, names="a phrase that is new").searched == 1
print(*sys.modules)
"""
    home = tmp_path / "home"
    home.mkdir()
    environment = os.environ | {"HOME": str(home), "CI": ""}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "openvino" in done.stdout.split()
    assert not {"torch", "transformers", "openvino_telemetry", "dask"} & set(done.stdout.split())
    assert not list(home.iterdir())


def test_damage_in_the_cache_is_mended(tiny_best, images, own_cache, caplog):
    caplog.set_level("INFO")
    expected = features(open_backbone(tiny_best, "float32"), images)
    features(open_backbone(tiny_best, "float32"), images)
    assert caplog.text.count("Converting") == 1
    (converted,) = own_cache.glob("*/float32.*")
    converted.write_bytes(converted.read_bytes()[:-9] + b"different")
    np.testing.assert_array_equal(features(open_backbone(tiny_best, "float32"), images), expected)
    assert caplog.text.count("Converting") == 2
    for name in ("weights.safetensors", "siglip.json", "backbone.json"):
        (file,) = own_cache.glob(f"*/{name}")
        file.write_bytes(file.read_bytes()[:-9] + b"different")
        np.testing.assert_allclose(on_pytorch(tiny_best, images), expected, atol=1e-3)


def test_few_models_are_kept_and_a_failure_leaves_nothing(own_cache):
    first = kept.kept("first", lambda folder: None)
    for number in range(2 * kept.MOST_KEPT):
        os.utime(kept.kept(number, lambda folder: None), (number, number))
    with pytest.raises(ZeroDivisionError):
        kept.kept("failing", lambda folder: 1 / 0)
    assert len([path for path in own_cache.iterdir() if path.is_dir()]) == kept.MOST_KEPT - 1
    assert first.is_dir()


def test_a_precision_that_moves_the_features_is_not_used(tiny_fast, images, own_cache, monkeypatch):
    monkeypatch.setitem(tower.LEAST_COSINE, "int8", 1.0)
    np.testing.assert_allclose(
        features(open_backbone(tiny_fast), images), on_pytorch(tiny_fast, images), atol=1e-3
    )


def test_pytorch_runs_what_openvino_cannot(tiny_best, images, own_cache, monkeypatch, caplog):
    expected = open_backbone(tiny_best).embed(["A Sun"])
    shutil.rmtree(own_cache.parent)
    monkeypatch.setattr(Converted, "_of", lambda *_: 1 / 0)
    np.testing.assert_allclose(open_backbone(tiny_best).embed(["a sun"]), expected, atol=1e-5)
    np.testing.assert_allclose(
        features(open_backbone(tiny_best), images), on_pytorch(tiny_best, images), atol=1e-3
    )
    assert "so PyTorch does" in caplog.text


def test_a_backbone_without_its_digest_is_the_same_backbone(tiny_best, tmp_path):
    """As format 1 has it."""
    backbone = open_backbone(tiny_best)
    backbone.save(tmp_path)
    fields = {key: getattr(backbone, key) for key in ("name", "identity", "size", "blocks")}
    (tmp_path / "backbone.json").write_text(api.to_json({"format_version": 1} | fields))
    assert load_backbone(tmp_path, ScoringEngine()).identity == backbone.identity


def test_threads_follow_the_users_setting(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert runtime.threads() == 5
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    assert runtime.threads() == len(os.sched_getaffinity(0))

"""A tagger outside the toolkit: loaded once in a program, and as an ONNX file."""

import io
import json
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from carving import api, process
from carving.data.images import load_image, resize
from carving.data.originals import still_shows
from carving.engines.caffe.process import WorkerProcess
from carving.engines.torch.net import Net
from carving.models.graphs import resized
from tests.support import ROOT


@pytest.fixture(scope="module")
def photos(scenes):
    return sorted(scenes["test"].with_suffix("").iterdir())[:6]


def test_files_images_and_arrays_score_alike_from_many_threads(carved, photos, engine_name, monkeypatch):
    expected = api.predict(carved.path, photos, engine=engine_name)
    with ThreadPoolExecutor(1) as opener:  # it ends before the model is used
        model = opener.submit(api.open_model, carved.path, engine=engine_name).result()
    monkeypatch.delattr(Net, "load")
    monkeypatch.delattr(WorkerProcess, "_start")
    images = [Image.open(photo) for photo in photos]
    arrays = [np.asarray(image) for image in images]
    with model, ThreadPoolExecutor(4) as pool:
        for kind in (photos, images, arrays, [io.BytesIO(photo.read_bytes()) for photo in photos]):
            found = np.concatenate([one.scores for one in pool.map(model.predict, kind)])
            np.testing.assert_allclose(found, expected.scores, atol=1e-5)
        assert list(model.predict(np.stack(arrays)).tags()) == list(range(6))
        mixed = model.predict([str(photos[0]), "gone.jpg", arrays[1]])
        assert (mixed.images, len(mixed.unreadable)) == ([photos[0], 2], 1)
        assert model.predict([]).scores.shape == (0, 8)
        for wrong in (arrays[0] / 255, arrays[0].transpose(2, 0, 1), 7):
            with pytest.raises(api.CarveError, match="uint8"):
                model.predict([wrong])
    with pytest.raises(api.CarveError, match="closed"):
        model.predict(photos)


def test_predict_takes_known_pictures_from_the_cache(landscapes, monkeypatch):
    folder = landscapes.tables["test"].with_suffix("")
    first = api.predict(landscapes.run, folder)
    monkeypatch.setattr("carving.backbones.tower.Tower.feature_batches", None)
    np.testing.assert_array_equal(api.predict(landscapes.run, folder).scores, first.scores)
    assert len(api.predict(landscapes.run, landscapes.tables["train"].with_suffix("")).images) == 200


def test_predict_needs_no_cache(landscapes, photos, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE", str(photos[0] / "cache"))
    assert api.predict(landscapes.run, photos).images == photos


def test_parts_come_before_the_end_and_nothing_piles_up(carved, photos, tmp_path):
    for number in range(1500):
        (tmp_path / f"{number}.png").symlink_to(photos[number % 6])
    parts, used = api.predict_in_parts(carved.path, tmp_path, csv=tmp_path / "scores.csv"), []
    assert len(next(parts).images) < 200
    tracemalloc.start()
    try:
        used = [tracemalloc.get_traced_memory()[0] for _ in parts]
    finally:
        tracemalloc.stop()
    assert used[-2] - used[1] < 200 * 1024  # the pixels of these would take 1.1 MB
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 1501


def test_a_large_jpeg_is_decoded_small_and_still_known_to_a_folder_that_decoded_it_whole(photos, tmp_path):
    Image.open(photos[0]).resize((2400, 2100)).save(tmp_path / "a.jpg")
    quick, full = (load_image(one, 256, 256) for one in (tmp_path / "a.jpg", Image.open(tmp_path / "a.jpg")))
    assert 0 < abs(quick.astype(int) - full).mean() < 1
    assert still_shows(tmp_path / "a.jpg", full)


@pytest.mark.parametrize("shape", [(100, 333), (7, 5), (20, 64), (32, 32), (1, 1)])
def test_the_graph_resizes_as_opencv_does(shape):
    image = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    ours = resized(torch.from_numpy(image[None]).float(), 32, 32)[0].numpy()
    assert abs(ours - resize(image, 32, 32)).max() <= 1
    assert (ours != resize(image, 32, 32)).mean() < 0.01


def exported_matches(run, photos, carve, file, tolerance):
    carve("export", run, "--onnx", file)
    session, expected = onnxruntime.InferenceSession(file), api.predict(run, photos)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["attributes"]) == expected.attributes
    assert str(ROOT).encode() not in file.read_bytes()
    scores, answers = session.run(
        None, {"images": np.stack([np.asarray(Image.open(photo)) for photo in photos])}
    )
    np.testing.assert_allclose(scores, expected.scores, atol=tolerance)
    clear = abs(expected.scores - json.loads(metadata["thresholds"])) > tolerance
    assert (answers == expected.decisions)[clear].all()
    with api.open_model(run) as model:
        for size in ((301, 190), (12, 40)):
            one = np.asarray(Image.open(photos[0]).resize(size))
            np.testing.assert_allclose(
                session.run(None, {"images": one[None]})[0], model.predict(one).scores, atol=tolerance
            )


def test_alexnet_in_onnx(scenes, photos, carve, tmp_path):
    data = api.prep(scenes["train"], tmp_path / "data", net="alexnet-mini")
    run = api.train(data, tmp_path / "run", net="alexnet-mini", method="sigmoid", epochs=6)
    exported_matches(run, photos, carve, tmp_path / "a.onnx", 2e-3)


def test_the_best_tagger_in_onnx(landscapes, tiny_best, photos, carve, tmp_path, monkeypatch):
    import timm

    create = timm.create_model
    torch.manual_seed(0)
    monkeypatch.setattr(
        timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False})
    )
    (tmp_path / "groups.txt").write_text("sky?: night; sun; clouds")
    data = api.prep(landscapes.tables["train"], tmp_path / "data", size=168, groups=tmp_path / "groups.txt")
    run = api.train(data, tmp_path / "run", net=f"{tiny_best}+timm/test_vit.r160_in1k", precision="float32")
    exported_matches(run, photos, carve, tmp_path / "a.onnx", 5e-3)


def test_the_fast_tagger_in_onnx_stays_in_whole_numbers(landscapes, tiny_best, photos, carve, tmp_path):
    run = api.train(landscapes.data, tmp_path / "run", net=tiny_best.replace(":", "-int8:", 1))
    exported_matches(run, photos, carve, tmp_path / "a.onnx", 0.1)
    graph = onnx.load(tmp_path / "a.onnx").graph
    products = [node for node in graph.node if node.op_type == "MatMulInteger"]
    whole = {one.name for one in graph.initializer if one.data_type == onnx.TensorProto.INT8}
    assert len(products) == 8
    assert {node.input[1] for node in products} <= whole


def test_an_export_that_answers_otherwise_is_not_kept(carve, tmp_path, monkeypatch):
    """Without its data folder, so on the sample photos."""
    run = shutil.copytree(ROOT / "tests/fixtures/v1/run", tmp_path / "run")
    monkeypatch.setattr("carving.models.graphs.resized", lambda *given: resized(*given).flip(1))
    assert "On 4 photos" in carve("export", run, "--onnx", tmp_path / "a.onnx", status=1).err
    assert not (tmp_path / "a.onnx").exists()


def test_what_cannot_be_exported_is_refused(carve, tmp_path, photos):
    assert (
        "no neural net"
        in carve("export", ROOT / "tests/fixtures/v1/head", "--onnx", tmp_path / "a.onnx", status=1).err
    )
    assert "exists" in carve("export", ROOT / "tests/fixtures/v1/run", "--onnx", photos[0], status=1).err


def test_every_layer_in_onnx(scenes, photos, carve, tmp_path):
    net = ROOT / "tools/every_layer"
    data = api.prep(scenes["train"], tmp_path / "data", net=net)
    run = api.train(data, tmp_path / "run", net=net, method="sigmoid", epochs=1, engine="torch")
    exported_matches(run, photos, carve, tmp_path / "a.onnx", 2e-3)


def test_open_model_leaves_the_allocator_to_its_host(carved, landscapes, photos, monkeypatch):
    calls = []
    monkeypatch.setattr(process, "keep_freed_memory", lambda: calls.append(1))
    for run in (carved.path, landscapes.run):
        with api.open_model(run, engine="torch") as model:
            model.predict(photos)
    assert not calls
    monkeypatch.setattr(process, "is_ours", True)
    api.open_model(carved.path, engine="torch").close()
    assert calls

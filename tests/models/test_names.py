"""The tagger that keeps the attributes' names inside."""

from itertools import compress

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.metrics import average_precision_score

from carving import api, backbones
from carving.backbones import open_named
from carving.data import synthetic
from carving.data.folder import DataFolder
from carving.data.stores import read_labels
from carving.errors import CarveError
from carving.files import write_csv
from carving.metrics import score
from carving.models.names import embeddings_in
from carving.training.run import Run
from tests.support import TINY_NET, TINY_SIZE, caffe_tool, page_text, read_csv


def test_embeddings_are_the_librarys_own(tiny_best, monkeypatch):
    monkeypatch.setattr("carving.engines.torch.devices.has_bfloat16", lambda _: False)
    backbone, source = open_named(tiny_best), tiny_best.removeprefix("siglip:")
    model, image = (
        transformers.SiglipModel.from_pretrained(source),
        np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8),
    )
    tokens = transformers.AutoTokenizer.from_pretrained(source)(
        ["a sun"], padding="max_length", max_length=8, return_tensors="pt"
    )
    with torch.no_grad():
        expected = model(
            input_ids=tokens.input_ids, pixel_values=torch.tensor(image[None, ::-1] / 127.5 - 1).float()
        )
        patches = expected.vision_model_output.last_hidden_state.reshape(8, 8, -1)
        window = torch.nn.functional.normalize(model.vision_model.head(patches[2:4, 4:6].reshape(1, 4, -1)))
    (found,) = embeddings_in(next(backbone.feature_batches([image])), backbone.blocks)
    np.testing.assert_allclose(
        found[[0, 1 + 1 * 4 + 2]], torch.cat([expected.image_embeds, window]), atol=1e-3
    )
    np.testing.assert_allclose(backbone.embed(["A Sun"]), expected.text_embeds, atol=1e-5)


def test_best_resolves_trains_and_predicts_alone(landscapes, tiny_best, carve, tmp_path, monkeypatch):
    monkeypatch.setitem(backbones.PRESETS, "best", f"{tiny_best}+low-level")
    carve("train", landscapes.data, "--out", tmp_path / "run", "--net", "best")
    settings = Run.open(tmp_path / "run").record.settings
    assert (settings.net, settings.backbone, settings.method) == (
        "best",
        f"{tiny_best}+low-level",
        "cross-carve",
    )
    assert (
        "already finished" in carve("train", landscapes.data, "--out", tmp_path / "run", "--net", "best").err
    )
    scores, data = api.evaluate(tmp_path / "run"), DataFolder(landscapes.data)
    assert scores.map > 0.85

    monkeypatch.setenv("CARVING_CACHE", str(tmp_path / "empty"))
    monkeypatch.delattr("carving.backbones.siglip_nets._fetched")
    found = api.predict((tmp_path / "run").rename(tmp_path / "moved"), data.sources("test"))
    assert average_precision_score(data.split("test").labels.yes, found.scores) == pytest.approx(
        scores.map, abs=2e-3
    )


def renamed(landscapes, folder, rows):
    """The first training rows, and the test images, with names that mean nothing."""
    code = {name: f"class_{number}" for number, name in enumerate(sorted(synthetic.PAINTERS))}
    for split, table in landscapes.tables.items():
        lines = [
            (table.parent / row["image"], ";".join(code[name] for name in row["labels"].split(";")))
            for row in read_csv(table)
        ]
        write_csv(
            folder / f"{split}.csv", [("image", "labels"), *lines[: rows if split == "train" else None]]
        )
    (folder / "phrases.txt").write_text("".join(f"{number}: {name}\n" for name, number in code.items()))
    return api.prep(
        folder / "train.csv", folder / "coded", val=folder / "val.csv", test=folder / "test.csv", size=168
    )


def test_phrases_stand_in_for_names_that_mean_nothing(landscapes, tiny_best, tmp_path):
    data = renamed(landscapes, tmp_path, 30)
    bare = api.evaluate(api.train(data, tmp_path / "bare", net=tiny_best))
    described = api.evaluate(
        api.train(data, tmp_path / "described", net=tiny_best, describe=tmp_path / "phrases.txt")
    )
    assert described.map > bare.map + 0.05
    (tmp_path / "phrases.txt").write_text("moon: the moon")
    with pytest.raises(CarveError, match="'moon' is not `attribute: a phrase`"):
        api.train(data, tmp_path / "other", net=tiny_best, describe=tmp_path / "phrases.txt")


def test_compare_runs_the_fields_losses(landscapes, tiny_best, tmp_path):
    comparison = api.compare(landscapes.data, tmp_path / "table", net=tiny_best, truth=landscapes.truth)
    scores = {row.name: row.map.mean for row in comparison.rows}
    assert scores.pop("frequencies") < 0.5
    assert len(set(scores.values())) == 8
    assert min(scores.values()) > 0.7
    assert max(scores, key=scores.get) == "all-labels"
    assert f"{100 * scores['all-labels']:.1f}" in page_text(api.report(tmp_path / "table"))


def test_a_black_frame_gets_no_tag(landscapes, tmp_path):
    Image.new("RGB", (640, 480)).save(tmp_path / "black.jpg")
    assert api.predict(landscapes.run, tmp_path / "black.jpg").tags() == {tmp_path / "black.jpg": {}}


def test_images_with_none_of_the_attributes_are_mostly_left_untagged(landscapes, tiny_best, tmp_path):
    kept, tables = {"lake", "snow", "night"}, {}
    for split, table in (("train", landscapes.truth), ("test", landscapes.tables["test"])):
        rows = [
            (table.parent / row["image"], sorted(kept & {*row["labels"].split(";")}))
            for row in read_csv(table)
        ]
        rows = [
            (image, ";".join(names) if split == "test" else names[n % len(names)])
            for n, (image, names) in enumerate(rows)
            if names or split == "test"
        ]
        write_csv(tables.setdefault(split, tmp_path / f"{split}.csv"), [("image", "labels"), *rows])
    data = api.prep(tables["train"], tmp_path / "data", test=tables["test"], size=168)
    scores = api.evaluate(api.train(data, tmp_path / "run", net=tiny_best))
    assert scores.images_without_labels > 10
    assert scores.empty_images_tagged < 0.15
    assert scores.pooled_f1 > 0.85


def test_names_alone(landscapes, tiny_best, carve, tmp_path):
    data = DataFolder(landscapes.data)
    words = (
        "predict",
        "--names",
        ";".join(data.attributes).replace("lake", "water: a lake"),
        "--net",
        tiny_best,
    )
    assert "less sure" in carve(*words, *data.sources("test"), "--csv", tmp_path / "scores.csv").err
    rows = read_csv(tmp_path / "scores.csv")
    assert list(rows[0])[3] == "water"
    scores = [list(map(float, list(row.values())[1:])) for row in rows]
    assert (
        average_precision_score(data.split("test").labels.yes, scores) > 0.5
    )  # chance is 0.4, and scores saturate
    assert "repeats one" in carve("predict", "--names", "a;A", data.sources("test")[0], status=1).err


@pytest.mark.parametrize("net", ["named", "low-level-normalised"])
def test_heat_is_where_the_attribute_is_and_similar_images_have_it(landscapes, carve, tmp_path, net):
    run = landscapes.run if net == "named" else api.train(landscapes.data, tmp_path / "run", net=net)
    data = DataFolder(landscapes.data)
    test, has_snow = (
        data.split("test").labels,
        {row["image"] for row in read_csv(data.path / "train/sources.csv") if row["labels"] == "snow"},
    )
    images = list(compress(data.sources("test"), test.for_attributes(["snow", "night"]).yes.all(axis=1)))[:4]
    found = api.explain(run, images, attributes=["snow", "night"])
    snow, night = (np.mean([one.heat for one in found[start::2]], axis=(0, 2)) for start in (0, 1))
    assert snow[-1] > snow[0] + 0.1  # on the ground
    assert snow[-1] - snow[0] > 1.2 * (night[-1] - night[0])  # night is everywhere
    assert all(len(one.similar) == 4 and set(map(str, one.similar)) <= has_snow for one in found[::2])
    (own,) = api.explain(run, min(has_snow), attributes=["snow"])
    assert own.similar[0] == own.image
    assert ", as in " in carve("predict", run, images[0], "--explain", tmp_path / "why").out
    assert Image.open(tmp_path / f"why/{images[0].stem}.why.png").width > 1000


def test_it_teaches_a_net_that_stock_caffe_runs(landscapes, tmp_path):
    tables = landscapes.tables
    data = api.prep(
        tables["train"], tmp_path / "data", val=tables["val"], test=tables["test"], size=TINY_SIZE, seed=1
    )
    run = Run.open(api.train(data, tmp_path / "run", net=TINY_NET, teacher=landscapes.run, engine="caffe"))
    targets, truth = read_labels(run.round_labels(0), "wanted"), DataFolder(data).truth(landscapes.truth)
    assert run.record.settings.method == "taught"
    assert average_precision_score(truth.yes, targets) > 0.9
    assert "Optimization Done" in caffe_tool("caffe", "train", "-solver", "solver.prototxt", cwd=run.path)
    leaky = api.prep(tables["val"], tmp_path / "leaky", test=landscapes.truth, size=TINY_SIZE)
    with pytest.raises(CarveError, match="was trained on 200 test images"):
        api.train(leaky, tmp_path / "other", net=TINY_NET, teacher=landscapes.run)


def test_the_annotator_takes_the_backbone(landscapes, tiny_best, tmp_path):
    rows = [
        (landscapes.truth.parent / row["image"], row["labels"].replace("snow", ""))
        for row in read_csv(landscapes.truth)
    ]
    write_csv(tmp_path / "texts.csv", [("image", "text"), *rows])
    (tmp_path / "concepts.txt").write_text("\n".join(sorted(synthetic.PAINTERS)))
    annotator = api.annotate(
        tmp_path / "texts.csv", tmp_path / "concepts.txt", tmp_path / "out", backbone=tiny_best
    )
    data = DataFolder(landscapes.data)
    assert api.annotate_eval(annotator, landscapes.tables["test"]).rules["untuned"].map_samples > 0.8
    scores = {
        one.name: one
        for one in score(
            api.predict(annotator, data.sources("test")).scores, data.split("test").labels
        ).attributes
    }
    assert scores["night"].average_precision > 0.9


def test_names_alone_give_a_black_frame_no_tag(tiny_best, tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "black.jpg")
    assert api.predict(api.Names("night;snow", tiny_best), tmp_path / "black.jpg").scores.tolist() == [[0, 0]]

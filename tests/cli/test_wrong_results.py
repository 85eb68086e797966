"""Habits and accidents that must end in the right result or a refusal, and lose no file."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from carving import api, progress
from carving.data.folder import DataFolder
from carving.data.stores import read_labels
from carving.engines.caffe.failures import explain_exit
from carving.errors import CarveError
from carving.files import write_csv
from carving.formats.caffemodel import read_caffemodel
from carving.metrics import score
from carving.nets.folder import NetFolder
from carving.training.run import RunFolder
from tests.support import (
    CARVE,
    TINY_NET,
    TINY_SIZE,
    caffe_tool,
    contents,
    edited_net,
    final_weights,
    noise_image,
    read_csv,
)


def table(path, rows, header=("image", "labels")):
    write_csv(path, [header, *rows])
    return path


def rows_of(source):
    return [(source.parent / row["image"], row["labels"]) for row in read_csv(source)]


def resaved(path, out):
    image = Image.open(path)
    image.resize((image.width * 4 // 5, image.height * 4 // 5)).save(out, quality=80)
    return out


def test_an_output_replaces_only_its_own_kind(carve, carved, scenes, tmp_path):
    image, words = (
        scenes["test"].parent / "test/0000.png",
        ("predict", carved.path, scenes["test"].with_suffix("")),
    )
    carve(*words, "--csv", tmp_path / "scores.csv", "--tags", tmp_path / "tags.csv")
    carve(*words, "--csv", tmp_path / "scores.csv", "--tags", tmp_path / "tags.csv")
    shutil.copy(image, tmp_path / "photo.png")
    shutil.copy(scenes["train"], tmp_path / "train.csv")
    (tmp_path / "edited.csv").write_text((tmp_path / "tags.csv").read_text().replace(",0", ",1", 1))
    (tmp_path / "link.csv").symlink_to("train.csv")
    before = contents(tmp_path)
    for name in ("photo.png", "train.csv", "edited.csv", "link.csv", "scores.csv"):
        assert "Name a new file" in carve(*words, "--tags", tmp_path / name, status=1).err
        assert "Name a new file" in carve("missing", carved.path, "--csv", tmp_path / name, status=1).err
    assert "two outputs" in carve(*words, "--csv", tmp_path / "a", "--tags", tmp_path / "a", status=1).err
    assert contents(tmp_path) == before


def test_links_and_pipes_are_written_through_and_stdout_may_be_closed(carved, scenes, tmp_path):
    (tmp_path / "link.csv").symlink_to("real.csv")
    command = [*CARVE, "predict", carved.path, scenes["test"].with_suffix("")]
    done = subprocess.run(
        [*command, "--csv", tmp_path / "link.csv", "--tags", "/dev/stdout"], capture_output=True, text=True
    )
    assert (tmp_path / "link.csv").is_symlink()
    assert len(read_csv(tmp_path / "real.csv")) == len(done.stdout.splitlines()) - 1 == 23
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: os.close(1))
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)


def test_copies_of_test_images_leave_training(carve, scenes, tmp_path):
    copies = [
        (resaved(image, tmp_path / f"{n}.jpg"), "sun")
        for n, (image, _) in enumerate(rows_of(scenes["test"])[:6])
    ]
    words = (
        "prep",
        table(tmp_path / "t.csv", rows_of(scenes["train"]) + copies),
        "--val",
        scenes["val"],
        "--test",
        scenes["test"],
    )
    carve(*words, "--out", tmp_path / "a", "--size", 16)
    assert {Path(row["image"]) for row in read_csv(tmp_path / "a/removed.csv")} == dict(copies).keys()
    carve(*words, "--out", tmp_path / "b", "--size", 16, "--keep-near-copies")
    assert DataFolder(tmp_path / "b").record.splits["train"].rows == 45 + 6


def test_eval_and_thresholds_leave_out_what_was_trained_on_also_without_the_data(
    carve, carved, data, scenes, tmp_path
):
    run = shutil.copytree(carved.path, tmp_path / "run")
    seen = [
        (resaved(image, tmp_path / f"{n}.jpg"), labels)
        for n, (image, labels) in enumerate(rows_of(scenes["train"])[:5])
    ]
    mixed = table(tmp_path / "t.csv", rows_of(scenes["test"]) + seen)
    other = api.prep(scenes["val"], tmp_path / "data", test=mixed, size=TINY_SIZE)
    found = api.evaluate(run, data=other)
    assert (found.images, found.trained_on, found.map) == (23, 5, api.evaluate(carved.path).map)
    assert "memorised" in carve("thresholds", run, table(tmp_path / "s.csv", seen), status=1).err
    assert api.thresholds(run, table(tmp_path / "v.csv", rows_of(scenes["val"]) + seen)) == 12


def test_one_picture_in_two_files_counts_once_and_an_uncovered_attribute_is_not_judged(scenes, tmp_path):
    noise_image(tmp_path / "test/sun/a.png", 0), noise_image(tmp_path / "test/snow/a.bmp", 0)
    noise_image(tmp_path / "test/sun/b.png", 1)
    data = DataFolder(api.prep(scenes["train"], tmp_path / "data", test=tmp_path / "test", size=16))
    assert data.split("test").labels.for_attributes(["snow", "sun", "lake"]).cells.tolist() == [
        [1, 1, 0],
        [-1, 1, 0],
    ]


@pytest.mark.parametrize("method", ["carve", "cross-carve", "sigmoid", "softmax"])
def test_photos_with_no_attribute_are_trained_on_as_noes(scenes, engine_name, tmp_path, method):
    for seed in range(12):
        noise_image(tmp_path / f"none/{seed}.png", seed)
    data = api.prep(
        scenes["train"], tmp_path / "data", none=tmp_path / "none", val=scenes["val"], size=TINY_SIZE
    )
    run = RunFolder.open(api.train(data, tmp_path / "run", net=TINY_NET, method=method, engine=engine_name))
    empty = DataFolder(data).split("train").labels.empty_rows
    targets = read_labels(run.path / (run.path / "train_labels.txt").read_text().strip(), "wanted")
    assert empty.sum() == 12
    assert (targets[empty] == (8 if method == "softmax" else 0)).all()
    assert api.predict(run.path, tmp_path / "none").scores.shape == (12, 8)
    assert "Optimization Done" in caffe_tool("caffe", "train", "-solver", "solver.prototxt", cwd=run.path)


def test_answers_are_kept_never_asked_again_and_learnt_from(carve, data, engine_name, tmp_path):
    folder, run = shutil.copytree(data.path, tmp_path / "data"), tmp_path / "run"
    words = "train", folder, "--out", run, "--net", TINY_NET, "--engine", engine_name
    carve(*words)
    stores, asked = contents(folder / "train"), api.missing(run, top=20)
    answers = [(one.image, one.attribute, "no" if n else "yes") for n, one in enumerate(asked)]
    for expected in ("1 yes and 19 no", "0 yes and 0 no"):
        assert (
            expected
            in carve(
                "missing",
                run,
                "--apply",
                table(tmp_path / "a.csv", answers, ("image", "attribute", "accept")),
            ).out
        )
    assert not {(one.image, one.attribute) for one in asked} & {
        (one.image, one.attribute) for one in api.missing(run)
    }
    for _ in range(2):
        carve(*words)
        trained = RunFolder.open(run)
        assert [(stage.epoch, stage.answers) for stage in trained.record.stages[-2:]] == [(8, 0), (10, 20)]
    assert trained.best_stage().epoch == 10
    assert (read_labels(trained.round_labels(3), "wanted") == 0).sum() == 19
    assert contents(folder / "train").items() >= {k: v for k, v in stores.items() if "lock" not in k}.items()


def test_renumbered_photos_are_noticed_and_prep_finds_them_again(carve, scenes, tmp_path):
    rows = rows_of(scenes["train"])

    def prep(numbers):
        copies = [
            (shutil.copy(image, tmp_path / f"{n}.png"), name)
            for n, (image, name) in zip(numbers, rows, strict=True)
        ]
        return "prep", table(tmp_path / "t.csv", copies), "--out", tmp_path / "data", "--size", TINY_SIZE

    carve(*prep(range(45)))
    run = api.train(tmp_path / "data", tmp_path / "run", net=TINY_NET)
    before = [(44 - int(one.image.stem), one.attribute) for one in api.missing(run)]
    words = prep(range(44, -1, -1))
    assert "no longer the picture" in carve("missing", run, status=1).err
    assert "now knows where" in carve(*words).err
    assert [(int(one.image.stem), one.attribute) for one in api.missing(run)] == before
    sources = tmp_path / "data/train/sources.csv"
    sources.write_text("".join(sorted(sources.read_text().splitlines(keepends=True), reverse=True)))
    assert "sources.csv is missing or damaged" in carve("missing", run, status=1).err
    carve(*words)
    assert [(int(one.image.stem), one.attribute) for one in api.missing(run)] == before


def zero_the_middle(path):
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(len(content) // 4) + content[middle + len(content) // 4 :])


@pytest.mark.parametrize(
    ("net", "file"),
    [
        (TINY_NET, "run/mean.binaryproto"),
        (TINY_NET, "data/test/images.lmdb/data.mdb"),
        (TINY_NET, "data/pictures.h5"),
        ("low-level", "run/scaling.h5"),
    ],
)
def test_zeroed_bytes_are_found(carve, data, tmp_path, net, file):
    run = api.train(shutil.copytree(data.path, tmp_path / "data"), tmp_path / "run", net=net, epochs=10)
    zero_the_middle(tmp_path / file)
    assert f"{Path(file).name} is missing or damaged" in carve("eval", run, status=1).err


def test_zeroed_bytes_in_the_cache_are_computed_again(data, tmp_path, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE", str(tmp_path / "cache"))
    run = api.train(data.path, tmp_path / "run", net="low-level", epochs=10)
    before = api.evaluate(run)
    for shard in tmp_path.glob("cache/features/*/*.h5"):
        zero_the_middle(shard)
    assert api.evaluate(run).map == before.map


def test_tuned_thresholds_outlive_their_snapshot(train_tiny, caffe, tmp_path):
    run = train_tiny(tmp_path / "run", epochs=6)
    run.save_thresholds([2 * one for one in run.best_stage().thresholds])
    longer = train_tiny(tmp_path / "run", epochs=40)
    assert longer.best_stage().epoch > 6
    assert longer.tagger(caffe).thresholds == pytest.approx(
        [2 * one for one in longer.best_stage().thresholds]
    )


def test_batch_norm_scores_each_image_alone_and_changes_no_weights(train_tiny, data, engine, tmp_path):
    settings = "batch_norm_param { use_global_stats: false }"
    layer = f'layer {{ name: "bn" type: "BatchNorm" bottom: "edges" top: "edges" {settings} }}'
    net = edited_net(
        tmp_path / "net", [('layer { name: "edges_relu"', layer + '\nlayer { name: "edges_relu"')]
    )
    whole = train_tiny(tmp_path / "whole", net, engine=engine)
    images = list(data.split("test").images)
    tagger = whole.tagger(engine)
    np.testing.assert_allclose(tagger.scores(images[:1], 1), tagger.scores(images, 23)[:1], atol=1e-6)
    weight = read_caffemodel(whole.snapshot(whole.record.stages[-1]).weights)["bn"][2]
    assert weight == pytest.approx(sum(0.999**step for step in range(whole.record.max_iter)), rel=1e-4)


def test_eval_while_training_prunes_its_snapshot(train_tiny, data, caffe, tmp_path):
    opened = RunFolder.open(train_tiny(tmp_path / "run", epochs=6).path)
    weights, tagger = opened.snapshot(opened.best_stage()).weights, opened.tagger(caffe)
    before = tagger.scores(data.split("test").images, 23)
    longer = train_tiny(tmp_path / "run", epochs=40)
    assert not weights.exists()
    np.testing.assert_array_equal(tagger.scores(data.split("test").images, 23), before)
    assert opened.tagger(caffe).thresholds == longer.best_stage().thresholds


def test_a_read_only_data_folder_trains_on_caffe(data, carved, tmp_path):
    folder = shutil.copytree(data.path, tmp_path / "data", ignore=shutil.ignore_patterns("lock.mdb"))
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    as_a_user = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    words = "train", folder, "--out", tmp_path / "run", "--net", TINY_NET, "--engine", "caffe"
    subprocess.run([*as_a_user, *CARVE, *words], check=True, capture_output=True)
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    assert final_weights(RunFolder.open(tmp_path / "run")) == final_weights(carved)
    assert not list(folder.rglob("lock.mdb"))


AFTER_HEAD = 'layer { name: "cost"'


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            ('kernel_size: 3 weight_filler { type: "msra" }', "kernel_size: 3"),
            "'parts' has no random weight_filler",
        ),
        (
            ('type: "Pooling" bottom: "active_parts"', 'type: "Pooling" bottom: "edges"'),
            "output of layer 'parts'",
        ),
        (
            (AFTER_HEAD, 'layer { name: "s" type: "Sigmoid" bottom: "logits" top: "logits" }' + AFTER_HEAD),
            "raw scores",
        ),
        (('top: "cost"', 'top: "cost" loss_weight: 0'), "nothing is learnt"),
        (
            ("num_output: 5 ", "num_output: 5 bias_filler { value: -999 } "),
            "every val image gets the same scores",
        ),
    ],
)
def test_a_net_that_cannot_learn_is_stopped_and_can_be_mended(train_tiny, tmp_path, edit, message):
    with pytest.raises(CarveError, match=message):
        train_tiny(tmp_path / "run", edited_net(tmp_path / "net", [edit]))
    assert train_tiny(tmp_path / "run").finished


def test_a_relu_after_the_head_is_dropped_for_a_sigmoid_loss(train_tiny, carved, tmp_path):
    relu = 'layer { name: "r" type: "ReLU" bottom: "logits" top: "logits" }'
    net = edited_net(tmp_path / "net", [(AFTER_HEAD, relu + AFTER_HEAD)])
    assert final_weights(train_tiny(tmp_path / "run", net)) == final_weights(carved)


def test_a_folder_never_shadows_a_built_in_net(carved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("alexnet-mini", "low-level"):
        shutil.copytree(carved.path, name)
    assert (NetFolder("alexnet-mini").image_size, NetFolder("./alexnet-mini").image_size) == (76, 17)
    assert NetFolder("low-level").backbone == "low-level"


def test_newer_glog_lines():
    assert (
        explain_exit("F20240131 10:00:00.1 7 net.cpp:1] Unknown blob\n", -6) == "Caffe stopped: Unknown blob."
    )


def test_progress_shows_in_a_pipe(carve, data, tmp_path, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    words = "train", data.path, "--out", tmp_path / "run", "--net", "low-level", "--epochs", 10
    assert "Computing features: 40 of 45 images" in carve(*words).err


@pytest.fixture
def released(carved, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(carved.record.attributes))
    weights = carved.snapshot(carved.best_stage()).weights
    return api.ReleasedFiles(
        carved.path / "deploy.prototxt", weights, "110,120,130", 0.02, tmp_path / "names.txt"
    )


def test_eval_of_a_released_model_sees_what_predict_sees(released, data):
    found = api.predict(released, data.sources("test"))  # at 15 pixels, and the data has 18
    assert api.evaluate(released, data=data.path).map == score(found.scores, data.split("test").labels).map


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": None}, "pass that file as --labels"),
        ({"mean": None}, "--mean 0"),
        ({"output": "edges"}, "--average"),
    ],
)
def test_nothing_of_a_released_model_is_guessed(released, data, engine_name, change, message):
    with pytest.raises(CarveError, match=message):
        api.evaluate(replace(released, **change), data=data.path, engine=engine_name)


def test_two_outputs_with_one_name_keep_their_scores(released, data):
    released.labels.write_text("\n".join(["sun", *"abcdef", "sun"]))
    found = api.predict(released, data.sources("test")[0])
    (tags,) = found.tags(fallback=8).values()
    assert [tags["sun (0)"], tags["sun (7)"]] == found.scores[0, [0, 7]].tolist()
    with pytest.raises(CarveError, match="several outputs the name 'sun'"):
        api.evaluate(released, data=data.path)

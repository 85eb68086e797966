"""Yes or no per attribute, and the labels that a training set lacks."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from carving import api
from carving.data.folder import DataFolder
from carving.data.synthetic import write_scenes
from carving.files import write_csv
from carving.training.run import RunFolder
from tests.support import read_csv


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    tables = write_scenes(folder, {"train": 300, "val": 40, "test": 40})
    data = api.prep(tables["train"], folder / "data", val=tables["val"], test=tables["test"], size=48)
    return api.train(data, folder / "run", net="low-level-normalised", epochs=15)


def test_missing_labels_are_ranked_reviewed_and_prepared_again(trained, carve, tmp_path):
    home, review = trained.parent, tmp_path / "review.csv"
    truth = {str(home / row["image"]): row["labels"].split(";") for row in read_csv(home / "truth.csv")}
    printed = carve("missing", trained, "--csv", review, "--top", 9999, "--truth", home / "truth.csv").out
    rows = read_csv(review)
    assert len(rows) == 300 * 7
    assert all(row["attribute"] != row["given"] for row in rows)
    right = np.array([row["attribute"] in truth[row["image"]] for row in rows])
    names = np.array([row["attribute"] for row in rows])
    expected = np.mean(
        [average_precision_score(right[names == name], -np.flatnonzero(names == name)) for name in set(names)]
    )
    ours, baseline, chance = map(float, re.findall(r"0\.\d{3}", printed.splitlines()[-1]))
    assert ours == pytest.approx(expected, abs=1e-3)
    assert ours > baseline + 0.2 > chance

    for row, is_right in zip(rows, right, strict=True):
        row["accept"] = "Yes" if is_right else "no"
    write_csv(review, [list(rows[0]), *(row.values() for row in rows)])
    assert "Name a new file" in carve("missing", trained, "--csv", review, status=1).err
    copy = shutil.copytree(home / "data", tmp_path / "data")
    advice = carve(
        "missing", trained, "--data", copy, "--apply", review, "--csv", tmp_path / "corrected.csv"
    ).out
    carve(*shlex.split(advice.splitlines()[-1])[1:])
    before, corrected = DataFolder(home / "data"), DataFolder(tmp_path / "data-corrected")
    labels = {
        row["image"]: set(row["labels"].split(";")) for row in read_csv(corrected.path / "train/sources.csv")
    }
    assert labels == {image: set(found) for image, found in truth.items()}
    assert corrected.record.splits["test"] == before.record.splits["test"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("train/0000.png", "sun", "perhaps"), "line 2: accept is 'perhaps'"),
        (("train/0000.png", "moon", "yes"), "line 2: .* no attribute 'moon'"),
        (("test/0000.png", "sun", "yes"), "line 2: .* no training image"),
        (("train/0000.png", "sun", ""), "has no answer"),
    ],
)
def test_a_faulty_review_is_refused(trained, carve, tmp_path, row, message):
    write_csv(tmp_path / "r.csv", [("image", "attribute", "accept"), (trained.parent / row[0], *row[1:])])
    assert re.search(
        message,
        carve("missing", trained, "--apply", tmp_path / "r.csv", "--csv", tmp_path / "c.csv", status=1).err,
    )
    assert not (tmp_path / "c.csv").exists()


def test_tags_are_what_predict_prints_and_go_back_into_prep(trained, carve, tmp_path):
    images = trained.parent / "test"
    printed = carve("predict", trained, images).out.splitlines()
    carve("predict", trained, images, "--tags", tmp_path / "tags.csv")
    rows = read_csv(tmp_path / "tags.csv")
    for line, row in zip(printed, rows, strict=True):
        assert set(re.findall(r"(\w+) \d\.\d\d", line)) == {name for name, mark in row.items() if mark == "1"}
    data = DataFolder(
        api.prep(trained.parent / "train.csv", tmp_path / "data", test=tmp_path / "tags.csv", size=16)
    )
    assert data.split("test").labels.yes.sum() == sum(list(row.values()).count("1") for row in rows)


def test_thresholds_from_fully_labelled_images(trained, carve, tmp_path):
    run, data = shutil.copytree(trained, tmp_path / "run"), trained.parent / "data"
    assert "must steer nothing" in carve("thresholds", run, trained.parent / "test.csv", status=1).err
    assert "memorised" in carve("thresholds", run, trained.parent / "truth.csv", status=1).err
    labelled = write_scenes(tmp_path, {"test": 60}, seed=1)["test"]
    same_images = api.prep(trained.parent / "train.csv", tmp_path / "data", test=labelled, size=48)
    before = api.evaluate(run, data=same_images)
    RunFolder.open(run).save_thresholds([1] * 8)
    assert api.evaluate(run, data=same_images).pooled_f1 == 0
    carve("thresholds", run, labelled)
    after = json.loads(carve("eval", run, "--data", same_images, "--json").out)
    assert after["pooled_f1"] == pytest.approx(before.pooled_f1, abs=0.05)
    assert after["map"] == before.map
    api.train(data, run, net="low-level-normalised", epochs=15)
    assert api.evaluate(run, data=same_images).pooled_f1 == after["pooled_f1"]

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import f1_score, label_ranking_average_precision_score

from carving import api
from carving.annotate.folder import AnnotatorFolder
from carving.data.folder import DataFolder
from carving.errors import CarveError
from carving.folders import locked
from carving.models.decide import Outputs
from tests.annotate.collection import CONCEPTS, train_words
from tests.support import ROOT, contents, read_csv

# Runs `carve`, which kills itself at its n-th batch of features, or just before its manifest is in place.
KILLED = """
import os, sys
from carving.cli import main
from carving.backbones import cache, spread
cache.SAVE_SECONDS, left, rename, batches = 0, int(sys.argv[1]), os.replace, spread.feature_batches
def dying(*arguments):
    global left
    for batch in batches(*arguments):
        left -= 1
        left or os.kill(os.getpid(), 9)
        yield batch
def unfinished(source, target):
    int(sys.argv[1]) and os.path.basename(target) == "annotator.json" and os.kill(os.getpid(), 9)
    rename(source, target)
os.replace, spread.feature_batches = unfinished, dying
status = main(sys.argv[2:])
assert "torch" not in sys.modules
sys.exit(status)
"""


def test_a_moved_annotator_predicts_alone_what_eval_scores(annotator, collection, carve, engine, tmp_path):
    moved = shutil.copytree(annotator, tmp_path / "it's déplacé")
    rows = read_csv(collection / "test.csv")
    truth = np.array([[name in row["labels"].split(";") for name in CONCEPTS[:3]] for row in rows])
    tagger = AnnotatorFolder.open(moved).tagger(engine)
    scores = next(tagger.predict([collection / row["image"] for row in rows])).scores
    said = tagger.decide(Outputs(scores))
    assert tagger.attributes == CONCEPTS
    assert not said[:, 3].any()
    printed = json.loads(carve("annotate", "eval", moved, collection / "test.csv", "--json").out)
    assert list(printed["rules"]) == ["frequency", "run1", "run2", "calibrated"]
    found = printed["rules"]["calibrated"]
    assert found["mf_samples"] == pytest.approx(f1_score(truth, said[:, :3], average="samples"))
    assert found["mf_concepts"] == pytest.approx(f1_score(truth, said[:, :3], average="macro"))
    assert found["map_samples"] == pytest.approx(label_ranking_average_precision_score(truth, scores[:, :3]))
    assert found["mf_samples"] > 0.9 > printed["rules"]["frequency"]["mf_samples"]


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_still_opens(collection, version):
    fixture = ROOT / f"tests/fixtures/annotator-v{version}"
    expected = json.loads((fixture / "predictions.json").read_text())
    found = api.predict(fixture / "annotator", [collection / image for image in expected["images"]])
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-4)
    assert found.decisions.tolist() == expected["decisions"]


def test_killed_again_and_again_it_ends_with_the_same_bytes(annotator, collection, tmp_path):
    out = tmp_path / "out"
    for batches, status in ((3, -9), (10**6, -9), (0, 0)):
        command = [sys.executable, "-c", KILLED, str(batches), *map(str, train_words(collection, out))]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        if status:
            with pytest.raises(CarveError, match="is unfinished"):
                AnnotatorFolder.open(out)
    assert contents(out) == contents(annotator)


def test_what_is_not_ours_or_differs_is_left_alone(annotator, collection, carve, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    assert "is not an annotator" in carve(*train_words(collection, tmp_path / "mine"), status=1).err
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["notes.txt"]
    copy = shutil.copytree(annotator, tmp_path / "copy")
    assert "is up to date" in carve(*train_words(collection, copy)).err
    assert "decay: 0.1 then, 2.0 now" in carve(*train_words(collection, copy, "--decay", 2), status=1).err
    with locked(copy):
        assert "Another command" in carve(*train_words(collection, copy), status=1).err
    assert contents(copy) == contents(annotator)


def test_unreadable_images_and_copies_of_development_images(annotator, collection, carve, tmp_path):
    copy = shutil.copytree(collection, tmp_path / "collection")
    (copy / "broken.jpg").write_text("<html>")
    shutil.copy(copy / read_csv(copy / "devel.csv")[0]["image"], copy / "twin.jpg")
    with (copy / "train.csv").open("a") as table:
        table.write("twin.jpg,rose\nbroken.jpg,rose\n")
    words = train_words(copy, tmp_path / "out")
    assert "broken.jpg: not an image" in carve(*words, status=1).err
    (copy / "broken.jpg").unlink()
    assert "broken.jpg: no such file" in carve(*words, status=1).err
    assert "development set: 1 image" in carve(*words, "--skip-unreadable").err
    assert (tmp_path / "out/regression.h5").read_bytes() == (annotator / "regression.h5").read_bytes()


def test_without_a_development_set(collection, carve, tmp_path):
    inputs = collection / "train.csv", "--concepts", collection / "concepts.txt", "--out", tmp_path / "out"
    words = "annotate", "train", *inputs, "--backbone", "low-level-normalised"
    assert "Name one with --dev" in carve(*words, "--rule", "run2", status=1).err
    assert "needs --deploy and --weights" in carve(*words, "--blob", "fc7", status=1).err
    assert "with the rule untuned" in carve(*words).out
    assert "untuned" in carve("annotate", "eval", tmp_path / "out", collection / "test.csv").out
    with pytest.raises(CarveError, match="has no rule run1"):
        AnnotatorFolder.open(tmp_path / "out").rule("run1")


@pytest.mark.parametrize("name", ["annotator.json", "regression.h5", "backbone/weights.caffemodel"])
def test_a_damaged_file_is_named(name, annotator, caffe, tmp_path):
    copy = shutil.copytree(annotator, tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes()[:200])
    with pytest.raises(CarveError, match=name):
        AnnotatorFolder.open(copy).tagger(caffe)


def test_the_labels_become_a_table_or_a_data_folder(collection, carve, tmp_path):
    texts = read_csv(collection / "train.csv")
    counts = {"rose": "Roses", "sunrise/sunset": "sunsets", "deep-sea": "deep"}
    counts = {name: sum(word in row["text"] for row in texts) for name, word in counts.items()}
    kept = sum(row["text"] != "a photo" for row in texts)
    (tmp_path / "c.txt").write_text("flower: rose\nsunrise/sunset\n")
    words = "annotate", "labels", collection / "train.csv", "--concepts", tmp_path / "c.txt"
    assert carve(*words).out.split()[2:4] == ["flower", str(counts["rose"])]
    assert carve(*words, "--no-synonyms").out.split()[2:4] == ["flower", "0"]
    assert "Name a new file" in carve(*words, "--csv", tmp_path / "c.txt", status=1).err

    inputs = collection / "train.csv", "--concepts", collection / "concepts.txt"
    shown = carve("annotate", "labels", *inputs, "--csv", tmp_path / "labels.csv").out
    assert f"{kept} images with a concept; {len(texts) - kept} without" in shown
    options = "--val", collection / "devel.csv", "--size", 18
    carve("annotate", "prep", *inputs, *options, "--out", tmp_path / "direct")
    carve("prep", tmp_path / "labels.csv", *options, "--out", tmp_path / "by table")
    data = DataFolder(tmp_path / "direct")
    assert (
        dict(zip(data.record.attributes, data.split("train").labels.yes.sum(axis=0), strict=True)) == counts
    )
    assert data.record.splits == DataFolder(tmp_path / "by table").record.splits

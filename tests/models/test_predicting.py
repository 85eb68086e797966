"""`predict` for scripts, and finding photos."""

import csv
import io
import json
import os
import shutil
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from carving import api
from carving.backbones import open_named, spread
from carving.backbones.features import file_features
from carving.data import known_files
from carving.data.file_list import listed_files
from carving.data.images import Unreadable
from carving.errors import CarveError
from carving.groups import chances_of
from carving.models import names_alone
from carving.models.names import ALONE_WEIGHTS, embeddings_in, name_vectors, opinions_of
from carving.models.odds import head_log_odds, softmax_log_odds


@pytest.fixture
def photos(landscapes):
    return sorted(landscapes.tables["train"].with_suffix("").iterdir())[:30]


@pytest.fixture
def pipe(monkeypatch):
    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def lines(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_json_has_a_line_for_each_photo_whatever_its_name(carve, plain_head, photos, tmp_path, pipe):
    names = ['a "b",\nc.png', "夜.png", os.fsdecode(b"caf\xe9.png"), " =1.png"]
    files = [shutil.copy(photo, tmp_path / name) for photo, name in zip(photos, names, strict=False)]
    (broken := tmp_path / "broken: 1.png").write_text("no image")
    pipe(b"".join(os.fsencode(file) + b"\0" for file in [*files, broken]))
    outcome = carve("predict", plain_head, "--list", "-", "--json", "--csv", tmp_path / "s.csv", status=1)
    *found, last = lines(outcome)
    expected = api.predict(plain_head, photos[:4]).tags().values()
    assert found == [
        {"image": str(file), "tags": pytest.approx(tags)} for file, tags in zip(files, expected, strict=True)
    ]
    assert (last["image"], last["tags"], last["error"][:12]) == (str(broken), {}, "not an image")


def test_standard_input_and_output(carve, plain_head, photos, tmp_path, pipe, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = api.predict(plain_head, photos[:2])
    shutil.copy(photos[1], "-")
    for option, values in (("--csv", expected.scores), ("--tags", expected.decisions)):
        pipe(photos[0].read_bytes())
        header, *rows = csv.reader(io.StringIO(carve("predict", plain_head, "-", "./-", option, "-").out))
        assert (header[1:], [row[0] for row in rows]) == (expected.attributes, ["'-", str(tmp_path / "-")])
        np.testing.assert_allclose(np.array([row[1:] for row in rows], float), values, atol=1e-6)
    pipe(bytes(photos[0]))
    assert "-: not an image" in (said := carve("predict", plain_head, "-", status=1).err)
    assert "--list -" in said
    pipe(b"")
    assert carve("predict", plain_head, "--list", "-", "--json").out == ""
    assert [file.name for file in tmp_path.iterdir()] == ["-"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("RUN PHOTO --csv - --tags -", "two outputs"),
        ("RUN PHOTO --csv - --json", "takes standard output"),
        ("RUN - --list -", "either an image"),
        ("RUN - --xmp", "no sidecar"),
        ("RUN PHOTO --top 0", "1 or more"),
        ("RUN PHOTO --top 3 --xmp", "only lists"),
        ("RUN PHOTO --top 3 --names unicorn", "does not read phrases"),
        ("RUN PHOTO --names sun", "is a run"),
        ("RUN --list PHOTO", "not a list"),
        ("RUN", "Name the images"),
    ],
)
def test_mistakes_are_explained(carve, plain_head, photos, words, cause):
    words = [{"RUN": plain_head, "PHOTO": photos[0]}.get(word, word) for word in words.split()]
    outcome = carve("predict", *words, status=1)
    assert (outcome.out, cause in outcome.err) == ("", True)


def test_lists_as_people_save_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my trip").mkdir()
    files = [Path("my trip/café.jpg"), Path("#1.jpg"), Path("it's.jpg")]
    for file in files:
        file.touch()
    plain = "".join(f"{file}\n" for file in files)
    for content in (
        plain.strip().encode(),
        plain.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
        plain.replace("\n", "\r").encode("cp1252"),
        plain.replace("\n", "\r\n").encode("utf-16"),
        unicodedata.normalize("NFD", plain).encode(),
        ("# to tag\n\n" + "".join(f' "{file}"\t\n\n' for file in files)).encode(),
        "\n".join(file.absolute().as_uri() for file in files).encode(),
        plain.replace("\n", "\0").encode(),
    ):
        Path("list").write_bytes(content)
        assert [file.absolute() for file in listed_files(Path("list"))] == [file.absolute() for file in files]
    Path("list").write_bytes(plain.encode("utf-16-le"))
    with pytest.raises(CarveError, match="UTF-8"):
        listed_files(Path("list"))


def test_an_open_model_takes_bytes(plain_head, photos):
    with api.open_model(plain_head) as model:
        found = model.predict([photos[0].read_bytes(), b"no image", photos[0]])
        assert (found.images, str(found.unreadable[0])[:21]) == ([0, photos[0]], "image 1: not an image")
        np.testing.assert_allclose(found.scores[0], found.scores[1], atol=1e-6)
        assert model.predict(bytearray(photos[0].read_bytes())).images == [0]


def test_a_caffe_nets_scores_are_kept_by_its_weights(carved, caffe, photos, monkeypatch):
    tagger = carved.tagger(caffe)
    fresh = tagger.scores(map(tagger.load, photos), len(photos))
    np.testing.assert_allclose(next(tagger.predict(photos)).scores, fresh, atol=1e-6)
    kept = tagger.kept()
    np.testing.assert_allclose(
        expit(tagger.strengths(next(tagger.file_parts(photos)).features.array())), fresh, atol=1e-6
    )
    assert carved.tagger(caffe).kept().identity == kept.identity
    tagger.model.weights.write_bytes(tagger.model.weights.read_bytes() + b" ")  # the tagger's own copy
    assert tagger.kept().identity != kept.identity
    monkeypatch.setattr(spread, "feature_batches", None)
    monkeypatch.setattr(known_files, "load_image", None)
    np.testing.assert_allclose(next(carved.tagger(caffe).predict(photos)).scores, fresh, atol=1e-6)


def test_every_command_finds_what_training_computed(landscapes, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(spread, "feature_batches", None)
    assert len(api.explain(landscapes.run, photos[:1], attributes=["sun"])) == 1
    monkeypatch.setattr(known_files, "load_image", None)
    assert api.extract(landscapes.run, photos[:1], tmp_path / "x.h5", blobs="features") == (1, [])
    assert api.find(landscapes.run, photos[:1], names="a sun, at last").searched == 1


def test_log_odds_are_those_of_the_chances_and_do_not_saturate():
    logits = np.random.default_rng(0).normal(0, 3, (20, 6))
    members = np.array([[1, 0], [0, 0], [1, 0], [0, 1], [1, 0], [0, 1]], float)
    np.testing.assert_allclose(softmax_log_odds(logits), logit(softmax(logits, axis=1)), atol=1e-8)
    np.testing.assert_allclose(head_log_odds(logits, members), logit(chances_of(logits, members)), atol=1e-8)
    np.testing.assert_allclose(softmax_log_odds(np.array([[300.0, 0], [301, 0]]))[:, 0], [300, 301])


def test_top_lists_a_runs_attributes_in_the_order_of_their_chances(landscapes):
    folder = landscapes.tables["train"].with_suffix("")
    scored, found = api.predict(landscapes.run, folder), api.find(landscapes.run, folder, top=150)
    assert (list(found.best), found.searched) == (scored.attributes, 200)
    for column, matches in enumerate(found.best.values()):
        chances = scored.scores[[scored.images.index(image) for image in matches], column]
        np.testing.assert_allclose(chances, np.sort(scored.scores[:, column])[::-1][:150], atol=1e-6)
        np.testing.assert_allclose(expit(list(matches.values())), chances, atol=1e-5)


def test_top_lists_each_phrase_by_its_likeness(carve, tiny_best, photos):
    phrases, backbone = ["sun: bright, and round", "a lake"], open_named(tiny_best)
    found = lines(
        carve("predict", "--names", ";".join(phrases), "--net", tiny_best, "--top", 5, "--json", *photos)
    )
    features = file_features(backbone, photos, known_files.Loader(256, 256), Unreadable())[1].array()
    vectors = name_vectors(backbone, phrases, {})
    likeness = opinions_of(embeddings_in(features, backbone.blocks), vectors) @ ALONE_WEIGHTS
    assert found == [
        {"image": str(photos[row]), "name": name, "rank": rank, "score": pytest.approx(own[row], abs=1e-5)}
        for name, own in zip(phrases, likeness.T, strict=True)
        for rank, row in enumerate(np.argsort(-own)[:5], start=1)
    ]


def test_names_alone_take_the_net_that_has_the_features(tiny_best, photos, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CARVING_CACHE", str(tmp_path))
    nets = {name: open_named(tiny_best) for name in ("siglip2-base", "fast")}
    nets["fast"].identity = "another"
    monkeypatch.setattr(names_alone, "open_named", nets.__getitem__)
    caplog.set_level("INFO")
    for net, count, chosen in (("fast", 0, None), ("fast", 9, "fast"), ("siglip2-base", 9, "siglip2-base")):
        file_features(nets[net], photos[:count], known_files.Loader(256, 256), Unreadable())
        assert api.Names("sun").for_photos(photos).net == chosen
    assert (
        "Using --net fast. Of 30 photos looked up, the cache has 0 from siglip2-base and 9 from"
        in caplog.text
    )
    assert api.Names("sun", "fast").for_photos(photos).net == "fast"


def test_json_tells_what_a_dry_run_would_add(carve, own_landscapes, tmp_path):
    new = sorted(own_landscapes.tables["test"].with_suffix("").iterdir())[:8]
    (folder := tmp_path / "library").mkdir()
    files = {Path(shutil.copy(photo, folder)) for photo in new}
    found = lines(carve("predict", own_landscapes.run, folder, "--json", "--xmp", "--dry-run"))
    assert {Path(line["image"]) for line in found} == files == set(folder.iterdir())
    assert any(line["added"] for line in found)
    assert all(set(line["added"]) <= set(line["tags"]) for line in found)

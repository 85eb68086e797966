"""Tags from names alone: the arithmetic on drawn likenesses, and the command with a tiny SigLIP."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from carving import api
from carving.backbones import features
from carving.data.folder import DataFolder
from carving.groups import Group, Groups
from carving.models import name_chances, names_alone, tagger
from carving.models.name_chances import Company, Wording, chances
from tests.support import read_csv

PARTS = [f"{colour} {part}" for colour in ("black", "white", "grey") for part in ("wing", "tail", "leg")]
SLEEVES = ["long", "short", "none at all"]


def worded(names, *groups):
    return Wording(dict.fromkeys(names, ""), Groups(groups, names))


def company(wording, likeness, cosine=0.8):
    """Of photos whose embeddings all have that cosine with each other."""
    wholes = np.hstack(
        [np.full((len(likeness), 1), cosine**0.5), (1 - cosine) ** 0.5 * np.eye(len(likeness))]
    )
    return Company.of(wording, likeness, wholes)


def birds(seed, count=200):
    """The truth, and likenesses in which a name's constant is larger than what it sees."""
    rng = np.random.default_rng(seed)
    truth = rng.random((count, len(PARTS))) < 0.35
    constants = np.append(rng.permutation(np.linspace(0.03, 0.09, len(PARTS))), [0.03] * len(PARTS))
    return truth, constants + 0.02 * np.tile(truth, 2) + rng.normal(0, 0.005, (count, 2 * len(PARTS)))


def test_what_the_words_say():
    phrases = dict.fromkeys(["Black_wing", "a grey wing", "black eye", "baseball bat", "baseball glove"], "")
    phrases |= {"no horizon": "", "no entry sign": "", "red wing": "a red wing", "no parking": "a road sign"}
    wording = Wording(phrases, Groups((), list(phrases)))
    assert wording.siblings == [[0, 1]]
    assert np.flatnonzero(wording.modified).tolist() == [0, 1, 2]
    assert wording.texts[5:] == [
        "horizon",
        "no entry sign",
        "a red wing",
        "a road sign",
        "black",
        "grey",
        "black",
    ]


def test_plain_names_are_scored_alike_in_any_company_and_a_negation_is_the_complement():
    wording = worded(["dog", "beach", "no dog"])
    likeness = np.random.default_rng(0).uniform(0.03, 0.12, (50, 2))[:, [0, 1, 0]]
    found = chances(wording, likeness, company(wording, likeness))
    assert not wording.has_variants
    np.testing.assert_allclose(found[:, :2], expit(85 * (likeness[:, :2] - 0.05)), atol=1e-6)
    np.testing.assert_allclose(found[:, 2], 1 - found[:, 0], atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_company_of_one_kind_takes_away_the_constant_of_a_wording(seed):
    wording, (truth, likeness) = worded(PARTS), birds(seed)
    alone, together = chances(wording, likeness), chances(wording, likeness, company(wording, likeness))
    assert roc_auc_score(truth.ravel(), alone.ravel()) < 0.85
    assert roc_auc_score(truth.ravel(), together.ravel()) > 0.92
    for ignored in (company(wording, likeness, cosine=0.5), company(wording, likeness[:1])):
        np.testing.assert_array_equal(chances(wording, likeness, ignored), alone)
    trust = [company(wording, likeness[:count]).trust.max() for count in (2, 5, 20, 200)]
    assert trust == sorted(trust)
    assert trust[0] < 0.2


def test_a_variant_of_something_else_is_not_lifted_to_the_level_of_the_rest():
    wording = worded(["black dog", "white dog", "black car", "white car"])
    likeness = np.random.default_rng(0).normal([0.08, 0.08, 0, 0, *[0.04] * 4], 0.01, (100, 8))
    assert chances(wording, likeness, company(wording, likeness))[:, 2:].max() < 0.25


@pytest.mark.parametrize("optional", [False, True])
def test_a_folder_of_dogs_keeps_dog(optional):
    names = ["dog", "cat", "horse"]
    wording = worded(names, Group("animal", names, optional))
    likeness = np.random.default_rng(0).normal([0.09, 0.03, 0.02], 0.006, (100, 3))
    assert chances(wording, likeness, company(wording, likeness))[:, 0].min() > 0.5


def test_a_group_shares_one_chance_and_its_usual_value_stays_the_usual_one():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 250, p=[0.8, 0.1, 0.1])
    likeness = np.array([0.03, 0.05, 0.04]) + 0.025 * np.eye(3)[truth] + rng.normal(0, 0.005, (250, 3))
    wording = worded(SLEEVES, Group("sleeve", SLEEVES))
    found = chances(wording, likeness, company(wording, likeness))
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-6)
    assert (chances(wording, likeness).argmax(axis=1) == truth).mean() < 0.85
    assert (found.argmax(axis=1) == truth).mean() > 0.93
    assert chances(worded(SLEEVES, Group("sleeve", SLEEVES, True)), likeness - 0.06).sum(axis=1).max() < 0.2


def test_a_negated_value_of_a_group_leads_where_the_thing_is_absent():
    names, rng = ["long dress", "short dress", "no dress"], np.random.default_rng(0)
    truth = rng.integers(3, size=200)
    likeness = np.array([[0.05, 0.03, 0.04], [0.03, 0.05, 0.04], [0.01, 0.01, 0.01]])[truth]
    likeness, wording = likeness + rng.normal(0, 0.003, (200, 3)), worded(names, Group("length", names))
    assert (chances(wording, likeness, company(wording, likeness)).argmax(axis=1) == truth).mean() > 0.95


@pytest.mark.parametrize("in_pairs", [False, True])
def test_names_that_all_match_every_photo_give_few_tags(in_pairs):
    names, rng = [f"term{number}" for number in range(24)], np.random.default_rng(0)
    wording = worded(names, *(Group(f"g{n}", names[n : n + 2]) for n in range(0, 24 * in_pairs, 2)))
    likeness = rng.normal(0.1, 0.005, 24) + rng.normal(0, 0.003, (100, 24))
    found = chances(wording, likeness, company(wording, likeness))
    assert (found >= wording.thresholds()).sum(axis=1).mean() < 4


@pytest.fixture
def weather(tmp_path):
    (tmp_path / "groups.txt").write_text("ground: Lake; snow; trees\nsky?: night; sun\n")
    return tmp_path / "groups.txt"


def test_groups_on_the_command_line(landscapes, tiny_best, carve, weather, tmp_path):
    photos, table = DataFolder(landscapes.data).sources("test")[:20], tmp_path / "tags.csv"
    carve("predict", "--groups", weather, "--net", tiny_best, *photos, "--tags", table)
    rows = read_csv(table)
    assert list(rows[0]) == ["image", "Lake", "snow", "trees", "night", "sun"]
    assert max(int(row["Lake"]) + int(row["snow"]) + int(row["trees"]) for row in rows) == 1
    assert max(int(row["night"]) + int(row["sun"]) for row in rows) == 1
    with api.open_model(api.Names("road;lake: a lake", tiny_best, weather)) as model:
        assert model.attributes == ["road", "lake", "snow", "trees", "night", "sun"]
        np.testing.assert_allclose(model.predict(photos).scores[:, 1:4].sum(axis=1), 1, atol=1e-5)
    assert "is a run" in carve("predict", landscapes.run, *photos, "--groups", weather, status=1).err
    assert "is not a file" in carve("predict", *photos, "--groups", tmp_path / "lost.txt", status=1).err
    assert "write 'a;b'" in carve("predict", *photos, "--names", "a,b", status=1).err
    assert "names no attribute" in carve("predict", *photos, "--names", " ", status=1).err


def test_the_company_is_a_fixed_sample(landscapes, tiny_best, weather, tmp_path, monkeypatch):
    monkeypatch.setattr(name_chances, "ONE_KIND", (-2, -1))
    monkeypatch.setattr(names_alone, "COMPANY", 8)
    photos, model = (
        DataFolder(landscapes.data).sources("test")[:20],
        api.Names((), tiny_best, weather).tagger(),
    )

    def scores(paths):
        found = tagger.joined(list(model.predict(paths)))
        return found.scores[[[one.name for one in found.images].index(one.name) for one in photos]], found

    together, _ = scores(photos)
    (tmp_path / "broken.jpg").write_text("no picture")
    moved = [tmp_path / "broken.jpg", *(shutil.copy(one, tmp_path / one.name) for one in photos[::-1])]
    monkeypatch.setattr(features, "CHUNK", 3)
    again, found = scores(moved)
    np.testing.assert_allclose(again, together, atol=1e-5)
    assert len(found.unreadable) == 1

    alone = np.concatenate([next(model.predict([one])).scores for one in photos])
    assert np.abs(alone - together).max() > 1e-3
    Image.new("RGB", (64, 48)).save(tmp_path / "black.jpg")
    no_company = [photos[0], tmp_path / photos[0].name, tmp_path / "black.jpg", tmp_path / "broken.jpg"]
    np.testing.assert_allclose(next(model.predict(no_company)).scores[0], alone[0], atol=1e-5)

"""Data and run folders that a release wrote must open in every later one."""

import json
import shutil

import pytest

from carving.data.folder import DataFolder
from carving.training.run_folder import RunFolder
from tests.support import ROOT, TINY_NET, noise_image


@pytest.fixture(params=["v1"])
def released(request, tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures" / request.param, tmp_path / "moved")


def test_the_data_opens_and_trains(released, train_tiny, tmp_path):
    data = DataFolder(released / "data")
    assert [len(list(data.split(name).images)) for name in ("train", "val", "test")] == [20, 4, 8]
    assert train_tiny(tmp_path / "new", data=data).finished


def test_the_run_gives_the_scores_that_it_gave(released, carve, engine_name):
    then = json.loads((released / "scores.json").read_text())
    now = json.loads(carve("eval", released / "run", "--json", "--engine", engine_name).out)
    for key in ("images", "epoch", "precision_at_k", "map"):
        assert now[key] == pytest.approx(then[key])


def test_the_run_predicts_without_its_data(released, carve, tmp_path):
    shutil.rmtree(released / "data")
    assert carve("predict", released / "run", noise_image(tmp_path / "a.png", 0)).out.count(",") == 4


def test_the_run_goes_on(released, carve, engine_name):
    carve(
        "train",
        released / "data",
        "--out",
        released / "run",
        "--net",
        TINY_NET,
        "--epochs",
        10,
        "--engine",
        engine_name,
    )
    assert [stage.round for stage in RunFolder.open(released / "run").record.stages] == [0, 0, 1, 2, 3]

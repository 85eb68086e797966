import json
import re


def test_the_demo_carves_and_learns(carve, tmp_path):
    result = carve("demo", "--out", tmp_path / "demo", "--engine", "caffe")
    assert "synthetic" in result.out
    assert "Round 3" in result.err
    chance = float(re.search(r"frequencies alone score (\S+)", result.out)[1])
    scores = json.loads(carve("eval", tmp_path / "demo/run", "--json").out)
    assert f"precision at K  {scores['precision_at_k']:.3f}" in result.out
    assert scores["precision_at_k"] > chance + 0.3
    assert "already finished" in carve("demo", "--out", tmp_path / "demo").err


def test_the_demo_keeps_out_of_other_folders(carve, tmp_path):
    (tmp_path / "mine").touch()
    assert "not a demo folder" in carve("demo", "--out", tmp_path, status=1).err


def test_doctor(carve, monkeypatch):
    assert re.search(r"ok +Caffe: Caffe 1\.0", carve("doctor").out)
    monkeypatch.setenv("CAFFE_PYTHON", "no-such-python")
    assert re.search(r"PROBLEM +Caffe: CAFFE_PYTHON .* Point it", carve("doctor", status=1).out)

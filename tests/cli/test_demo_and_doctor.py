import json
import re
import subprocess
import sys

from tests.support import CARVE


def test_the_demo_carves_and_learns(carve, tmp_path):
    result = carve("demo", "--out", tmp_path / "demo", "--engine", "torch")  # Caffe takes three times as long
    assert "synthetic" in result.out
    assert "Round 3" in result.err
    chance = float(re.search(r"frequencies alone score (\S+)", result.out)[1])
    scores = json.loads(carve("eval", tmp_path / "demo/run", "--json").out)
    assert f"precision at K {scores['precision_at_k']:.3f}" in " ".join(result.out.split())
    assert scores["precision_at_k"] > chance + 0.3
    assert "hidden positives" in (tmp_path / "demo/run/report/index.html").read_text()


def test_the_demo_keeps_out_of_other_folders(carve, tmp_path):
    (tmp_path / "mine").touch()
    assert "not a demo folder" in carve("demo", "--out", tmp_path, status=1).err


def test_doctor(carve, monkeypatch):
    assert re.search(r"ok +Caffe: Caffe 1\.0", carve("doctor").out)
    monkeypatch.setenv("CAFFE_PYTHON", "no-such-python")
    assert re.search(r"PROBLEM +Caffe: CAFFE_PYTHON .* Point it", carve("doctor", status=1).out)


def test_help_imports_no_library_that_is_slow_to_load():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *CARVE[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"numpy", "torch", "cv2", "h5py", "google.protobuf", "matplotlib"}

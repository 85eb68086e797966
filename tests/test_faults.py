"""Kills and full disks."""

import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from carving import api
from carving.training.run import Run
from tests.annotate.collection import write_collection
from tests.support import (
    CARVE,
    ROOT,
    TINY_NET,
    TINY_SIZE,
    contents,
    edited_net,
    final_weights,
    zero_the_middle,
)

KILLS = 12


def killed_often(folder, *words):
    """The undisturbed output folder, and those that were killed on their way."""
    command = [sys.executable, "-m", "tests.killer", str(KILLS), folder, *words]
    done = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    undisturbed, *killed = sorted(path for path in folder.iterdir() if path.name.isdigit())
    assert killed
    return undisturbed, killed


def outcome(run):
    """Every file but those with times in them. A comparison records its command, and so its own path."""
    return {
        name: content.replace(f"--out {run} ".encode(), b"--out OUT ")
        for name, content in contents(run).items()
        if not name.endswith(("run.json", "train.log", ".carve"))
    }


def test_prep(scenes, tmp_path):
    undisturbed, killed = killed_often(
        tmp_path, "prep", scenes["train"], "--test", scenes["test"], "--size", TINY_SIZE
    )
    for folder in killed:
        assert contents(folder) == contents(undisturbed)


def test_train(data, engine_name, tmp_path):
    undisturbed, killed = killed_often(
        tmp_path, "train", data.path, "--net", TINY_NET, "--engine", engine_name
    )
    for folder in killed:
        assert outcome(folder) == outcome(undisturbed)
        assert Run.open(folder).checkpoint().epoch == Run.open(undisturbed).checkpoint().epoch


def test_compare(data, tmp_path):
    options = [
        "--net",
        TINY_NET,
        "--engine",
        "torch",
        "--methods",
        "carve",
        "--seeds",
        1,
        "--sweep",
        "start=2",
    ]
    undisturbed, killed = killed_often(tmp_path, "compare", data.path, *options)
    for folder in killed:
        assert outcome(folder) == outcome(undisturbed)


def test_annotate(tmp_path):
    texts = tmp_path / "collection"
    write_collection(texts)
    inputs = [texts / "train.csv", "--concepts", texts / "concepts.txt", "--dev", texts / "devel.csv"]
    undisturbed, killed = killed_often(tmp_path, "annotate", "train", *inputs, "--backbone", "low-level")
    for folder in killed:
        assert contents(folder) == contents(undisturbed)


@pytest.mark.parametrize("room", [40_000, 1_000])  # too little for a snapshot, and for anything
def test_a_full_disk_costs_one_stage(data, train_tiny, engine, engine_name, tmp_path, room):
    net = edited_net(tmp_path / "net", [("num_output: 5", "num_output: 200")])
    before = train_tiny(tmp_path / "run", net, engine=engine).record.stages
    words = [
        "train",
        data.path,
        "--out",
        tmp_path / "run",
        "--net",
        net,
        "--engine",
        engine_name,
        "--epochs",
        "12",
    ]
    done = subprocess.run(
        [*CARVE, *words],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert str(tmp_path / "run") in done.stderr.splitlines()[-1]
    assert Run.open(tmp_path / "run").record.stages == before
    train_tiny(tmp_path / "undisturbed", net, engine=engine)
    resumed, undisturbed = (
        train_tiny(tmp_path / name, net, engine=engine, epochs=12) for name in ("run", "undisturbed")
    )
    assert final_weights(resumed) == final_weights(undisturbed)


@pytest.mark.parametrize(
    ("net", "file"),
    [
        (TINY_NET, "run/mean.binaryproto"),
        (TINY_NET, "data/test/images.lmdb/data.mdb"),
        (TINY_NET, "data/pictures.h5"),
        ("low-level", "run/backbone/backbone.json"),
    ],
)
def test_zeroed_bytes_are_found(carve, data, tmp_path, net, file):
    run = api.train(shutil.copytree(data.path, tmp_path / "data"), tmp_path / "run", net=net, epochs=10)
    zero_the_middle(tmp_path / file)
    assert f"{Path(file).name} is missing or damaged" in carve("eval", run, status=1).err

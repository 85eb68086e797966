"""With real worker processes, all on the loopback address."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import dask.config
import distributed
import numpy as np
import psutil
import pytest

import carving
from carving import api
from carving.backbones import hardware, open_backbone, spread
from carving.backbones.caffe_blob import CaffeBackbone
from carving.backbones.sending import CPU_IMAGES
from carving.cluster import checked, local, remote, workers
from carving.compare import errands
from carving.data.images import UnreadableImageError
from carving.engines.base import DivergedError
from carving.engines.cards import visible_cards
from carving.errors import CarveError
from carving.training.run import Run
from tests.cluster import toys
from tests.support import ROOT, TINY_NET, final_weights, rows_of, table

IMAGES = list(np.random.default_rng(0).integers(0, 256, (7 * CPU_IMAGES + 3, 3, 20, 20), np.uint8))
# A researcher's method, which the first time has its process killed in the middle of a run.
FATAL_RULE = """
import json, os, pathlib, psutil
def rule(evidence):
    if not (note := pathlib.Path("killed.json")).exists():
        note.write_text(json.dumps([os.getpid(), *(one.pid for one in psutil.Process().children())]))
        os.kill(os.getpid(), 9)
    return 0.1 + 0.8 * evidence.given.yes
"""


def until(condition):
    end = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return found


def have_ended(ids):
    def runs(one):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(one).status() != psutil.STATUS_ZOMBIE

    return until(lambda: not any(map(runs, ids)))


def listening(process):
    return {
        one.laddr for one in psutil.Process(process).net_connections() if one.status == psutil.CONN_LISTEN
    }


def features(backbone, images):
    return np.concatenate(list(spread.feature_batches(backbone, images)))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def test_local_workers_give_one_processs_features_though_one_is_killed(scratch, monkeypatch, capfd, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 3")
    monkeypatch.setattr(hardware, "local", toys.Pretence(hardware.Hardware(False, False)))
    backbone, ports, taken = open_backbone("low-level"), listening(os.getpid()), []
    expected = features(backbone, IMAGES)
    with spread.spreading(2) as crew:
        assert not list(spread.feature_batches(backbone, []))
        assert not list(scratch.iterdir())  # nothing has started yet

        crew.run(os.getpid)
        until(lambda: crew.first_of([]) or crew.count == 2)
        ids, cards, threads = zip(*set(crew.in_order([toys.settings] * 4)), strict=True)
        assert sorted(cards) == ["3", "5"]
        assert 2 * int(threads[0]) <= max(2, os.cpu_count())
        opened = [listening(os.getpid()) - ports, *map(listening, ids)]
        assert [[port.ip for port in one] for one in opened] == [["127.0.0.1"]] * 3
        with pytest.raises(OSError, match=r"reset|closed|Timed out"):  # without the command's key
            distributed.Client(f"tcp://127.0.0.1:{opened[0].pop().port}", timeout=0.3, set_as_default=False)

        batches = spread.feature_batches(backbone, (taken.append(1) or image for image in IMAGES))
        first = next(batches)
        assert len(taken) <= workers.AHEAD * 2 * CPU_IMAGES < len(IMAGES)
        os.kill(ids[0], signal.SIGKILL)
        np.testing.assert_array_equal(np.concatenate([first, *batches]), expected)
    assert have_ended(ids)
    assert not list(scratch.iterdir())
    assert listening(os.getpid()) == ports
    assert not [one for one in caplog.records if not one.name.startswith("carving")]
    assert "distributed" not in capfd.readouterr().err


def test_a_comparison_equals_one_processs_though_a_worker_is_killed(data, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "carving")
    Path("fatal.py").write_text(FATAL_RULE)
    options = {"net": TINY_NET, "methods": ["low-level", "fatal.py"], "seeds": 2, "engine": "caffe"}
    api.compare(data.path, "spread", cluster=2, **options)
    killed = json.loads(Path("killed.json").read_text())
    assert len(killed) == 2  # with its Caffe
    assert have_ended(killed)
    assert caplog.text.count("The shared warm-up") == 2  # one for each seed
    assert caplog.text.count("Fitted low-level") == 1
    assert "[fatal.py, seed 1] Epoch 8/8" in caplog.text

    alone = api.compare(data.path, "alone", **options)
    assert Path("spread/results.csv").read_text() == Path("alone/results.csv").read_text()
    assert [(row.seeds, row.map.spread is None) for row in alone.rows] == [(2, False), (1, True), (2, False)]
    for run in (trial.run for row in alone.rows for trial in row.trials):
        assert len({final_weights(Run.open(Path(out, run))) for out in ("spread", "alone")}) == 1
    assert not Path("spread", errands.TOKEN).exists()


def test_a_killed_script_leaves_no_worker_and_no_scratch(scratch, tmp_path):
    """It has no `if __name__ == "__main__"`, so a worker must not run it."""
    (script := tmp_path / "script.py").write_text(
        "import os\n"
        "from carving.cluster.workers import Workers\n"
        "with Workers(1) as workers:\n"
        "    print(workers.run(os.getpid), flush=True)\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (-signal.SIGKILL, "")
    assert have_ended([int(done.stdout)])
    assert not list(scratch.iterdir())


def scheduler_in(folder):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    with dask.config.set(temporary_directory=str(folder)):
        return distributed.SpecCluster(scheduler={"cls": distributed.Scheduler, "options": options})


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """With one of Dask's own workers, as a user starts it."""
    folder = tmp_path_factory.mktemp("worker")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(folder)}
    with scheduler_in(folder) as cluster:
        words = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
        words += ["--nthreads=2", "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        with subprocess.Popen(words, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                until(lambda: cluster.scheduler.workers)
                yield cluster.scheduler_address
            finally:
                process.kill()


def test_an_address_without_a_scheduler_or_workers_is_refused(data, tmp_path, monkeypatch, carve):
    monkeypatch.setattr(remote, "ANSWER_SECONDS", 0.5)
    words = ["train", data.path, "--out", tmp_path / "run", "--net", "low-level", "--cluster"]
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        for _ in ("closed", "listening"):
            said = carve(*words, f"127.0.0.1:{mute.getsockname()[1]}", status=1).err
            assert said.startswith("error: No Dask scheduler answers at 127.0.0.1:")
            assert said.count("\n") == 1
            mute.listen()
    assert not (tmp_path / "run").exists()
    monkeypatch.setattr(workers, "FIRST_WORKER_SECONDS", 0)
    monkeypatch.setattr(remote, "ANSWER_SECONDS", 60)
    with scheduler_in(tmp_path) as empty:
        assert "has had no workers" in carve(*words, empty.scheduler_address, status=1).err


def test_another_version_is_refused(address, monkeypatch):
    real = carving.__version__
    monkeypatch.setattr(carving, "__version__", "9.9")
    with pytest.raises(CarveError, match=f"has deep-carving {real}, and this command has 9.9"):
        workers.Workers(address).__enter__()


def test_predict_through_a_scheduler(address, plain_head, scenes, tmp_path, monkeypatch):
    photos, found, sizes = sorted(scenes["test"].parent.rglob("*.png"))[:20], [], []
    submit = workers.Workers.submit
    monkeypatch.setattr(workers.Workers, "submit", lambda *given: sizes.append(1) or submit(*given))
    for cluster in (None, address):
        monkeypatch.setenv("CARVING_CACHE", str(tmp_path / f"cache-{len(found)}"))
        found.append(api.predict(plain_head, photos, cluster=cluster).scores)
    assert (len(photos), len(sizes)) == (20, 2)
    np.testing.assert_array_equal(*found)


def test_train_and_annotate_spread_their_features(address, data, scenes, tmp_path, monkeypatch, carve):
    rows = rows_of(scenes["train"])
    texts = table(tmp_path / "texts.csv", rows, ("image", "text"))
    (concepts := tmp_path / "concepts.txt").write_text("\n".join({name for _, name in rows}))
    monkeypatch.setattr(type(open_backbone("low-level")), "feature_batches", None)  # in this process
    for command in (
        ["train", data.path, "--net"],
        ["annotate", "train", texts, "--concepts", concepts, "--backbone"],
    ):
        monkeypatch.setenv("CARVING_CACHE", str(tmp_path / f"cache-{command[0]}"))
        carve(*command, "low-level", "--out", tmp_path / command[0], "--cluster", address)
        assert any((tmp_path / f"cache-{command[0]}").iterdir())


def test_a_caffe_backbone_spreads(address, carved, caffe):
    weights = carved.weights(carved.checkpoint())
    backbone = CaffeBackbone(caffe, carved.path / "deploy.prototxt", weights, "100,110,120", 0.02)
    expected = features(backbone, IMAGES)
    with spread.spreading(address):
        np.testing.assert_array_equal(features(backbone, IMAGES), expected)


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_features_have_the_workers_identity_and_one_load(address, has_bfloat16, monkeypatch):
    with workers.Workers(address) as crew:
        crew.run(partial(toys.pretend, has_bfloat16))
    own = hardware.Hardware(False, not has_bfloat16)
    with spread.spreading(address) as crew:
        monkeypatch.setattr(hardware, "local", toys.Pretence(own))
        toy = toys.Toy()
        rows = features(toy, IMAGES)
        assert toy.is_rounded == has_bfloat16
        ((process, _, is_rounded),) = np.unique(rows, axis=0)  # so the count of loads never rose
        assert (process != os.getpid(), is_rounded) == (True, has_bfloat16)
        if has_bfloat16:  # it can do as plainer workers do
            assert not features(toy.on(own), IMAGES[:1])[0, 2]
        else:
            with pytest.raises(CarveError, match="cannot give the same features"):
                features(toy.on(own), IMAGES[:1])
    assert toys.Toy().is_rounded != has_bfloat16


def test_a_job_stops_when_its_command_has(address, tmp_path):
    with workers.Workers(address) as crew:
        _running = crew.submit(partial(toys.work_for_ever, flag := tmp_path / "flag"))
        until(flag.exists)
    assert until(lambda: not flag.exists())


@pytest.mark.parametrize(
    "error",
    [(CarveError, "Mend it."), (DivergedError, 7, "fc8"), (UnreadableImageError, Path("a.jpg"), "empty")],
)
def test_a_workers_error_arrives_as_it_was(address, error):
    expected = error[0](*error[1:])
    with workers.Workers(address) as crew, pytest.raises(error[0]) as raised:
        crew.run(partial(toys.fail, *error))
    assert (str(raised.value), vars(raised.value)) == (str(expected), vars(expected))


def test_compare_needs_a_shared_file_system(address, data, tmp_path, monkeypatch):
    monkeypatch.setattr(errands, "TOKEN", ".elsewhere")  # so the worker does not find this command's
    with pytest.raises(CarveError, match=f"does not share {tmp_path}/table with this command"):
        api.compare(data.path, tmp_path / "table", net=TINY_NET, methods=["sigmoid"], cluster=address)


@pytest.mark.parametrize("cluster", [0, -1, "", "two", 1.5, True, "host", "host:0", "http://host:80", 8786])
def test_a_bad_cluster_is_refused_at_once(cluster, data, tmp_path):
    with pytest.raises(CarveError, match="--cluster"):
        api.compare(data.path, tmp_path / "table", net="low-level", cluster=cluster)
    assert not (tmp_path / "table").exists()


def test_numbers_and_addresses():
    addresses = ["node-1.lab:8786", "tls://10.0.0.5:8786", "tcp://[::1]:8786"]
    assert [checked(one) for one in (4, " 4", *addresses)] == [4, 4, *addresses]


def test_without_dask_or_features_one_message_says_so(data, tmp_path, monkeypatch, carve):
    words = ["train", data.path, "--out", tmp_path / "run", "--cluster", 2, "--net"]
    assert "is a Caffe net, which has none" in carve(*words, TINY_NET, status=1).err
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "-m pip install 'dask[distributed]" in carve(*words, "low-level", status=1).err


def test_nothing_imports_dask_unasked():
    program = "import sys; from carving.api import *; assert not {'dask', 'distributed'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("count", "visible", "asked", "cards", "threads"),
    [
        (4, "0,1,2,3", "", ["0", "1", "2", "3"], "4"),
        (3, "GPU-ab,6", "2", ["GPU-ab", "6", "GPU-ab"], "2"),
        (2, "2,-1,3", "64", ["2", "2"], "8"),
        (20, "", "", [None] * 20, "1"),
    ],
)
def test_cards_and_cores_are_shared_out(monkeypatch, count, visible, asked, cards, threads):
    monkeypatch.setattr(local, "CPU_COUNT", 16)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    shares = local.shares(count, visible_cards())
    assert [one.get("CUDA_VISIBLE_DEVICES") for one in shares] == cards
    assert {one[name] for one in shares for name in local.THREAD_SETTINGS} == {threads}


def test_a_generators_cluster_is_not_its_callers():
    @spread.own_context
    def parts():
        with spread.spreading(2):
            yield spread._workers.get()
            yield spread._workers.get()

    first, second = parts(), parts()
    one, other = next(first), next(second)
    assert spread._workers.get() is None
    assert next(first) is one is not other
    assert list(first) == []
    second.close()

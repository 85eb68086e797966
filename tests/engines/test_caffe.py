import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from carving.engines.caffe import worker
from carving.engines.caffe.engine import CaffeEngine
from carving.engines.caffe.failures import explain_exit
from carving.engines.caffe.interpreter import find_interpreter
from carving.errors import CarveError


def test_the_worker_is_python_3_6_and_stands_alone():
    tree = ast.parse(Path(worker.__file__).read_text(), feature_version=(3, 6))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == {"caffe", "numpy"}


def test_an_own_build_without_a_gpu_runs_on_the_cpu(monkeypatch, train_tiny, tmp_path):
    monkeypatch.setenv("CAFFE_PYTHON", str(find_interpreter().path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with CaffeEngine() as engine:
        assert engine.description.endswith("on the CPU")
        assert engine.why_no_gpu
        assert train_tiny(tmp_path / "run", engine=engine).finished


@pytest.mark.parametrize(
    ("kernel", "why_no_gpu"),
    [
        ("real_forward(net)", None),
        ("sys.exit('no kernel image')", "no kernel image"),
        ("{'y': net.blobs['y'].data}", "a test convolution on the GPU gave a wrong result"),
    ],
)
def test_an_own_build_has_a_gpu_only_if_a_kernel_runs(monkeypatch, tmp_path, kernel, why_no_gpu):
    """The CPU build, made to accept a device. That shows the calls, and nothing about a real card."""
    (tmp_path / "sitecustomize.py").write_text(
        "import caffe, sys\n"
        f"calls = open({str(tmp_path / 'calls')!r}, 'a', buffering=1)\n"
        "caffe.set_device = lambda index: print('device', index, file=calls)\n"
        "caffe.set_mode_gpu = lambda: print('gpu', file=calls) or print('builds may print')\n"
        "real_forward = caffe.Net.forward\n"
        f"caffe.Net.forward = lambda net: {kernel}\n"
    )
    monkeypatch.setenv("CAFFE_PYTHON", str(find_interpreter().path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with CaffeEngine() as engine:
        assert engine.why_no_gpu == why_no_gpu
        assert engine.description.endswith("on the CPU" if why_no_gpu else "on the GPU")
    assert (tmp_path / "calls").read_text() == "device 0\ngpu\n"


@pytest.mark.parametrize(
    ("python", "message"),
    [(sys.executable, "No module named 'caffe'"), (os.devnull, "not a program"), ("false", "status 1")],
)
def test_a_wrong_caffe_python(monkeypatch, python, message):
    monkeypatch.setenv("CAFFE_PYTHON", python)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with pytest.raises(CarveError, match=message) as error:
        CaffeEngine()
    assert "CAFFE_PYTHON" in str(error.value)


def test_running_out_of_memory_is_explained():
    built = (
        "I0101 1 layer_factory.hpp:77] Creating layer fc8\nI0101 1 net.cpp:1] Network initialization done.\n"
    )
    fatal = (
        "F0101 1 syncedmem.cpp:71] Check failed: error == cudaSuccess (2 vs. 0)  out of memory\n*** trace\n"
    )
    assert explain_exit(built + fatal, -6) == (
        "Caffe stopped: Check failed: error == cudaSuccess (2 vs. 0) out of memory "
        "(try a smaller batch_size)."
    )
    assert "want of memory" in explain_exit("", -9)


def test_a_python_layer_runs_only_when_it_is_trusted(carve, carved, scenes, monkeypatch, tmp_path):
    run = shutil.copytree(carved.path, tmp_path / "run")
    (tmp_path / "guest.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    with (run / "deploy.prototxt").open("a") as deploy:
        deploy.write(
            'layer { name: "x" type: "Python" top: "x" python_param { module: "guest" layer: "L" } }'
        )
    monkeypatch.setenv("CAFFE_PYTHON", str(find_interpreter().path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    words = "predict", run, scenes["test"].with_suffix("")
    assert "'Python'" in carve(*words, "--engine", "torch", status=1).err
    assert "CARVING_TRUST_LAYERS=1" in carve(*words, "--engine", "caffe", status=1).err
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv("CARVING_TRUST_LAYERS", "1")
    assert "CARVING_TRUST_LAYERS" not in carve(*words, "--engine", "caffe", status=1).err


def test_a_python_layer_can_use_caffes_io_module():
    program = (
        f"import runpy, sys; runpy.run_path({worker.__file__!r})['Worker'](); print('scipy' in sys.modules)\n"
        "import caffe.io; from caffe.io import Transformer\n"
        "print(caffe.io.Transformer is Transformer, caffe.io.array_to_blobproto(caffe.io.np.ones(2)).data)"
    )
    printed = subprocess.check_output([*find_interpreter().command, "-c", program], text=True)
    assert printed.splitlines() == ["False", "True [1.0, 1.0]"]


def test_newer_glog_lines():
    assert (
        explain_exit("F20240131 10:00:00.1 7 net.cpp:1] Unknown blob\n", -6) == "Caffe stopped: Unknown blob."
    )

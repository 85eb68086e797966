"""The shipped nets, and what users do to them."""

import shlex
import shutil
import subprocess

import numpy as np
import pytest
from generated_data import generated_data

from carving.data.folder import DataFolder
from carving.data.stores import read_labels
from carving.errors import CarveError
from carving.formats.prototxt import read_net, read_solver
from carving.methods import SIGMOID, SOFTMAX
from carving.nets.folder import NetFolder, shipped_nets
from carving.nets.resolve import deploy_net, resolve_net
from carving.nets.wiring import Wiring
from carving.training.run import Run
from tests.support import CARVE, TINY_NET, assert_close, edited_net, read_csv

EXTRA_CONV = """layer {
  name: "my conv" type: "Convolution" bottom: "active_parts" top: "mine"
  convolution_param { num_output: 3 kernel_size: 1 weight_filler { type: "msra" } }
}
layer {
  name: "pool" type: "Pooling" bottom: "mine" """


def test_alexnet_computes_what_caffes_alexnet_does(real_data):
    def body(net):
        return [layer for layer in net.layer if layer.type not in ("Data", "HDF5Data", "Accuracy")][:-2]

    ours = NetFolder("alexnet").wiring.net
    assert body(ours) == body(read_net(real_data / "caffe/bvlc_alexnet/train_val.prototxt"))
    assert ours.layer[-1].type == "SigmoidCrossEntropyLoss"


@pytest.mark.parametrize(("name", "crop", "size"), [("alexnet", 227, 256), ("alexnet-mini", 67, 76)])
def test_shipped_nets(name, crop, size):
    net = NetFolder(name)
    assert (net.wiring.transform.crop_size, net.image_size) == (crop, size)
    assert list(net.wiring.conv_blobs()) == [f"conv{number}" for number in range(1, 6)]
    assert [layer.name for layer in net.wiring.net.layer if layer.type == "InnerProduct"] == [
        "fc6",
        "fc7",
        "fc8",
    ]
    assert read_net(net.path / "deploy.prototxt") == deploy_net(net.wiring, SIGMOID, crop)


def test_an_added_conv_layer_and_another_width_are_carved(train_tiny, tmp_path):
    edits = [('layer {\n  name: "pool" type: "Pooling" bottom: "active_parts" ', EXTRA_CONV)]
    run = train_tiny(
        tmp_path / "run", edited_net(tmp_path / "net", [*edits, ("num_output: 6", "num_output: 9")])
    )
    log = (run.path / "train.log").read_text()
    assert "Carving edges, parts, my conv" in log
    assert "carved 17 feature maps" in log


def test_a_conv_classifier_gets_the_outputs_and_is_not_carved(train_tiny, tmp_path):
    edits = [
        ('"InnerProduct"', '"Convolution"'),
        ("inner_product_param { num_output: 1", "convolution_param { num_output: 1 kernel_size: 2"),
    ]
    run = train_tiny(tmp_path / "run", edited_net(tmp_path / "net", edits))
    assert "carved 11 feature maps" in (run.path / "train.log").read_text()


@pytest.mark.parametrize(("loss", "accuracy"), [(SIGMOID, False), (SOFTMAX, True)])
def test_a_stock_train_val_gets_label_layers(real_data, tmp_path, loss, accuracy):
    path = real_data / "caffe/bvlc_reference_caffenet/train_val.prototxt"
    wiring = Wiring(
        resolve_net(Wiring(read_net(path), path), loss, 17, {"train": tmp_path, "val": tmp_path}), path
    )
    assert [layer.hdf5_data_param.batch_size for layer in wiring.labels.values()] == [256, 50]
    assert wiring.heads[0].inner_product_param.num_output == 17
    assert any(layer.type == "Accuracy" for layer in wiring.net.layer) == accuracy
    assert [layer.name for layer in deploy_net(wiring, loss, 227).layer][-2:] == ["fc8", "prob"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"HDF5Data"', '"HDF5Data" hdf5_data_param { shuffle: true }', "'targets' has `shuffle: true`"),
        ('"HDF5Data"', '"HDF5Data" hdf5_data_param { batch_size: 3 }', "'targets' has batch_size 3"),
        ('top: "cost"', 'top: "cost" loss_param { ignore_label: 0 }', "ignore them all"),
        ("crop_size: 15 mirror", "crop_size: 16 mirror", "crop_size is 16 in the TRAIN"),
        ('mirror: true mean_file: "mean.binaryproto"', "", "only one of the two"),
        ("SigmoidCrossEntropyLoss", "ContrastiveLoss", "needs a SigmoidCrossEntropyLoss"),
        ('"Convolution"', '"Deconvolution"', "no Convolution layer to carve"),
    ],
)
def test_edits_that_would_train_wrongly_are_refused(train_tiny, tmp_path, old, new, message):
    with pytest.raises(CarveError, match=f"train_val.prototxt: .*{message}"):
        train_tiny(tmp_path / "run", edited_net(tmp_path / "net", [(old, new)]))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_output: 5", "num_output: 5 group: 4", "in layer 'parts': .*group"),
        ('"Pooling"', '"Poolng"', "in layer 'pool': .*Unknown layer type: Poolng"),
        ('bottom: "active_parts"', 'bottom: "nothing"', "Unknown bottom blob 'nothing' .layer 'pool'"),
        ("kernel_size: 3 stride: 2 weight", "kernel_size: 3 stride: 0 weight", "in layer 'edges': .*zero"),
    ],
)
def test_an_abort_is_one_line_and_the_mended_net_then_runs(train_tiny, tmp_path, old, new, message):
    with pytest.raises(CarveError, match=message) as error:
        train_tiny(tmp_path / "run", edited_net(tmp_path / "net", [(old, new)]))
    assert str(tmp_path / "net/train_val.prototxt") in str(error.value)
    assert "\n" not in str(error.value)
    assert train_tiny(tmp_path / "run", edited_net(tmp_path / "net")).finished


@pytest.mark.parametrize("method", ["carve", "softmax"])
def test_divergence_names_the_layer_and_the_solver_file(train_tiny, engine, tmp_path, method):
    net = edited_net(tmp_path / "net", solver=[("base_lr: 0.01", "base_lr: 1e20")])
    with pytest.raises(CarveError, match=r"diverged at iteration 2: layer 'parts'.*net/solver.prototxt"):
        train_tiny(tmp_path / "run", net, method=method, engine=engine)
    assert not list(tmp_path.glob("run/snapshots/*"))


def test_the_solver_gets_its_schedule(carved):
    solver = read_solver(carved.path / "solver.prototxt")
    assert (solver.max_iter, solver.stepvalue, solver.test_iter) == (48, [38], [2])


def test_what_the_user_wrote_in_the_solver_wins(train_tiny, tmp_path):
    written = 'lr_policy: "step" stepsize: 7 max_iter: 30 random_seed: 5 type: "Nesterov" solver_mode: GPU'
    run = train_tiny(
        tmp_path / "run", edited_net(tmp_path / "net", solver=[('lr_policy: "multistep"', written)])
    )
    solver = read_solver(run.path / "solver.prototxt")
    assert (solver.stepsize, solver.max_iter, solver.random_seed, solver.type) == (7, 30, 5, "Nesterov")
    assert [stage.iteration for stage in run.record.stages] == [12, 24, 30]


def test_iter_size_counts_towards_an_epoch(train_tiny, tmp_path):
    net = edited_net(tmp_path / "net", solver=[("gamma", "iter_size: 3 gamma")])
    assert train_tiny(tmp_path / "run", net).record.stages[0].iteration == 4  # 90 rows, 24 at a time


def test_data_that_is_too_large_gets_a_command_that_works(carve, scenes, tmp_path):
    carve("prep", scenes["train"], "--test", scenes["test"], "--out", tmp_path / "my data", "--size", 76)
    message = carve("train", tmp_path / "my data", "--out", tmp_path / "run", "--net", TINY_NET, status=1).err
    assert "--net alexnet-mini" in message
    words = shlex.split(message.splitlines()[1])
    assert words[:2] == ["carve", "prep"]
    subprocess.run([*CARVE, *words[1:]], cwd="/", check=True, capture_output=True)
    assert list(DataFolder(tmp_path / "my data-17").record.splits) == ["train", "val", "test"]
    carve("train", tmp_path / "my data-17", "--out", tmp_path / "run", "--net", TINY_NET)


def test_data_that_is_too_small_is_refused(train_tiny, tmp_path):
    with pytest.raises(CarveError, match="--size 256"):
        train_tiny(tmp_path / "run", "alexnet")


def test_full_alexnet_gets_through_two_rounds_on_real_photographs(
    real_data, carve, caffe, torch_engine, tmp_path
):
    split = real_data / "ucmerced/split"
    for name, rows in (("train", 16), ("val", 3)):
        lines = (split / f"{name}.csv").read_text().splitlines()[: rows + 1]
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    carve(
        "prep",
        tmp_path / "train.csv",
        "--val",
        tmp_path / "val.csv",
        "--root",
        split,
        "--out",
        tmp_path / "data",
    )
    net = edited_net(
        tmp_path / "net",
        [("batch_size: 256", "batch_size: 16"), ("batch_size: 50", "batch_size: 3")],
        base=shipped_nets()["alexnet"],
    )
    schedule = ["--epochs", 3, "--carve-start", 1, "--carve-every", 1, "--engine", "caffe"]
    log = carve("train", tmp_path / "data", "--out", tmp_path / "run", "--net", net, *schedule).err
    assert "Round 2: carved 1376 feature maps" in log
    labels = read_labels(tmp_path / "run/labels/round_002.h5")
    assert len(labels) == len(read_csv(tmp_path / "data/train/sources.csv")) == 16
    assert len(np.unique(labels)) > labels.size / 4
    run, images = Run.open(tmp_path / "run"), DataFolder(tmp_path / "data").split("val").images
    blobs = {"conv1": 96, "conv2": 256, "conv3": 384, "conv4": 384, "conv5": 256, "fc8": labels.shape[1]}
    taggers = [run.net_after(run.checkpoint(), engine) for engine in (torch_engine, caffe)]
    found = [tagger.responses(images, len(images), list(blobs)) for tagger in taggers]
    by_blob = [np.split(one, np.cumsum([*blobs.values()])[:-1], axis=1) for one in found]
    for blob, ours, caffes in zip(blobs, *by_blob, strict=True):
        assert_close(ours, caffes, what=blob)
    shutil.rmtree(tmp_path / "run")  # a gigabyte


@pytest.mark.parametrize(
    ("name", "size", "batch", "attributes"), [("alexnet", 256, 256, 100), ("alexnet-mini", 76, 64, 300)]
)
def test_the_shipped_solvers_settle_with_many_attributes(
    name, size, batch, attributes, train_tiny, torch_engine, tmp_path
):
    """The sigmoid loss is a sum over the attributes, so its first gradients grow with their number."""
    data = generated_data(tmp_path, rows=attributes, size=size, attributes=attributes)
    net = edited_net(tmp_path / "net", [(f"batch_size: {batch}", "batch_size: 8")], base=shipped_nets()[name])
    run = train_tiny(tmp_path / "run", net, data, torch_engine, method="sigmoid", epochs=1)
    assert max(stage.loss for stage in run.record.stages) < attributes * np.log(2)  # that of answering 0.5
    shutil.rmtree(run.path)

"""One small generated data set, in each of the layouts that the download might have."""

import shutil
import subprocess
import sys

import nsad
import pytest

from carving.data.folder import DataFolder
from carving.errors import CarveError
from tests.support import ROOT, noise_image

PAIRS = [("beaches", "dark"), ("beaches", "sunset"), ("skyscapes", "dark")]
NAMES = [f"{noun}-{attribute}" for noun, attribute in PAIRS]
CLASSES = {  # split -> image number -> its pairs
    "train": {number: [number % 3] for number in range(9)},
    "val": {10 + number: [number] for number in range(3)},
    "test": {20: [0, 2], 21: [1], 22: [0, 1]},
}


def as_folders(folder, split, name=lambda pair: NAMES[pair]):
    for number, pairs in CLASSES[split].items():
        for pair in pairs:
            noise_image(folder / name(pair) / f"{number}.png", number)


def as_table(path, images, split, line, header=""):
    for number in CLASSES[split]:
        noise_image(images / f"{number}.png", number)
    path.write_text(header + "".join(f"{n}.png{line(pairs)}\n" for n, pairs in CLASSES[split].items()))


def marks(separator):
    return lambda pairs: "".join(f"{separator}{int(pair in pairs)}" for pair in range(3))


def expected_layout(root):
    as_folders(root / "train", "train"), as_folders(root / "val", "val")
    header = "image,Dark Beaches,sunsetBeaches,dark_skyscapes\n"
    as_table(root / "test.csv", root / "test", "test", marks(","), header)


def nested_in_an_archives_folder(root):
    for split, name in (("train", "Training"), ("val", "validation_set"), ("test", "TestImages")):
        as_folders(root / "CAMIT-NSAD" / name, split, lambda pair: "/".join(PAIRS[pair]))


def caffe_lists(root):
    for split in ("train", "val"):
        as_table(root / f"{split}.txt", root / "images", split, lambda pairs: f" {pairs[0]}")
    as_table(root / "test_labels.txt", root / "images", "test", marks(" "))
    (root / "labels.txt").write_text("\n".join(NAMES))
    (root / "README.txt").write_text("About the labels")


def a_table_inside_the_test_folder(root):
    as_folders(root / "train", "train"), as_folders(root / "val", "val")
    as_table(
        root / "test/truth.tsv", root / "test/images", "test", marks("\t"), "\t".join(["file", *NAMES]) + "\n"
    )


@pytest.mark.parametrize(
    "layout", [expected_layout, nested_in_an_archives_folder, caffe_lists, a_table_inside_the_test_folder]
)
def test_every_layout_gives_the_same_labels(layout, tmp_path):
    layout(tmp_path)
    for split, examples in nsad.read_nsad(tmp_path).items():
        assert all(example.image.is_file() for example in examples)
        found = sorted((int(one.image.stem), label) for one in examples for label in one.labels)
        assert found == [(n, NAMES[pair]) for n, pairs in CLASSES[split].items() for pair in pairs]


def test_the_script_prints_its_counts_beside_the_papers(tmp_path):
    nested_in_an_archives_folder(tmp_path / "nsad")
    command = [sys.executable, "-m", "data_prep.nsad", tmp_path / "nsad", "--out", tmp_path / "data"]
    done = subprocess.run(
        [*command, "--net", "alexnet-mini"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert {"pairs 3 22", "train rows 9 46008", "test rows with several labels 2 1 or more"} <= set(lines)
    assert "in: pairs; train rows; val rows; test rows; fewest training rows of a pair.\n" in done.stderr
    assert DataFolder(tmp_path / "data").split("test").labels.sum(axis=0).tolist() == [2, 2, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda root: shutil.rmtree(root / "train"),
            "no train folder or table. It holds test/, test.csv, val/",
        ),
        (lambda root: shutil.rmtree(root / "val"), "no val folder or table"),
        (lambda root: (root / "test.csv").rename(root / "test.mat"), "nor a label table .* test.mat"),
        (lambda root: shutil.copy(root / "test.csv", root / "test_old.csv"), "Both .* the test labels"),
        (lambda root: (root / "test.csv").write_text("20.png 1 0 1\n"), "2 pairs that train lacks: 0, 2"),
    ],
)
def test_what_differs_is_named(tmp_path, change, message):
    expected_layout(tmp_path)
    change(tmp_path)
    with pytest.raises(CarveError, match=message):
        nsad.read_nsad(tmp_path)

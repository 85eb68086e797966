"""SUN's real labels. The photographs are generated."""

import io
import subprocess
import tarfile
from collections import Counter, namedtuple

import numpy as np
import pytest
import sad
import scipy.io
from PIL import Image

from carving.data.folder import DataFolder
from carving.data.tables.names import read_names
from carving.errors import CarveError
from tests.support import ROOT, edited_net

Example = namedtuple("Example", "image labels")


@pytest.fixture(scope="module")
def sun_dir(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sun")
    (folder / "SUNAttributeDB").symlink_to(real_data / "sun_attributes/SUNAttributeDB")
    (folder / "images").mkdir()
    return folder


@pytest.fixture(scope="module")
def truth(sun_dir):
    """Each image's listed attributes with two votes or more, read without sad.py."""
    database = sun_dir / "SUNAttributeDB"
    names = [cell[0][0] for cell in scipy.io.loadmat(database / "attributes.mat")["attributes"]]
    images = [cell[0][0] for cell in scipy.io.loadmat(database / "images.mat")["images"]]
    votes = np.rint(3 * scipy.io.loadmat(database / "attributeLabels_continuous.mat")["labels_cv"])
    listed = set(read_names(sad.ATTRIBUTES))
    return {
        sun_dir / "images" / image: {names[column] for column in np.flatnonzero(row >= 2)} & listed
        for image, row in zip(images, votes, strict=True)
    }


@pytest.fixture(scope="module")
def examples(sun_dir):
    splits = sad.make_examples(*sad.read_sun(sun_dir, sad.ATTRIBUTES))
    return {name: [Example(image, tuple(labels)) for image, labels in rows] for name, rows in splits.items()}


def test_the_list_has_42_attributes_with_those_that_the_paper_names(truth):
    counts = Counter(name for names in truth.values() for name in names)
    assert len(counts) == 42
    assert {"marble", "glass", "sand", "cloth", "symmetrical"} <= set(counts)
    assert [name for name, count in counts.items() if count < 250] == ["marble"]


def test_each_labelled_image_is_in_exactly_one_split(examples, truth):
    images = [image for split in examples.values() for image in {example.image for example in split}]
    assert sorted(images) == sorted(image for image, names in truth.items() if names)


def test_test_has_all_labels_and_the_others_one_true_label(examples, truth):
    assert all(set(example.labels) == truth[example.image] for example in examples["test"])
    weak = examples["train"] + examples["val"]
    assert all(len(example.labels) == 1 and example.labels[0] in truth[example.image] for example in weak)
    assert len(set(weak)) == len(weak)
    assert len({example.image for example in examples["val"]}) == len(examples["val"])


def test_images_repeat_only_to_reach_150_rows(examples, truth):
    rows = Counter(example.labels[0] for example in examples["train"])
    uses = Counter(example.image for example in examples["train"])
    available = Counter(name for image in uses for name in truth[image])
    assert all(rows[name] >= min(150, available[name]) for name in available)
    surplus = Counter(example.image for example in examples["train"] if rows[example.labels[0]] > 150)
    assert all(uses[image] == 1 for image in surplus)


def test_an_attribute_repeats_images_when_it_has_no_others():
    strong = np.array([[1, 1], [1, 1], [0, 1]], bool)
    given = sad.weak_labels(strong, 2, np.random.default_rng(0))
    assert given.sum(axis=0).tolist() == [2, 2]
    assert sorted(given.sum(axis=1)) == [1, 1, 2]


def test_an_edited_list(sun_dir, tmp_path):
    (tmp_path / "list").write_text("Moist/damp\n\nice\n")
    assert sad.read_sun(sun_dir, tmp_path / "list")[1] == ["moist/ damp", "ice"]
    (tmp_path / "list").write_text("marbel\n")
    with pytest.raises(CarveError, match="Did you mean 'marble'"):
        sad.read_sun(sun_dir, tmp_path / "list")


def archive(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=1) as tar:
        for name, data in files:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return content.getvalue()


def generated_photo(rng):
    content = io.BytesIO()
    Image.fromarray(rng.integers(0, 256, (8, 8, 3), dtype=np.uint8)).save(content, "JPEG")
    return content.getvalue()


def test_make_sad_carve_from_a_broken_download_to_scores(sun_dir, truth, server, tmp_path):
    rng = np.random.default_rng(0)
    server.files["SUNAttributeDB.tar.gz"] = archive(
        (f"SUNAttributeDB/{path.name}", path.read_bytes()) for path in (sun_dir / "SUNAttributeDB").iterdir()
    )
    server.files["SUNAttributeDB_Images.tar.gz"] = archive(
        (str(image.relative_to(sun_dir)), generated_photo(rng)) for image in truth
    )
    server.drop_after = [None, 500_000]
    settings = {
        "SUN_DIR": tmp_path / "the user's SUN",
        "DATA": tmp_path / "data",
        "RUN": tmp_path / "a run",
        "NET": edited_net(tmp_path / "net", solver=[("base_lr: 0.01", "base_lr: 0.0001")]),
        "PREP_ARGS": f"--download --url {server.url}",
        "ARGS": "--epochs 2 --carve-start 1 --carve-every 1",
    }
    words = [f"{name}={value}" for name, value in settings.items()]
    done = subprocess.run(
        ["make", "-o", "setup", "sad-carve", *words], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert server.starts == [0, 0, 500_000]
    splits = DataFolder(tmp_path / "data").record.splits
    assert ["train", "rows", str(splits["train"].rows), "22084"] in map(str.split, done.stdout.splitlines())
    assert "Round 1" in done.stderr
    assert f"{splits['test'].rows} test images" in done.stdout

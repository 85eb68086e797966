"""SUN's real labels. The photographs are generated."""

import io
import re
import shutil
import subprocess
import tarfile
from collections import Counter, namedtuple
from fractions import Fraction

import numpy as np
import pytest
import sad
import scipy.io
from PIL import Image

from carving import api
from carving.data.folder import DataFolder
from carving.data.tables.names import read_names
from carving.errors import CarveError
from carving.training.net_plan import plan_stages
from tests.support import ROOT, edited_net, schedule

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


def test_the_papers_protocol_has_its_rows_and_reuses_images_evenly(sun_dir, truth):
    splits = sad.make_examples(*sad.read_sun(sun_dir, sad.ATTRIBUTES), "paper")
    assert {name: len(rows) for name, rows in splits.items()} == {
        "train": 22_084,
        "val": 3_056,
        "test": 5_618,
    }
    assert all(len(set(splits[name].images)) == len(splits[name]) for name in ("val", "test"))
    weak = [(image, *labels) for name in ("train", "val") for image, labels in splits[name]]
    assert len(set(weak)) == len(weak)
    assert all(label in truth[image] for image, label in weak)
    assert all(set(labels) == truth[image] for image, labels in splits["test"])
    rows = Counter(labels[0] for _, labels in splits["train"])
    assert [name for name, count in rows.items() if count < 150] == ["marble"]
    uses = Counter(image for split in splits.values() for image in split.images)
    assert len(uses) == 14_136
    assert sum(count > 3 for count in uses.values()) < 20
    assert len({*splits["train"].images} & {*splits["test"].images}) == 4_953  # as docs/data.md says


@pytest.mark.parametrize("rows", [10_155, 22_084, 3_000])
def test_the_advised_schedule_has_the_papers_rounds_and_iterations(rows):
    def stages(rows, epochs, start, every):
        settings = schedule(epochs, start, every)
        return plan_stages(settings, Fraction(rows, 256))

    ours, papers = stages(rows, *sad.matching_schedule(rows)), stages(22_084, 500, 60, 5)
    assert [stage.round for stage in ours] == [stage.round for stage in papers]
    assert ours[-1].round == 88
    assert ours[-1].iteration == pytest.approx(papers[-1].iteration, rel=0.02)


def test_make_sad_paper_on_some_real_photographs_of_which_one_is_broken(real_data, tmp_path):
    sun = shutil.copytree(real_data / "sun_attributes", tmp_path / "sun", copy_function=shutil.copyfile)
    photos = sorted(sun.glob("images/**/*.jpg"))
    photos[0].write_bytes(photos[0].read_bytes()[:2000])
    photos[1].write_text("<html>")
    settings = {"SUN_DIR": sun, "DATA": tmp_path / "data", "RUN": tmp_path / "table", "PROTOCOL": "paper"}
    settings["NET"] = edited_net(tmp_path / "net", solver=[("base_lr: 0.01", "base_lr: 0.0001")])
    settings["ARGS"] = "--methods all-labels --seeds 1 --epochs 1"
    command = ["make", "-o", "setup", "sad-paper", *(f"{name}={value}" for name, value in settings.items())]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    data = DataFolder(tmp_path / "data")
    train, test = (set(data.sources(name)) for name in ("train", "test"))
    assert not {*photos[:2]} & (train | test)
    assert re.search(rf"test images that are trained on +{len(train & test)} ", done.stdout)
    said = f"{len(train & test)} of the {len(test)} test images are also training images"
    assert said in done.stdout
    assert said in (tmp_path / "table/report/index.html").read_text()
    assert (
        api.evaluate(tmp_path / "table/runs/all-labels/seed-0").images == len(test) > len(train & test) > 50
    )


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
        "NET": edited_net(
            tmp_path / "net", [("batch_size: 8", "batch_size: 256")], [("base_lr: 0.01", "base_lr: 0.0001")]
        ),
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

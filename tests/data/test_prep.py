import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from carving.data.folder import DataFolder
from carving.data.images import load_image
from carving.errors import CarveError
from tests.support import TINY_SIZE, noise_image, read_csv


@pytest.fixture
def photos(tmp_path):
    """A folder per attribute, with ten distinct images in each."""
    for seed in range(30):
        noise_image(tmp_path / "photos" / ("dry", "sunny", "wet")[seed % 3] / f"{seed}.png", seed)
    return tmp_path / "photos"


@pytest.fixture
def prep(carve, tmp_path):
    return lambda *words, out="data", status=0: carve(
        "prep", *words, "--out", tmp_path / out, "--size", 16, status=status
    )


def names_in(tmp_path, split, out="data"):
    return [Path(row["image"]).name for row in read_csv(tmp_path / out / split / "sources.csv")]


@pytest.mark.parametrize("name", ["train", "val", "test"])
def test_each_row_has_its_own_pixels_and_labels(data, scenes, name):
    given = {scenes[name].parent / row["image"]: row["labels"] for row in read_csv(scenes[name])}
    split, sources = data.split(name), read_csv(data.path / name / "sources.csv")
    assert len(sources) == len(given)
    for image, labels, source in zip(split.images, split.labels, sources, strict=True):
        path = Path(source["image"])
        assert np.array_equal(image, load_image(path, TINY_SIZE, TINY_SIZE))
        assert set(np.array(data.record.attributes)[labels]) == set(given[path].split(";"))


def test_folders_are_shuffled_counted_and_a_tenth_is_held_out(prep, photos, tmp_path):
    result = prep(photos)
    assert "3 of the 30 training images are held out" in result.err
    train, val = names_in(tmp_path, "train"), names_in(tmp_path, "val")
    assert sorted(train + val) == sorted(f"{seed}.png" for seed in range(30))
    order = DataFolder(tmp_path / "data").split("train").labels.argmax(axis=1)
    assert (np.diff(order) != 0).sum() > 8
    assert ["dry", str((order == 0).sum()), str(10 - (order == 0).sum())] in map(
        str.split, result.out.split("\n")
    )


def test_the_seed_decides_the_order(prep, photos, tmp_path):
    prep(photos, out="a"), prep(photos, out="b"), prep(photos, "--seed", 1, out="c")
    assert (
        names_in(tmp_path, "train", "a")
        == names_in(tmp_path, "train", "b")
        != names_in(tmp_path, "train", "c")
    )


@pytest.mark.parametrize("seed", range(5))
def test_holding_out_takes_whole_images_and_spares_rare_attributes(prep, photos, tmp_path, seed):
    shutil.copytree(photos / "wet", photos / "cold")
    for rare in range(15):
        noise_image(photos / f"rare {rare}/a.png", 100 + rare)
    prep(photos, "--seed", seed)
    data = DataFolder(tmp_path / "data")
    train, val = data.split("train"), data.split("val")
    assert train.labels.any(axis=0).all()
    assert train.labels.sum() + val.labels.sum() == 55  # no label is lost
    assert set(train.images.digests()).isdisjoint(val.images.digests())


def test_two_folders_give_two_training_rows_but_one_test_image(prep, photos, tmp_path):
    shutil.copy(photos / "dry/0.png", photos / "wet/copy.png")
    noise_image(tmp_path / "val/dry/v.png", 50)
    for name in ("dry", "wet"):
        noise_image(tmp_path / "test" / name / "t.png", 51)
    prep(photos, "--val", tmp_path / "val", "--test", tmp_path / "test")
    data = DataFolder(tmp_path / "data")
    assert data.split("train").labels.sum(axis=1).tolist() == [1] * 31
    assert data.split("test").labels.tolist() == [[True, False, True]]


def test_the_same_picture_leaves_training_whatever_its_name_or_format(prep, photos, tmp_path):
    shutil.copy(photos / "dry/0.png", photos / "wet/again.png")
    noise_image(tmp_path / "test/dry/t.bmp", 0)
    noise_image(tmp_path / "val/dry/v.tif", 1)
    Image.open(noise_image(tmp_path / "test/wet/t2.png", 60)).save(tmp_path / "val/dry/v2.bmp")
    result = prep(photos, "--val", tmp_path / "val", "--test", tmp_path / "test")
    assert sorted(names_in(tmp_path, "train")) == sorted(f"{seed}.png" for seed in range(2, 30))
    assert names_in(tmp_path, "val") == ["v.tif"]
    assert len(names_in(tmp_path, "test")) == 2
    assert "0.png leaves train" in result.err
    assert len(read_csv(tmp_path / "data/removed.csv")) == 4


def test_all_unreadable_files_are_listed_at_once_and_nothing_is_left(prep, photos, tmp_path):
    (photos / "dry/empty.jpg").touch()
    (photos / "wet/page.png").write_text("<html>")
    (tmp_path / "test.csv").write_text("image,labels\ngone.jpg,dry\nt.png,wet\n")
    noise_image(tmp_path / "t.png", 99)
    before = set(tmp_path.iterdir())
    message = prep(photos, "--test", tmp_path / "test.csv", status=1).err
    for part in ("3 images", "empty.jpg", "page.png", "gone.jpg: no such file", "test.csv, line 2"):
        assert part in message
    assert set(tmp_path.iterdir()) == before
    assert "page.png" in prep(photos, "--test", tmp_path / "test.csv", "--skip-unreadable").err
    assert len(names_in(tmp_path, "train") + names_in(tmp_path, "val")) == 30


def test_spellings_are_joined_and_oddities_are_named(prep, photos, tmp_path):
    (photos / "foggy").mkdir()
    for seed in (70, 71, 72):
        noise_image(tmp_path / f"{seed}.png", seed)
    (tmp_path / "test.csv").write_text("image,labels\n70.png,DRY\n71.png,icy\n72.png,\n")
    message = prep(photos, "--test", tmp_path / "test.csv").err
    data = DataFolder(tmp_path / "data")
    assert data.record.attributes == ["dry", "icy", "sunny", "wet"]
    assert data.split("test").labels.sum(axis=1).tolist() == [1, 1, 0]
    for part in ("Reading 'DRY' as 'dry'", "No training image has icy", "foggy holds no images"):
        assert part in message


def test_a_second_prep_changes_nothing_and_other_inputs_are_refused(prep, photos, tmp_path):
    prep(photos)
    manifest = (tmp_path / "data/data.json").read_text()
    assert "up to date" in prep(photos).err
    noise_image(photos / "dry/0.png", 500)
    assert "other images" in prep(photos, status=1).err
    assert (tmp_path / "data/data.json").read_text() == manifest


def test_a_strangers_folder_is_not_touched(prep, photos):
    assert "not a data folder" in prep(photos, out="photos", status=1).err
    assert len(list(photos.rglob("*.*"))) == 30


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda rows: np.roll(rows, 1, axis=0), "other labels"), (lambda rows: rows[:-1], "45 images and 44")],
)
def test_mispaired_stores_stop_a_run(data, train_tiny, tmp_path, damage, message):
    shutil.copytree(data.path, tmp_path / "data")
    with h5py.File(tmp_path / "data/train/labels.h5", "w") as file:
        file["label"] = damage(data.split("train").labels.astype(np.float32))
    with pytest.raises(CarveError, match=f"not a pair: .*{message}"):
        train_tiny(tmp_path / "run", data=DataFolder(tmp_path / "data"))


def test_a_half_copied_store_is_named(data, tmp_path):
    shutil.copytree(data.path, tmp_path / "data")
    store = tmp_path / "data/train/images.lmdb/data.mdb"
    store.write_bytes(store.read_bytes()[:20_000])
    with pytest.raises(CarveError, match="cut short"):
        DataFolder(tmp_path / "data").split("train")

import subprocess
import sys
from pathlib import Path

import pytest
import ucmerced
from PIL import Image

from carving.data.folder import DataFolder
from carving.errors import CarveError
from carving.outputs import Output
from tests.support import ROOT, read_csv


def test_the_recipe_gives_the_stored_split(real_data):
    splits = ucmerced.split(ucmerced.read_ucmerced(real_data / "ucmerced"))
    for name, examples in splits.items():
        table = real_data / f"ucmerced/split/{name}.csv"
        stored = [((table.parent / row["image"]).resolve(), row["labels"]) for row in read_csv(table)]
        assert [(image.resolve(), ";".join(labels)) for image, labels in examples] == stored


def test_the_published_layout_with_its_tiffs_and_its_duplicate(real_data, tmp_path):
    (tmp_path / ucmerced.TABLE).symlink_to(real_data / "ucmerced" / ucmerced.TABLE)
    for photo in (real_data / "ucmerced/Images").glob("*/*.jpg"):
        path = tmp_path / "UCMerced_LandUse/Images" / photo.parent.name / f"{photo.stem}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(photo).reduce(8).save(path)
    command = [sys.executable, ROOT / "data_prep/ucmerced.py", tmp_path, "--out", tmp_path / "data"]
    done = subprocess.run([*command, "--net", "alexnet-mini"], capture_output=True, text=True, check=True)
    assert "airplane01.tif leaves train" in done.stderr
    record = DataFolder(tmp_path / "data").record
    assert (record.size, len(record.attributes)) == (76, 17)
    assert [split.rows for split in record.splits.values()] == [1349, 150, 600]


def test_a_folder_without_the_table(tmp_path):
    with pytest.raises(CarveError, match="has no LandUse_Multilabeled"):
        ucmerced.read_ucmerced(tmp_path)


def test_the_folds_and_the_truth_leave_the_test_images_out(real_data, tmp_path):
    complete = ucmerced.read_ucmerced(real_data / "ucmerced")
    stored = real_data / "ucmerced/split"
    hidden = {
        (stored / row["image"]).resolve(): row["labels"]
        for name in ("train", "val")
        for row in read_csv(stored / f"{name}_all_labels.csv")
    }
    ucmerced.write_truth(complete, Output(tmp_path / "truth.csv", "truth"))
    assert {Path(row["image"]): row["labels"] for row in read_csv(tmp_path / "truth.csv")} == hidden
    folds = [ucmerced.fold(complete, number) for number in range(ucmerced.FOLDS)]
    assert {image: ";".join(labels) for fold in folds for image, labels in fold["test"]} == hidden
    for fold in folds:
        assert sorted(image for split in fold.values() for image in split.images) == sorted(hidden)
        assert {len(labels) for _, labels in [*fold["train"], *fold["val"]]} == {1}

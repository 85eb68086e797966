import subprocess
import sys

import nsad
import pytest

from carving.data.folder import DataFolder
from carving.errors import CarveError
from tests.support import ROOT, noise_image

NAMES = ["beaches-dark", "beaches-sunset", "skyscapes-dark"]


def test_the_script_prints_its_counts_beside_the_papers(tmp_path):
    for number in range(12):
        noise_image(
            tmp_path / ("train" if number < 9 else "val") / NAMES[number % 3] / f"{number}.png", number
        )
    for number in (20, 21, 22):
        noise_image(tmp_path / f"test/{number}.png", number)
    (tmp_path / "test.csv").write_text(
        f"image,{','.join(NAMES)}\ntest/20.png,1,0,1\ntest/21.png,0,1,0\ntest/22.png,1,1,0\n"
    )
    command = [sys.executable, ROOT / "data_prep/nsad.py", tmp_path, "--out", tmp_path / "data"]
    done = subprocess.run([*command, "--net", "alexnet-mini"], capture_output=True, text=True, check=True)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert {"pairs 3 22", "train rows 9 46008", "test rows with several labels 2 1 or more"} <= set(lines)
    assert "in: pairs; train rows; val rows; test rows; fewest training rows of a pair.\n" in done.stderr
    assert DataFolder(tmp_path / "data").split("test").labels.yes.sum(axis=0).tolist() == [2, 2, 1]


def test_what_is_missing_is_named(tmp_path):
    (tmp_path / "train").mkdir()
    with pytest.raises(CarveError, match="has no val"):
        nsad.read_nsad(tmp_path)

"""`add` reads with the options that prep was given, and takes no photo for another."""

import numpy as np
import pytest

from carving import api
from carving.data.folder import DataFolder
from carving.errors import CarveError
from carving.files import write_text
from tests.data.libraries import give
from tests.data.test_pictures import frame
from tests.support import noise_image


def photos(folder, numbers):
    for number in numbers:
        noise_image(folder / f"{number}.png", number)
    return [folder / f"{number}.png" for number in numbers]


def new_rows(data, count):
    folder = DataFolder(data)
    rows = [[int(path.stem) for path in folder.sources("train")].index(12 + n) for n in range(count)]
    return folder.split("train").labels.cells[rows].tolist()


@pytest.mark.parametrize(
    ("header", "cells", "options", "new", "expected"),
    [
        ("labels", ["p", "q"], {"separator": "space"}, ["p q"], [[1, 1]]),
        ("labels", ["x", "y"], {"empty": "none"}, ["x", ""], [[1, 0], [-1, -1]]),
        ("x,y,mine", ["1,0,1", "0,1,0"], {"unknown": "blank", "ignore": "mine"}, ["1,0,1"], [[1, -1]]),
        ("labels", ["p", "q", "p|q"], {}, ["q|p"], [[1, 1]]),
        ("labels", ["0", "1"], {"labels": "names.txt"}, ["1"], [[0, 1]]),
    ],
)
def test_a_table(tmp_path, monkeypatch, header, cells, options, new, expected):
    monkeypatch.chdir(tmp_path)
    photos(tmp_path / "all", range(14))
    write_text(tmp_path / "names.txt", "x\ny\n")
    write_text(
        tmp_path / "a.csv",
        f"image,{header}\n" + "".join(f"{n}.png,{cells[n % len(cells)]}\n" for n in range(12)),
    )
    write_text(
        tmp_path / "b.csv", f"image,{header}\n" + "".join(f"{n}.png,{one}\n" for n, one in enumerate(new, 12))
    )
    api.prep("a.csv", "data", size=8, root="all", **options)
    assert api.add("data", "b.csv").attributes == []
    assert new_rows(tmp_path / "data", len(new)) == expected

    noise_image(tmp_path / "12.png", 99)
    with pytest.raises(CarveError, match=r"line 2: both .* --root"):
        api.add("data", "b.csv")


def test_thousands_of_rare_keywords_and_an_unreadable_file_need_no_option_next_time(tmp_path):
    for number, photo in enumerate([*photos(tmp_path / "old", range(12)), *photos(tmp_path / "new", [12])]):
        give(photo, "xy"[number % 2], *(f"rare {number} {n}" for n in range(250)))
    (tmp_path / "old/bad.jpg").write_text("no photo")
    with pytest.raises(CarveError, match="--skip-unreadable"):
        api.prep(tmp_path / "old", tmp_path / "data", size=8, keywords=True)
    data = api.prep(tmp_path / "old", tmp_path / "data", size=8, keywords=True, skip_unreadable=True)
    assert "bad.jpg" in (data / "unreadable.csv").read_text()
    assert api.add(data, [tmp_path / "old", tmp_path / "new"]).attributes == []
    assert new_rows(data, 1) == [[1, 0]]


def test_new_frames_of_a_fixed_camera_under_old_names_are_new_photos(tmp_path):
    rng = np.random.default_rng(0)
    for day, count in (("first", 12), ("second", 6)):
        for number in range(count):
            (tmp_path / day / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            frame(rng).save(tmp_path / day / "ab"[number % 2] / f"{number}.png")
    data = api.prep(tmp_path / "first", tmp_path / "data", size=64)
    (tmp_path / "first").rename(tmp_path / "archive")
    added = api.add(data, tmp_path / "second")
    assert (added.images, added.changed) == (6, 0)

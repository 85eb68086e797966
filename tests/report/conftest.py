import csv
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest

from carving import api
from carving.cli import main
from carving.data.folder import DataFolder
from carving.data.synthetic import write_scenes
from carving.training.options import TrainOptions
from carving.training.plan import plan_for, train
from carving.training.run import Run
from tests.quick_figures import REAL_STYLE
from tests.support import TINY_NET, TINY_SIZE, read_csv

AWKWARD_NAMES = {
    "clouds": "</script><script>document.title='x'</script>",
    "house": '"><img src=x onerror=alert(1)>',
    "lake": r"$\nonsense{$",
    "mountains": "_hidden",
    "night": "夜 \U0001f319",
    "snow": "{{ 7 * 7 }} &amp <!--",
    "sun": "__proto__",
}


@dataclass
class Study:
    run: Run
    data: DataFolder
    truth: Path
    labels: dict[str, set[str]]  # every label, by file name


@pytest.fixture(scope="session")
def study(tmp_path_factory, caffe):
    """A carved run with names that look like markup, and with every label of its training images."""
    folder = tmp_path_factory.mktemp("study")
    labels = {}
    for number, row in enumerate(read_csv(write_scenes(folder, {"test": 80})["test"])):
        name = f"<b>{number}&.png"
        (folder / row["image"]).rename(folder / name)
        labels[name] = [AWKWARD_NAMES.get(label, label) for label in row["labels"].split(";")]
    every = [(name, ";".join(found)) for name, found in labels.items()]
    one = [(name, found[number % len(found)]) for number, (name, found) in enumerate(labels.items())]
    for name, rows in {"train": one[:45], "truth": every[:45], "val": one[45:57], "test": every[57:]}.items():
        with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows([("image", "labels"), *rows])
    words = ["prep", folder / "train.csv", "--val", folder / "val.csv", "--test", folder / "test.csv"]
    assert main([*map(str, words), "--out", str(folder / "data"), "--size", str(TINY_SIZE)]) == 0
    data = DataFolder(folder / "data")
    run = train(plan_for(data, folder / "<i>run", TrainOptions(net=str(TINY_NET))), caffe)
    return Study(run, data, folder / "truth.csv", {name: set(found) for name, found in labels.items()})


@pytest.fixture(scope="session")
def run_report(study, caffe, tmp_path_factory):
    with patch("carving.report.drawing.STYLE", REAL_STYLE):
        return api.report(
            study.run.path, tmp_path_factory.mktemp("report"), truth=study.truth, engine="caffe"
        )


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a copy of a page, away from its figures. It must ask for nothing and report no error."""
    tab, faults = browser.new_page(), []
    alone = tmp_path / "alone.html"
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda request: request.url == alone.as_uri() or faults.append(request.url[:200]))

    def open_page(path):
        tab.goto(shutil.copy(path, alone).as_uri())
        return tab

    yield open_page
    tab.close()
    assert not faults


def assert_fits_a_phone(tab):
    """No cell or figure needs sideways scrolling."""
    tab.set_viewport_size({"width": 390, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    outside = "all => all.filter(one => one.getBoundingClientRect().right > 390).map(one => one.outerHTML)"
    assert tab.locator("td, th, .drawing img, .card, code").evaluate_all(outside) == []

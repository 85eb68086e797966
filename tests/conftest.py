import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from carving import api
from carving.cli import main
from carving.data.folder import DataFolder
from carving.data.synthetic import write_scenes
from carving.engines.caffe.engine import CaffeEngine
from carving.training.options import TrainOptions
from carving.training.plan import plan_for, train
from tests.file_server import FileServer
from tests.quick_figures import quick_figures  # noqa: F401
from tests.support import ROOT, TINY_NET, TINY_SIZE

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the tests import onnxruntime themselves

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session", autouse=True)
def feature_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CARVING_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """Other people's data sets and models, which the project does not ship."""
    path = Path(os.environ.get("CARVING_TEST_DATA", ROOT / "../shared/data")).resolve()
    if not path.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"no real data at {path}: set CARVING_TEST_DATA"
        )
    return path


@pytest.fixture(scope="session")
def caffe():
    with CaffeEngine() as engine:
        yield engine


@pytest.fixture(scope="session")
def torch_engine():
    from carving.engines.torch.engine import TorchEngine

    return TorchEngine("cpu", "float32")


@pytest.fixture(params=["caffe", "torch"])
def engine_name(request):
    return request.param


@pytest.fixture
def engine(request, engine_name):
    return request.getfixturevalue({"caffe": "caffe", "torch": "torch_engine"}[engine_name])


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Tables of synthetic images. No count is a multiple of one of the tiny net's batch sizes."""
    return write_scenes(tmp_path_factory.mktemp("scenes"), {"train": 45, "val": 12, "test": 23})


@pytest.fixture(scope="session")
def data(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("prepared") / "data"
    words = ["prep", scenes["train"], "--val", scenes["val"], "--test", scenes["test"]]
    assert main([*map(str, words), "--out", str(out), "--size", str(TINY_SIZE)]) == 0
    return DataFolder(out)


@pytest.fixture
def train_tiny(data, caffe):
    def run(out, net=TINY_NET, data=data, engine=caffe, **options):
        return train(plan_for(data, out, TrainOptions(net=str(net), **options)), engine)

    return run


@pytest.fixture(scope="session")
def carved(data, caffe, tmp_path_factory):
    """A finished run of four stages and two rounds. Tests must not change it."""
    return train(
        plan_for(data, tmp_path_factory.mktemp("carved") / "run", TrainOptions(net=str(TINY_NET))), caffe
    )


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def carve(capsys):
    """Runs a command, which must end with the given status."""

    def run(*words, status=0):
        capsys.readouterr()
        outcome = Outcome(main([str(word) for word in words]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def server():
    with FileServer() as files:
        yield files


@pytest.fixture(scope="session")
def tiny_best(tmp_path_factory):
    """The name of a net like `best`."""
    from tests.tiny_siglip import write_tiny_siglip

    return f"siglip:{write_tiny_siglip(tmp_path_factory.mktemp('siglip'))}"


@dataclass
class Landscapes:
    tables: dict
    truth: Path
    data: Path
    run: Path


@pytest.fixture(scope="session")
def landscapes(tiny_best, tmp_path_factory):
    """A run of `tiny_best`. Tests must not change it."""
    folder = tmp_path_factory.mktemp("landscapes")
    tables = write_scenes(folder, {"train": 200, "val": 40, "test": 80})
    data = api.prep(tables["train"], folder / "data", val=tables["val"], test=tables["test"], size=168)
    return Landscapes(tables, folder / "truth.csv", data, api.train(data, folder / "run", net=tiny_best))


@pytest.fixture
def own_landscapes(landscapes, tmp_path):
    data, run = (shutil.copytree(path, tmp_path / path.name) for path in (landscapes.data, landscapes.run))
    return replace(landscapes, data=data, run=run)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH: install it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="session")
def plain_head(tmp_path_factory):
    """A run on descriptors, beside its data and tables. Tests must not change it."""
    folder = tmp_path_factory.mktemp("answers")
    tables = write_scenes(folder, {"train": 300, "val": 40, "test": 40})
    data = api.prep(tables["train"], folder / "data", val=tables["val"], test=tables["test"], size=48)
    return api.train(data, folder / "run", net="low-level-normalised")

import pytest

from carving.cli import main
from tests.annotate.collection import train_words, write_collection


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def collection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collection") / 'l\'été "2014"'
    write_collection(folder)
    return folder


@pytest.fixture(scope="session")
def annotator(collection, tmp_path_factory):
    """Tests must not change it."""
    folder = tmp_path_factory.mktemp("annotator")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CARVING_CACHE", str(folder / "cache"))
        assert main(list(map(str, train_words(collection, folder / "tagger")))) == 0
    return folder / "tagger"

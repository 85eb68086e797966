import io
import tarfile

import numpy as np
import pytest

from carving.data.download import download, unpack
from carving.errors import CarveError

CONTENT = np.random.default_rng(0).bytes(300_000)


@pytest.fixture
def fetch(server, tmp_path):
    server.files["file"] = CONTENT

    def run():
        download(f"{server.url}/file", tmp_path / "file")
        return (tmp_path / "file").read_bytes()

    return run


def test_a_dropped_connection_is_picked_up(server, fetch):
    server.drop_after = [1000, 150_000]
    assert fetch() == CONTENT
    assert server.starts == [0, 1000, 151_000]
    fetch()
    assert len(server.starts) == 3


def test_a_failed_download_goes_on_next_time(server, fetch, tmp_path):
    server.drop_after = [70_000, 0]
    with pytest.raises(CarveError, match="Run the same command"):
        fetch()
    assert not (tmp_path / "file").exists()
    assert fetch() == CONTENT
    assert server.starts[-1] == 70_000


def test_a_server_without_ranges(server, fetch):
    server.honours_ranges, server.drop_after = False, [1000]
    assert fetch() == CONTENT


def test_a_stop_just_before_the_rename(fetch, tmp_path):
    (tmp_path / ".file.partial").write_bytes(CONTENT)
    assert fetch() == CONTENT


def test_a_missing_file(server, tmp_path):
    with pytest.raises(CarveError, match="Not Found"):
        download(f"{server.url}/none", tmp_path / "file")


@pytest.mark.parametrize(("member", "keep"), [("set/a", 100_000), ("../outside", None), ("other/a", None)])
def test_a_bad_archive_leaves_nothing(tmp_path, member, keep):
    archive = tmp_path / "a.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        info = tarfile.TarInfo(member)
        info.size = len(CONTENT)
        tar.addfile(info, io.BytesIO(CONTENT))
    archive.write_bytes(archive.read_bytes()[:keep])
    with pytest.raises(CarveError, match="cannot be unpacked"):
        unpack(archive, tmp_path / "set")
    assert list(tmp_path.iterdir()) == [archive]

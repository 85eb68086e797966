import gc
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from carving.backbones import cache
from carving.backbones.base import Backbone, JoinedBackbone
from carving.backbones.cache import FeatureCache, Shelf, cached_features
from carving.backbones.features import file_parts, pixel_features
from carving.data import cache_holds, cache_store, known_files
from carving.data.cache_store import Store
from carving.data.known_files import KnownFiles, Loader
from carving.errors import CarveError

IMAGES = np.random.default_rng(0).integers(0, 256, (300, 3, 2, 2), np.uint8)
ROW = 50_000  # bytes, in the tests of the limit


class RawPixels(Backbone):
    """It notes what it computes, and may read `ahead` of what it gives, as a cluster does."""

    name, size, grid = "raw", 2, 1

    def __init__(self, identity="raw-1", stored="<f4", scale=1.0, batch=4, ahead=0):
        self.identity, self.stored, self.blocks = identity, np.dtype(stored), [12]
        self.scale, self.batch, self.ahead, self.computed, self.streams = scale, batch, ahead, [], 0

    def feature_batches(self, images):
        images, held = iter(images), []
        self.streams += 1
        while held := held + list(islice(images, self.batch + self.ahead - len(held))):
            batch, held = held[: self.batch], held[self.batch :]
            self.computed += [image.tobytes() for image in batch]
            yield (np.stack(batch).reshape(len(batch), -1) * np.float32(self.scale)).astype(self.stored)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE", str(path := tmp_path / "it's a caché?"))
    monkeypatch.setattr(cache, "BLOCK_BYTES", 32 * 12 * 4)
    return path


def fetch(rows, backbone=None, fail_at=None):
    """Checks the features of these images, and returns the positions that had to be loaded."""
    loaded, rows = [], list(rows)

    def load(position):
        if position == fail_at:
            raise KeyboardInterrupt
        loaded.append(position)
        return IMAGES[rows[position]]

    features = cached_features(backbone or RawPixels(), [f"image {row}" for row in rows], load)
    expected = IMAGES[rows].reshape(-1, 12)
    assert len(features) == len(rows)
    assert max(map(len, features)) <= 32
    np.testing.assert_array_equal(np.concatenate(list(features)), expected)
    np.testing.assert_array_equal(features.take(slice(None, None, 3)).array(), expected[::3])
    return loaded


def test_each_image_is_computed_once_and_comes_back_in_any_order():
    assert fetch([3, 1, 3, 2]) == [0, 1, 3]
    assert fetch(range(30)) == [0, *range(4, 30)]
    unused = RawPixels()
    assert fetch(np.random.default_rng(1).integers(0, 30, 100).tolist(), unused) == []
    assert unused.streams == 0
    assert fetch([1, 2], RawPixels("raw-2")) == [0, 1]


@pytest.mark.parametrize("seed", range(8))
def test_towers_are_shared_and_joined_as_the_backbone_joins_them(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(cache, "MOST_PASSED_OVER", gap := int(rng.choice([10, 1000])))
    towers = [
        RawPixels(name, stored, scale, int(rng.integers(1, 20)), int(rng.integers(0, 40)))
        for name, stored, scale in (("a", "<f2", 0.37), ("b", "<f4", 1 / 3))
    ]
    joined, images = JoinedBackbone(towers[0], towers[1:]), IMAGES[rng.integers(0, 300, 280)]
    expected = np.concatenate(list(joined.feature_batches(images)))
    for tower in towers:
        tower.computed.clear()
        list(pixel_features(tower, images[rng.random(280) < rng.choice([0, 0.5, 0.95])]))
        tower.streams = 0
    np.testing.assert_array_equal(np.concatenate(list(pixel_features(joined, images))), expected)
    for tower in towers:
        assert sorted(tower.computed) == sorted({image.tobytes() for image in images})
        assert tower.streams <= 1 or gap == 10


def test_images_do_not_pile_up_behind_a_tower_that_needs_few(monkeypatch):
    monkeypatch.setattr(cache, "MOST_PASSED_OVER", 16)
    few, every, waiting = RawPixels("a"), RawPixels("b"), []
    list(pixel_features(few, IMAGES[1:]))
    images = (waiting.append(row - len(every.computed)) or image for row, image in enumerate(IMAGES))
    list(pixel_features(JoinedBackbone(few, [every]), images))
    assert max(waiting) < 40


def test_an_interruption_keeps_whole_batches():
    with pytest.raises(KeyboardInterrupt):
        fetch(range(50), fail_at=21)
    assert fetch(range(50)) == list(range(16, 50))


def test_two_commands_at_once_both_keep_their_work():
    first, second = FeatureCache(RawPixels()), FeatureCache(RawPixels())
    for command, rows in ((first, range(20)), (second, range(10, 30))):
        command.add((f"image {row}", IMAGES[row]) for row in rows)
    assert fetch(range(30)) == []


def test_a_cache_that_is_deleted_meanwhile_is_begun_again(folder):
    command = FeatureCache(RawPixels())
    command.add([("image 0", IMAGES[0])])
    shutil.rmtree(folder)
    command.add([("image 1", IMAGES[1])])
    np.testing.assert_array_equal(command.rows(["image 0", "image 1"]), IMAGES[:2].reshape(2, 12))
    assert fetch([0, 1]) == [0]


def test_a_damaged_row_is_computed_again(folder, caplog):
    fetch(range(24))
    file, row = folder / cache_store.FILE, IMAGES[9].astype("<f4").tobytes()
    file.write_bytes(file.read_bytes().replace(row, row[::-1]))
    assert (fetch(range(24)), fetch(range(24))) == ([9], [])
    assert "is damaged" in caplog.text


@pytest.mark.parametrize("seed", [*range(8), 15, 61])
def test_no_damage_gives_wrong_features_or_lasts(folder, seed):
    fetch(range(300))
    rng, file = np.random.default_rng(seed), folder / cache_store.FILE
    content = bytearray(file.read_bytes())
    start, length = int(rng.integers(len(content))) * (seed > 3), int(rng.choice([64, 4096, 40_000]))
    content[start : start + length] = (b"", bytes(length), rng.bytes(length), rng.bytes(length))[seed % 4]
    file.write_bytes(content)
    with suppress(CarveError):  # harm to the index can show only after a write; the error says to run again
        fetch(range(300))
    fetch(range(300))
    assert fetch(range(300)) == []


def test_a_full_disk_is_explained_and_loses_nothing():
    fetch(range(8))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(CarveError, match="Make room"):
            Store().write({str(row): bytes(10**6) for row in range(30)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert fetch(range(8)) == []


def test_a_cache_that_cannot_be_written_is_still_read(folder, monkeypatch, caplog):
    fetch(range(8))
    connect = sqlite3.connect

    def read_only(path, *options, **named):  # permissions do not bind root
        return connect(path and f"{path.as_uri()}?mode=ro", *options, uri=True, **named)

    monkeypatch.setattr(sqlite3, "connect", read_only)
    assert fetch(range(12)) == fetch(range(12)) == [8, 9, 10, 11]
    assert caplog.text.count("New features are not kept") == 1


def test_bad_features_and_bad_limits_are_explained(monkeypatch):
    with pytest.raises(CarveError, match="NaN"):
        FeatureCache(Shelf("texts", "texts", 2)).store(["a"], np.full((1, 2), np.nan))
    for text, size in (("1.5 GB", 15 * 10**8), ("500m", 5 * 10**8), ("0", 0), ("", 10**10)):
        monkeypatch.setenv("CARVING_CACHE_SIZE", text)
        assert cache_store.size_limit() == size
    monkeypatch.setenv("CARVING_CACHE_SIZE", "20")
    with pytest.raises(CarveError, match="with its unit"):
        Store()


def put(name, count):
    store = Store()
    store.write({f"{name}{row}": bytes(ROW) for row in range(count)})
    return store


def kept(folder, name):
    with closing(sqlite3.connect(folder / cache_store.FILE)) as database:
        return database.execute("SELECT count(*) FROM entries WHERE key LIKE ?", (f"{name}%",)).fetchone()[0]


def test_the_old_layout_goes_first_and_then_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE_SIZE", "2MB")
    (old := folder / f"features/net-{'e' * 24}").mkdir(parents=True)
    (old / f"{'1' * 20}-a1-b2.h5").write_bytes(bytes(10 * ROW))
    (mine := folder / "features/mine.h5").touch()
    put("a", 10), put("b", 10)
    assert old.exists()
    put("c", 10)
    assert (old.exists(), [kept(folder, name) for name in "abc"]) == (False, [10, 10, 10])
    assert len(list(Store().read([f"a{row}" for row in range(10)]))) == 10
    put("d", 10)
    assert mine.exists()
    assert [kept(folder, name) for name in "acd"] == [10, 10, 10]
    assert 0 < kept(folder, "b") < 10
    assert (folder / cache_store.FILE).stat().st_size <= 2 * 10**6


def test_rows_in_use_stay_whatever_the_limit(folder, monkeypatch, caplog):
    put("a", 10), put("b", 10)
    monkeypatch.setenv("CARVING_CACHE_SIZE", "0")
    running = Store()
    assert len(list(running.read([f"a{row}" for row in range(10)]))) == 10
    assert fetch(range(100)) == list(range(100))
    assert (kept(folder, "a"), kept(folder, "b")) == (10, 0)
    assert "CARVING_CACHE_SIZE" in caplog.text
    del running
    gc.collect()
    Store().trim()
    assert (folder / cache_store.FILE).stat().st_size < 3 * ROW


WRITER = """
import sys
from carving.data.cache_store import Store
store = Store()
with store.job():
    for row in range(20):
        store.write({f"{sys.argv[1]}{row}": bytes(50_000)})
    print(flush=True)
    sys.stdin.readline()
"""


def test_processes_keep_their_rows_until_they_end_or_are_killed(folder, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE_SIZE", "0.5MB")
    words, pipes = [sys.executable, "-c", WRITER], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([*words, "a"], **pipes) as killed,
        subprocess.Popen([*words, "b"], **pipes) as other,
    ):
        killed.stdout.readline(), other.stdout.readline()
        put("c", 1)
        assert (kept(folder, "a"), kept(folder, "b")) == (20, 20)
        killed.kill(), killed.wait()
        other.communicate(b"\n")
    assert (folder / cache_store.FILE).stat().st_size <= 500_000
    assert not list((folder / cache_holds.RUNNING).iterdir())


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Files of one size, and a list of those that get decoded."""
    files, decoded, load = [tmp_path / f"{row}.bmp" for row in range(300)], [], known_files.load_image
    for file, image in zip(files, IMAGES, strict=True):
        save(file, image)
    monkeypatch.setattr(
        known_files, "load_image", lambda file, *size: decoded.append(file) or load(file, *size)
    )
    monkeypatch.setattr(known_files, "COARSE_TICK", known_files.FINE_TICK)
    time.sleep(known_files.FINE_TICK / 1e9)
    return files, decoded


def save(file, image):
    Image.fromarray(image[::-1].transpose(1, 2, 0)).save(file)


def of_files(files, tower=None, side=2):
    parts = list(file_parts(tower or RawPixels(), files, Loader(side, side), ""))
    return [row for part in parts for row in part.read], np.concatenate(
        [part.features.array() for part in parts]
    )


def test_only_changed_files_are_decoded_again(photos):
    (files, decoded), tower, expected = photos, RawPixels(), IMAGES.reshape(-1, 12).copy()
    np.testing.assert_array_equal(of_files(files, tower)[1], expected)
    assert (len(decoded), tower.streams) == (300, 1)
    decoded.clear()
    was = files[200].stat()
    save(files[200], IMAGES[0])
    os.utime(files[200], ns=(was.st_atime_ns, was.st_mtime_ns))
    files[7].write_bytes(b"no image")
    files[299].unlink()
    expected[200] = expected[0]
    read, found = of_files(files, tower)
    assert read == [*range(7), *range(8, 299)]
    np.testing.assert_array_equal(found, expected[read])
    assert (set(decoded), tower.streams) == ({files[7], files[200], files[299]}, 1)
    assert KnownFiles(Loader(2, 2, keeps_aspect=True)).digests(files[:1]) == [None]


def test_a_change_within_one_tick_or_during_the_reading_is_not_missed(photos, monkeypatch):
    (files, _), known = photos, KnownFiles("test")
    list(known.learn(lambda file: ("before", save(file, IMAGES[9])), files[:1]))
    list(known.learn(lambda _: ("settled", None), files[1:2]))
    monkeypatch.setattr(time, "time_ns", lambda: files[2].stat().st_ctime_ns + 10**6)
    list(known.learn(lambda _: ("too fresh", None), files[2:3]))
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)
    assert known.digests(files[:3]) == [None, "settled", None]


def test_a_finished_job_holds_nothing(photos, folder):
    files = [*photos[0][:9], folder / "missing.png"]
    errors = [part.errors for part in file_parts(RawPixels(), files, Loader(2, 2), "")]
    assert (list(errors[0]), list((folder / cache_holds.RUNNING).iterdir())) == ([9], [])


def test_a_stopped_batch_goes_on_where_it_was(photos):
    (files, decoded), tower = photos, RawPixels()
    with closing(file_parts(tower, files, Loader(2, 2), "")) as parts:
        assert next(parts).read == list(range(128))
    assert len(tower.computed) < 200
    done = files[: len(tower.computed)]
    decoded.clear()
    np.testing.assert_array_equal(of_files(files, tower)[1], IMAGES.reshape(-1, 12))
    assert (len(tower.computed), set(done) & set(decoded)) == (300, set())

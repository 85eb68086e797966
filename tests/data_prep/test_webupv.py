import gzip
import json

import numpy as np
import pytest
import webupv
from sklearn.metrics import f1_score

from carving.errors import CarveError
from tests.annotate.collection import BACKBONE, write_collection


def fields(path):
    return [line.split() for line in path.read_text().splitlines()]


def test_from_the_download_to_submissions(tmp_path, carve, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE", str(tmp_path / "cache"))
    clef, out = tmp_path / "clef 2014/webupv", tmp_path / "annotator"
    write_collection(clef)
    scofeat = gzip.decompress((clef / "train_textual.scofeat.gz").read_bytes()).decode().splitlines()
    (clef / "train_textual.scofeat.gz").write_bytes(gzip.compress("\n".join(scofeat[:30]).encode()))
    (clef / "train2_textual.scofeat").write_text("\n".join(scofeat[30:]))
    webupv.main(list(map(str, [clef.parent, "--out", out, *BACKBONE])))
    record = json.loads((out / "annotator.json").read_text())
    assert record["images"] + record["dropped"] == 60
    assert record["concepts"][0]["name"] == "deep-sea"  # new in the test set
    assert record["rules"]["run2"]["thresholds"][0] == record["rules"]["run1"]["thresholds"][0]

    lists, truth, images = clef / "test_conceptlists.txt", clef / "test_groundtruth.txt", clef / "images"
    measures = json.loads(
        carve("annotate", "eval", out, truth, "--lists", lists, "--images", images, "--json").out
    )
    assert measures["samples"] == 30
    for rule in record["rules"]:
        f = []
        lines = zip(fields(out / f"submission-{rule}.txt"), fields(lists), fields(truth), strict=True)
        for (image_id, *pairs), (listed_id, *listed), (_, *true) in lines:
            assert image_id == listed_id
            assert all(0 <= float(score) <= 1 for score in pairs[::2])
            f.append(
                f1_score([name in true for name in listed], list(map(int, pairs[1::2])), zero_division=0)
            )
        assert measures["rules"][rule]["mf_samples"] == pytest.approx(np.mean(f))
        assert np.mean(f) > measures["rules"]["frequency"]["mf_samples"]
    carve(
        "annotate", "submit", out, lists, "--images", images, "--rule", "run2", "--out", tmp_path / "run2.txt"
    )
    assert fields(tmp_path / "run2.txt") == fields(out / "submission-run2.txt")


def test_an_incomplete_download_is_explained(tmp_path):
    words = [str(tmp_path), "--out", str(tmp_path / "out")]
    with pytest.raises(CarveError, match="no folder named images"):
        webupv.main(words)
    (tmp_path / "images").mkdir()
    with pytest.raises(CarveError, match=r"no file \*dev\*_groundtruth.txt"):
        webupv.main(words)

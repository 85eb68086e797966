"""What a photo library's keywords must show before they are tags, and what a deleted one teaches."""

import numpy as np
import pytest

from carving import api
from carving.data.folder import DataFolder
from carving.labels import Labels
from carving.methods import Evidence
from carving.methods.learnt import KEYWORD_CHANCE, unearned
from carving.methods.leave_one_out import LeaveOneOut
from carving.training.options import TrainOptions
from carving.training.plan import plan_for
from carving.training.records import Checkpoint
from tests.data.libraries import give
from tests.support import noise_image, yeses


def library(seed, photos=480):
    """Six kinds of photo. A third of the first four kinds has its keyword."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(6, size=photos)
    features = (rng.normal(size=(6, 40))[kinds] + rng.normal(size=(photos, 40))).astype(np.float32)
    return features, (kinds[:, None] == np.arange(4)) & (rng.random((photos, 1)) < 1 / 3), rng


def fails(features, yes, answered=None):
    held_out = LeaveOneOut([lambda rows: features[rows]], yeses(yes)).left_out(yes)
    return np.flatnonzero(unearned(held_out, None, yeses(yes), answered or yeses(yes))).tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("on_any_photo", [False, True])
def test_no_keyword_that_was_handed_out_at_random_earns_its_tags(seed, on_any_photo):
    features, yes, rng = library(seed)
    lots = (rng.random((len(yes), 4)) < [0.05, 0.2, 0.5, 0.9]) & (yes.any(axis=1) | on_any_photo)[:, None]
    assert fails(features, np.hstack([yes, lots])) == [4, 5, 6, 7]


@pytest.mark.parametrize(("yes", "no", "is_earned"), [(3, 0, False), (7, 0, True), (20, 20, False)])
def test_answers_earn_a_keyword_its_tags_only_if_nearly_all_are_yes(yes, no, is_earned):
    features, given, _ = library(0)
    stored = np.pad(given, ((0, 0), (0, 1)))
    cells = stored.astype(np.int8)
    cells[:yes, 4], cells[yes : yes + no, 4] = 1, -1
    assert fails(features, stored, Labels(yeses(stored).names, cells)) == ([] if is_earned else [4])


def test_a_plan_is_cautious_with_keywords_and_makes_a_deletion_a_target_and_no_evidence(tmp_path):
    photos = [give(noise_image(tmp_path / f"in/{n}.png", n), "ab"[n % 2]) for n in range(60)]
    path = api.prep(tmp_path / "in", tmp_path / "data", keywords=True, size=8)
    row, photo = 0, DataFolder(path).sources("train")[0]
    was = photos.index(photo) % 2
    give(photo), api.add(path, tmp_path / "in")
    data = DataFolder(path)
    plan, given = plan_for(data, tmp_path / "run", TrainOptions(net="low-level")), data.split("train").labels
    features = np.random.default_rng(0).normal(size=(len(given), 8)).astype(np.float32)
    targets = plan.method.targets(Evidence(features, given), present=1)
    assert (given.no.any(), targets[row, was], targets[row, 1 - was] > 0) == (False, 0, True)

    scores = np.column_stack([given.yes[:, 0], features[:, 0]]).astype(np.float32)
    lax = Checkpoint(
        number=1, round=1, loss=0, val_rank=1, thresholds=[0.5, 0.9], seconds=0, engine="", scores="chances"
    )
    cautious = plan.with_caution(lax, "train", scores)
    assert (cautious.silent, cautious.thresholds) == ([1], [KEYWORD_CHANCE, 0.9])

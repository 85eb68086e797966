import numpy as np
import pytest

from carving.groups import NO_GROUPS
from carving.methods import Evidence
from carving.methods.cross_carving import FOR_FROZEN_FEATURES
from carving.methods.witnesses import NameOpinions
from tests.methods.test_cross_carving import weak_set
from tests.support import yeses


def silent(features, given, **more):
    evidence = Evidence(features, yeses(given), recipe=FOR_FROZEN_FEATURES, **more)
    return np.flatnonzero(evidence.unlearnt(evidence.chances.after.mean(axis=0))).tolist()


@pytest.mark.parametrize(("seed", "share"), [(0, 0.03), (1, 0.1), (2, 0.25), (3, 0.5)])
def test_a_label_given_at_random_and_one_never_given_are_not_learnt(seed, share):
    features, given, _ = weak_set(seed, 400, per_image=1.5)
    lots = np.random.default_rng(seed + 9).random((400, 1)) < share
    assert silent(features, np.hstack([given, lots, lots & False])) == [8, 9]


def test_labels_that_are_all_random_teach_nothing():
    features, given, _ = weak_set(0, 400)
    assert silent(features, np.roll(given, 1, axis=0)) == list(range(8))


def test_an_attribute_that_nearly_every_image_has_among_many_is_kept():
    features, _, truth = weak_set(0, 900, attributes=20, per_image=7)
    truth[:, 0] = True
    given = np.eye(20, dtype=bool)[(truth * np.random.default_rng(1).random(truth.shape)).argmax(axis=1)]
    assert 0 not in silent(features, given)


def test_a_persons_yeses_end_the_silence():
    features, given, _ = weak_set(0, 300)
    stored, answered = (np.hstack([given, (np.arange(300) < count)[:, None]]) for count in (0, 3))
    evidence = Evidence(features, yeses(stored)).with_answers(yeses(answered), NO_GROUPS)
    assert not evidence.unlearnt(np.full(9, 0.3)).any()


@pytest.mark.parametrize(("names_tell", "fits", "kept"), [(1, 0.1, True), (1, 0.7, False), (0, 0.1, False)])
def test_without_an_image_a_name_counts_if_names_tell_and_it_fits_few_photos(names_tell, fits, kept):
    features, given, truth = weak_set(0, 300, per_image=1.5)
    rng = np.random.default_rng(1)
    named = np.hstack([truth if names_tell else rng.permutation(truth), rng.random((300, 1)) < fits])
    opinions = (2 * named[:, :, None] + rng.normal(size=(300, 9, 3))).astype(np.float32)
    names = NameOpinions(list(np.moveaxis(opinions, 2, 0)), np.where(named, 0.9, 0.1).astype(np.float32))
    assert silent(features, np.pad(given, ((0, 0), (0, 1))), names=names) == ([] if kept else [8])


def test_a_random_label_seldom_passes_in_a_small_set_with_weak_features():
    passed = 0
    for seed in range(20):
        features, given, _ = weak_set(seed, 140, per_image=1.8, noise=0.7)
        lots = np.random.default_rng(seed + 99).random((140, 1)) < 0.13
        passed += 8 not in silent(features, np.hstack([given & ~lots, lots]))
    assert passed <= 2

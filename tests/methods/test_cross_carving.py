from itertools import product
from math import comb

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score

from carving.groups import NO_GROUPS, Group, Groups
from carving.labels import Labels
from carving.methods import METHODS, Evidence, leave_one_out, witnesses
from carving.methods.cross_carving import FOR_FROZEN_FEATURES
from carving.methods.draws import Draws
from carving.methods.leave_one_out import LeaveOneOut
from tests.support import yeses


def weak_set(seed, rows=600, attributes=8, per_image=2.5, noise=0.3):
    """Features that show each true attribute, and one of those as the label."""
    rng = np.random.default_rng(seed)
    truth = rng.random((rows, attributes)) < (per_image - 1) / (attributes - 1)
    truth[np.arange(rows), rng.integers(0, attributes, rows)] = True
    given = np.eye(attributes, dtype=bool)[(truth * rng.random(truth.shape)).argmax(axis=1)]
    features = (truth + noise * rng.normal(size=truth.shape)) @ rng.normal(size=(attributes, 4 * attributes))
    return features.astype(np.float32), given, truth


def view_of(features):
    return lambda rows: features[rows]


@pytest.mark.parametrize("seed", range(3))
def test_the_predictor_equals_a_new_fit_without_each_row(seed, monkeypatch):
    monkeypatch.setattr(leave_one_out, "RIDGES", [0.5])
    features, given, _ = weak_set(seed, rows=40)
    unit = features - features.mean(axis=0)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    mean = given.mean(axis=0)
    expected = [  # between unit vectors, exp(2 (cos - 1)) is exp(-distance^2)
        KernelRidge(alpha=0.5, kernel="rbf", gamma=1)
        .fit(np.delete(unit, row, 0), np.delete(given, row, 0) - mean)
        .predict(unit[[row]])[0]
        for row in range(len(unit))
    ]
    np.testing.assert_allclose(
        LeaveOneOut([view_of(features)], yeses(given)).left_out(given), mean + expected, atol=1e-4
    )


@pytest.mark.parametrize("landmarks", [2048, 64])
def test_a_rows_own_label_has_no_say_in_its_prediction(landmarks, monkeypatch):
    monkeypatch.setattr(leave_one_out, "LANDMARKS", landmarks)
    features, given, _ = weak_set(0, rows=300)
    changed = given.copy()
    changed[[10, 200]] = np.roll(given[[10, 200]], 1, axis=1)
    one = LeaveOneOut([view_of(features)], yeses(given))
    moved = np.abs(one.left_out(given) - one.left_out(changed)).max(axis=1)
    assert moved[[10, 200]].max() < 0.2 * moved.max()


def test_rows_that_are_not_kept_in_memory_give_the_same(monkeypatch):
    monkeypatch.setattr(leave_one_out, "LANDMARKS", 64)
    features, given, _ = weak_set(0, rows=300)
    given[::3] = False
    kept = LeaveOneOut([view_of(features)], yeses(given)).left_out(given)
    monkeypatch.setattr(leave_one_out, "KEPT_DURING", 2)
    assert np.array_equal(LeaveOneOut([view_of(features)], yeses(given)).left_out(given), kept)


def test_a_second_opinion_counts_only_if_it_helps():
    features, given, truth = weak_set(0)
    noise = np.random.default_rng(1).normal(size=features.shape).astype(np.float32)
    alone = LeaveOneOut([view_of(features)], yeses(given)).left_out(given)
    np.testing.assert_allclose(
        LeaveOneOut([view_of(features), view_of(noise)], yeses(given)).left_out(given), alone, atol=1e-4
    )
    rescued = LeaveOneOut([view_of(noise), view_of(features)], yeses(given)).left_out(given)
    assert average_precision_score(truth, rescued) > 0.8


@pytest.mark.parametrize(("attributes", "per_image"), [(5, 1.2), (5, 2.5), (17, 3.3), (40, 1.2), (40, 3.5)])
def test_pseudo_labels_find_hidden_positives_and_are_not_squeezed(attributes, per_image):
    features, given, truth = weak_set(0, 1500, attributes, per_image, noise=0.15)
    evidence = Evidence(features, yeses(given))
    targets = METHODS["cross-carve"].targets(evidence)
    assert (targets[given] == np.float32(0.95)).all()
    assert 0 <= targets.min() <= targets.max() <= 0.95
    hidden = truth & ~given
    assert targets[hidden].mean() > max(0.1, 5 * targets[~truth].mean())
    assert targets.sum(axis=1).mean() / 0.95 == pytest.approx(per_image, rel=0.2)  # which it is never told
    scores = evidence.chances.after
    assert average_precision_score(truth[~given], scores[~given]) > 0.8


@pytest.mark.parametrize("features", [np.zeros((30, 4)), np.ones((30, 1)), np.eye(2), np.ones((1, 3))])
def test_features_that_say_nothing_give_valid_targets(features):
    given = np.eye(3, dtype=bool)[np.arange(len(features)) % 2]  # the third attribute has no row
    targets = METHODS["cross-carve"].targets(Evidence(features.astype(np.float32), yeses(given)))
    assert ((targets >= 0) & (targets <= 0.95)).all()


def naive_row(logits, cells, draws, groups, in_draw):
    """Goes through every set of attributes that the image may have. Returns its cost and its chances."""
    total, chances, some, everything = 0, np.zeros(len(cells)), 0, 0
    for true in map(np.array, product([False, True], repeat=len(cells))):
        counts = [true[columns].sum() for columns in groups.columns]
        if max(counts, default=0) > 1:
            continue
        weight = np.exp(logits[true].sum())
        everything, some = everything + weight, some + weight * (true & in_draw).any()
        lacks = any(
            not (count or group.optional or (cells[columns] == -1).all())
            for count, group, columns in zip(counts, groups.listed, groups.columns, strict=True)
        )
        if true[cells == 1].all() and not true[cells == -1].any() and not (lacks and (cells == 1).any()):
            weight /= comb(int((true & in_draw).sum()), draws)
            total, chances = total + weight, chances + weight * true
    selected = (some / everything) ** 0.95 if draws else 1
    return -np.log(total / everything / selected), chances / total


@pytest.mark.parametrize("seed", range(6))
def test_the_likelihood_equals_a_sum_over_all_that_an_image_may_show(seed):
    rng, names = np.random.default_rng(seed), list("abcdef")
    groups = Groups([Group("x", ["a", "c"]), Group("y", ["b", "e", "f"], optional=True)][: seed % 3], names)
    logits, cells = rng.normal(0, 2, (20, 6)), rng.choice(np.array([1, 0, 0, -1], np.int8), (20, 6))
    cells[(cells == 1) & ~groups.leading(cells)] = 0
    labels, in_draw = groups.settled(Labels(names, cells)), np.arange(6) != seed
    draws = rng.integers(0, (labels.yes & in_draw).sum(axis=1) + 1)

    def naive(logits):
        rows = zip(logits, labels.cells, draws, strict=True)
        costs, chances = zip(*(naive_row(*row, groups, in_draw) for row in rows), strict=True)
        return sum(costs), np.array(chances)

    cost, gradient, after = Draws(labels, draws, in_draw, groups)(logits)
    assert cost == pytest.approx(naive(logits)[0], rel=1e-5)
    np.testing.assert_allclose(after, naive(logits)[1], atol=1e-5)
    step = 1e-5 * rng.normal(size=logits.shape)
    assert (gradient * step).sum() == pytest.approx(
        (naive(logits + step)[0] - naive(logits - step)[0]) / 2, rel=1e-3
    )


@pytest.mark.parametrize("count", [1, 17, 60])
def test_one_of_k_certain_attributes_is_drawn_once_in_k_times(count):
    draws = Draws(yeses(np.eye(1, count)), np.ones(1, int), np.ones(count, bool), NO_GROUPS)
    assert np.exp(-draws(np.full((1, count), 20.0))[0]) == pytest.approx(1 / count, rel=0.02)


def test_what_is_borrowed_from_other_attributes_equals_a_new_fit_without_each_row():
    features, given, _ = weak_set(0, rows=30)
    taught, targets = np.arange(30) < 25, given.astype(np.float32)
    targets[~taught] = 0
    peer = Ridge(witnesses.BORROWING_RIDGE * 25, fit_intercept=False)
    others = (taught & (np.arange(30) != row) for row in range(30))
    expected = [peer.fit(features[rows], targets[rows]).predict(features)[n] for n, rows in enumerate(others)]
    np.testing.assert_allclose(witnesses._left_out_regression(features, targets, taught), expected, atol=1e-5)


def test_the_level_does_not_sink_where_images_have_many_attributes_and_features_say_little():
    rng = np.random.default_rng(0)
    truth = rng.random((600, 30)) < np.linspace(0.1, 0.9, 30)
    given = np.eye(30, dtype=bool)[(truth * rng.random(truth.shape)).argmax(axis=1)]
    features = (truth + rng.normal(size=truth.shape)).astype(np.float32)
    sums = Evidence(features, yeses(given), recipe=FOR_FROZEN_FEATURES).chances.after.sum(axis=1)
    assert sums.mean() == pytest.approx(15, rel=0.25)


def test_groups_share_one_chance_and_improve_the_others():
    rng, names = np.random.default_rng(0), list(map(str, range(12)))
    groups = Groups([Group(f"g{n}", names[n::4]) for n in range(4)], names)
    truth = np.eye(3, dtype=bool)[rng.integers(0, 3, (500, 4))].transpose(0, 2, 1).reshape(500, 12)
    given = Labels.of(names, np.eye(12, dtype=bool)[(truth * rng.random(truth.shape)).argmax(axis=1)])
    features = ((truth + 0.4 * rng.normal(size=truth.shape)) @ rng.normal(size=(12, 40))).astype(np.float32)
    plain, grouped = (
        Evidence(features, given, groups=one, recipe=FOR_FROZEN_FEATURES).chances.after
        for one in (NO_GROUPS, groups)
    )
    np.testing.assert_allclose(grouped @ groups.members, 1, atol=1e-4)
    assert np.square(grouped - truth).mean() < 0.9 * np.square(plain - truth).mean()


def test_unlabelled_rows_that_lie_apart_from_all_labels_get_none_until_answers_say_otherwise():
    features, given, truth = weak_set(0, 900, per_image=1.3)
    given[500:], features[700:] = False, features[700:] / 2 + np.random.default_rng(1).normal(size=32) * 2
    evidence = Evidence(features, yeses(given), recipe=FOR_FROZEN_FEATURES)
    said = evidence.chances.after > 0.5
    assert said[700:].any(axis=1).mean() < 0.1
    assert said[500:700][truth[500:700]].mean() > 0.6
    asked = (np.arange(900) >= 860)[:, None]
    answered = evidence.with_answers(yeses(given | (truth & asked), ~truth & asked), NO_GROUPS)
    assert (answered.chances.after > 0.5)[700:860][truth[700:860]].mean() > 0.3


def test_rows_that_nobody_labelled_get_chances_and_teach_nothing():
    features, given, truth = weak_set(0, 900)
    given[600:] = False
    everything, labelled = (LeaveOneOut([view_of(features)], yeses(given[:rows])) for rows in (900, 600))
    np.testing.assert_allclose(everything.left_out(given)[:600], labelled.left_out(given[:600]), atol=1e-5)
    assert average_precision_score(truth[600:], Evidence(features, yeses(given)).chances.after[600:]) > 0.9


def test_answers_improve_the_chances_of_the_other_labels():
    features, given, truth = weak_set(0, noise=0.5)
    asked = np.random.default_rng(1).random(truth.shape) < 0.3
    answered, rest = yeses(given | (truth & asked), ~truth & asked), ~given & ~asked
    before, after = (
        Evidence(features, one, stored=yeses(given)).chances.after for one in (yeses(given), answered)
    )
    assert np.array_equal(after[asked], truth[asked])
    assert np.square(after - truth)[rest].mean() < np.square(before - truth)[rest].mean()

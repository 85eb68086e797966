import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import average_precision_score

from carving.methods import METHODS, Evidence, teacher
from carving.methods.cross_carving import likelihoods
from carving.methods.teacher import Teacher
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
def test_the_teacher_equals_a_new_fit_without_each_row(seed, monkeypatch):
    monkeypatch.setattr(teacher, "RIDGES", [0.5])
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
        Teacher([view_of(features)], given).left_out(given), mean + expected, atol=1e-4
    )


@pytest.mark.parametrize("landmarks", [2048, 64])
def test_a_rows_own_label_has_no_say_in_its_prediction(landmarks, monkeypatch):
    monkeypatch.setattr(teacher, "LANDMARKS", landmarks)
    features, given, _ = weak_set(0, rows=300)
    changed = given.copy()
    changed[[10, 200]] = np.roll(given[[10, 200]], 1, axis=1)
    one = Teacher([view_of(features)], given)
    moved = np.abs(one.left_out(given) - one.left_out(changed)).max(axis=1)
    assert moved[[10, 200]].max() < 0.2 * moved.max()


def test_a_second_opinion_counts_only_if_it_helps():
    features, given, truth = weak_set(0)
    noise = np.random.default_rng(1).normal(size=features.shape).astype(np.float32)
    alone = Teacher([view_of(features)], given).left_out(given)
    np.testing.assert_allclose(
        Teacher([view_of(features), view_of(noise)], given).left_out(given), alone, atol=1e-4
    )
    rescued = Teacher([view_of(noise), view_of(features)], given).left_out(given)
    assert average_precision_score(truth, rescued) > 0.8


@pytest.mark.parametrize(("attributes", "per_image"), [(5, 1.2), (5, 2.5), (17, 3.3), (40, 1.2), (40, 3.5)])
def test_pseudo_labels_find_hidden_positives_and_are_not_squeezed(attributes, per_image):
    features, given, truth = weak_set(0, 1500, attributes, per_image, noise=0.15)
    evidence = Evidence(features, yeses(given))
    targets = METHODS["cross-carve"].relabel(evidence)
    assert (targets[given] == np.float32(0.95)).all()
    assert 0 <= targets.min() <= targets.max() <= 0.95
    hidden = truth & ~given
    assert targets[hidden].mean() > max(0.1, 5 * targets[~truth].mean())
    scores = likelihoods(evidence.teacher(), yeses(given))
    assert average_precision_score(truth[~given], scores[~given]) > 0.8


@pytest.mark.parametrize("features", [np.zeros((30, 4)), np.ones((30, 1)), np.eye(2), np.ones((1, 3))])
def test_features_that_say_nothing_give_valid_targets(features):
    given = np.eye(3, dtype=bool)[np.arange(len(features)) % 2]  # the third attribute has no row
    targets = METHODS["cross-carve"].relabel(Evidence(features.astype(np.float32), yeses(given)))
    assert ((targets >= 0) & (targets <= 0.95)).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_rule_equals_a_naive_loop_over_its_formulas(seed):
    features, given, truth = weak_set(seed, rows=30, attributes=5)
    looked = np.random.default_rng(seed).random(truth.shape) < 0.2 * (seed % 2)
    labels = yeses(given | (truth & looked), ~truth & looked)
    evidence, rows, columns = Evidence(features, labels), range(30), range(5)
    left_out, y = evidence.teacher().left_out(labels.yes), [np.flatnonzero(row) for row in labels.yes]
    q = [[max(left_out[r, m], 0.02 / 5) for m in columns] for r in rows]

    def together(a, b):
        return sum(q[r][two] / len(y[r]) for one, two in ((a, b), (b, a)) for r in rows if one in y[r])

    e = np.zeros((30, 5))
    for r in rows:
        for m in columns:
            c = np.mean([together(a, m) / sum(together(a, b) for b in columns) for a in y[r]])
            e[r, m] = q[r][m] ** 0.8 * c**0.2 / max(q[r]) ** 0.5
    e /= np.mean([e[r, m] for r in rows for m in y[r]])

    def curve(x):
        return 1 / (1 + np.exp(-5 * (x - 0.7)))

    expected = 0.95 * (curve(e) - curve(0)) / (1 - curve(0))
    expected[labels.yes], expected[labels.no] = 0.95, 0
    np.testing.assert_allclose(METHODS["cross-carve"].relabel(evidence), expected, atol=1e-5)

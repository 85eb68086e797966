from itertools import permutations

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, precision_recall_fscore_support

from carving.annotate import calibration
from carving.annotate.measures import map_samples, measure
from carving.annotate.rules import GRID, Scaling, normalisation_on, tune_rules
from tests.support import complete, yeses


def everything_judged(present):
    return complete(present)


@pytest.mark.filterwarnings("ignore:No positive class")
def test_measures_are_scikit_learns_on_each_lines_own_list():
    rng = np.random.default_rng(0)
    scores, judged = rng.random((40, 9)), rng.random((40, 9)) < 0.7
    judged[:, 0], judged[:, 8] = True, False
    present, said = judged & (rng.random((40, 9)) < 0.3), rng.random((40, 9)) < 0.3
    assert not present.any(axis=1).all()

    def mean_rates(present, said, judged):
        rows = zip(present, said, judged, strict=True)
        options = {"average": "binary", "zero_division": 0}
        return np.mean([precision_recall_fscore_support(p[j], s[j], **options)[:3] for p, s, j in rows], 0)

    found = measure(scores, said, yeses(present, judged))
    assert (found.precision, found.recall, found.mf_samples) == pytest.approx(
        mean_rates(present, said, judged)
    )
    assert found.mf_concepts == pytest.approx(mean_rates(present.T[:8], said.T[:8], judged.T[:8])[2])
    lines = zip(present, scores, judged, strict=True)
    assert found.map_samples == pytest.approx(
        np.mean([average_precision_score(p[j], s[j]) for p, s, j in lines])
    )


def test_a_tie_counts_as_the_mean_over_its_orders():
    scores, present = np.array([3, 2, 2, 2, 1, 1.0]), np.array([0, 1, 0, 1, 1, 0], bool)
    nudges = [
        [0, *first, *second] for first in permutations([0, 0.1, 0.2]) for second in permutations([0, 0.1])
    ]
    expected = np.mean([average_precision_score(present, scores + nudge) for nudge in nudges])
    assert map_samples(scores[None], everything_judged(present[None])) == pytest.approx(expected)


def test_the_three_normalisations():
    chances = np.array([[0.1, 0.2, 0.5], [0.4, 0.1, 0.25]])
    logits = np.log(chances / (1 - chances))
    expected = {
        "none": chances,
        "sample": [[0, 0.25, 1], [1, 0, 0.5]],
        "concept": [[0.25, 1, 1], [1, 0.5, 0.5]],
    }
    for kind, scores in expected.items():
        np.testing.assert_allclose(normalisation_on(logits, kind)(logits), scores, atol=1e-6)
    never = np.full((2, 3), -np.inf)
    assert not Scaling("sample")(never).any()
    assert not normalisation_on(never, "concept")(never).any()


@pytest.fixture
def development():
    """Texts mention the concepts at different rates. 3 and 5 are new, and no text mentions 4 or 5."""
    rng = np.random.default_rng(0)
    true_logits = 2.5 * rng.standard_normal((300, 6)) + [0, 0, -1, 0, 3, 0]
    present = rng.random((300, 6)) < expit(true_logits)
    judged = np.tile([True, True, True, False, True, False], (300, 1))
    return true_logits - [0.5, 2, 4, 2, np.inf, np.inf], yeses(present & judged, judged)


def test_the_papers_runs_against_a_plain_search(development):
    logits, truth = development
    rules = tune_rules(logits, truth)
    known = truth.known[0]
    scores, present = rules["run1"].scaling(logits)[:, known], truth.yes[:, known]

    def quality(said):
        hits, sizes = said & present, said.astype(int) + present
        return sum(np.mean(2 * hits.sum(axis) / np.maximum(sizes.sum(axis), 1)) for axis in (0, 1))

    (shared,) = set(rules["run1"].thresholds)
    assert quality(scores >= shared) == pytest.approx(max(quality(scores >= step) for step in GRID))
    own = np.array(rules["run2"].thresholds)
    assert own[~known].tolist() == [shared, shared]
    for column, threshold in enumerate(own[known]):
        f = f1_score(np.tile(present[:, [column]], len(GRID)), scores[:, [column]] >= GRID, average=None)
        assert f1_score(present[:, column], scores[:, column] >= threshold) == pytest.approx(f.max())


def test_calibration_undoes_each_concepts_silence(development):
    logits, truth = development
    rule = tune_rules(logits, truth)["calibrated"]
    scores, offsets = rule.scaling(logits), rule.scaling.offsets
    assert offsets[:3] == pytest.approx([0.5, 2, 4], abs=0.7)
    assert min(offsets[:3]) < offsets[3] < max(offsets[:3])
    assert scores[:, 4] == pytest.approx(truth.yes[:, 4].mean())
    assert rule.decide(scores)[:, 4].all()
    assert not rule.decide(scores)[:, 5].any()


def test_without_priors_calibration_is_platt_scaling(development, monkeypatch):
    logits, truth = development
    monkeypatch.setattr(calibration, "OWN_SPREAD", np.array([100.0, 100.0]))
    slopes, offsets = calibration.fit_lines(logits, truth)
    for column in range(3):
        platt = LogisticRegression(C=1e6, tol=1e-8).fit(logits[:, [column]], truth.yes[:, column])
        assert (slopes[column], offsets[column]) == pytest.approx(
            (platt.coef_[0, 0], platt.intercept_[0]), abs=0.02
        )

import json
import shutil

import numpy as np
import pytest
import scipy.stats

from carving.compare.results import Trial, read_comparison, summarise
from carving.compare.rows import Design
from carving.compare.runner import compare
from carving.data.stores import read_labels
from carving.errors import CarveError
from carving.files import write_csv
from carving.folders import locked
from carving.training.monitor import Monitor
from carving.training.options import TrainOptions
from carving.training.run import Run
from tests.support import TINY_NET, final_weights, read_csv


@pytest.fixture(scope="module")
def truth(scenes):
    return scenes["train"].with_name("truth.csv")


@pytest.fixture(scope="module")
def compared(data, truth, tmp_path_factory):
    """The paper's table with a sweep, and the number of solver steps that it took."""
    out, steps = tmp_path_factory.mktemp("compared") / "table", []
    plan = Design(
        seeds=2,
        training=TrainOptions(net=str(TINY_NET), truth=truth),
        sweeps=["gamma=0.3", "start=2,6", "layers=parts"],
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Monitor, "step_finished", lambda self, *_: steps.append(self._run.path))
        compare(data, out, plan, "caffe")
    return out, steps


def run_of(folder, row, seed=1):
    (found,) = (one for one in read_comparison(folder).rows if one.name == row)
    return Run.open(folder / found.trials[seed].run)


def test_the_papers_rows_and_files(compared):
    comparison = read_comparison(compared[0])
    assert [row.name for row in comparison.rows] == [
        *("frequencies", "low-level", "low-level-normalised", "softmax", "sigmoid", "control", "carve"),
        *("carve gamma=0.3", "carve start=2", "carve start=6", "carve layers=parts", "all-labels"),
    ]
    for row, line in zip(comparison.rows, read_csv(compared[0] / "results.csv"), strict=True):
        assert (line["method"], float(line["map"])) == (row.name, row.map.mean)
        assert (line["map_difference_low"] == "") == (row.name == "sigmoid")


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("sigmoid", {"method": "sigmoid"}),
        ("softmax", {"method": "softmax"}),
        ("carve", {}),
        ("carve gamma=0.3", {"gamma": 0.3}),
        ("carve start=2", {"carve_start": 2}),
        ("carve start=6", {"carve_start": 6}),
        ("carve layers=parts", {"carve_layers": ["parts"]}),
    ],
)
def test_each_run_equals_one_trained_alone(compared, train_tiny, tmp_path, row, options):
    alone, within = train_tiny(tmp_path / "run", seed=1, **options), run_of(compared[0], row)
    assert final_weights(within) == final_weights(alone)
    assert within.checkpoint().epoch == alone.checkpoint().epoch


def test_the_sweeps_change_the_run(compared):
    rows = [row.name for row in read_comparison(compared[0]).rows[1:]]
    assert len({final_weights(run_of(compared[0], row)) for row in rows}) == len(rows)


def test_a_warm_up_is_trained_once(compared):
    out, steps = compared
    assert sum(path.parent.name == "warm-ups" for path in steps) == 2 * 36  # seeds x the longest one
    assert steps.count(run_of(out, "carve").path) == steps.count(run_of(out, "sigmoid").path) == 24


def test_scores_are_those_of_eval(compared, carve):
    for row in read_comparison(compared[0]).rows[1:7]:
        scores = json.loads(carve("eval", compared[0] / row.trials[1].run, "--json").out)
        assert (scores["precision_at_k"], scores["map"]) == (row.trials[1].precision_at_k, row.trials[1].map)


def test_the_control_has_carvings_level_and_the_ceiling_the_truth(compared, data, truth):
    given = data.split("train").labels.yes
    carved, flat = (
        read_labels(run_of(compared[0], row).round_labels(1), "wanted") for row in ("carve", "control")
    )
    np.testing.assert_allclose(flat, np.where(given, 0.95, carved[~given].mean()), rtol=1e-5)
    listed = {truth.parent / row["image"]: row["labels"].split(";") for row in read_csv(truth)}
    expected = [[name in listed[path] for name in data.record.attributes] for path in data.sources("train")]
    assert np.array_equal(
        read_labels(run_of(compared[0], "all-labels").round_labels(0), "wanted") > 0.5, expected
    )
    assert all(run_of(compared[0], row).record.settings.truth is None for row in ("sigmoid", "carve"))


def test_a_moved_comparison_goes_on_with_more_seeds(compared, data, carve, tmp_path):
    out = shutil.copytree(compared[0], tmp_path / "it's moved")
    outcome = carve("compare", data.path, "--out", out, "--net", TINY_NET, "--methods", "Carve, frequencies")
    assert outcome.err.count("has already finished") == 4
    before, after = (read_comparison(folder).rows for folder in (compared[0], out))
    assert [row.trials[:2] for row in after] == [row.trials for row in before]
    assert [row.name for row in after if len(row.trials) == 3] == ["frequencies", "sigmoid", "carve"]
    assert outcome.out.splitlines()[7].split()[:2] == ["carve", "3"]


def test_mistakes_are_refused_before_any_training(data, carve, compared, tmp_path):
    start = ["compare", data.path, "--net", TINY_NET, "--out"]
    for words, message in (
        (["--methods", "carve,magic"], "'magic', which is unknown"),
        (["--methods", "carve,all-labels"], "--truth"),
        (["--methods", "finetune"], "--finetune-deploy"),
        (["--methods", "carve", "--sweep", "gamma=high"], "cannot be read"),
        (["--methods", "carve", "--sweep", "gamma=0.5,7"], "--gamma is 7"),
        (["--methods", "carve", "--sweep", "layers=conv9"], "'conv9' is no layer to carve"),
        (["--methods", "softmax", "--sweep", "gamma=0.5"], "Add carve"),
        (["--methods", "carve", "--sweep", "base_lr=fast"], "base_lr cannot be 'fast'"),
        (["--methods", "carve", "--solver", "base_lr=-1"], "a number, 0 or more"),
        (["--methods", "carve", "--sweep", "type=adam,eve"], "cannot be 'eve'. Give one of SGD"),
        (["--methods", "carve", "--sweep", "batch_size=4"], "one of the solver's fields"),
        (["--methods", "carve", "--baseline", "magic"], "no row of this table. Choose from: carve"),
        (["--nets", "alexnet-mini"], "List all the nets in --nets"),
        (["--methods", "wan", "--engine", "caffe"], "needs the torch engine"),
        (["--seeds", 0], "--seeds is 0"),
    ):
        assert message in carve(*start, tmp_path / "out", *words, status=1).err
        assert not (tmp_path / "out/runs").exists()
    assert "not a comparison" in carve(*start, tmp_path, status=1).err
    assert (
        "--gamma: was 0.7, now 0.5"
        in carve(*start, compared[0], "--methods", "carve", "--gamma", 0.5, status=1).err
    )
    with locked(compared[0]):
        assert "Another command" in carve(*start, compared[0], status=1).err


def test_an_incomplete_truth_is_refused(data, truth):
    rows = [(row["image"], row["labels"]) for row in read_csv(truth)]
    for changed, message in (
        (rows[1:], "lacks 1 training image .*0000.png"),
        ([(rows[0][0], "moon")], "line 2"),
    ):
        write_csv(truth.with_name("changed.csv"), [("image", "labels"), *changed])
        with pytest.raises(CarveError, match=message):
            data.truth(truth.with_name("changed.csv"))


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_the_interval_is_students_paired_one(seeds):
    ours, base = np.random.default_rng(seeds).random((2, seeds))
    trials = [
        [Trial(seed, None, [], value, 0, value) for seed, value in enumerate(values)]
        for values in (ours, base)
    ]
    summary = summarise("ours", *trials).map
    assert (summary.mean, summary.spread) == pytest.approx((ours.mean(), ours.std(ddof=1)))
    expected = scipy.stats.ttest_rel(ours, base).confidence_interval(0.95)
    assert (summary.difference.low, summary.difference.high) == pytest.approx(expected)


def test_seeds_that_change_nothing_still_give_an_interval_over_the_images(data, carve, tmp_path):
    words = ["--net", "low-level", "--methods", "an", "--seeds", 2, "--epochs", 10]
    carve("compare", data.path, "--out", tmp_path / "out", *words)
    gap = read_comparison(tmp_path / "out").rows[1].map.difference
    assert gap.low < gap.mean < gap.high


def test_a_head_is_fitted_once_and_counts_as_one_seed(data, carve, tmp_path):
    words = ["compare", data.path, "--out", tmp_path, "--net", "low-level", "--methods", "sigmoid"]
    assert "Run 1 of 1: sigmoid\n" in carve(*words, "--seeds", 2).err
    later = carve(*words, "--seed", 7)
    assert "has already finished" in later.err
    assert "+-" not in later.out
    assert [row["seeds"] for row in read_csv(tmp_path / "results.csv")] == ["1"]


def test_one_seed_has_no_spread(data, carve, tmp_path):
    words = ["--net", TINY_NET, "--methods", "frequencies", "--seeds", 1, "--json"]
    summary = json.loads(carve("compare", data.path, "--out", tmp_path / "out", *words).out)["rows"][1]["map"]
    assert summary["spread"] is None

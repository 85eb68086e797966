"""Folders that a release wrote must open in every later one."""

import json
import shutil

import pytest

from carving import api
from carving.compare.results import read_comparison
from carving.data.folder import DataFolder
from carving.data.library import keyword_paths
from carving.training.run import Run
from tests.data.libraries import give, labels_in
from tests.support import ROOT, TINY_NET, contents, noise_image, page_text


@pytest.fixture(params=["v1"])
def released(request, tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures" / request.param, tmp_path / "moved")


def test_the_data_opens_and_trains(released, train_tiny, tmp_path):
    data = DataFolder(released / "data")
    assert [len(list(data.split(name).images)) for name in ("train", "val", "test")] == [20, 4, 8]
    assert train_tiny(tmp_path / "new", data=data).finished


@pytest.mark.parametrize(("run", "scores"), [("run", "scores.json"), ("head", "head-scores.json")])
def test_a_run_gives_the_scores_that_it_gave(released, carve, engine_name, run, scores):
    then = json.loads((released / scores).read_text())
    now = json.loads(carve("eval", released / run, "--json", "--engine", engine_name).out)
    for key in ("images", "epoch", "precision_at_k", "map", "f1"):
        assert now[key] == pytest.approx(then[key])


@pytest.mark.parametrize("run", ["run", "head"])
def test_a_run_predicts_without_its_data(released, run, tmp_path):
    shutil.rmtree(released / "data")
    assert api.predict(released / run, noise_image(tmp_path / "a.png", 0)).decisions.shape == (1, 8)


def test_the_comparison_goes_on_and_its_report_replaces_an_old_one(released):
    before = read_comparison(released / "comparison")
    options = {"methods": ["carve", "frequencies"], "seeds": 2, "net": TINY_NET, "epochs": 6}
    after = api.compare(released / "data", released / "comparison", **options)
    assert [row.trials[0].map for row in after.rows] == pytest.approx([row.map.mean for row in before.rows])
    assert [row.trials[0].last.epoch for row in after.rows] == [6, 6, None]
    assert f"{100 * after.rows[1].map.mean:.1f}" in page_text(
        api.report(released / "comparison", released / "report")
    )


def test_the_run_goes_on(released, carve, engine_name):
    carve(
        "train",
        released / "data",
        "--out",
        released / "run",
        "--net",
        TINY_NET,
        "--epochs",
        10,
        "--engine",
        engine_name,
    )
    assert [stage.round for stage in Run.open(released / "run").record.stages] == [0, 0, 1, 2, 3]


@pytest.mark.parametrize("run", ["run", "best"])
def test_format_2_scores_as_it_did_and_learns_from_another_answer(run, carve, tmp_path):
    released = shutil.copytree(ROOT / "tests/fixtures/v2", tmp_path / "moved")
    then, now = json.loads((released / f"{run}-scores.json").read_text()), api.evaluate(released / run)
    assert (now.images, now.map) == (then["images"], pytest.approx(then["map"], abs=0.02))
    assert Run.open(released / run).find_data().split("train").labels.no.sum() == then["noes"]
    found = api.review_answers(released / run, [(api.review_questions(released / run, top=1)[0], True)])
    assert (found.yes, found.updated, found.estimates[-1].answers) == (1, run == "best", 4)


def test_an_old_comparison_keeps_the_rows_that_are_not_asked_for_even_without_their_runs(released, carve):
    before = read_comparison(released / "comparison")
    shutil.rmtree(released / "comparison/runs/carve")
    words = ["--out", released / "comparison", "--net", TINY_NET, "--epochs", 6, "--seeds", 1]
    said = carve("compare", released / "data", *words, "--methods", "softmax").out
    after = read_comparison(released / "comparison")
    assert [row.name for row in after.rows] == [*(row.name for row in before.rows), "softmax"]
    assert after.rows[1].trials == before.rows[1].trials
    assert "carve: compared on one seed, so the difference may be chance" in said


def test_a_comparison_of_format_2_keeps_its_rows_and_takes_another_baseline(tmp_path):
    released = shutil.copytree(ROOT / "tests/fixtures/v2", tmp_path / "moved")
    before = read_comparison(released / "comparison")
    options = {"methods": ["frequencies"], "baseline": "carve", "seeds": 2, "net": TINY_NET}
    sigmoid, carved, _ = api.compare(released / "data", released / "comparison", **options).rows
    assert [sigmoid.trials, carved.trials] == [row.trials for row in before.rows]
    assert sigmoid.last_map.difference.low == pytest.approx(-before.rows[1].last_map.difference.high)


@pytest.mark.parametrize(
    ("version", "run", "net"),
    [("v2", "added", TINY_NET), ("v3", "run", TINY_NET), ("v3", "head", "low-level")],
)
def test_updated_folders_score_as_they_did_keep_their_answers_and_take_more_photos(
    version, run, net, tmp_path
):
    released = shutil.copytree(ROOT / "tests/fixtures" / version, tmp_path / "moved")
    then, path, before = (
        json.loads((released / f"{run}-scores.json").read_text()),
        released / run,
        contents(released),
    )
    now, data = api.evaluate(path), Run.open(path).find_data()
    assert (now.map, now.pooled_f1) == pytest.approx((then["map"], then["pooled_f1"]), abs=1e-3)
    assert (data.attributes, data.split("train").labels.no.sum()) == (then["attributes"], 3)
    stages = Run.open(path).record.stages
    assert contents(released) == before
    assert Run.open(api.train(data.path, path, net=net)).record.stages == stages
    api.add(data.path, noise_image(tmp_path / "new/sun/a.png", 0).parents[1])
    assert len(api.pseudo_labels(api.train(data.path, path, net=net)).images) == 25


@pytest.mark.parametrize("name", ["head", "run"])
def test_a_run_of_format_1_goes_on_after_an_add(released, tmp_path, name):
    api.add(released / "data", noise_image(tmp_path / "new/sun/a.png", 0).parents[1])
    was = Run.open(released / name).record.settings
    options = {"net": was.backbone or TINY_NET, "method": was.method}
    run = Run.open(api.train(released / "data", released / name, **options))
    assert (run.training().rows, api.evaluate(run.path).images) == (21, 8)


def test_a_head_of_format_2_keeps_its_scores_under_other_thresholds_also_if_some_are_missing(tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/v2/best", tmp_path / "run")
    own = json.loads((run / "run.json").read_text())["stages"][-1]["thresholds"][
        :-1
    ]  # an attribute came later
    tuned = {"format_version": 2, "weights_checksum": 0, "thresholds": own, "from_val": own}
    photos = [noise_image(tmp_path / f"{seed}.png", seed) for seed in range(6)]
    before = api.predict(run, photos)
    (run / "thresholds.json").write_text(json.dumps(tuned))
    Run.open(run).save_thresholds(dict.fromkeys(before.attributes, 0.001))
    assert api.predict(run, photos).scores == pytest.approx(before.scores)


def test_a_read_only_data_folder_of_format_1_opens_unchanged(released, monkeypatch):
    def refuse(folder):
        raise PermissionError(folder)

    before = contents(released)
    monkeypatch.setattr("carving.data.migrations.locked", refuse)
    assert api.evaluate(released / "run").map == pytest.approx(
        json.loads((released / "scores.json").read_text())["map"]
    )
    assert contents(released) == before


def test_format_3_keeps_its_group_audit_and_promise_and_goes_on(tmp_path):
    released = shutil.copytree(ROOT / "tests/fixtures/v3-more", tmp_path / "moved")
    then, path = json.loads((released / "promised-scores.json").read_text()), released / "promised"
    run, now = Run.open(path), api.evaluate(path)
    assert (now.map, now.pooled_f1) == pytest.approx((then["map"], then["pooled_f1"]), abs=1e-3)
    assert run.decider(run.checkpoint()).thresholds == pytest.approx(then["thresholds"])
    assert api.audit(path).pooled.precision.value == pytest.approx(0.886, abs=1e-3)
    data = released / "grouped-data"
    api.add(data, noise_image(tmp_path / "new/red/a.png", 0).parents[1])
    run = Run.open(api.train(data, path, net="low-level-normalised"))
    assert [(group.name, len(group.values)) for group in run.record.groups] == [("colour", 3)]
    assert (run.checkpoint().number, api.audit(path).answers) == (2, then["audit_answers"])
    assert run.remarks()[0] == then["remarks"][0]


def test_a_keyword_folder_of_format_4_keeps_its_noes_and_its_choice(tmp_path):
    released = shutil.copytree(ROOT / "tests/fixtures/v4", tmp_path / "moved")
    data, before = released / "data", labels_in(released / "data")
    assert [before[stem] for stem in ("0", "1", "18", "19")] == [{"blue", "-red"}, {"green"}, {"-red"}, set()]
    added = api.add(data, released / "library")
    assert (added.images, added.changed, added.attributes, labels_in(data)) == (0, 0, [], before)
    assert keyword_paths(DataFolder(data)) == {name: ("Colours", name) for name in ("blue", "green", "red")}


def test_a_keyword_folder_of_format_3_drops_its_parent_and_person_and_goes_on(tmp_path):
    released = shutil.copytree(ROOT / "tests/fixtures/v3-more", tmp_path / "moved")
    data, library, run = (released / name for name in ("keyword-data", "library", "keyword-run"))
    assert api.predict(run, library).attributes == ["Anna", "blue", "Colours", "green", "red"]
    give(library / "0.png", "Colours|blue")
    added = api.add(data, library)
    assert (added.images, added.known, added.changed, added.removed) == (6, 18, 1, ["Anna", "Colours"])
    assert [labels_in(data)[stem] for stem in ("0", "1", "20")] == [{"blue", "-red"}, {"green"}, set()]
    assert keyword_paths(DataFolder(data))["red"] == ("Colours", "red")
    api.train(data, run, net="low-level-normalised")
    assert api.predict(run, library).attributes == ["blue", "green", "red"]

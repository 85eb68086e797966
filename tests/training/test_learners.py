"""What holds for a Caffe net and for a head alike."""

import json
import shutil
import subprocess
import sys
import typing
from dataclasses import fields

import numpy as np
import pytest
from sklearn.metrics import recall_score

from carving import api
from carving.data.folder import DataFolder
from carving.data.synthetic import write_scenes
from carving.data.tables.reading import Reading, ReadingArguments
from carving.engines import ScoringEngine
from carving.errors import CarveError
from carving.training.options import TrainArguments, TrainOptions
from carving.training.run import Run
from tests.support import ROOT, TINY_NET, edited_net, noise_image, page_text, rows_of, table


@pytest.fixture(params=["net", "head", "head with names"])
def trained(request, carved, plain_head, landscapes):
    return {"net": carved.path, "head": plain_head, "head with names": landscapes.run}[request.param]


def test_evidence_has_a_chance_for_each_label_and_keeps_the_given_ones(trained):
    run = Run.open(trained)
    data = run.find_data()
    with ScoringEngine() as engine:
        chances, given = run.learner(engine).evidence(data, 40).chances.after, data.split("train").labels[:40]
    assert (chances[given.yes] == 1).all()
    assert 0 <= chances[given.unknown].min() < chances[given.unknown].max() <= 1


def test_thresholds_change_tags_and_never_a_score(trained, tmp_path):
    photos = [
        *Run.open(trained).find_data().sources("test")[:12],
        *(noise_image(tmp_path / f"{n}.png", n) for n in range(4)),
    ]
    run, found = Run.open(shutil.copytree(trained, tmp_path / "run")), []
    for threshold in (0.01, 0.999):
        run.save_thresholds(dict.fromkeys(run.record.attributes, threshold))
        found.append(api.predict(run.path, photos))
    np.testing.assert_array_equal(found[0].scores, found[1].scores)
    assert found[0].decisions.sum() > found[1].decisions.sum()


def test_val_with_yeses_alone_gets_no_precision(trained, carve, tmp_path):
    data = Run.open(trained).find_data()
    yes, found = data.split("val").labels.yes, api.predict(trained, data.sources("val"))
    scores = json.loads(carve("eval", trained, "--split", "val", "--json").out)
    assert [scores[key] for key in ("precision_at_k", "map", "f1", "pooled_f1", "attribute_f1")] == [None] * 5
    assert scores["pooled_recall"] == pytest.approx(recall_score(yes, found.decisions, average="micro"))
    ranks = [(row >= row[column]).sum() for row, column in zip(found.scores, yes.argmax(axis=1), strict=True)]
    assert scores["mean_rank"] == pytest.approx(np.mean(ranks), abs=0.03)
    printed = carve("eval", trained, "--split", "val").out
    assert ("mAP   " in printed, "mean rank" in printed) == (False, True)


def test_val_with_all_its_labels_is_judged_in_full(scenes, tmp_path):
    names = sorted({name for _, name in rows_of(scenes["train"])})
    rows = [
        (image, *(int(name in said.split(";")) for name in names)) for image, said in rows_of(scenes["test"])
    ]
    val = table(tmp_path / "val.csv", rows, ("image", *names))
    data = api.prep(scenes["train"], tmp_path / "data", val=val, size=32, unknown="blank")
    as_test = api.prep(scenes["train"], tmp_path / "other", val=scenes["val"], test=val, size=32)
    run = api.train(data, tmp_path / "run", net="low-level")
    assert api.evaluate(run).map == pytest.approx(api.evaluate(run, data=as_test).map)


def test_a_comparison_on_yeses_alone_goes_by_ranks(data, carve, tmp_path):
    words = "--out", tmp_path / "table", "--net", TINY_NET, "--seeds", 1, "--split", "val", "--keep-snapshots"
    printed = carve("compare", data.path, *words, "--methods", "low-level,frequencies").out
    assert ("label rank" in printed, "mAP " in printed) == (True, False)
    rows = {row["name"]: row for row in json.loads((tmp_path / "table/comparison.json").read_text())["rows"]}
    assert (rows["low-level"]["map"], rows["frequencies"]["image_rank"]["mean"]) == (None, 0.5)
    scores = api.evaluate(tmp_path / "table/runs/low-level/seed-0", split="val")
    assert rows["low-level"]["label_rank"]["mean"] == scores.label_rank
    assert f"{100 * scores.image_rank:.1f}" in page_text(api.report(tmp_path / "table"))


@pytest.mark.parametrize("net", [TINY_NET, "low-level-normalised"])
def test_another_teacher_is_refused_and_one_that_has_learnt_more_is_followed(data, tmp_path, net):
    own, other = (shutil.copytree(data.path, tmp_path / name) for name in ("data", "other"))
    first = api.train(other, tmp_path / "first", net="low-level")
    second = api.train(other, tmp_path / "second", net="low-level", method="sigmoid")
    run = api.train(own, tmp_path / "run", net=net, teacher=first)
    with pytest.raises(CarveError, match="--teacher: this is another run"):
        api.train(own, run, net=net, teacher=second)
    before = Run.open(run).record.stages
    assert (
        Run.open(
            api.train(own, run, net=net, teacher=shutil.copytree(first, tmp_path / "copy"))
        ).record.stages
        == before
    )
    api.review_answers(first, [(one, True) for one in api.review_questions(first, top=5)])
    assert len(Run.open(api.train(own, run, net=net, teacher=first)).record.stages) == len(before) + 1


def test_train_sees_an_add_that_ends_while_its_engine_starts(data, tmp_path, monkeypatch):
    own = shutil.copytree(data.path, tmp_path / "data")
    monkeypatch.setattr(
        api.training, "announce_forecast", lambda *_: api.add(own, noise_image(tmp_path / "a.png", 0))
    )
    run = Run.open(api.train(own, tmp_path / "run", net=TINY_NET))
    assert run.record.data.splits == DataFolder(own).record.splits
    assert len(api.pseudo_labels(run.path).values) == 46


def test_a_head_on_descriptors_needs_neither_pytorch_nor_caffe_nor_fcntl(data, tmp_path):
    script = (
        "import sys; from carving import api, engines; engines.open_engine = None;"
        f"run = api.train({str(data.path)!r}, {str(tmp_path / 'run')!r}, net='low-level');"
        "api.review_questions(run); print(api.evaluate(run).images, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "23 False\n"
    assert not [path for path in ROOT.glob("carving/**/*.py") if "\nimport fcntl" in path.read_text()]


def test_a_net_folder_that_names_a_backbone_is_refused_if_it_has_more_than_a_head(data, tmp_path):
    (edited_net(tmp_path / "net") / "schedule.toml").write_text('backbone = "low-level"')
    with pytest.raises(CarveError, match="Use --net low-level"):
        api.train(data.path, tmp_path / "run", net=tmp_path / "net")


@pytest.mark.parametrize(
    ("arguments", "options"), [(TrainArguments, TrainOptions), (ReadingArguments, Reading)]
)
def test_the_typed_arguments_are_the_options(arguments, options):
    assert list(typing.get_type_hints(arguments)) == [one.name for one in fields(options)]


def test_runs_with_a_solvers_own_length_or_with_the_truth_go_on_after_an_add(data, scenes, tmp_path):
    own, net = shutil.copytree(data.path, tmp_path / "data"), edited_net(tmp_path / "net")
    (net / "solver.prototxt").write_text((net / "solver.prototxt").read_text() + "max_iter: 60")
    more = [(noise_image(tmp_path / f"{seed}.png", seed), "sun") for seed in range(20)]
    truth = table(tmp_path / "truth.csv", rows_of(scenes["train"].with_name("truth.csv")) + more)
    for rows in (45, 65):
        for name, options in {
            "a": {"net": net},
            "b": {"net": "low-level", "method": "all-labels", "truth": truth},
        }.items():
            run = Run.open(api.train(own, tmp_path / name, **options))
            assert (run.finished, run.training().rows) == (True, rows)
        api.add(own, table(tmp_path / "more.csv", more))


@pytest.mark.parametrize("net", [TINY_NET, "low-level"])
def test_thresholds_are_tuned_again_on_the_same_images_after_new_labels(data, scenes, tmp_path, net):
    own, labelled = (
        shutil.copytree(data.path, tmp_path / "data"),
        write_scenes(tmp_path / "full", {"test": 30}, seed=1),
    )
    run = api.train(own, tmp_path / "run", net=net)
    api.thresholds(run, labelled["test"])
    api.add(
        own,
        noise_image(tmp_path / "new/moon/a.png", 0).parents[1],
        none=noise_image(tmp_path / "none/a.png", 1).parent,
    )
    before, away = Run.open(run).record.tuned, (tmp_path / "full").rename(tmp_path / "away")
    again = Run.open(api.train(own, run, net=net)).record.tuned
    api.thresholds(run, away / "test.csv")
    assert before != again == Run.open(run).record.tuned
    assert "moon" not in again  # which those images say nothing of

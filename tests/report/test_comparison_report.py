import shutil
from dataclasses import replace

import pytest

from carving import api
from carving.compare.notes import notes_on
from carving.compare.results import Comparison, Trial, read_comparison, summarise
from carving.files import to_json, write_text
from carving.folders import COMPARISON
from carving.report.comparison_page import comparison_page
from carving.report.scored_run import Inputs
from carving.training.run import Run
from tests.report.conftest import assert_fits_a_phone
from tests.support import TINY_NET

# row: for each seed its test score and its val rank. Test and val disagree, and sigmoid is the best on val.
ROWS = {
    "sigmoid": [(0.60, 1.1), (0.62, 1.1), (0.64, 1.1)],
    "carve": [(0.90, 3.0), (0.50, 2.5), (0.6101, 2.6)],
    "_carve $x^$ <b>": [(0.64, 2.4), (0.67, 2.0), (0.70, 2.2)],
    "frequencies": [(0.40, None)] * 3,
}


@pytest.fixture
def compare(study, tmp_path):
    """Writes a comparison whose runs are copies of one."""

    def copy_run(name, row, seed, rank):
        run = Run.open(shutil.copytree(study.run.path, tmp_path / name))
        stages = [replace(stage, val_rank=rank) for stage in run.record.stages]
        settings = replace(run.record.settings, seed=seed)
        run.record = replace(run.record, stages=stages, settings=settings)
        run.save()
        if row == "sigmoid":
            run.round_labels(1).unlink()
        return name

    def write(rows, seeds=3):
        names = study.data.record.attributes
        trials = {
            row: [
                Trial(
                    seed,
                    rank and copy_run(f"{number}/{seed}", row, seed, rank),
                    [None, *[value if seed else None] * (len(names) - 1)],
                    value,
                    value,
                    value / 2,
                )
                for seed, (value, rank) in enumerate(ROWS[row][:seeds])
            ]
            for number, row in enumerate(rows)
        }
        summaries = [summarise(row, trials[row], None if row == rows[0] else trials[rows[0]]) for row in rows]
        comparison = Comparison(COMPARISON.version, "tiny", names, "test", 23, "".join(rows[:1]), summaries)
        write_text(tmp_path / COMPARISON.manifest, to_json(comparison))
        return tmp_path

    return write


def test_a_comparison_shows_its_intervals_and_the_carving_run_that_val_prefers(compare, visit, caffe, study):
    path = api.report(compare(list(ROWS)), truth=study.truth, engine="caffe")
    tab = visit(path)
    rows = [row.locator("th, td").all_text_contents()[:3] for row in tab.locator("#results tbody tr").all()]
    assert [[cell.strip().replace("\N{MINUS SIGN}", "-") for cell in row] for row in rows] == [
        ["sigmoid", "62.0 ± 2.0", "baseline"],
        ["carve", "67.0 ± 20.7", "+5.0 [-49.9, +59.9]"],
        ["_carve $x^$ <b>", "67.0 ± 3.0", "▲ +5.0 [+2.5, +7.5]"],
        ["frequencies", "40.0", "▼ -22.0 [-27.0, -17.0]"],
    ]
    text = tab.locator("main").inner_text()
    assert "Better than sigmoid: _carve $x^$ <b>. Not told apart from sigmoid: carve. Worse" in text
    assert "By mAP, carve wins, but not clearly. It is not shown to beat the runner-up, _carve" in text
    for verdict in notes_on(read_comparison(path.parents[1])).verdicts:  # what `carve compare` prints
        assert verdict in text
    assert "The paper's baseline: a label that nobody gave" in tab.locator("section").first.inner_text()
    assert_fits_a_phone(tab)
    assert "show _carve $x^$ <b> with seed 1" in text
    attributes = tab.locator("table").nth(1).locator("tbody tr")
    assert attributes.nth(0).locator("td").all_text_contents() == ["\N{EN DASH}"] * 4
    assert attributes.nth(1).locator("td").all_text_contents() == ["63.0", "55.5", "68.5", "40.0"]
    figures = {file.stem for file in path.parent.glob("figures/*.pdf")}
    assert {
        "results",
        "differences",
        "curves",
        "attribute-precision",
        "filters",
        "hidden-positives",
    } <= figures


def test_one_seed_and_a_deleted_run_still_give_the_table(compare, carve):
    folder = compare(["sigmoid", "frequencies"], seeds=1)
    shutil.rmtree(folder / "0")
    outcome = carve("report", folder)
    assert outcome.out == f"{folder / 'report/index.html'}\n"
    assert "frequencies: compared on one seed" in outcome.err
    assert "1 run no longer in the folder" in outcome.err
    html = (folder / "report/index.html").read_text()
    assert "\N{MINUS SIGN}20.0" in html
    assert "Worse than" not in html
    assert "real difference." not in html
    assert "figures/differences" not in html  # it would have no interval to show


def test_a_comparison_on_val_without_carving_shows_the_baseline_on_val(carve, data, caffe, tmp_path):
    options = ["--net", TINY_NET, "--methods", "control", "--seeds", 1, "--split", "val"]
    carve("compare", data.path, "--out", tmp_path, *options)
    page = comparison_page(tmp_path, Inputs(caffe, None, None))
    sections = {section.title: section.blocks for section in page.sections}
    assert "Of the sigmoid runs" in sections["One run"][0].text
    assert "Each val image" in sections["Predictions"][0].caption
    assert not sections["Pseudo-labels"]


def test_a_comparison_without_results_is_refused(compare, carve):
    assert "has no results yet" in carve("report", compare([]), status=1).err

import shutil
from pathlib import Path

from carving.report.annotator import annotator_page


def test_the_page_has_the_papers_figures_and_evals_scores(annotator, collection, carve, tmp_path):
    copy = shutil.copytree(annotator, tmp_path / "copy")
    assert "development scores" in annotator_page(copy).notices[0]
    printed = carve("annotate", "eval", copy, collection / "test.csv").out.splitlines()[1:-1]
    page = annotator_page(copy)
    assert page.notices == ["No text mentions unicorn, so nothing was learnt of that."]
    (results,) = page.sections[0].blocks
    shown = [[name.text, *(f"{cell.value:.3f}" for cell in cells)] for name, *cells in results.rows]
    assert shown == [line.split() for line in printed]
    assert (
        "sunrise/sunset" in Path(carve("report", copy, "--out", tmp_path / "report").out.strip()).read_text()
    )
    figures = {path.stem for path in (tmp_path / "report/figures").glob("*.pdf")}
    assert figures >= {"threshold-sweep", "precision-recall-run1", "precision-recall-run2"}

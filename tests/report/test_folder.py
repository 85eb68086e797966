import pytest

from carving.errors import CarveError
from carving.report.folder import replace_report
from tests.support import contents


def test_a_new_report_replaces_only_the_old_ones_files(tmp_path):
    replace_report(tmp_path, {"figures/old.pdf": b"old", "index.html": b"old"})
    (tmp_path / "figures/mine.pdf").write_bytes(b"mine")
    replace_report(tmp_path, {"index.html": b"new"})
    before = contents(tmp_path)
    assert (before["index.html"], before["figures/mine.pdf"]) == (b"new", b"mine")
    assert "figures/old.pdf" not in before
    with pytest.raises(CarveError, match=r"mine\.pdf was not made by a report"):
        replace_report(tmp_path, {"index.html": b"newer", "figures/mine.pdf": b"drawn"})
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("index.html", "my site"),
        ("report.json", '{"sales": 3}'),
        ("report.json", '{"format_version": 1, "files": ["../thesis.pdf"]}'),
    ],
)
def test_another_folder_is_left_as_it_is(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(CarveError, match=r"not a report folder|is damaged"):
            replace_report(out, {"index.html": b"page"})
    assert contents(tmp_path) == {name: text.encode()}

import pytest

from carving.errors import CarveError
from carving.files import read_text, replacing, write_csv
from carving.folders import locked
from tests.support import read_csv


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")

    def fail_halfway():
        with replacing(path) as partial:
            partial.write_text("ne")
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        fail_halfway()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["é", "forêt", "größe", "ñ", "森", "снег", "😀", "µ°", "Ø", "360°"])
@pytest.mark.parametrize("rows", [1, 500])
def test_utf_8_is_never_taken_for_another_encoding(tmp_path, name, rows):
    text = "image,labels\n" + "a.jpg,plain\n" * rows + f"b.jpg,{name}\n"
    (tmp_path / "t").write_text(text, encoding="utf-8")
    assert read_text(tmp_path / "t") == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_encodings_of_windows(tmp_path, encoding):
    (tmp_path / "t").write_text("image,labels\na.jpg,forêt\n", encoding=encoding)
    assert read_text(tmp_path / "t") == "image,labels\na.jpg,forêt\n"


def test_names_do_not_become_formulas(tmp_path):
    write_csv(tmp_path / "t.csv", [("a", "b", "c"), ("=1+1", -0.5, "plain")])
    assert read_csv(tmp_path / "t.csv") == [{"a": "'=1+1", "b": "-0.5", "c": "plain"}]


def test_a_locked_folder_refuses_a_second_holder(tmp_path):
    with locked(tmp_path), pytest.raises(CarveError, match="Another command"), locked(tmp_path):
        pass
    with locked(tmp_path):
        pass

import gzip
from pathlib import Path

import pytest

from carving.annotate.concepts import Concept, ConceptFinder, read_concepts
from carving.annotate.labels import label_by_text
from carving.annotate.samples import read_samples
from carving.annotate.texts import ImageText, read_texts
from carving.data.tables.text import MAX_LINE_LENGTH
from carving.errors import CarveError

NAMES = ["sunrise/sunset", "mobile-home", "bare soil", "cars", "doe", "can", "café", "bird of prey"]
CONCEPTS = [*map(Concept, NAMES), Concept("field", ("farmland", "crop land"))]


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Two SUNSETS, one car.", ["sunrise/sunset", "cars"]),
        ("sunrise", ["sunrise/sunset"]),
        ("homes that are mobile", ["mobile-home"]),
        ("mobilehomes", ["mobile-home"]),
        ("a home on soil", []),
        ("bare_soils", ["bare soil"]),
        ("a carpet, a scar, he cares", []),
        ("she does", []),  # a stop word with the stem of `doe`
        ("a tin can", ["can"]),
        ("CAFES", ["café"]),
        ("birds hunt prey", ["bird of prey"]),
        ("Farmlands", ["field"]),
        ("cropland", ["field"]),
    ],
)
def test_which_concepts_a_text_mentions(text, expected):
    assert [CONCEPTS[column].name for column in sorted(ConceptFinder(CONCEPTS).columns(text))] == expected


def test_an_images_texts_add_up_and_images_without_a_concept_are_dropped(caplog):
    rows = [("a", "a car"), ("b", "mobile"), ("a", "fields"), ("b", "home"), ("c", "sunset")]
    found = label_by_text([ImageText(Path(image), text) for image, text in rows], CONCEPTS)
    assert [(str(image), tuple(labels)) for image, labels in found.found] == [
        ("a", ("cars", "field")),
        ("c", ("sunrise/sunset",)),
    ]
    assert found.dropped == 1
    assert "No text mentions mobile-home, bare soil, doe" in caplog.text
    with pytest.raises(CarveError, match="mentions a concept"):
        label_by_text([ImageText(Path("a"), "nothing")], CONCEPTS)


@pytest.mark.parametrize(
    "content",
    [
        "field: farmland, crop land\nsea\n",
        '# mine\r\nConcept\r\n"field : farmland;crop land,",,\r\n\r\n sea\t'.encode("utf-16"),
    ],
)
def test_concept_lists(content, tmp_path):
    assert read_concepts(written(tmp_path / "c.txt", content)) == [CONCEPTS[-1], Concept("sea")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sea\nfield, farmland\n", "line 2: cannot read"),
        ("sea\n---\n", "line 2: cannot read"),
        ("sea\nsand\nSea\n", "line 3: 'Sea' is also on line 1"),
        ("sea\n", "names 1 concept"),
    ],
)
def test_bad_concept_lists(content, message, tmp_path):
    with pytest.raises(CarveError, match=message):
        read_concepts(written(tmp_path / "c.txt", content))


@pytest.mark.parametrize(
    "content",
    [
        'image,text\nx/a.jpg,"cars, sea"\n',
        "image,text\nx/a.jpg,cars, sea\n",
        'My photos\n\nCaption;File name;year\n"cars\nsea";x\\a.jpg;2014\n'.encode("utf-16"),
        "path\ttitle\talt text\nx/a.jpg\tcars\tsea\n",
    ],
)
def test_tables(content, tmp_path):
    (found,) = read_texts(written(tmp_path / "t.csv", content))
    assert (found.image, found.text.replace(",", "").split()) == (tmp_path / "x/a.jpg", ["cars", "sea"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "image,labels\na.jpg,sea\n", "no header"),
        ("t.csv", 'image,text\na.jpg,"sea\nb.jpg,sand\n', "line 2: a quoted cell runs"),
        ("t.csv", "image,text\n,sea\n", "line 2: the image is missing"),
        ("t.csv", "text,image\nsea, sand,a.jpg\n", "line 2: more cells"),
        ("t.scofeat", "ab 1 sea 5\ncd 2 sea 5\n", "line 2: the count '2' is followed by 2"),
        ("t.scofeat", "../ab 1 sea 5\n", "line 1: '../ab' is not an image's ID"),
        ("t.scofeat.gz", gzip.compress(b"ab 1 sea 5\n" * 99)[:-9], "truncated"),
        ("t.scofeat.gz", gzip.compress(b"a" * (MAX_LINE_LENGTH + 9)), "line 1 is over the limit"),
    ],
    ids=range(8),
)
def test_bad_texts(name, content, message, tmp_path):
    with pytest.raises(CarveError, match=message):
        list(read_texts(written(tmp_path / name, content), [tmp_path]))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_scofeat_whatever_its_name_says_about_packing(pack, tmp_path):
    content = "-Ab 2 sea 10 new\N{NO-BREAK SPACE}york 3\r\n\ncd 0\n".encode()
    (tmp_path / "more/-a").mkdir(parents=True)
    image = written(tmp_path / "more/-a/-Ab.jpg", "")
    found = list(read_texts(written(tmp_path / "t.scofeat.gz", pack(content)), [tmp_path, tmp_path / "more"]))
    assert found == [ImageText(image, "sea new\N{NO-BREAK SPACE}york"), ImageText(tmp_path / "cd/cd.jpg", "")]


def read_pair(folder, lists, truth):
    files = written(folder / "truth.txt", truth), written(folder / "lists.txt", lists)
    return read_samples(*files, [folder], ["sea", "sunrise/sunset", "sand"])


def test_a_line_is_a_sample(tmp_path):
    samples = read_pair(tmp_path, "ab sand\N{NO-BREAK SPACE}Sea\nab sunrise/sunset sand\n", "ab sea\nab\n")
    assert samples.images == [tmp_path / "ab/ab.jpg"] * 2
    assert samples.labels.known.tolist() == [[True, False, True], [False, True, True]]
    assert samples.labels.yes.tolist() == [[True, False, False], [False] * 3]


@pytest.mark.parametrize(
    ("lists", "truth", "message"),
    [
        ("ab sea\ncd sea\n", "ab sea\n", "has 1 lines"),
        ("ab sea\n", "cd sea\n", "line 1 has the ID cd"),
        ("ab sea\n", "ab sand\n", "line 1 has 'sand', which"),
        ("ab sea snow\n", "ab sea\n", "line 1: 'snow' is not among"),
        ("ab\n", "ab\n", "line 1 lists no concept"),
    ],
)
def test_bad_ground_truth(lists, truth, message, tmp_path):
    with pytest.raises(CarveError, match=message):
        read_pair(tmp_path, lists, truth)

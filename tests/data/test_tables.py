import pytest

from carving.data.tables import read_table
from carving.errors import CarveError
from carving.files import write_csv

EXPECTED = [("a b.jpg", ("wet",)), ("sub/c.jpg", ("dry", "wet"))]


def read(tmp_path, text, **options):
    (tmp_path / "t.csv").write_bytes(text.encode())
    examples = read_table(tmp_path / "t.csv", **options)
    return [(str(example.image.relative_to(tmp_path)), example.labels) for example in examples]


@pytest.mark.parametrize(
    "text",
    [
        "image,labels\na b.jpg,wet\nsub/c.jpg,dry;wet\n",
        "\ufeffImage , LABELS\r\n a b.jpg , wet \r\nsub\\c.jpg, dry ; wet;\r\n",
        "image,labels\ra b.jpg,wet\rsub/c.jpg,dry;wet",
        "My images, 2024\n\n,\nimage,labels\n\na b.jpg,wet\n,\nsub/c.jpg,dry;wet\n\n",
        'image;labels\na b.jpg;wet\nsub/c.jpg;"dry;wet"\n',
        "sep=;\nimage;labels\na b.jpg;wet\nsub/c.jpg;dry;wet\n",
        "image\tlabels\na b.jpg\twet\nsub/c.jpg\tdry;wet\n",
        "image,labels\na b.jpg,wet\nsub/c.jpg,dry,wet\n",
        ",label,notes,File name\n0,wet,nice,a b.jpg\n1,dry;wet,,sub/c.jpg\n",
        "id,image_id,path,labels\n1,7,a b.jpg,wet\n2,8,sub/c.jpg,dry;wet\n",
        "image,labels\na b.jpg,wet\nimage,labels\nsub/c.jpg,dry;wet\n",
        "image,dry,wet\na b.jpg,0,1\nsub/c.jpg,1,1\n",
        "image,dry,wet\na b.jpg,-1,1\nsub/c.jpg,+1,1.0\n",
        "image;dry;wet;;\na b.jpg;0,0;255;;\nsub/c.jpg;255;255;;\n",
        ",image,dry,wet\n0,a b.jpg,FALSE,TRUE\n1,sub/c.jpg,yes,x\n",
        "image,dry,wet\na b.jpg,,1\nsub/c.jpg,1,1\n",
    ],
)
def test_every_way_to_save_one_table(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


def test_a_caffe_list(tmp_path):
    text = "# made by a script\na b.jpg 1  \r\n\nsub\\c.jpg\t00\n"
    assert read(tmp_path, text) == [("a b.jpg", ("1",)), ("sub/c.jpg", ("0",))]
    assert read(tmp_path, text, names=["dry", "wet"], root=tmp_path / "r") == [
        ("r/a b.jpg", ("wet",)),
        ("r/sub/c.jpg", ("dry",)),
    ]
    with pytest.raises(CarveError, match="line 2: class 1 has no name"):
        read(tmp_path, text, names=["dry"])


def test_a_name_may_hold_a_comma(tmp_path):
    assert read(tmp_path, 'image,labels\na.jpg,"tench, Tinca"\n') == [("a.jpg", ("tench, Tinca",))]


def test_our_own_tables_read_back(tmp_path):
    write_csv(tmp_path / "t.csv", [("image", "labels"), ("-a.jpg", "=x")])
    assert read(tmp_path, (tmp_path / "t.csv").read_text()) == [("-a.jpg", ("=x",))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no images"),
        ("image,labels\n", "lists no images"),
        ("a.jpg,wet\n", "line 1: .* needs a header"),
        ("a.jpg 1\nb.jpg wet\n", "line 2: .* class number"),
        ("image,labels\n,wet\n", "line 2: the image is missing"),
        ("image,dry,wet\n\na.jpg,0,0.5\n", "line 3: column 'wet' holds '0.5'"),
        ("image,dry,wet\na,b.jpg,0,1\n", "line 2: more cells"),
        ("image,dry,wet\na.jpg,1\n", "line 2: fewer cells"),
        ("image,label,tags\na.jpg,x,y\n", "both 'label' and 'tags'"),
        ('image,labels\na.jpg,wet\nb.jpg,"dry, wet"\n', "line 3: 'dry, wet' looks like several"),
        ('image,labels\na.jpg,"wet\nb.jpg,dry\n', "line 2: a quoted cell runs over"),
        ("PK\3\4\0\0\0", "not a text file"),
    ],
)
def test_faults_are_named_with_their_line(tmp_path, text, message):
    with pytest.raises(CarveError, match=message) as error:
        read(tmp_path, text)
    assert "t.csv" in str(error.value)

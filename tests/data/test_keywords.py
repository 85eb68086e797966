"""Keywords in and out of photo libraries, against exiftool."""

import errno
import fcntl
import os
import random
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from carving import api
from carving.data.images import UnreadableImageError, file_stamp, load_image
from carving.data.keywords import Keywords, add_keywords, keywords_of, metadata_stamp, remove_keywords
from tests.exiftool import LISTS, exiftool, shown_by_apps, tags_of, write
from tests.support import ROOT, noise_image

WORDS = ["Köln", "R&D <lab>", "dog"]
BEACH, SUN = ("Places", "Beach"), ("sun",)
FACE = "RegionInfo={RegionList=[{Name=Anna,Type=Face,Area={X=0.5,Y=0.5,W=0.1,H=0.1}},{Name=AF,Type=Focus}]}"
DARKTABLE = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- mine <a> -->
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"
    xmlns:darktable="http://darktable.sf.net/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/"
    xmlns:dc="http://purl.org/dc/elements/1.1/" xmp:Label='a > b'>
   <darktable:history><rdf:Seq><rdf:li darktable:operation="exposure"/></rdf:Seq></darktable:history>
   <dc:subject><rdf:Bag>
    <rdf:li>cat</rdf:li><rdf:li>darktable</rdf:li><rdf:li>exported</rdf:li>
   </rdf:Bag></dc:subject>
   <lr:hierarchicalSubject><rdf:Bag>
    <rdf:li>pets|cat</rdf:li><rdf:li>darktable|exported</rdf:li>
   </rdf:Bag></lr:hierarchicalSubject>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
"""
BARE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"{}'
)
DC = (
    '><rdf:Description rdf:about="uuid:1" xmlns:dc="http://purl.org/dc/elements/1.1/"{}</rdf:RDF></x:xmpmeta>'
)


@pytest.fixture
def photo(tmp_path):
    return noise_image(tmp_path / "a.jpg", 0)


@pytest.fixture
def sidecar(photo):
    return photo.with_name("a.jpg.xmp")


def flat(words):
    return [(word,) for word in words]


def files_in(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


# Reading


@pytest.mark.parametrize(
    ("suffix", "tag"),
    [
        *((suffix, "XMP:Subject") for suffix in ("jpg", "png", "tif", "webp", "heic", "avif", "gif")),
        *((suffix, "IPTC:Keywords") for suffix in ("jpg", "png", "tif")),
        *(("jpg", tag) for tag in ("TagsList", "CatalogSets", "LastKeywordXMP", "XMP-acdsee:Keywords")),
    ],
)
def test_what_exiftool_wrote_is_read(tmp_path, suffix, tag):
    photo = noise_image(tmp_path / f"a.{suffix}", 0)
    assert keywords_of(photo) == Keywords([], [], [], [])
    write(photo, *(f"{tag}={word}" for word in WORDS))
    assert keywords_of(photo).own == flat(WORDS)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic", "avif"])
def test_the_lists_of_a_photo_are_joined(tmp_path, suffix):
    photo = noise_image(tmp_path / f"a.{suffix}", 0)
    write(photo, "XPKeywords=Köln;dog", "XMP-pdf:Keywords=sea, dog", "Subject=cat")
    assert sorted(keywords_of(photo).own) == flat(["Köln", "cat", "dog", "sea"])


@pytest.mark.parametrize(
    "tag",
    [
        "HierarchicalSubject=Places|Beach",
        "TagsList=Places/Beach",
        "LastKeywordXMP=Places/Beach",
        "XMP-mediapro:CatalogSets=Places|Beach",
        "XMP-expressionmedia:CatalogSets=Places|Beach",
        "HierarchicalKeywords={Keyword=Places,Children=[{Keyword=Beach}]}",
        'XMP-acdsee:Categories=<Categories><Category Assigned="0">Places<Category Assigned="1">Beach'
        "</Category></Category></Categories>",
    ],
)
def test_a_tree_takes_in_the_flat_copies_of_its_levels(photo, tag):
    write(photo, tag, "Subject=Places", "Subject=Beach", "Subject=sun")
    assert keywords_of(photo).own == [BEACH, SUN]


@pytest.mark.parametrize("in_digikams", ["AC/DC", "AC\\DC", "AC|DC"])
def test_a_name_with_a_slash_is_read_as_one(photo, in_digikams):
    write(photo, "Subject=AC/DC", "HierarchicalSubject=Music|AC/DC", f"TagsList=Music/{in_digikams}")
    assert keywords_of(photo).own == [("Music", "AC/DC")]


def test_a_keyword_that_iptc_has_cut_short_is_not_a_second_one(photo):
    write(photo, f"Subject={'long ' * 20}one", f"IPTC:Keywords={('long ' * 20)[:64]}")
    assert keywords_of(photo).own == [(f"{'long ' * 20}one",)]


def test_a_png_is_not_decoded_for_text_after_its_pixels(tmp_path, monkeypatch):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", DARKTABLE)
    Image.new("RGB", (8, 8)).save(photo := tmp_path / "a.png", pnginfo=info)
    content = photo.read_bytes()
    text, pixels, end = (content.index(kind) - 4 for kind in (b"iTXt", b"IDAT", b"IEND"))
    photo.write_bytes(content[:text] + content[pixels:end] + content[text:pixels] + content[end:])
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", lambda _: pytest.fail("decoded"))
    assert keywords_of(photo).own == [("pets", "cat")]


@pytest.mark.parametrize(
    "tag",
    [
        FACE,
        "PersonInImage=Anna",
        "PersonInImageWDetails={PersonName=Anna}",
        "RegionInfoMP={Regions=[{PersonDisplayName=Anna}]}",
        "XMP-mediapro:People=Anna",
    ],
)
def test_people(photo, tag):
    write(photo, tag)
    assert keywords_of(photo).people == ["Anna"]


def test_a_sidecar_overrides_the_photo_and_may_serve_two(photo, tmp_path):
    write(photo, "Subject=old")
    before = metadata_stamp(photo)
    exiftool("-XMP:Subject=cat", short := tmp_path / "a.xmp")
    twin, content = noise_image(tmp_path / "a.tif", 0), short.read_bytes()
    assert metadata_stamp(photo) != before
    assert keywords_of(photo).own == keywords_of(twin).own == [("cat",)]
    with pytest.raises(UnreadableImageError, match="two photos"):
        add_keywords(photo, [SUN], "short")
    add_keywords(photo, [SUN])
    assert shown_by_apps(photo)["Immich"] == {"cat", "sun"}
    assert (short.read_bytes(), keywords_of(twin).ours) == (content, [])


@pytest.mark.parametrize(
    ("xmp", "paths"),
    [
        (DARKTABLE.replace("cat", "Köln").encode().replace(b"mine", b"\xa9\0"), [("pets", "Köln")]),
        (DARKTABLE.replace("cat", "Köln").encode("latin-1"), [("pets", "Köln")]),
        (DARKTABLE[:200].encode(), []),
    ],
)
def test_odd_xmp_in_a_photo(photo, xmp, paths):
    Image.new("RGB", (8, 8)).save(photo, xmp=xmp)
    add_keywords(photo, [SUN])
    assert keywords_of(photo) == Keywords(paths, [SUN], [], [])


# Writing


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
def test_a_new_sidecar_hides_nothing(tmp_path, suffix):
    photo, sidecar = noise_image(tmp_path / f"a.{suffix}", 0), tmp_path / f"a.{suffix}.xmp"
    write(photo, "Rating=4", "Description=Köln & Bonn", FACE, "HierarchicalSubject=pets|cat", "Subject=cat")
    had, before = tags_of(photo), files_in(tmp_path)
    assert add_keywords(photo, [BEACH, ("Cat",), ("pets",)], dry_run=True) == [BEACH]
    assert files_in(tmp_path) == before
    assert add_keywords(photo, [BEACH, ("Cat",), ("pets",)]) == [BEACH]
    now = tags_of(sidecar)
    assert [now.pop(name) for name in LISTS] == [
        ["cat", "Beach"],
        ["pets|cat", "Places|Beach"],
        ["pets/cat", "Places/Beach"],
    ]
    assert now.items() >= {tag: had[tag] for tag in had if tag not in LISTS}.items()
    assert keywords_of(photo) == Keywords([("pets", "cat")], [BEACH], [], ["Anna"])
    written = files_in(tmp_path)
    assert add_keywords(photo, [BEACH]) == []
    assert remove_keywords(photo, dry_run=True).removed == [BEACH]
    assert files_in(tmp_path) == written
    assert remove_keywords(photo).removed == [BEACH]
    assert files_in(tmp_path) == before


def test_a_new_sidecar_has_extended_xmp_and_what_is_only_in_older_blocks(photo, sidecar):
    long = "word " * 30_000 + "end"
    write(photo, f"XMP:Instructions={long}", "XMP:CreateDate=2024:01:01 10:00:00", "IPTC:City=Köln")
    write(photo, "IPTC:By-line=A", "IPTC:By-line=B", "EXIF:ImageDescription=Grüße", "EXIF:Copyright=me")
    write(photo, "EXIF:UserComment=Ελλάς 1", "XPTitle=Títle", "EXIF:Rating=3", "IPTC:Keywords=old")
    write(photo, "EXIF:DateTimeOriginal=2020:02:03 04:05:06", "OffsetTimeOriginal=+02:00")
    assert b"xmp/extension" in photo.read_bytes()
    add_keywords(photo, [SUN])
    found = tags_of(sidecar)
    del found["Record"]
    assert found == dict.fromkeys(LISTS, ["old", "sun"]) | {  # noqa: RUF024
        "Instructions": long,
        "CreateDate": "2024:01:01 10:00:00",
        "DateTimeOriginal": "2020:02:03 04:05:06+02:00",
        "City": "Köln",
        "Creator": ["A", "B"],
        "Description": "Grüße",
        "Rights": "me",
        "UserComment": "Ελλάς 1",
        "Title": "Títle",
        "Rating": 3,
    }


@pytest.mark.parametrize("is_touched", [False, True])
def test_our_sidecar_does_not_hide_what_the_photo_gains_or_loses_later(photo, sidecar, is_touched):
    write(photo, "Subject=old", "Subject=kept", "Rating=1")
    add_keywords(photo, [SUN])
    if is_touched:
        write(sidecar, "Rating=2")
    write(photo, "Subject=kept", "Subject=new", "Rating=5")
    for _ in range(2):
        assert keywords_of(photo) == Keywords(flat(["kept", "new"]), [SUN], [], [])
        assert add_keywords(photo, [("new",)]) == []
    assert all(shown >= {"kept", "new", "sun"} for shown in shown_by_apps(photo).values())
    assert tags_of(sidecar)["Rating"] == (2 if is_touched else 5)


def test_our_sidecar_follows_a_keyword_that_is_moved_in_the_photo(photo):
    write(photo, "HierarchicalSubject=Sand|Beach")
    add_keywords(photo, [SUN])
    write(photo, "HierarchicalSubject=Places|Beach")
    assert keywords_of(photo) == Keywords([BEACH], [SUN], [], [])
    add_keywords(photo, [])
    assert all(shown == {"Places|Beach", "sun"} for shown in shown_by_apps(photo).values())


def test_a_sidecar_without_a_tree_does_not_come_to_hide_the_photos(photo, sidecar):
    write(photo, "HierarchicalSubject=pets|cat")
    exiftool("-Subject=granny", sidecar)
    add_keywords(photo, [SUN])
    assert all(shown == {"pets|cat", "granny", "sun"} for shown in shown_by_apps(photo).values())


@pytest.mark.parametrize(
    "content",
    [
        DARKTABLE.encode(),
        DARKTABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        DARKTABLE.replace("UTF-8", "UTF-16").encode("utf-16"),
        ("\ufeff" + DARKTABLE.replace("UTF-8", "UTF-16")).encode("utf-16-be"),
        DARKTABLE.replace("UTF-8", "ISO-8859-1").replace("mine", "©").encode("latin-1"),
        DARKTABLE.replace("mine", "©").encode("latin-1") + b"\0\0",
        DARKTABLE.replace("rdf:", "r:").replace("xmlns:rdf", "xmlns:r").encode(),
        DARKTABLE.replace("<rdf:li>pets|cat</rdf:li>", "").replace(">cat<", "><![CDATA[c</a>t]]><").encode(),
        BARE.format("/></x:xmpmeta>").encode(),
        BARE.format(DC.format("><dc:subject><rdf:Bag /></dc:subject></rdf:Description>")).encode(),
        BARE.format(DC.format("><dc:subject><rdf:Bag>\n</rdf:Bag></dc:subject></rdf:Description>")).encode(),
        BARE.format(DC.format("/>")).encode(),
        b"",
    ],
    ids=range(13),
)
def test_a_sidecar_loses_nothing_and_gets_its_bytes_back(photo, sidecar, content):
    sidecar.write_bytes(content)
    sidecar.chmod(0o640)
    had, own = tags_of(sidecar) if content else {}, keywords_of(photo).own
    for paths in ([BEACH], [BEACH, *flat(WORDS)]):
        add_keywords(photo, paths)
    now = tags_of(sidecar)
    assert [now[name][-4:] for name in LISTS] == [
        [one, *WORDS] for one in ("Beach", "Places|Beach", "Places/Beach")
    ]
    assert all(now[tag] == had[tag] for tag in had if tag not in LISTS)
    assert keywords_of(photo) == Keywords(own, paths, [], [])
    remove_keywords(photo)
    assert (sidecar.read_bytes(), sidecar.stat().st_mode & 0o777) == (content, 0o640)


@pytest.mark.parametrize(
    "rest", [' dc:format="x" dc:subject="cat"/>', "><dc:subject>cat</dc:subject></rdf:Description>"]
)
def test_a_list_that_is_plain_text(photo, sidecar, rest):
    sidecar.write_text(BARE.format(DC.format(rest)))
    had = tags_of(sidecar)
    add_keywords(photo, [SUN])
    assert tags_of(sidecar)["Subject"] == ["cat", "sun"]
    remove_keywords(photo)
    assert tags_of(sidecar) == had | {"Subject": ["cat"]}


@pytest.mark.parametrize("name", ["AC/DC", "this|that", "red, white", "a; b", "back\\slash"])
def test_a_name_with_a_separator_stays_one_name(photo, sidecar, name):
    add_keywords(photo, [("Top", name)])
    found = tags_of(sidecar)
    assert found["Subject"] == [name]
    assert [item.count("|") for item in found["HierarchicalSubject"]] == [1]
    assert [item.count("/") for item in found["TagsList"]] == [1]
    assert keywords_of(photo) == Keywords([], [("Top", name)], [], [])


def test_pieces_that_darktable_cut_at_a_comma_are_still_ours(photo, sidecar):
    add_keywords(photo, [("red, white",)])
    write(sidecar, *(f"{name}={piece}" for name in LISTS[:2] for piece in ("red", " white")))
    assert keywords_of(photo) == Keywords([], [("red, white",)], [], [])
    remove_keywords(photo)
    assert not any(tags_of(sidecar).values())


def test_a_raw_files_sidecar_gets_no_turn_or_development_from_its_jpeg(photo, tmp_path):
    write(photo, "XMP:Orientation#=1", "XMP-crs:Exposure2012=1", "Rating=3")
    (tmp_path / "a.NEF").write_bytes(b"raw")
    add_keywords(photo, [SUN], "short")
    assert tags_of(tmp_path / "a.xmp").keys() == {"Rating", "Record", *LISTS}
    add_keywords(photo, [BEACH])  # a long one would hide it
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.NEF", "a.jpg", "a.xmp"]


def test_a_second_sidecar_starts_from_the_first(photo, sidecar, tmp_path):
    (short := tmp_path / "a.xmp").write_text(DARKTABLE)
    add_keywords(photo, [SUN])
    add_keywords(photo, [SUN, BEACH], "long")
    assert tags_of(sidecar)["Rating"] == 4
    assert shown_by_apps(photo)["Immich"] == {"pets|cat", "sun", "Places|Beach"}
    write(short, "Subject-=sun")
    assert add_keywords(photo, [SUN]) == []
    assert keywords_of(photo) == Keywords([("pets", "cat")], [BEACH], [SUN], [])
    assert shown_by_apps(photo)["Immich"] == {"pets|cat", "Places|Beach"}


# What the user does next


@pytest.mark.parametrize("lists", [*([name] for name in LISTS), LISTS])
@pytest.mark.parametrize("path", [BEACH, SUN])
def test_a_deleted_keyword_never_comes_back(photo, sidecar, lists, path):
    items = dict(zip(LISTS, (path[-1], "|".join(path), "/".join(path)), strict=True))
    add_keywords(photo, [path, ("dog",)])
    write(sidecar, *(f"{name}-={items[name]}" for name in lists))
    assert keywords_of(photo) == Keywords([], [("dog",)], [path], [])
    for _ in range(2):
        add_keywords(photo, [path, (path[-1].upper(),), ("dog",)])
        assert all(shown == {"dog"} for shown in shown_by_apps(photo).values())
        remove_keywords(photo)
        assert keywords_of(photo) == Keywords([], [], [path], [])
    write(sidecar, f"{lists[-1]}+={items[lists[-1]]}")  # typed in again, it is the user's
    add_keywords(photo, [path, ("dog",)])
    assert remove_keywords(photo).removed == [("dog",)]
    assert [one[-1] for one in keywords_of(photo).own] == [path[-1]]
    assert keywords_of(photo).deleted == []


def test_untag_hides_none_of_the_photos_keywords(photo, sidecar):
    write(photo, "Subject=cat")
    exiftool("-Rating=3", sidecar)
    add_keywords(photo, [SUN, BEACH])
    write(sidecar, "TagsList-=sun")
    for _ in range(2):
        remove_keywords(photo)
        assert keywords_of(photo) == Keywords([("cat",)], [], [SUN], [])
    sidecar.unlink()
    add_keywords(photo, [SUN])
    write(sidecar, "Rating=2")
    write(photo, "Subject+=dog")
    remove_keywords(photo)
    assert all(shown == {"cat", "dog"} for shown in shown_by_apps(photo).values())


def manuals_command():
    return shlex.split(
        re.search(r"^exiftool (.*) library/", (ROOT / "docs/library.md").read_text(), re.MULTILINE)[1]
    )


def test_the_manuals_way_into_a_jpeg_keeps_what_only_the_jpeg_had(photo, tmp_path):
    write(photo, "Subject=mine", "HierarchicalSubject=Pets|mine")
    exiftool("-Subject=raw", photo.with_suffix(".xmp"))
    for _ in range(2):
        add_keywords(photo, [SUN], "short")
        exiftool(*manuals_command(), tmp_path)
    tags = tags_of(photo)
    assert sorted(tags["Subject"]) == ["mine", "raw", "sun"]
    assert {"Pets|mine", "sun"} <= set(tags["HierarchicalSubject"])


@pytest.mark.parametrize("has_sidecar", [False, True])
@pytest.mark.parametrize("name", ["long", "short"])
def test_taking_back_some_is_as_if_they_had_not_been_added(photo, name, has_sidecar):
    sidecar = photo.with_suffix(".xmp" if name == "short" else f"{photo.suffix}.xmp")
    if has_sidecar:
        exiftool("-Subject=cat", sidecar)
    add_keywords(photo, [SUN], name)
    expected = sidecar.read_bytes()
    add_keywords(photo, [BEACH], name)
    assert api.untag(photo, keywords="places", dry_run=True).removed == {photo: ["Places|Beach"]}
    assert api.untag(photo, keywords="cat, beach").removed == {photo: ["Places|Beach"]}
    assert sidecar.read_bytes() == expected
    assert list(photo.parent.glob("*.xmp")) == [sidecar]


def test_the_manuals_way_into_a_jpeg_for_lightroom(photo, tmp_path):
    def month():
        add_keywords(photo, [SUN, BEACH], "short")
        exiftool(*manuals_command(), tmp_path)
        add_keywords(photo, [SUN, BEACH], "short")

    write(photo, "Subject=cat")
    month()
    write(photo, "Subject-=sun", "HierarchicalSubject-=sun", "Subject+=dog", "Rating=4")
    month()
    assert tags_of(photo) == {
        "Subject": ["cat", "dog", "Beach"],
        "HierarchicalSubject": ["cat", "Places|Beach"],
        "Rating": 4,
    }
    assert keywords_of(photo) == Keywords(flat(["cat", "dog"]), [BEACH], [SUN], [])


def test_untag_cleans_the_lists_that_digikam_has_added(photo, sidecar):
    add_keywords(photo, [BEACH])
    cat = '<Category Assigned="1">cat</Category>'
    beach = '<Category Assigned="0">Places<Category Assigned="1">Beach</Category></Category>'
    write(sidecar, "Subject+=Places", f"XMP-acdsee:Categories=<Categories>{beach}{cat}</Categories>")
    write(
        sidecar, "LastKeywordXMP=Places/Beach", "XMP:CatalogSets=Places|Beach", *(f"{n}+=cat" for n in LISTS)
    )
    assert keywords_of(photo) == Keywords([("cat",)], [BEACH], [], [])
    remove_keywords(photo)
    found = {tag: value for tag, value in tags_of(sidecar).items() if value}
    assert found == {name: ["cat"] for name in LISTS} | {"Categories": f"<Categories>{cat}</Categories>"}


@pytest.mark.parametrize("copied", ["-XMP:Subject", "-xmp"])  # the keywords alone, or with our mark
def test_a_keyword_that_was_copied_into_the_photo_is_never_the_users(photo, sidecar, copied):
    add_keywords(photo, [SUN])
    exiftool("-overwrite_original", "-tagsFromFile", sidecar, copied, photo)
    assert keywords_of(photo) == Keywords([], [SUN], [], [])
    assert remove_keywords(photo).left == [SUN]
    assert keywords_of(photo) == Keywords([], [SUN], [], [])
    assert remove_keywords(photo).removed == []
    write(photo, "XMP:all=")
    assert keywords_of(photo) == Keywords([], [], [], [])
    remove_keywords(photo)
    assert not sidecar.exists()


def test_a_deletion_in_the_photo_counts_once_the_mark_is_there(photo, sidecar):
    add_keywords(photo, [SUN, BEACH])
    exiftool("-overwrite_original", "-tagsFromFile", sidecar, "-xmp", photo)
    write(photo, "Subject-=sun", "HierarchicalSubject-=sun")
    for _ in range(2):
        assert keywords_of(photo) == Keywords([], [BEACH], [SUN], [])
        add_keywords(photo, [SUN, BEACH])
    assert tags_of(sidecar)["TagsList"] == ["Places/Beach"]


def test_a_keyword_stays_ours_when_it_is_moved(photo, sidecar):
    add_keywords(photo, [SUN, BEACH])
    write(
        sidecar,
        "HierarchicalSubject=Sky|sun",
        "HierarchicalSubject=Sand|Beach",
        "TagsList=Sky/sun",
        "TagsList=Sand/Beach",
    )
    assert keywords_of(photo) == Keywords([], [SUN, BEACH], [], [])
    assert remove_keywords(photo).left == [BEACH]  # the user may have meant another
    assert shown_by_apps(photo)["digiKam"] == {"Sand|Beach"}
    assert keywords_of(photo) == Keywords([], [BEACH], [], [])


@pytest.mark.parametrize("seed", range(12))
def test_months_of_edits_against_a_plain_model(photo, sidecar, seed):
    """The user has one app, which keeps only some of the lists."""
    rng = random.Random(seed)
    app, kept = [("Immich", LISTS[2:]), ("darktable", LISTS[:2]), ("digiKam", LISTS)][seed % 3]
    pool = ["a", "b", "c", "P|d", "P|e", "Q|R|f", "Q|g"]
    own, ours, noes, settled = set(rng.sample(pool, 2)), set(), set(), set()

    def save(file):
        spell = {"Subject": lambda one: one[-1], "TagsList": lambda one: one.replace("|", "/")}
        write(
            file,
            *(
                f"{n}={spell.get(n, str)(one)}" if one else f"{n}^="
                for n in kept
                for one in sorted(own | ours) or [""]
            ),
        )

    save(sidecar if seed % 2 else photo)
    for step in rng.choices(["predict", "predict", "delete", "type", "untag"], k=14):
        if step == "predict":
            said = set(rng.sample(pool, 2))
            added = add_keywords(photo, [tuple(one.split("|")) for one in sorted(said)])
            assert set(map("|".join, added)) == said - own - ours - noes
            ours, settled = ours | (said - own - noes), set(noes)
        elif step == "untag":
            remove_keywords(photo)
            ours, settled = set(), set(noes)
        elif step == "delete" and ours:
            noes.add(one := rng.choice(sorted(ours)))
            ours.remove(one)
            save(sidecar)
        elif step == "type" and (free := sorted({*pool} - own - ours - (noes - settled))):
            own.add(rng.choice(free))
            save(sidecar if sidecar.exists() else photo)
        found = keywords_of(photo)
        assert [set(map("|".join, paths)) for paths in (found.own, found.ours, found.deleted)] == [
            own,
            ours,
            noes - own,
        ]
        assert shown_by_apps(photo)[app] == own | ours


def test_the_users_own_deletion_from_one_list_is_not_undone(photo, sidecar):
    exiftool("-Subject=cat", "-Subject=granny", sidecar)
    add_keywords(photo, [SUN])
    write(sidecar, "Subject-=granny")
    for paths in ([BEACH], [("dog",)]):
        add_keywords(photo, paths)
        assert keywords_of(photo).own == [("cat",)]
    write(sidecar, "Rating=5", "Subject+=new")
    remove_keywords(photo)
    assert tags_of(sidecar) == {"Subject": ["cat", "new"], "Rating": 5}


# On the disk


@pytest.mark.parametrize("content", [DARKTABLE[:300], "<notes/>", "shopping list"])
def test_a_file_that_is_no_xmp_is_left_alone(photo, sidecar, content):
    sidecar.write_text(content)
    with pytest.raises(UnreadableImageError, match=r"a\.jpg\.xmp: its XMP is damaged"):
        add_keywords(photo, [SUN])
    assert sidecar.read_text() == content


def test_a_sidecar_is_written_if_its_name_can_exist(tmp_path):
    fits, too_long = (noise_image(tmp_path / f"{'m' * length}.jpg", 0) for length in (247, 251))
    assert add_keywords(fits, [SUN]) == keywords_of(fits).ours == [SUN]
    with pytest.raises(UnreadableImageError, match="too long"):
        add_keywords(too_long, [SUN], dry_run=True)
    assert add_keywords(too_long, [SUN], "short") == keywords_of(too_long).ours == [SUN]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("kind", ["read-only sidecar", "read-only folder", "broken link", "own store"])
def test_where_nothing_may_be_written(photo, sidecar, tmp_path, kind, dry_run):
    if kind == "broken link":
        sidecar.symlink_to(tmp_path / "gone/a.xmp")
    elif kind == "own store":
        (tmp_path / "link").symlink_to(noise_image(tmp_path / "F.photoslibrary/originals/a.jpg", 0).parent)
        photo = tmp_path / "link/a.jpg"
    else:
        sidecar.write_text(DARKTABLE)
        (sidecar if "sidecar" in kind else tmp_path).chmod(0o555)
    before = files_in(tmp_path)
    with pytest.raises(UnreadableImageError, match=kind.removesuffix(" sidecar").removesuffix(" folder")):
        add_keywords(photo, [SUN], dry_run=dry_run)
    tmp_path.chmod(0o755)
    assert files_in(tmp_path) == before


def test_a_link_stays_a_link(photo, sidecar, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (real := tmp_path / "elsewhere/b.xmp").write_text(DARKTABLE)
    sidecar.symlink_to(real)
    add_keywords(photo, [SUN])
    assert "sun" in tags_of(real)["Subject"]
    remove_keywords(photo)
    assert (sidecar.is_symlink(), real.read_text()) == (True, DARKTABLE)


@pytest.mark.parametrize(
    ("number", "raised"),
    [(errno.EROFS, UnreadableImageError), (errno.EACCES, UnreadableImageError), (errno.ENOSPC, OSError)],
)
def test_only_a_full_disk_is_more_than_one_photos_fault(photo, monkeypatch, number, raised):
    def fail(_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        add_keywords(photo, [SUN])
    assert list(photo.parent.iterdir()) == [photo]


@pytest.mark.parametrize("locks_folders", [True, False])
def test_writers_at_once_lose_nothing(photo, sidecar, monkeypatch, locks_folders):
    def as_nfs(descriptor, operation, flock=fcntl.flock):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(descriptor, operation)

    if not locks_folders:
        monkeypatch.setattr(fcntl, "flock", as_nfs)
    words = [f"word {number}" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda word: add_keywords(photo, [(word,)]), words))
    assert sorted(tags_of(sidecar)["TagsList"]) == sorted(words)
    assert {*photo.parent.iterdir()} == {photo, sidecar}


def test_what_an_app_saves_while_we_write_is_kept(photo, sidecar, monkeypatch):
    sidecar.write_text(DARKTABLE)
    ratings = ["Rating=1"]
    monkeypatch.setattr(shutil, "copystat", lambda *_: ratings and write(sidecar, ratings.pop()))
    add_keywords(photo, [SUN])
    assert (tags_of(sidecar)["Rating"], keywords_of(photo).ours) == (1, [SUN])


# A sidecar's rotation

STORED = {  # how a camera would store an upright picture, by orientation
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.transpose(1, 0, 2),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).transpose(1, 0, 2),
    8: lambda pixels: np.rot90(pixels, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic", "avif"])
@pytest.mark.parametrize(("own", "imposed"), [(1, 6), (6, 6), (6, 1), (8, 3), (5, 2), (3, 7)])
def test_a_sidecars_orientation_takes_the_place_of_the_photos(tmp_path, suffix, own, imposed):
    upright = np.kron(np.arange(6).reshape(2, 3, 1) * 50, np.ones((32, 32, 3))).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = own
    Image.fromarray(STORED[imposed](upright)).save(photo := tmp_path / f"a.{suffix}", exif=exif.tobytes())
    before = file_stamp(photo)
    exiftool(f"-XMP:Orientation#={imposed}", tmp_path / f"a.{suffix}.xmp")
    assert abs(load_image(photo, 2, 3)[0].astype(int) - upright[::32, ::32, 0]).max() < 10
    assert file_stamp(photo) != before


def test_keywords_leave_the_pixels_and_their_stamp_alone(photo):
    write(photo, "EXIF:Orientation#=6", "XMP:Orientation#=3")
    before = file_stamp(photo), load_image(photo, 8, 8).tobytes()
    add_keywords(photo, [SUN])
    assert (file_stamp(photo), load_image(photo, 8, 8).tobytes()) == before


@pytest.mark.parametrize("stem", ["a", "a.CR3"])
def test_a_raw_files_orientation_does_not_turn_its_jpeg(tmp_path, stem):
    photo = noise_image(tmp_path / f"{stem}.jpg", 0)
    plain = load_image(photo, 8, 8)
    exiftool("-XMP:Orientation#=6", tmp_path / f"{stem}.xmp")
    assert not np.array_equal(load_image(photo, 8, 8), plain)
    (tmp_path / "a.CR3").write_bytes(b"raw")
    assert np.array_equal(load_image(photo, 8, 8), plain)


def test_a_heic_photo_is_turned_upright_once(tmp_path):
    pixels, exif = np.zeros((64, 128, 3), np.uint8), Image.Exif()
    pixels[:, :64], exif[0x0112] = (200, 30, 30), 6
    for name in ("a.heic", "a.png"):
        Image.fromarray(pixels).save(tmp_path / name, exif=exif.tobytes(), quality=95)
    heic, png = (load_image(tmp_path / name, 8, 8).astype(int) for name in ("a.heic", "a.png"))
    assert abs(heic - png).mean() < 3

"""`predict --xmp` and `untag`, as commands."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from carving import api
from carving.data.keywords import keywords_of
from carving.data.walk import Walk
from carving.models import names
from tests.data.libraries import give
from tests.exiftool import exiftool, shown_by_apps, write
from tests.support import noise_image, read_csv


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture
def run(plain_head, tmp_path):
    shutil.copytree(plain_head.parent / "data", tmp_path / "data")
    return shutil.copytree(plain_head, tmp_path / "run")


@pytest.fixture
def photos(plain_head, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for photo in sorted((plain_head.parent / "test").iterdir())[:8]:
        shutil.copy(photo, folder)
    return folder


def written(photos):
    return {path[-1] for photo in Walk().images(photos) for path in keywords_of(photo).ours}


def test_a_dry_run_shows_what_a_real_one_adds_and_untag_undoes_it(run, photos, carve, tmp_path):
    for photo in photos.iterdir():  # or the data folder would know their noes
        Image.open(photo).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(photo)
    tags = {photo: list(said) for photo, said in api.predict(run, photos).tags().items() if said}
    first = next(iter(tags))
    write(first, f"Subject={tags[first].pop()}")
    expected, before = (
        [f"{photo}: {', '.join(said)}" for photo, said in tags.items() if said],
        contents(tmp_path),
    )
    assert (
        carve("predict", run, photos, "--xmp", "--dry-run", "--xmp-name", "long").out.splitlines()[:-2]
        == expected
    )
    assert contents(tmp_path) == before
    assert carve("predict", run, photos, "--xmp").out.splitlines()[:-2] == expected
    assert all(shown_by_apps(photo)["Immich"] >= {*said} for photo, said in tags.items())
    tagged = contents(tmp_path)
    assert carve("predict", run, photos, "--xmp").out == "There is no keyword to add.\n"
    assert carve("untag", photos, "--dry-run").out.splitlines()[:-2] == expected
    assert contents(tmp_path) == tagged
    assert carve("untag", photos).out.splitlines()[:-2] == expected
    assert contents(tmp_path) == before


def test_the_choice_of_keywords_and_names_is_remembered(run, photos, carve, tmp_path):
    every = sorted({tag for said in api.predict(run, photos).tags().values() for tag in said})
    (tmp_path / "names.txt").write_text(f'# mine\r\n{every[0].upper()};\r\n\r\n"{every[1]}"', "utf-16")
    for options, expected in [
        (["--keywords", f"{every[0]}, {every[2]}", "--xmp-name", "short"], [every[0], every[2]]),
        ([], [every[0], every[2]]),
        (["--keywords", tmp_path / "names.txt"], every[:2]),
        (["--keywords", "all"], every),
        ([], every),
    ]:
        carve("predict", run, photos, "--xmp", *options)
        assert written(photos) == {*expected}
        assert not list(photos.glob("*.*.xmp"))
        api.untag(photos)
    assert (
        "'seeside' is not one"
        in carve("predict", run, photos, "--xmp", "--keywords", "seeside", status=1).err
    )
    assert "Add --xmp" in carve("predict", run, photos, "--dry-run", status=1).err
    assert not written(photos)


def test_a_librarys_tree_people_answers_and_new_names(tmp_path):
    library, kinds = (
        tmp_path / "library",
        {"Colours|red": (200, 0, 0), "Anna": (0, 200, 0), "Colours|blue": (0, 0, 200)},
    )
    library.mkdir()
    rng, bare = np.random.default_rng(0), {}
    for kind, colour in kinds.items():
        for number in range(24):
            pixels = (rng.integers(0, 50, (16, 16, 3)) + colour).astype(np.uint8)
            Image.fromarray(pixels).save(library / f"{kind[-3:]}{number}.png")
        photos = sorted(library.glob(f"{kind[-3:]}*"))
        exiftool("-overwrite_original", f"-HierarchicalSubject={kind}", *photos[4:])
        bare[kind] = photos[:4]
    data = api.prep(library, tmp_path / "data", keywords=True, size=32, keep_near_copies=True)
    run = api.train(data, tmp_path / "run", net="low-level-normalised")
    added = api.predict(run, library, xmp=True, dry_run=True).added
    assert added == {photo: [kind] for kind in kinds for photo in bare[kind]}

    assert len(api.predict(run, library, xmp=True, dry_run=True, keywords="colours").added) == 8

    # All of this is newer than the run.
    exiftool("-overwrite_original", "-PersonInImage=Anna", *library.glob("nna*"))
    api.attributes(data, rename={"blue": "navy"})
    refused, *red = bare["Colours|red"]
    (table := tmp_path / "answers.csv").write_text(f"image,attribute,answer\n{refused},red,no\n")
    api.review_answers(shutil.copytree(run, tmp_path / "other"), table)
    expected = {photo: ["Colours|red"] for photo in red} | {
        one: ["Colours|navy"] for one in bare["Colours|blue"]
    }
    assert api.predict(run, library, xmp=True).added == expected
    assert api.predict(run, library, xmp=True, keywords=["Anna"]).added == {
        one: ["Anna"] for one in bare["Anna"]
    }

    api.untag(library)
    shutil.rmtree(data)
    assert api.predict(run, red[0], xmp=True, keywords="Colours|red").added == {red[0]: ["Colours|red"]}


def test_untag_finds_sidecars_whose_photo_has_gone_and_goes_on_past_a_damaged_one(run, photos, carve):
    first, second, third, *_ = api.predict(run, photos, xmp=True, xmp_name="short").added
    first.rename(first.with_suffix(".NEF"))
    second.unlink()
    third.with_suffix(".xmp").write_text("<")
    assert f"{third.stem}.xmp: its XMP is damaged" in carve("untag", photos, status=1).err
    assert list(photos.glob("*.xmp")) == [third.with_suffix(".xmp")]


def test_an_apps_own_store_is_passed_over(run, photos, carve):
    store = photos / "Family.photoslibrary"
    original = noise_image(store / "originals/0/a.jpeg", 0)
    for name in ("Family.photoslibrary/resources/derivatives/a.jpeg", "Catalog Previews.lrdata/a.jpg"):
        noise_image(photos / name, 1)
    (photos / "link").symlink_to(store / "resources")
    said = carve("predict", run, photos, "--xmp", "--json")
    assert [json.loads(line)["image"] for line in said.out.splitlines()] == sorted(
        map(str, photos.glob("*.png"))
    )
    assert "3 photo app's own store" in said.err
    assert api.predict(run, store).images == [original]
    assert all(path.parent == photos for path in photos.rglob("*.xmp"))


def test_a_name_gets_no_tags_though_its_photos_stand_out_and_review_soon_leaves_it(
    landscapes, tiny_best, tmp_path, monkeypatch, caplog
):
    (library := tmp_path / "library").mkdir()
    table = landscapes.tables["train"]
    for row in read_csv(table):
        give(Path(shutil.copy(table.parent / row["image"], library)), row["labels"], "2024")
    data = api.prep(library, tmp_path / "data", keywords=True, size=168)
    assert "2024" not in api.attributes(data)

    def tagged(run):
        return {tag for tags in api.predict(run, library).tags().values() for tag in tags}

    name, *others = sorted(tagged(api.train(data, tmp_path / "plain", net=tiny_best)))
    monkeypatch.setattr("carving.training.head.sound_like_people", lambda _, names: np.equal(names, name))
    run = api.train(data, tmp_path / "run", net=tiny_best)
    assert f"so they get no tags: {name}." in caplog.text
    assert tagged(run) == {*others}
    asked = [one for one in api.review_questions(run, top=1500) if one.attribute == name]
    assert len(asked) == 20
    api.review_answers(run, [(one, False) for one in asked])
    assert name not in {one.attribute for one in api.review_questions(run, top=1500)}


def test_the_names_of_people_are_told_from_those_of_things():
    """In a plane of which one axis is being a name."""
    rng = np.random.default_rng(0)

    def backbone(of_people):
        def embed(texts):
            is_name = [any(one in text for one in (*names.SOME_PEOPLE, "Lena")) for text in texts]
            return np.outer(is_name, [of_people, 0]) + rng.normal(0, 0.05, (len(texts), 2)) + 3

        return SimpleNamespace(embed=embed)

    assert names.sound_like_people(backbone(1), ["dog", "Lena"]).tolist() == [False, True]
    assert not names.sound_like_people(backbone(0), ["dog", "Lena"] * 20).any()

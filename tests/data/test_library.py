"""Learning from a photo library's keywords, month after month."""

import os
import shutil
import time

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from carving import api
from carving.data.answers import Answer, append_answers
from carving.data.catalogue import Entry
from carving.data.folder import DataFolder
from carving.data.keywords import add_keywords
from carving.data.library import keyword_paths, known_noes
from carving.data.record import LibraryRecord
from carving.data.vocabulary import Vocabulary
from carving.labels import NO, YES
from tests.data.libraries import exiftool, give, keywords_in, labels_in, sidecar, watch_decoding
from tests.support import contents, noise_image

MANY = {
    "Places|Beach": 9, "Beach": 2, "Animals|Jaguar": 6, "Cars|Jaguar": 5, "Animals|Dog": 8,
    "Animals|Dog|Rex": 1, "People|Bob": 7, "Bob": 6, "Anna": 8, "People|Rose": 5, "Flowers|Rose": 5,
    "AC/DC; live, loud": 5, "rare": 4,
}  # fmt: skip


def learnt(counts, **choice):
    photos = [Entry("", [tuple(path.split("|"))]) for path, count in counts.items() for _ in range(count)]
    paths = Vocabulary([*photos, Entry("", people=["anna", "Rose"])], LibraryRecord(**choice)).record.paths
    return {name: "|".join(path) for name, path in paths.items()}


def test_people_parents_and_rare_keywords_are_left_out_and_namesakes_stay_apart():
    assert learnt(MANY) == {
        "Beach": "Places|Beach",
        "Dog": "Animals|Dog",
        "Jaguar (Animals)": "Animals|Jaguar",
        "Jaguar (Cars)": "Cars|Jaguar",
        "Rose": "Flowers|Rose",
        "AC/DC; live, loud": "AC/DC; live, loud",
    }


def test_the_owner_names_any_keywords_to_learn_or_a_branch_to_ignore():
    only = ("anna", "Places", "rare", "Cars|Jaguar", "AC/DC; live", "loud")
    assert set(learnt(MANY, only=only)) == {"Anna", "Places", "rare", "Jaguar (Cars)", "AC/DC; live, loud"}
    assert set(learnt(MANY, ignore=("animals", "Rose"))) == {"Beach", "Jaguar (Cars)", "AC/DC; live, loud"}


def test_of_3000_keywords_the_commonest_are_learnt():
    found = learnt({f"word {number}": 5 + (number % 6 == 0) for number in range(3000)})
    assert set(found) == {f"word {number}" for number in range(0, 3000, 6)}


@pytest.fixture
def library(tmp_path):
    """Photos 0 to 9 have Pets|cat, 10 to 19 Pets|dog, and 20 to 29 no keyword."""
    photos = [noise_image(tmp_path / f"library/2026/{number}.png", number) for number in range(30)]
    for number, photo in enumerate(photos[:20]):
        give(photo, f"Pets|{'cat' if number < 10 else 'dog'}", *["Anna"] * (number % 3 == 0))
    folder = tmp_path / "library"
    return folder, photos, api.prep(folder, tmp_path / "data", keywords=True, size=8, ignore="Anna")


def delete(photo, keyword):
    exiftool(
        [
            "-overwrite_original",
            f"-XMP:Subject-={keyword}",
            f"-XMP:HierarchicalSubject-=Pets|{keyword}",
            sidecar(photo),
        ]
    )


def test_a_month_of_changes_decodes_only_the_new_photos(library, monkeypatch, carve):
    folder, photos, data = library
    monkeypatch.setattr("carving.data.known_files.FINE_TICK", 0)
    monkeypatch.setattr("carving.data.known_files.COARSE_TICK", 0)
    known_noes_before, expected = known_noes(DataFolder(data), photos), labels_in(data)
    assert (len(expected), DataFolder(data).split("val").labels.yes.sum()) == (30, 2)
    assert not any(known_noes_before)
    api.add(data, unlabelled=folder)  # the files were too young to be remembered by prep
    for photo in photos[20:24]:
        add_keywords(photo, [("Pets", "cat")])
    delete(photos[20], "cat"), give(photos[0], "Pets|dog"), give(photos[24], "dog"), photos[1].unlink()
    new = [give(noise_image(folder / "2027/a.png", 98), "Pets|cat"), noise_image(folder / "2027/b.png", 99)]
    decoded = watch_decoding(monkeypatch)
    said = carve("add", data, folder).out
    assert sorted(decoded) == new
    assert labels_in(data) == expected | {
        "0": {"dog", "-cat"},
        "20": {"-cat"},
        "24": {"dog"},
        "a": {"cat"},
        "b": set(),
    }
    for words in (
        "Added 2 images",
        "29 photos had",
        "retouched: 3 photos",
        "now on: 2 keywords",
        "library: 1 photo",
    ):
        assert words in said
    assert known_noes(DataFolder(data), [photos[0], photos[20], photos[21]]) == [{"cat"}, {"cat"}, set()]

    before = contents(data)
    monkeypatch.delattr("carving.data.catalogue.keywords_of")
    added = api.add(data, folder)
    assert (added.images, added.known, added.changed, added.gone, contents(data)) == (0, 31, 0, 0, before)


def test_a_no_outlives_a_move_a_retouching_and_a_new_name_until_the_keyword_is_put_back(library, tmp_path):
    folder, photos, data = library
    give(photos[2], "Pets|dog"), api.add(data, folder)
    expected = labels_in(data)
    ImageEnhance.Brightness(Image.open(photos[2])).enhance(0.9).save(photos[2])
    assert known_noes(DataFolder(data), [photos[2]]) == [{"cat"}]
    moved = folder.rename(tmp_path / "moved")
    added = api.add(data, moved)
    assert (added.images, added.moved, added.changed, added.gone, labels_in(data)) == (0, 29, 1, 0, expected)
    api.attributes(data, rename={"cat": "kitten"})
    assert keyword_paths(DataFolder(data)) == {"kitten": ("Pets", "kitten"), "dog": ("Pets", "dog")}
    assert known_noes(DataFolder(data), [moved / "2026/2.png"]) == [{"kitten"}]
    give(moved / "2026/2.png", "Pets|dog", "Pets|cat")
    (moved / "2026/3.png").rename(moved / "3.png")  # without its sidecar
    api.add(data, moved)
    assert [labels_in(data)[stem] for stem in "23"] == [{"dog", "kitten"}, set()]


def test_keywords_come_and_go_as_the_library_and_the_choice_change(library):
    folder, photos, data = library
    give(photos[20], "Places|beach"), give(photos[21], "Ben"), give(photos[22], "Ben")
    assert api.add(data, folder).attributes == ["Ben"]
    give(new := noise_image(folder / "new/a.png", 99), "beach", people=["Ben"])
    added = api.add(data, new.parent)
    assert (added.attributes, added.removed, labels_in(data)["20"]) == (["beach"], ["Ben"], {"beach"})
    api.attributes(data, restore="Ben")
    for photo in photos[10:20]:
        give(photo, "Animals|dog")
    added = api.add(data, folder)
    assert (added.attributes, added.removed, added.changed) == ([], [], 0)
    assert keyword_paths(DataFolder(data))["dog"] == ("Animals", "dog")
    assert api.add(data, folder, only="cat,dog,Ben").removed == ["beach"]
    assert api.add(data, folder).attributes == []
    assert api.add(data, folder, only="").attributes == ["beach"]


def test_a_deletion_that_is_undone_is_neither_a_no_nor_a_yes(library):
    folder, photos, data = library
    add_keywords(photos[20], [("Pets", "cat")])
    written = sidecar(photos[20]).read_bytes()
    delete(photos[20], "cat"), api.add(data, folder)
    assert labels_in(data)["20"] == {"-cat"}
    sidecar(photos[20]).write_bytes(written), api.add(data, folder)
    assert labels_in(data)["20"] == set()


def test_a_correction_counts_while_an_old_copy_of_the_library_is_still_there(library, tmp_path):
    folder, _, data = library
    copy = shutil.copytree(folder, tmp_path / "new drive")
    assert api.add(data, copy).images == 0
    give(copy / "2026/1.png", "Pets|dog"), api.add(data, copy)
    assert labels_in(data)["1"] == {"dog", "-cat"}


def test_a_library_that_has_lost_its_keywords_changes_nothing(library):
    folder, photos, data = library
    before = contents(data)
    for photo in photos[:20]:
        sidecar(photo).unlink()
    with pytest.raises(api.CarveError, match="nothing was changed"):
        api.add(data, folder)
    assert contents(data) == before


@pytest.mark.parametrize(("hours", "label", "words"), [(1, "-cat", "replace"), (-1, "cat", "stand")])
def test_of_an_answer_and_a_deletion_the_later_counts_and_is_named(library, carve, hours, label, words):
    folder, photos, data = library
    opened, photo = DataFolder(data), photos[25]
    picture = opened.images("train").digests()[opened.sources("train").index(photo)]
    append_answers(data, [Answer(picture, "cat", YES), Answer(picture, "dog", NO)])
    add_keywords(photo, [("Pets", "cat")]), delete(photo, "cat")
    for file in (photo, sidecar(photo)):
        os.utime(file, (time.time() + 3600 * hours,) * 2)
    said = carve("add", data, folder).err
    assert ("25.png: yes to cat" in said, words in said) == (True, True)
    assert labels_in(data)["25"] == {label, "-dog"}
    assert "contradict" not in carve("add", data, folder).err


@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits_the_yeses_are_those_of_a_new_prep(library, tmp_path, seed):
    (folder, photos, data), rng = library, np.random.default_rng(seed)
    for step in range(12):
        photo, kind = photos[number := rng.integers(30)], rng.integers(4)
        if kind == 0:
            (place := folder / str(step)).mkdir()
            for file in filter(os.path.exists, (sidecar(photo), photo)):
                photos[number] = file.rename(place / file.name)
        elif kind == 1:
            add_keywords(photo, [("Pets", "dog")])
        else:
            give(photo, *rng.choice(["Pets|cat", "dog", "Pets|dog"], rng.integers(1, 3), replace=False))
        if step % 3 == 2:
            assert api.add(data, folder).images == 0
    again = labels_in(api.prep(folder, tmp_path / "again", keywords=True, size=8, ignore="Anna"))
    assert {stem: {one for one in said if one[0] != "-"} for stem, said in labels_in(data).items()} == again


def test_two_months_of_real_photos(real_data, carve, tmp_path):
    """A third has its scene as a keyword. Anna is on half of those, at random, and Bob's face on some."""
    scenes, rng = ("forest", "harbor", "chaparral", "agricultural"), np.random.default_rng(0)
    folder, data, run, truth = tmp_path / "library", tmp_path / "data", tmp_path / "run", {}

    def bring(month, numbers):
        (folder / month).mkdir(parents=True)
        commands = []
        for scene, number in ((scene, number) for scene in scenes for number in numbers):
            photo = folder / month / f"{scene}{number:02d}.jpg"
            Image.open(real_data / "ucmerced/Images" / scene / photo.name).resize((64, 64)).save(photo)
            truth[photo.stem] = f"Land|{scene}"
            paths = [truth[photo.stem], *["Anna"] * (rng.random() < 0.5), *["Bob"] * (number % 12 == 0)]
            words = [f"-XMP:HierarchicalSubject={path}" for path in paths]
            words += [f"-XMP:Subject={level}" for path in paths for level in path.split("|")]
            words += ["-XMP:PersonInImage=Bob"] * (number == 0)
            commands += [["-overwrite_original", *words, photo]] * (number % 3 == 0)
        exiftool(*commands)
        return keywords_in(folder / month)

    def tag():
        carve("train", data, "--out", run, "--net", "low-level")
        carve("predict", run, folder, "--xmp")
        found = keywords_in(folder)
        added = [(stem, path) for stem in found for path in found[stem] - own[stem]]
        assert not {path for _, path in added} - set(truth.values())
        assert np.mean([truth[stem] == path for stem, path in added]) >= 0.7  # these features are weak
        return found, added

    own = bring("january", range(48))
    assert "people's names: Bob" in carve("prep", folder, "--keywords", "--size", 64, "--out", data).err
    assert api.attributes(data) == ["agricultural", "Anna", "chaparral", "forest", "harbor"]
    found, added = tag()
    assert len(added) >= 0.5 * sum(not one for one in own.values())
    assert any(not own[question.image.stem] for question in api.review_questions(run, top=50))

    alone = sorted((stem, path) for stem, path in added if len(found[stem]) == 1)
    deleted, (corrected, was) = alone[::8], alone[1]
    commands = [
        [f"-XMP:HierarchicalSubject-={path}", f"-XMP:Subject-={path[5:]}", folder / f"january/{stem}.jpg.xmp"]
        for stem, path in [*deleted, (corrected, was)]
    ]
    other = next(scene for scene in scenes if scene != was[5:])
    commands.append([f"-XMP:HierarchicalSubject+=Land|{other}", f"-XMP:Subject+={other}", commands[-1][-1]])
    exiftool(*(["-overwrite_original", *words] for words in commands))
    own |= bring("february", range(48, 56)) | {corrected: {f"Land|{other}"}}
    assert "Added 32 images" in carve("add", data, folder).out
    expected = {stem: {path.rpartition("|")[2] for path in paths} - {"Bob"} for stem, paths in own.items()}
    for stem, path in [*deleted, (corrected, was)]:
        expected[stem].add(f"-{path[5:]}")
    assert labels_in(data) == expected
    found, later = tag()
    assert not any(path in found[stem] for stem, path in [*deleted, (corrected, was)])
    assert sum(int(stem[-2:]) >= 48 for stem, _ in later) >= 12

    carve("untag", folder)
    assert keywords_in(folder) == own
    carve("add", data, folder)
    assert labels_in(data) == expected

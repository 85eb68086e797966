"""Photos that are added, moved or changed after prep."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from carving import api
from carving.data.answers import Answer, append_answers
from carving.data.folder import DataFolder
from carving.data.images import load_image
from carving.data.originals import is_retouched
from carving.data.sources import read_source
from carving.data.stores import ImageStore, read_labels
from carving.formats.caffe_pb2 import TRAIN
from carving.labels import NO, YES
from carving.training.run import Run
from tests.data.libraries import give, watch_decoding
from tests.support import TINY_NET, TINY_SIZE, caffe_tool, contents, noise_image, read_csv, rows_of, table


@pytest.fixture
def library(scenes, tmp_path):
    """A folder for each attribute, and its data folder."""
    for image, name in rows_of(scenes["train"]):
        (tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, tmp_path / "photos" / name)
    return tmp_path / "photos", api.prep(tmp_path / "photos", tmp_path / "data", size=TINY_SIZE)


@pytest.fixture(params=["prep", "add"])
def update(request, carve):
    def run(data, photos):
        words = [photos, "--out", data, "--size", TINY_SIZE] if request.param == "prep" else [data, photos]
        return carve(request.param, *words)

    return run


def labels_by_file(data, splits=("train", "val")):
    folder = DataFolder(data)
    return {
        file: (folder.split(name).labels.names_in(row), folder.split(name).labels.names_in(row, NO))
        for name in splits
        for row, file in enumerate(folder.sources(name))
    }


def answer_no(data, row=0):
    """About a label that the row lacks. Returns its file."""
    folder = DataFolder(data)
    name = folder.attributes[int(folder.split("train").labels.yes[row].argmin())]
    append_answers(data, [Answer(folder.images("train").digests()[row], name, NO)])
    return folder.sources("train")[row]


def brighten(file):
    ImageEnhance.Brightness(Image.open(file)).enhance(0.8).save(file)


def test_an_add_writes_only_what_it_adds_and_reads_no_stored_pixels(library, tmp_path, monkeypatch):
    _, data = library
    before, opened = contents(data), DataFolder(data)
    monkeypatch.delattr("carving.data.parts.ImageStore")
    assert api.add(data, noise_image(tmp_path / "new/sun/a.png", 0).parents[1]).images == 1
    monkeypatch.undo()
    assert {name for name, content in before.items() if contents(data)[name] != content} == {"data.json"}
    assert len(ImageStore(data / "updates/0001/train/images.lmdb")) == 1
    rows = opened.record.splits["train"].rows
    assert (len(list(opened.images("train"))), len(opened.latest().split("train").labels)) == (rows, rows + 1)


def test_caffe_gets_every_image_beside_its_label_and_an_earlier_run_keeps_its_own(library, tmp_path):
    _, data = library
    earlier, run = (api.train(data, tmp_path / name, net=TINY_NET, method="sigmoid") for name in "ab")
    for batch in range(2):
        for seed in range(6):
            noise_image(tmp_path / f"new{batch}/sun/{seed}.png", 10 * batch + seed)
        api.add(data, tmp_path / f"new{batch}")
        api.train(data, run, net=TINY_NET, method="sigmoid")
    truth = {
        load_image(file, TINY_SIZE, TINY_SIZE).tobytes(): yes
        for file, (yes, _) in labels_by_file(data).items()
    }
    for path in (earlier, run):
        targets = read_labels(path / (path / "train_labels.txt").read_text().strip(), "wanted")
        names, images = Run.open(path).record.attributes, Run.open(path).inputs(TRAIN)
        assert [truth[image.tobytes()] for image in images] == [[names[row.argmax()]] for row in targets]
        assert "Optimization Done" in caffe_tool("caffe", "train", "-solver", "solver.prototxt", cwd=path)
    is_new = [file.parts[-3].startswith("new") for file in DataFolder(data).sources("train")]
    assert (len(targets), len(list(run.glob("inputs/*")))) == (len(is_new), 1)
    assert 2 < sum(is_new[: len(is_new) // 2]) < 10  # spread out, for Caffe does not shuffle


def test_a_flat_folder_is_read_as_prep_reads_it(library, tmp_path):
    _, data = library
    give(noise_image(tmp_path / "tagged/a.png", 0), "sun")
    noise_image(tmp_path / "listed/b.png", 1)
    table(tmp_path / "listed/metadata.csv", [("b.png", "snow")], ("file_name", "label"))
    api.add(data, tmp_path / "tagged", keywords=True), api.add(data, tmp_path / "listed")
    found = labels_by_file(data)
    assert [found[tmp_path / name][0] for name in ("tagged/a.png", "listed/b.png")] == [["sun"], ["snow"]]


def test_a_moved_library_with_a_retouched_and_a_deleted_photo(library, update, tmp_path):
    photos, data = library
    edited, deleted = answer_no(data), answer_no(data, 1)
    before, moved = labels_by_file(data), tmp_path / "moved"
    brighten(edited), deleted.unlink(), photos.rename(moved)
    assert "Retouched, and kept with the same labels and answers: 1 photo" in update(data, moved).err
    assert labels_by_file(data) == {
        file if file == deleted else moved / file.relative_to(photos): said for file, said in before.items()
    }
    now = load_image(moved / edited.relative_to(photos), TINY_SIZE, TINY_SIZE)
    np.testing.assert_array_equal(DataFolder(data).images("train").image(0), now)
    files = contents(data)
    update(data, moved)
    assert contents(data) == files


def test_a_photo_that_moves_to_another_attributes_folder_changes_its_label(library, update):
    photos, data = library
    before = labels_by_file(data)
    files = [
        next(file for file in labels_by_file(data, [name]) if file.parent.name != "sun")
        for name in ("train", "val")
    ]
    for file in files:
        before[file.rename(photos / "sun" / file.name)] = ["sun"], []
        del before[file]
    assert "relabelled: 2 photos" in update(data, photos).err
    assert labels_by_file(data) == before


def test_another_picture_under_an_old_name_gets_no_answers_and_none_is_lost(library, update, tmp_path):
    photos, data = library
    run, file = api.train(data, tmp_path / "run", net="low-level"), answer_no(data)
    said, stored = labels_by_file(data)[file], DataFolder(data).images("train").image(0)
    noise_image(file, 0)
    for is_known in (False, True):
        api.review_labels(run, tmp_path / "labels.csv")
        saved = read_source(tmp_path / "labels.csv")
        (row,) = np.flatnonzero(saved.labels.no.any(axis=1))
        assert (saved.labels.names_in(row), saved.labels.names_in(row, NO)) == said
        np.testing.assert_array_equal(load_image(saved.images[row], TINY_SIZE, TINY_SIZE), stored)
        assert (file in saved.images) == is_known
        update(data, photos)


def test_prep_lets_a_picture_without_answers_give_way(library, carve):
    photos, data = library
    before, old = labels_by_file(data), DataFolder(data).images("train").digests()[0]
    file = noise_image(DataFolder(data).sources("train")[0], 0)
    carve("prep", photos, "--out", data, "--size", TINY_SIZE)
    append_answers(
        data, [Answer(old, name, YES) for name in DataFolder(data).attributes]
    )  # from an old table
    assert labels_by_file(data) == before
    np.testing.assert_array_equal(
        DataFolder(data).images("train").image(0), load_image(file, TINY_SIZE, TINY_SIZE)
    )


def test_prep_refuses_another_data_set_and_never_advises_deleting(scenes, carve, tmp_path):
    rows = [(Path(shutil.copy(image, tmp_path)), name) for image, name in rows_of(scenes["train"])]

    def prep(rows, status):
        return carve(
            "prep", table(tmp_path / "t.csv", rows), "--out", tmp_path / "data", "--size", 16, status=status
        )

    prep(rows, 0), answer_no(tmp_path / "data")
    before, other = contents(tmp_path / "data"), next(name for _, name in rows if name != rows[0][1])
    refusals = [
        prep(changed, 1).err
        for changed in (rows[1:], [(rows[0][0], other), *rows[1:]], [*rows, (rows[0][0], other)])
    ]
    for seed, (file, _) in enumerate(rows):
        noise_image(file, seed)
    for said in [*refusals, prep(rows, 1).err]:
        assert ("`carve add`" in said, "answers.csv" in said, "delete" in said) == (True, True, False)
    assert contents(tmp_path / "data") == before


def test_renumbered_photos_are_never_shown_for_each_other(carve, scenes, tmp_path):
    rows = rows_of(scenes["train"])

    def prep(numbers):
        copies = [
            (shutil.copy(image, tmp_path / f"{n}.png"), name)
            for n, (image, name) in zip(numbers, rows, strict=True)
        ]
        return "prep", table(tmp_path / "t.csv", copies), "--out", tmp_path / "data", "--size", TINY_SIZE

    def suggested():
        return [
            (load_image(one.image, TINY_SIZE, TINY_SIZE).tobytes(), one.attribute) for one in api.missing(run)
        ]

    carve(*prep(range(45)))
    run = api.train(tmp_path / "data", tmp_path / "run", net="low-level")
    before, words = suggested(), prep(range(44, -1, -1))
    assert suggested() == before
    assert "now knows where" in carve(*words).err
    assert (suggested(), {one.image.parent for one in api.missing(run)}) == (before, {tmp_path})
    (tmp_path / "data/train/sources.csv").write_text("sorted in a spreadsheet")
    carve(*words)
    assert suggested() == before


@pytest.mark.parametrize("net", [TINY_NET, "low-level"])
def test_an_update_that_stops_before_its_record_leaves_the_earlier_model_whole(library, tmp_path, net):
    _, data = library
    run = api.train(data, tmp_path / "run", net=net)
    scores, written = api.evaluate(run).mean_rank, api.pseudo_labels(run)
    api.add(data, noise_image(tmp_path / "new/sun/a.png", 0).parents[1])
    (run / ".run.json.partial").mkdir()
    with pytest.raises(IsADirectoryError):
        api.train(data, run, net=net)
    (run / ".run.json.partial").rmdir()
    assert (api.evaluate(run).mean_rank, api.pseudo_labels(run).images) == (scores, written.images)
    np.testing.assert_array_equal(api.pseudo_labels(run).values, written.values)
    assert len(api.pseudo_labels(api.train(data, run, net=net)).images) == len(written.images) + 1


def test_softmax_goes_on_after_photos_with_no_attribute_and_says_what_it_cannot_learn(
    library, carve, tmp_path
):
    _, data = library
    words = "train", data, "--out", tmp_path / "run", "--net", TINY_NET, "--method", "softmax"
    carve(*words)
    api.add(data, none=noise_image(tmp_path / "none/a.png", 0).parent)
    assert "only a new run learns the photos that have no attribute" in carve(*words).err
    assert Run.open(tmp_path / "run").checkpoint().epoch == 10


def test_retouched_photos_are_told_from_other_ones(real_data, tmp_path):
    sets = "coco/train.csv", "cells/train.csv", "ucmerced/split/train.csv"
    files = [image for name in sets for image, _ in sorted(rows_of(real_data / name))[:40]]
    stored, found = [load_image(file, 256, 256) for file in files], []
    for file, before in zip(files, stored, strict=True):
        edited = ImageEnhance.Contrast(
            ImageEnhance.Color(Image.open(file).convert("RGB")).enhance(1.3)
        ).enhance(1.2)
        edited.paste(edited.crop((0, 0, 12, 12)), (100, 100))
        edited.resize((400, 400)).save(tmp_path / "a.jpg", quality=75)
        found.append(is_retouched(before, load_image(tmp_path / "a.jpg", 256, 256)))
    assert np.mean(found) > 0.97
    assert not any(map(is_retouched, stored, stored[1:]))


def filled_in(run, path):
    api.review_questions(run, top=400, csv=path)
    rows = read_csv(path)
    return table(path, [[*[*row.values()][:-1], "no"] for row in rows], list(rows[0]))


def test_a_table_of_questions_outlives_moves_and_a_removal_and_never_answers_for_another_picture(
    library, tmp_path
):
    photos, data = library
    run, moved = api.train(data, tmp_path / "run", net="low-level"), tmp_path / "moved"
    asked, before = filled_in(run, tmp_path / "q.csv"), DataFolder(data).split("train").labels
    api.add(data, photos.rename(moved)), api.attributes(data, remove="sun")
    second = filled_in(run, tmp_path / "second.csv")
    other = shutil.copytree(data, tmp_path / "other")
    assert api.review_answers(run, asked, data=other).no == before.unknown.sum()
    assert api.attributes(other, restore="sun") == before.names
    assert DataFolder(other).split("train").labels.known.all()

    file = noise_image(DataFolder(data).sources("train")[0], 0)
    for _ in range(2):
        with pytest.raises(api.CarveError, match=f"{file.name} has stood for more than one picture"):
            api.review_answers(run, second, data=data)
        api.add(data, moved)
    api.review_answers(run, filled_in(api.train(data, run, net="low-level"), tmp_path / "third.csv"))
    assert DataFolder(data).split("train").labels.known[~DataFolder(data).held_back()].all()


def test_a_deleted_photo_blocks_nothing_and_a_moved_library_is_named(library, scenes, tmp_path):
    photos, data = library
    teacher = api.train(
        api.prep(scenes["test"], tmp_path / "other", size=32), tmp_path / "teacher", net="low-level"
    )
    answer_no(data).unlink()
    run = api.train(data, tmp_path / "run", net="low-level", teacher=teacher)
    api.review_labels(run, tmp_path / "labels.csv")
    again = DataFolder(api.prep(tmp_path / "labels.csv", tmp_path / "again", size=TINY_SIZE))
    assert sum(again.split(name).labels.no.sum() for name in ("train", "val")) == 1
    photos.rename(tmp_path / "moved")
    with pytest.raises(api.CarveError, match=r"Most photos of .* Give `carve add`"):
        api.train(data, tmp_path / "second", net="low-level", teacher=teacher)


def test_a_val_photo_gains_a_label_and_its_crop_stays_out_of_train(library):
    photos, data = library
    copied, cropped = [file for file in DataFolder(data).sources("val") if file.parent.name != "sun"][:2]
    shutil.copy(copied, photos / "sun"), Image.open(cropped).crop((20, 5, 50, 35)).save(cropped)
    rows = DataFolder(data).record.splits
    api.add(data, photos)
    now = DataFolder(data)
    assert (now.record.splits["train"], now.record.splits["val"].rows) == (
        rows["train"],
        rows["val"].rows + 1,
    )
    assert now.split("val").labels.yes.sum() == rows["val"].rows + 2


def test_a_corrected_table_replaces_its_own_labels_and_no_others(tmp_path):
    files = [noise_image(tmp_path / f"{number}.png", number) for number in range(20)]
    rows = {file: "ab"[number % 2] for number, file in enumerate(files)}
    data = api.prep(table(tmp_path / "t.csv", rows.items()), tmp_path / "data", size=8)
    (first, blank, shared), held = DataFolder(data).sources("train")[:3], DataFolder(data).sources("val")[0]
    added = api.add(data, table(tmp_path / "other.csv", [(shared, "d")]))
    assert (added.images, added.changed) == (0, 1)
    rows |= {first: "c", held: "c", blank: "", noise_image(tmp_path / "new.png", 99): "a"}
    added = api.add(data, table(tmp_path / "t.csv", rows.items()))
    assert (added.images, added.known, added.changed, added.attributes) == (1, 20, 3, ["c"])
    folder, found = DataFolder(data), dict.fromkeys(rows, "")
    for split in ("train", "val"):
        for row, file in enumerate(folder.sources(split)):
            found[file] = "".join(sorted([*found[file], *folder.split(split).labels.names_in(row)]))
    assert found == rows | {shared: f"{rows[shared]}d"}
    before = contents(data)
    assert (api.add(data, tmp_path / "t.csv").changed, contents(data)) == (0, before)


def test_a_photo_that_leaves_one_of_its_two_folders_loses_that_label(library):
    photos, data = library
    file = next(one for one in DataFolder(data).sources("train") if one.parent.name != "sun")
    copy = Path(shutil.copy(file, photos / "sun"))
    assert api.add(data, photos).changed == 1
    copy.unlink()
    assert api.add(data, photos).changed == 1
    folder = DataFolder(data)
    rows = [row for row, one in enumerate(folder.sources("train")) if one.name == file.name]
    assert {name for row in rows for name in folder.split("train").labels.names_in(row)} == {file.parent.name}


def test_unchanged_files_are_not_decoded_again(tmp_path, monkeypatch):
    for number in range(12):
        noise_image(tmp_path / f"photos/{'ab'[number % 2]}/{number}.png", number)
    monkeypatch.setattr("carving.data.known_files.FINE_TICK", 0)
    monkeypatch.setattr("carving.data.known_files.COARSE_TICK", 0)
    data = api.prep(tmp_path / "photos", tmp_path / "data", size=8)
    new, opened = noise_image(tmp_path / "photos/a/new.png", 99), watch_decoding(monkeypatch)
    assert (api.add(data, tmp_path / "photos").known, opened) == (12, [new])


def test_a_retouched_photo_is_known_under_another_spelling_of_its_path(library, tmp_path):
    photos, data = library
    (tmp_path / "link").symlink_to(photos)
    brighten(answer_no(data))
    added = api.add(data, tmp_path / "link")
    assert (added.images, added.changed, DataFolder(data).split("train").labels.no.sum()) == (0, 1, 1)

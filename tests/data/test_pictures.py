import io

import numpy as np
import pytest
from PIL import Image

from carving.data import pictures as identity
from carving.data.pictures import Pictures, fingerprint
from carving.data.stores import picture_digest


def pictures_of(images):
    arrays = [np.asarray(image)[:, :, ::-1].transpose(2, 0, 1) for image in images]
    return Pictures.of((picture_digest(one), fingerprint(one)) for one in arrays)


def saved_again(image, rng):
    share, content = rng.choice([0.6, rng.uniform(0.6, 1)]), io.BytesIO()
    image.resize((round(image.width * share), round(image.height * share))).save(content, "JPEG", quality=60)
    return Image.open(content)


@pytest.mark.parametrize("pattern", ["ucmerced/Images/*/*[2-5].jpg", "coco/**/*[12].jpg"])
def test_copies_of_real_photos_are_found_and_other_photos_are_not(real_data, pattern):
    photos = [Image.open(path).convert("RGB") for path in sorted(real_data.glob(pattern))]
    originals, rng = pictures_of(photos), np.random.default_rng(0)
    found = pictures_of(saved_again(photo, rng) for photo in photos).find_in(originals)
    assert len(photos) > 500
    assert (found == np.arange(len(photos))).mean() >= 0.99
    even = np.arange(len(photos)) % 2 == 0
    assert (originals[even].find_in(originals[~even]) >= 0).mean() < 0.005


def test_flat_pictures_differ_by_their_colour():
    flat = pictures_of(Image.new("RGB", (40, 40), colour) for colour in ("black", "red", (1, 1, 1)))
    assert flat[[1, 2]].find_in(flat[[0]]).tolist() == [-1, 0]


def test_the_comparisons_grow_with_the_pictures_and_not_with_their_pairs(monkeypatch):
    alike, compared = Pictures._alike, []
    monkeypatch.setattr(
        identity.Pictures,
        "_alike",
        lambda s, rows, *more: compared.append(len(rows)) or alike(s, rows, *more),
    )
    rng, totals = np.random.default_rng(0), []
    for count in (1024, 16384):
        ours, theirs = (
            Pictures.of((rng.bytes(12).hex(), rng.bytes(224)) for _ in range(count)) for _ in "ab"
        )
        compared.clear()
        assert (ours.find_in(theirs) < 0).all()
        totals.append(sum(compared))
    assert totals[1] < 20 * totals[0]


def test_plain_pictures_of_another_shade_are_no_copies():
    def plain(level):
        image = np.full((3, 16, 16), level, np.uint8)
        return Pictures.of([(picture_digest(image), fingerprint(image))])

    assert [int(plain(10).find_in(plain(level))[0]) for level in (12, 20)] == [0, -1]

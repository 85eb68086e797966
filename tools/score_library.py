"""Takes made-up photo libraries through two months under the defaults, and scores the added keywords.

    python tools/score_library.py ../shared/data [--sets animals,scenes] [--seeds 3] [--net best]

A library has 540 real photos. A quarter carry one of their true keywords, and some of those a name that is
handed out at random. Others show none of the keywords: empty rooms, screenshots and more. After the first
month its owner deletes every wrong keyword, and adds 60 photos. exiftool writes and reads the keywords.
"""

import argparse
import csv
import json
import logging
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from carving import api

Truth = dict[Path, set[str]]

PHOTOS, LATER, KEYWORDED, WITH_A_KEYWORD, ROOMS, SCREENSHOTS = 540, 60, 0.25, 0.8, 40, 12
COCO = "coco/train_all_labels.csv", "coco/test.csv"
AERIAL = "ucmerced/split/train_all_labels.csv", "ucmerced/split/test.csv"
SETS = {
    "animals": (COCO, "cat,dog,horse,elephant,giraffe,zebra,bird,sheep"),
    "vehicles": (COCO, "airplane,train,bus,motorcycle,boat,bicycle"),
    "sports": (COCO, "skis,surfboard,tennis racket,skateboard,kite,frisbee,baseball bat"),
    "food": (COCO, "pizza,cake,donut,sandwich,broccoli,banana,hot dog"),
    "scenes": (AERIAL, "agricultural,airplane,beach,chaparral,forest,freeway,harbor,river"),  # its folders
    "land cover": (AERIAL, "buildings,cars,grass,trees,water,pavement,bare-soil,field"),  # 3 to a photo
}
# By seed: the share of the keyworded photos that get each name.
NAMES = ({"Anna": 0.15}, {"Anna": 0.5}, {"Anna": 0.1, "Holiday 2019": 0.2, "favourite": 0.3})
EMPTY_ROOMS = "art_gallery", "auditorium", "bedroom", "computer_room", "conference_room", "laundromat"


def exiftool(commands: Iterable[Iterable[object]]) -> str:
    lines = "\n-execute\n".join("\n".join(map(str, ["-q", *words])) for words in commands)
    return subprocess.run(
        ["exiftool", "-@", "-"], input=lines, capture_output=True, encoding="utf-8", check=True
    ).stdout


def keywords_in(library: Path) -> dict[str, set[str]]:
    """By photo. A sidecar's come last, and take the place of the photo's."""
    found = json.loads(exiftool([["-fast", "-j", "-struct", "-XMP:Subject", library]]))
    files = sorted((Path(one["SourceFile"]).name, one.get("Subject", [])) for one in found)
    return {name.removesuffix(".xmp"): set(words) for name, words in files}


def screenshot(path: Path, seed: int) -> Path:
    rng, image = np.random.default_rng(seed), Image.new("RGB", (320, 200), "white" if seed % 3 else "#222")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 320, 16), fill=tuple(rng.integers(0, 256, 3).tolist()))
    for top in range(24, 190, 14):
        line = " ".join(
            rng.choice(["Inbox", "Settings", "Total: 24.50", "Meeting at 10", "OK", "Save as"], 4)
        )
        draw.text((int(rng.integers(4, 60)), top), line, fill="#777")
    image.save(path)
    return path


def draw_photos(shared: Path, name: str, scratch: Path, rng: np.random.Generator) -> tuple[Truth, Truth]:
    """Of each month, those that have a keyword first."""
    (tables, listed), truth = SETS[name], Truth()
    for table in (shared / one for one in tables):
        for row in csv.DictReader(table.read_text().splitlines()):
            file = (table.parent / row["image"]).resolve()
            labels = [file.parent.name] if name == "scenes" else row["labels"].split(";")
            truth[file] = set(listed.split(",")).intersection(labels)
    files = [list(truth)[row] for row in rng.permutation(len(truth))]
    with_one, without = [one for one in files if truth[one]], [one for one in files if not truth[one]]
    later, with_one = with_one[:LATER], with_one[LATER:][: int(WITH_A_KEYWORD * PHOTOS)]
    rooms = [
        one
        for one in sorted(shared.glob("sun_attributes/images/*/*/*.jpg"))
        if one.parent.name in EMPTY_ROOMS
    ]
    others = [rooms[row] for row in rng.permutation(len(rooms))[:ROOMS]]
    others += [screenshot(scratch / f"screen{number}.png", number) for number in range(SCREENSHOTS)]
    first = [*with_one, *others, *without][:PHOTOS]
    return {one: truth.get(one, set()) for one in first}, {one: truth[one] for one in later}


def bring(photos: Truth, library: Path, names: dict[str, float], rng: np.random.Generator) -> None:
    commands = []
    for number, (file, true) in enumerate(photos.items()):
        shutil.copyfile(file, library / file.name)
        if number < KEYWORDED * len(photos):
            words = [
                rng.choice(sorted(true)),
                *(name for name, share in names.items() if rng.random() < share),
            ]
            commands.append([*(f"-XMP:Subject={word}" for word in words), library / f"{file.name}.xmp"])
    exiftool(commands)


def two_months(shared: Path, name: str, seed: int, net: str, scratch: Path) -> dict[str, float]:
    rng, names = np.random.default_rng(100 + seed), NAMES[seed % len(NAMES)]
    first, later = draw_photos(shared, name, scratch, rng)
    truth = {file.name: true for file, true in (first | later).items()}
    library, data, run = scratch / "library", scratch / "data", scratch / "run"

    def tag() -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
        """The keywords that were added, and the true ones that had been missing."""
        before = keywords_in(library)
        api.predict(api.train(data, run, net=net), library, xmp=True)
        added = {
            (file, word) for file, words in keywords_in(library).items() for word in words - before[file]
        }
        return added, {(file, word) for file in before for word in truth[file] - before[file]}

    library.mkdir()
    bring(first, library, names, rng)
    api.prep(library, data, keywords=True)
    added, missing = tag()
    if wrong := added - missing:
        exiftool(
            ["-overwrite_original", f"-XMP:Subject-={word}", library / f"{one}.xmp"] for one, word in wrong
        )
    bring(later, library, names, rng)
    api.add(data, library)
    again, still_missing = tag()
    new = {cell for cell in still_missing if cell[0] in {file.name for file in later}}
    return {
        "% right": 100 * len(added & missing) / max(len(added), 1),
        "% found": 100 * len(added & missing) / len(missing),
        "month 2: % right": 100 * len(again & still_missing) / max(len(again), 1),
        "% found on new photos": 100 * len(again & new) / len(new),
        "random names": sum(word in names for _, word in added | again),
        "on rooms and screens": sum(one.startswith(("sun_", "screen")) for one, _ in added | again),
        "deleted": len(wrong),
        "came back": len(again & wrong),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shared", type=Path, help="the folder with coco/, ucmerced/ and sun_attributes/")
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--net", default="best")
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    for name in arguments.sets.split(","):
        trials = []
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                trials.append(two_months(arguments.shared, name, seed, arguments.net, Path(scratch)))
        print(name)
        for measure in trials[0]:
            values = [trial[measure] for trial in trials]
            print(f"  {measure}: {np.mean(values):.0f} ({min(values):.0f} to {max(values):.0f})", flush=True)


if __name__ == "__main__":
    main()

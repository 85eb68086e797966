"""A small collection of coloured pictures with noisy text, as tables and as WEBUPV files."""

import gzip

import numpy as np
from PIL import Image

from tests.support import ROOT

RUN = ROOT / "tests/fixtures/v1/run"
# Its first layer is nearly random, which is enough to tell colours apart.
BACKBONE = [
    *("--deploy", RUN / "deploy.prototxt", "--weights", RUN / "snapshots/net_iter_20.caffemodel"),
    *("--mean", "128,128,128", "--scale", "0.02", "--blob", "edges", "--engine", "caffe"),
]
CONCEPTS = ["rose", "sunrise/sunset", "deep-sea", "unicorn"]  # red, green, blue, and one that no text has
WORDS = ["Roses", "sunsets", "the seas, deep"]
SIZES = {"train": 60, "devel": 24, "test": 20}


def write_collection(folder):
    """Returns each split's (ID, true concepts)."""
    rng = np.random.default_rng(0)
    splits, tables = {}, {name: ["image,labels"] for name in SIZES} | {"train": ["image,text"]}
    files = {
        f"{split}_{kind}.txt": [] for split in ("devel", "test") for kind in ("conceptlists", "groundtruth")
    }
    scofeat = []
    for split, count in SIZES.items():
        for number in range(count):
            image_id = f"-{split[:2]}{number:013d}"
            shown = np.array([(number % 7 + 1) >> bit & 1 for bit in range(3)], bool)
            picture = (40 + 160 * shown + rng.integers(0, 40, (20, 30, 3))).astype(np.uint8)
            picture[:, :4] = rng.integers(0, 256, 3)  # outside the centre square
            path = folder / "images" / image_id[:2] / f"{image_id}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(path, "PNG")  # lossless, so that every libjpeg gives the same
            true = [CONCEPTS[column] for column in np.flatnonzero(shown)]
            splits.setdefault(split, []).append((image_id, true))
            if split == "train":
                text = " and ".join(
                    ["a photo", *(WORDS[c] for c in np.flatnonzero(shown) if rng.random() < 0.7)]
                )
                tables[split].append(f'{path.relative_to(folder)},"{text}"')
                words = text.replace(",", "").split()
                scofeat.append(f"{image_id} {len(words)} " + " ".join(f"{word} 100" for word in words))
                continue
            tables[split].append(f"{path.relative_to(folder)},{';'.join(true)}")
            # The development lists never have deep-sea, and every other image recurs with another list.
            everything = CONCEPTS if split == "test" else [name for name in CONCEPTS if name != "deep-sea"]
            for listed in [everything, everything[1::-1]][: 1 + number % 2]:
                files[f"{split}_conceptlists.txt"].append(" ".join([image_id, *listed]))
                files[f"{split}_groundtruth.txt"].append(
                    " ".join([image_id, *(c for c in true if c in listed)])
                )
    files |= {f"{split}.csv": rows for split, rows in tables.items()} | {"concepts.txt": CONCEPTS}
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    (folder / "train_textual.scofeat.gz").write_bytes(gzip.compress("\n".join(scofeat).encode()))
    return splits


def train_words(folder, out, *more):
    inputs = [folder / "train.csv", "--concepts", folder / "concepts.txt", "--dev", folder / "devel.csv"]
    return ["annotate", "train", *inputs, "--out", out, *BACKBONE, *more]

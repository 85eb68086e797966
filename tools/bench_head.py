"""Time and peak memory of `carve train --net best` on many rows and attributes, without the backbone's own.

A stand-in makes up features as wide as the real ones, which go through the cache: 8 GB for 100,000 rows.
Each image has three attributes, of which some are far commoner than others. A tenth of them have no label.
"""

import argparse
import json
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
from bench_scale import print_costs
from PIL import Image

from carving import cli
from carving.arrays import Floats, Pixels
from carving.backbones.base import NamedBackbone
from carving.cli.console import run_reporting_errors
from carving.files import write_csv
from carving.labels import MAX_ATTRIBUTES

SIZE, PER_IMAGE, WIDTH = 16, 3, 768
HELD_OUT = 0.05  # val and test each have this share of the training rows
LOOKS, WINDOWS_EACH = 8, 6  # the ways that an attribute can look in a window; and how many windows show it
STEPS = {
    "prep": f"prep train.csv --val val.csv --test test.csv --out data --size {SIZE}",
    "add": "add data --unlabelled new",
    "train": "train data --out run --net best",
    "eval": "eval run --json",
    "eval-train": "eval run --split train",
    "review": "review run --questions questions.csv",
    "report": "report run",
}


def unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


class MadeUp(NamedBackbone):
    """It reads an image's attributes from its first pixels."""

    name = identity = "made-up"
    size, grid, blocks, stored = SIZE, 7, [WIDTH, 49 * WIDTH, WIDTH // 2, WIDTH // 2], np.dtype("<f2")

    def __init__(self, *_: object) -> None:
        rng = np.random.default_rng(0)
        self._meanings = self._noise(rng, MAX_ATTRIBUTES + 1)
        windows = unit(0.3 * self._meanings[:, None] + self._noise(rng, MAX_ATTRIBUTES + 1, LOOKS))
        self._windows = windows.astype(self.stored)

    @staticmethod
    def _noise(rng: np.random.Generator, *shape: int) -> Floats:
        """As in real features, a few directions hold most of the variance."""
        spreads = np.arange(4, WIDTH + 4, dtype=np.float32) ** -0.4
        return unit(rng.standard_normal((*shape, WIDTH), np.float32) * spreads)

    def feature_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        images = iter(images)
        while batch := list(islice(images, 128)):
            yield np.stack([self._features(image) for image in batch])

    def _features(self, image: Pixels) -> Floats:
        rng = np.random.default_rng(zlib.crc32(image.tobytes()))
        shown = (np.array([256, 1]) @ image[0, :2, :PER_IMAGE]).clip(max=MAX_ATTRIBUTES)
        in_window = np.full(self.grid**2, MAX_ATTRIBUTES)  # the background
        in_window[: PER_IMAGE * WINDOWS_EACH] = np.repeat(shown, WINDOWS_EACH)
        in_window[rng.random(len(in_window)) < 0.1] = rng.integers(MAX_ATTRIBUTES)  # something else
        windows = self._windows[in_window, rng.integers(LOOKS, size=len(in_window))]
        whole, other = unit(0.2 * self._meanings[shown].sum(axis=0) + self._noise(rng, 2)).astype(self.stored)
        return np.concatenate([whole, windows, other], axis=None)

    def embed(self, texts: Sequence[str]) -> Floats:
        """A name is a number. Other words mean nothing."""
        numbers = [int("".join(filter(str.isdigit, text)) or MAX_ATTRIBUTES) for text in texts]
        return unit(self._meanings[numbers] + 3 * self._noise(np.random.default_rng(1), len(texts)))


def write_images(folder: Path, rows: int, attributes: int) -> None:
    rng, shares = np.random.default_rng(0), 1 / np.arange(10, attributes + 10)
    counts = {"train": 0.9 * rows, "new": 0.1 * rows, "val": HELD_OUT * rows, "test": HELD_OUT * rows}
    for split, count in counts.items():
        table = [("image", "labels")]
        for row in range(round(count)):
            shown = rng.choice(attributes, PER_IMAGE, replace=False, p=shares / shares.sum())
            pixels = rng.integers(0, 256, (SIZE, SIZE, 3), np.uint8)
            pixels[:2, :PER_IMAGE] = np.array(divmod(shown, 256))[:, :, None]
            name = f"{split}/{row // 1000}/{row}.bmp"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / name)
            given = shown if split == "test" else [rng.choice(shown)]
            table.append((name, ";".join(f"a{label}" for label in given)))
        write_csv(folder / f"{split}.csv", table)


def carve(words: list[str]) -> int:
    with (
        patch("carving.training.head.open_backbone", MadeUp),
        patch("carving.models.folder.load_backbone", MadeUp),
        patch("carving.nets.frozen.SMALLEST_IMAGE", SIZE),
    ):
        return cli.main(words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--attributes", type=int, default=500)
    parser.add_argument("--also", nargs="+", default=[], choices=list(STEPS)[4:], help="after train and eval")
    parser.add_argument("--scratch", type=Path, help="a folder with 12 GB free (default: the temporary one)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        write_images(folder := Path(scratch), arguments.rows, arguments.attributes)
        steps = [(name, STEPS[name].split()) for name in [*list(STEPS)[:4], *arguments.also]]
        title = f"{arguments.rows:,} rows x {arguments.attributes} attributes"
        print_costs(title, steps, folder, [__file__, "carve"])
        scores = json.loads((folder / "eval.out").read_text())
        print(f"Precision at K {scores['precision_at_k']:.3f}, mAP {scores['map']:.3f}.")


if __name__ == "__main__":
    sys.exit(carve(sys.argv[2:]) if sys.argv[1:2] == ["carve"] else run_reporting_errors(main))

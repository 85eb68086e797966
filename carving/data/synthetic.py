"""Drawn landscapes with known attributes, for the demo and for tests."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from carving.files import write_bytes, write_csv

Canvas = NDArray[np.uint8]  # (SIDE, SIDE, 3), BGR
Colour = tuple[int, int, int]

TRUTH = "truth.csv"
NOTICE = (
    "These images are synthetic. Their scores show that the toolkit works, not how it does on photographs."
)
SIDE = 96
HORIZON = 56
PRESENCE = 0.35  # the chance of each attribute, so an image has about three


def _near(rng: Generator, colour: Colour) -> list[int]:
    return [int(value) for value in np.clip(colour + rng.integers(-20, 21, 3), 0, 255)]


def _polygon(canvas: Canvas, corners: list[tuple[int, int]], colour: list[int]) -> None:
    cv2.fillPoly(canvas, [np.array(corners, np.int32)], colour, cv2.LINE_AA)


def _place(rng: Generator, top: int, bottom: int) -> tuple[int, int]:
    return int(rng.integers(18, SIDE - 18)), int(rng.integers(top, bottom))


def _night(canvas: Canvas, rng: Generator) -> None:
    canvas[:HORIZON] = _near(rng, (70, 25, 20))
    canvas[rng.integers(0, HORIZON, 25), rng.integers(0, SIDE, 25)] = 230


def _snow(canvas: Canvas, rng: Generator) -> None:
    canvas[HORIZON:] = _near(rng, (240, 235, 235))


def _sun(canvas: Canvas, rng: Generator) -> None:
    cv2.circle(
        canvas, _place(rng, 14, 26), int(rng.integers(8, 13)), _near(rng, (30, 220, 250)), -1, cv2.LINE_AA
    )


def _clouds(canvas: Canvas, rng: Generator) -> None:
    for _ in range(3):
        cv2.ellipse(
            canvas, _place(rng, 12, 40), (13, 4), 0, 0, 360, _near(rng, (245, 245, 245)), -1, cv2.LINE_AA
        )


def _mountains(canvas: Canvas, rng: Generator) -> None:
    for _ in range(2):
        x, y = _place(rng, 22, 36)
        _polygon(canvas, [(x - 28, HORIZON), (x, y), (x + 28, HORIZON)], _near(rng, (110, 90, 115)))


def _lake(canvas: Canvas, rng: Generator) -> None:
    cv2.ellipse(canvas, _place(rng, 72, 84), (28, 9), 0, 0, 360, _near(rng, (200, 90, 20)), -1, cv2.LINE_AA)


def _trees(canvas: Canvas, rng: Generator) -> None:
    for _ in range(3):
        x, y = _place(rng, 62, 80)
        _polygon(canvas, [(x - 7, y), (x, y - 26), (x + 7, y)], _near(rng, (25, 105, 20)))


def _house(canvas: Canvas, rng: Generator) -> None:
    x, y = _place(rng, 56, 70)
    cv2.rectangle(canvas, (x - 10, y), (x + 10, y + 13), _near(rng, (40, 40, 210)), -1)
    _polygon(canvas, [(x - 13, y), (x, y - 10), (x + 13, y)], _near(rng, (30, 40, 110)))


PAINTERS: dict[str, Callable[[Canvas, Generator], None]] = {  # from the back to the front
    "night": _night,
    "snow": _snow,
    "sun": _sun,
    "clouds": _clouds,
    "mountains": _mountains,
    "lake": _lake,
    "trees": _trees,
    "house": _house,
}


def draw_scene(rng: Generator) -> tuple[Canvas, list[str]]:
    """A picture, and its attributes: two or more."""
    present: list[str] = []
    while len(present) < 2:
        present = [name for name in PAINTERS if rng.random() < PRESENCE]
    canvas = np.empty((SIDE, SIDE, 3), np.uint8)
    canvas[:HORIZON], canvas[HORIZON:] = _near(rng, (235, 190, 130)), _near(rng, (90, 170, 160))
    for name in present:
        PAINTERS[name](canvas, rng)
    return np.clip(canvas + rng.normal(0, 6, canvas.shape), 0, 255).astype(np.uint8), present


def write_scenes(folder: Path, counts: dict[str, int], seed: int = 0) -> dict[str, Path]:
    """Writes images and one table per split. Only test gets all of an image's labels; the others get one.

    The training images' hidden labels go into a table of their own.
    """
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        complete, rows = [("image", "labels")], [("image", "labels")]
        for number in range(count):
            picture, present = draw_scene(rng)
            name = f"{split}/{number:04d}.png"
            write_bytes(folder / name, cv2.imencode(".png", picture)[1].tobytes())
            complete.append((name, ";".join(present)))
            rows.append(complete[-1] if split == "test" else (name, str(rng.choice(present))))
        write_csv(folder / f"{split}.csv", rows)
        if split == "train":
            write_csv(folder / TRUTH, complete)
    return {split: folder / f"{split}.csv" for split in counts}

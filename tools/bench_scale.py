"""Time and peak memory of each command at CAMIT-NSAD's size, and at ten times that.

The images are generated and 16 pixels wide, and the net is tiny, so the figures show the toolkit's own cost.
Each step is a process of its own. Peak memory is that of its largest process, mapped stores included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from carving.cli.console import print_table, run_reporting_errors
from carving.errors import CarveError
from carving.files import write_csv

NET = Path(__file__).parents[1] / "tests/nets/tiny"
SIZE, ATTRIBUTES = 16, 22
SHARES = {"train": 1, "val": 2_104 / 46_008, "test": 2_967 / 46_008}  # as in CAMIT-NSAD


def write_images(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 64, (ATTRIBUTES, SIZE, SIZE, 3), np.uint8)
    for split, share in SHARES.items():
        table = [("image", "labels")]
        for row in range(round(rows * share)):
            present = rng.choice(ATTRIBUTES, 3, replace=False)
            name = f"{split}/{row // 1000}/{row}.bmp"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            noise = rng.integers(0, 64, patterns.shape[1:], np.uint8)
            Image.fromarray(patterns[present].sum(axis=0, dtype=np.uint8) + noise).save(folder / name)
            table.append((name, ";".join(f"a{label}" for label in present[: 3 if split == "test" else 1])))
        write_csv(folder / f"{split}.csv", table)


def steps(engine: str) -> Iterator[tuple[str, list[str]]]:
    def training(out: str, method: str, epochs: int) -> list[str]:
        options = f"--method {method} --epochs {epochs} --carve-start 1 --carve-every 1 --engine {engine}"
        return ["train", "data", "--out", out, "--net", "net", *options.split()]

    yield "prep", f"prep train.csv --val val.csv --test test.csv --out data --size {SIZE}".split()
    yield "one stage", training("plain", "sigmoid", 1)
    yield "two stages and a carving pass", training("carved", "carve", 2)
    yield "eval on the training images", ["eval", "carved", "--split", "train", "--engine", engine]
    yield "report", ["report", "carved", "--engine", engine]


def print_costs(
    title: str, steps: Iterable[tuple[str, list[str]]], folder: Path, carve: Sequence[str] = ("-m", "carving")
) -> None:
    """Runs each step in `folder`, and leaves what it prints in NAME.out there."""
    table = [(title, "wall s", "CPU s", "peak GB")]
    environment = os.environ | {"CARVING_CACHE": str(folder / "cache")}
    for name, words in steps:
        started, command = time.perf_counter(), [sys.executable, *carve, *words]
        with (folder / f"{name}.out").open("w") as out, (folder / "log").open("w") as log:
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            print_table(table)
            raise CarveError(f"carve {words[0]} failed:\n{(folder / 'log').read_text()}")
        wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
        table.append((name, f"{wall:.1f}", f"{cpu:.1f}", f"{usage.ru_maxrss * 1024 / 1e9:.2f}"))
    print_table(table)
    print(flush=True)


def write_net(folder: Path) -> None:
    """The tests' tiny net, with the batches of a real one."""
    folder.mkdir()
    for source in NET.iterdir():
        text = source.read_text().replace("batch_size: 8", "batch_size: 256")
        text = text.replace("base_lr: 0.01", "base_lr: 0.001")  # at its own rate, its ReLUs can die
        (folder / source.name).write_text(text.replace("batch_size: 7", "batch_size: 256"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[46_008, 460_080])
    parser.add_argument("--engine", default="auto")
    parser.add_argument(
        "--scratch", type=Path, help="a folder with 3 GB free (default: the temporary folder)"
    )
    arguments = parser.parse_args()
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            write_images(Path(scratch), rows)
            write_net(Path(scratch, "net"))
            print_costs(f"{rows:,} training images", steps(arguments.engine), Path(scratch))


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

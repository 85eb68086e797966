"""`carve predict` on JPEG files, beside a plain PyTorch loop and beside an earlier release."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from carving.backbones.hub import REVISIONS
from carving.backbones.siglip import NAMES
from carving.cli.console import print_table, run_reporting_errors
from carving.data.walk import image_files
from carving.errors import CarveError

CHECKOUT = Path(__file__).resolve().parents[1]
PLAIN, EARLIER = "plain loop over SigLIP", "earlier best"
PLAIN_BATCH, TRAINED_ON = 16, 24
LARGE = (4000, 3000)


@dataclass(frozen=True)
class Contestant:
    checkout: Path
    net: str
    folder: Path  # of its data, run and cache

    def carve(self, *words: object) -> float:
        """The seconds of the whole command."""
        environment = os.environ | {
            "PYTHONPATH": str(self.checkout),
            "CARVING_CACHE": str(self.folder / "cache"),
        }
        command, start = [sys.executable, "-P", "-m", "carving", *map(str, words)], time.perf_counter()
        if (done := subprocess.run(command, env=environment, capture_output=True, text=True)).returncode:
            raise CarveError(done.stderr)
        return time.perf_counter() - start

    def train(self, table: Path) -> None:
        self.carve("prep", table, "--out", self.folder / "data")
        self.carve("train", self.folder / "data", "--out", self.folder / self.net, "--net", self.net)

    def predict(self, photos: Path) -> float:
        return self.carve("predict", self.folder / self.net, photos)


def unseen(files: Sequence[Path], folder: Path, size: tuple[int, int] | None = None) -> Path:
    """Copies with a sensor's noise, which no cache knows, and which are as large as a camera's files."""
    folder.mkdir(parents=True)
    for number, file in enumerate(files):
        image = Image.open(file).convert("RGB")
        pixels = np.asarray(image.resize(size or image.size))
        noisy = pixels + np.random.default_rng().integers(-6, 7, (*pixels.shape[:2], 1), np.int16)
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=90)
    return folder


@torch.no_grad()
def plain_loop(net: torch.nn.Module, folder: Path) -> float:
    """Pillow, then the float32 model in batches."""
    files, start = sorted(folder.iterdir()), time.perf_counter()
    for first in range(0, len(files), PLAIN_BATCH):
        images = [
            Image.open(file).convert("RGB").resize((224, 224)) for file in files[first : first + PLAIN_BATCH]
        ]
        net(pixel_values=torch.from_numpy(np.array(images)).permute(0, 3, 1, 2) / 127.5 - 1)
    return time.perf_counter() - start


def new_photos(contestants: dict[str, Contestant], files: Sequence[Path], rounds: int) -> None:
    """They take turns, so that a change in the machine's speed meets all alike."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source = NAMES["siglip2-base"]
    net = transformers.SiglipVisionModel.from_pretrained(source, revision=REVISIONS[source]).eval()
    taken: dict[tuple[str, str], list[float]] = defaultdict(list)
    kinds = {"one": (files[:1], None), "small": (files, None), "large": (files, LARGE)}
    for _ in range(rounds):
        for kind, (chosen, size) in kinds.items():
            with tempfile.TemporaryDirectory() as scratch:
                photos = unseen(chosen, Path(scratch, kind), size)
                taken[PLAIN, kind].append(plain_loop(net, photos))
                for name, contestant in contestants.items():
                    taken[name, kind].append(contestant.predict(photos))
    seconds = {key: statistics.median(values) for key, values in taken.items()}
    names, peers = [PLAIN, *contestants], [PLAIN, *contestants.keys() & {EARLIER}]
    for kind, title in (("small", "as they are"), ("large", "12 megapixels")):
        # The time of one photo is taken off, since it holds the command's start.
        rates = {name: (len(files) - 1) / (seconds[name, kind] - seconds[name, "one"]) for name in names}
        rows = [
            (name, f"{rate:.2f}", *(f"{rate / rates[peer]:.2f}" for peer in peers))
            for name, rate in rates.items()
        ]
        print_table([(f"New photos, {title}", "images/s", *(f"x {peer}" for peer in peers)), *rows])
    print_seconds("One photo from a cold start", {name: seconds[name, "one"] for name in contestants})


def known_photos(contestants: dict[str, Contestant], files: Sequence[Path], work: Path, count: int) -> None:
    """The library is links to a few files. An earlier release decodes each, so a tenth stands for all."""
    if not (library := work / f"library-{count}").exists():
        originals = sorted(unseen(files[:8], work / f"originals-{count}", LARGE).iterdir())
        for number in range(count):
            (link := library / str(number % 10) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(originals[number % len(originals)])
    seconds = {}
    for name, contestant in contestants.items():
        contestant.predict(work / f"originals-{count}" if name == EARLIER else library)
        if name == EARLIER:
            start = contestant.predict(library / "0/0.jpg")
            seconds[name] = start + 10 * (contestant.predict(library / "0") - start)
        else:
            seconds[name] = contestant.predict(library)
    print_seconds(f"{count:,} unchanged photos of 12 megapixels", seconds)


def print_seconds(title: str, seconds: dict[str, float]) -> None:
    peer = EARLIER if EARLIER in seconds else "best"
    rows = [(name, f"{one:.2f}", f"{seconds[peer] / one:.2f}") for name, one in seconds.items()]
    print_table([(title, "seconds", f"x {peer}"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument(
        "work", type=Path, help="a folder for the runs and caches, which a second call uses again"
    )
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT", help="of a release to compare with")
    parser.add_argument("--images", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--library", type=int, default=10_000, help="so many photos are scored twice")
    arguments = parser.parse_args()
    files, work = image_files([arguments.photos.absolute()]), arguments.work.absolute()
    contestants = {net: Contestant(CHECKOUT, net, work / net) for net in ("best", "fast")}
    if arguments.earlier:
        contestants = {
            EARLIER: Contestant(arguments.earlier.absolute(), "best", work / "earlier")
        } | contestants
    work.mkdir(exist_ok=True)
    labels = (f'"{file}",{("dog", "cat")[row % 2]}\n' for row, file in enumerate(files[-TRAINED_ON:]))
    (work / "train.csv").write_text("image,label\n" + "".join(labels))
    for contestant in contestants.values():
        contestant.train(work / "train.csv")
    if arguments.rounds:
        new_photos(contestants, files[: arguments.images], arguments.rounds)
    if arguments.library:
        del contestants["fast"]  # nothing is computed
        known_photos(contestants, files, work, arguments.library)


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

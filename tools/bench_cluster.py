"""Features from JPEG files into an empty cache: two workers against one, with a core each."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from carving.backbones import open_backbone
from carving.backbones.base import Backbone
from carving.backbones.cache import cached_features
from carving.backbones.features import centre_features
from carving.backbones.sending import CPU_IMAGES
from carving.backbones.spread import spreading
from carving.cli.console import print_table, run_reporting_errors
from carving.data.images import Unreadable
from carving.data.walk import image_files
from carving.files import cache_folder


def warm_up(backbone: Backbone, images: int) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (images, 3, 32, 32), np.uint8)
    cached_features(backbone, [f"noise-{number}" for number in range(images)], noise.__getitem__)


def measure(net: str, files: Sequence[Path], count: int | None, models: Path) -> tuple[float, float]:
    """The seconds until every worker has done a first batch, and then those for the files."""
    with tempfile.TemporaryDirectory() as cache:
        Path(cache, models.name).symlink_to(models)
        os.environ["CARVING_CACHE"] = cache
        backbone, start = open_backbone(net), time.perf_counter()
        with spreading(count) as workers:
            while workers and count and workers.count < count:
                workers.first_of([])
            warm_up(backbone, CPU_IMAGES * (count or 1))
            ready = time.perf_counter()
            centre_features(backbone, files, Unreadable())
            return ready - start, time.perf_counter() - ready


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--net", default="fast")
    parser.add_argument("--images", type=int, default=160)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    files = image_files([arguments.photos])[: arguments.images]
    (models := cache_folder().absolute() / "models").mkdir(parents=True, exist_ok=True)
    blank = np.zeros((3, 32, 32), np.uint8)
    list(open_backbone(arguments.net).feature_batches([blank]))  # any conversion happens here
    counts = {"no cluster": None, "1 worker": 1, "2 workers": 2}
    seconds = {name: measure(arguments.net, files, count, models) for name, count in counts.items()}
    rows = [
        (name, f"{start:.1f}", f"{len(files) / work:.2f}", f"{seconds['1 worker'][1] / work:.2f}")
        for name, (start, work) in seconds.items()
    ]
    title = f"{arguments.net}, {len(files)} photos"
    print_table([(title, "start and first batch, s", "images/s", "x 1 worker"), *rows])


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

"""Times the annotator's regression at the paper's size on generated features, and against scikit-learn.

The features go through the real cache, in a temporary folder: 7 GB at the full size.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]
from sklearn.multiclass import OneVsRestClassifier  # type: ignore[import-untyped]

from carving.annotate.regression import DEFAULT_DECAY, all_logits, fit
from carving.arrays import Floats, Mask, Pixels
from carving.backbones.base import Backbone
from carving.backbones.cache import FeatureCache, Features
from carving.cli.console import print_table, run_reporting_errors
from carving.metrics import average_precision

T = TypeVar("T")

CAUSES = 256
WRITTEN_ROWS = 4096
HELD_OUT = 10_000
EQUAL_MAP = 0.001


class Generated(Backbone):
    """Like fc7, the features are sparse, positive and correlated. Like web text, the labels are noisy."""

    name = identity = "generated"

    def __init__(self, width: int, concepts: int) -> None:
        self.blocks = [width]
        self._rng = np.random.default_rng(0)
        strength = np.arange(1, CAUSES + 1, dtype=np.float32)[:, None] ** -0.5
        self._to_features, self._to_concepts = (
            self._noise(CAUSES, columns) * strength / np.linalg.norm(strength)
            for columns in (width, concepts)
        )
        self._bias = np.linspace(-4, -7.5, concepts)  # from a tenth of the images down to 0.4%

    def _noise(self, *shape: int) -> Floats:
        return self._rng.standard_normal(shape, np.float32)

    def draw(self, rows: int) -> tuple[Floats, Mask]:
        causes = self._noise(rows, CAUSES)
        features = (causes @ self._to_features + 0.7 * self._noise(rows, self.width) - 0.8).clip(0)
        logits = 2 * causes @ self._to_concepts + self._bias
        return features, logits > self._rng.logistic(size=logits.shape)

    def feature_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        return (self.draw(1)[0] for _ in images)


def stored(source: Generated, rows: int, folder: Path) -> tuple[Features, Mask]:
    cache, keys, labels = FeatureCache(source, folder), list(map(str, range(rows))), []
    for start in range(0, rows, WRITTEN_ROWS):
        features, their_labels = source.draw(min(WRITTEN_ROWS, rows - start))
        cache.store(keys[start : start + WRITTEN_ROWS], features)
        labels.append(their_labels)
    return cache.features(keys), np.concatenate(labels)


def timed(work: Callable[..., T], *arguments: object) -> tuple[T, float, float]:
    """The result, the wall seconds and the CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work(*arguments)
    return result, time.perf_counter() - wall, time.process_time() - cpu


def mean_average_precision(logits: Floats, labels: Mask) -> float:
    return float(np.nanmean([average_precision(*pair) for pair in zip(logits.T, labels.T, strict=True)]))


def full_size(features: Features, labels: Mask, held_out: tuple[Floats, Mask]) -> None:
    model, wall, cpu = timed(fit, features, [features.width], labels)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{len(features):,} x {features.width} features, {labels.shape[1]} concepts: {wall:.0f} s wall, "
        f"{cpu:.0f} s CPU, peak memory {peak / 1e9:.2f} GB, "
        f"held-out mAP {mean_average_precision(all_logits(model, [held_out[0]]), held_out[1]):.4f}\n",
        flush=True,
    )


def against_scikit_learn(features: Features, labels: Mask, held_out: tuple[Floats, Mask]) -> None:
    """The same objective on the same normalised features. The peer stops as early as it can."""
    ours, our_wall, our_cpu = timed(fit, features, [features.width], labels)
    our_map = mean_average_precision(all_logits(ours, [held_out[0]]), held_out[1])
    table = [
        (f"{len(features):,} rows", "wall s", "CPU s", "held-out mAP", "wall ratio", "CPU ratio"),
        ("carve annotate", f"{our_wall:.1f}", f"{our_cpu:.1f}", f"{our_map:.4f}", "1.0", "1.0"),
    ]
    rows, test_rows = ours.standardiser(features.array()), ours.standardiser(held_out[0])
    for tolerance in (1e-4, 1e-5, 1e-6):  # the first is its default
        peer = OneVsRestClassifier(LogisticRegression(C=1 / DEFAULT_DECAY, tol=tolerance, max_iter=1000))
        _, wall, cpu = timed(peer.fit, rows, labels)
        found = mean_average_precision(peer.decision_function(test_rows), held_out[1])
        figures = (
            f"{wall:.1f}",
            f"{cpu:.1f}",
            f"{found:.4f}",
            f"{wall / our_wall:.1f}",
            f"{cpu / our_cpu:.1f}",
        )
        table.append((f"scikit-learn, tol {tolerance:g}", *figures))
        if found >= our_map - EQUAL_MAP:
            break
    print_table(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=427_444)
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--concepts", type=int, default=207)
    parser.add_argument("--subset", type=int, default=20_000, help="rows for the comparison; 0 skips it")
    parser.add_argument("--scratch", type=Path, help="a folder on a disk (default: the temporary folder)")
    arguments = parser.parse_args()
    source = Generated(arguments.width, arguments.concepts)
    held_out = source.draw(HELD_OUT)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        features, labels = stored(source, arguments.rows, Path(scratch))
        full_size(features, labels, held_out)
        if arguments.subset:
            against_scikit_learn(features.take(slice(arguments.subset)), labels[: arguments.subset], held_out)


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

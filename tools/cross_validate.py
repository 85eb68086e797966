"""Methods on `--net best`, by three-fold cross-validation inside a data folder's training images.

It is how the defaults were chosen, and never opens the test split. The hidden labels only score a fold.
A cut keeps some of the attributes: its images are given one of those again, and an image with none of
them is held out of training, and shows how often the tagger speaks when it should not.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from carving.arrays import Floats
from carving.backbones import open_named
from carving.backbones.base import NamedBackbone
from carving.backbones.features import stored_features
from carving.cli.console import print_table, run_reporting_errors
from carving.cli.options import listed
from carving.data.folder import DataFolder
from carving.labels import Labels
from carving.methods import METHODS, SOFTMAX, Evidence
from carving.methods.cross_carving import NameOpinions
from carving.methods.thresholds import decide, weak_thresholds
from carving.metrics import score
from carving.models.named_head import HeadInputs, NamedHead
from carving.models.names import chances_alone, name_vectors

FOLDS = 3
USUAL = "sigmoid,softmax,an,wan,em,ll-r,ll-ct,hill,gr,cross-carve"


def fold_scores(
    backbone: NamedBackbone, inputs: HeadInputs, given: Labels, truth: Labels, method: str
) -> Floats:
    """Precision at K, mAP, pooled F1 and the share of empty images that are tagged: (folds, 4)."""
    rule, found, rows = METHODS[method], [], np.arange(len(given))
    vectors = np.zeros((len(given.names), backbone.blocks[0]), np.float32)  # the inputs have their opinions
    for fold in range(FOLDS):
        others, held = rows[(rows % FOLDS != fold) & given.yes.any(axis=1)], rows[rows % FOLDS == fold]
        train, val = np.split(others, [-len(others) // 10])
        head = NamedHead.untrained(backbone, vectors, inputs[train]).with_support(inputs[train], given[train])
        names = NameOpinions(head.opinions(inputs[train]), chances_alone(inputs[train].opinions))
        evidence = Evidence(head.features(inputs[train]), given[train], names=names)
        head, _ = head.fitted(
            inputs[train],
            evidence.chances().after if rule.relabel else rule.loss.targets(given[train]),
            rule.loss,
        )
        thresholds = weak_thresholds(head.scores(inputs[val], rule.loss is SOFTMAX, None), given[val])
        scores = head.scores(inputs[held], rule.loss is SOFTMAX, thresholds)
        one = score(scores, truth[held], decide(scores, thresholds))
        found.append((one.precision_at_k, one.map, one.pooled_f1, one.empty_images_tagged))
    return np.asarray(100 * np.array(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("truth", type=Path, metavar="TRUTH", help="every label of its training images")
    parser.add_argument(
        "--cut", type=listed, action="append", default=[], metavar="A,B", help="may be repeated"
    )
    parser.add_argument("--methods", type=listed, default=listed(USUAL), metavar="A,B")
    parser.add_argument(
        "--meaningless", action="store_true", help="call the attributes class_00, class_01, ..."
    )
    parser.add_argument("--nameless", action="store_true", help="use no names at all")
    arguments = parser.parse_args()
    data, backbone = DataFolder(arguments.data), open_named("best")
    train, hidden = data.stored("train"), data.truth(arguments.truth)
    table: list[Sequence[str]] = [
        ("attributes, method", "precision at K", "mAP", "pooled F1", "empty tagged")
    ]
    for cut in (data.attributes, *arguments.cut):
        truth, given = hidden.for_attributes(cut), train.labels
        if cut != data.attributes:
            lots = truth.yes * np.random.default_rng(0).random(truth.cells.shape)
            given = Labels.of(cut, truth.yes & (lots == lots.max(axis=1, keepdims=True)))
        phrases = [f"class_{number:02d}" for number in range(len(cut))] if arguments.meaningless else cut
        vectors = name_vectors(backbone, phrases, {}) * (not arguments.nameless)
        inputs = HeadInputs.of(stored_features(backbone, train.images), backbone, vectors)
        for method in arguments.methods:
            cells = [
                f"{one.mean():.1f} +- {one.std(ddof=1):.1f}"
                for one in fold_scores(backbone, inputs, given, truth, method).T
            ]
            table.append((f"{len(cut)}, {method}", *(cell if "nan" not in cell else "-" for cell in cells)))
    print_table(table)
    print(f"In percent: mean +- standard deviation over {FOLDS} folds.")


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

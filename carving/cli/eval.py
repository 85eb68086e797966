"""Score a run's best snapshot: the paper's precision at K, where K is an image's number of true attributes,
and mean average precision."""

import argparse
import logging
import math
from dataclasses import asdict
from pathlib import Path

from carving.cli.console import print_table
from carving.cli.options import add_engine_option
from carving.data.folder import DataFolder
from carving.engines import open_engine
from carving.files import to_json
from carving.metrics import Scores
from carving.models.evaluation import evaluate
from carving.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder from `carve train`")
    parser.add_argument("--data", type=Path, help="a data folder (default: the one the run was trained on)")
    parser.add_argument("--split", choices=("test", "val", "train"), help="(default: test, if there is one)")
    parser.add_argument("--json", action="store_true", help="print JSON, with scores from 0 to 1")
    add_engine_option(parser)


def run(arguments: argparse.Namespace) -> None:
    trained = RunFolder.open(arguments.folder)
    best = trained.best_stage()
    data = DataFolder(arguments.data) if arguments.data else trained.find_data()
    split = arguments.split or ("test" if "test" in data.record.splits else "val")
    if split == "val" and not arguments.split:
        log.warning(
            "%s has no test split, so these are val scores: val chose the snapshot, and its labels may be "
            "incomplete. For a fair score, prepare the data with --test.",
            data.path,
        )
    if not trained.finished:
        log.warning(
            "%s is unfinished: it has reached epoch %d.", trained.path, trained.record.stages[-1].epoch
        )
    with open_engine(arguments.engine) as engine:
        scores = evaluate(trained.tagger(engine), data, split)
    if arguments.json:
        print(to_json({"split": split, "epoch": best.epoch, **asdict(scores)}), end="")
    else:
        print_scores(scores, f"{split} images, with the snapshot of epoch {best.epoch}")


def print_scores(scores: Scores, scored_on: str) -> None:
    print_table(
        [
            ("attribute", "images", "precision at K", "recall at K", "AP"),
            *(
                (
                    row.name,
                    row.positives,
                    *map(_share, (row.precision_at_k, row.recall_at_k, row.average_precision)),
                )
                for row in scores.attributes
            ),
        ]
    )
    print(f"\n{scores.images} {scored_on}")
    if scores.images_without_labels:
        print(f"{scores.images_without_labels} of them have no label: they count in mAP, but have no K")
    print(f"precision at K  {_share(scores.precision_at_k)}  (pooled {_share(scores.pooled_precision_at_k)})")
    print(f"mAP             {_share(scores.map)}")


def _share(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}"

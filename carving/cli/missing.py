"""Rank the labels that a run's training images probably lack. Write them with --csv, put yes in the accept
column of those that are right, and --apply gives a corrected table for `carve prep`."""

import argparse
import shlex
from pathlib import Path

import numpy as np

from carving.arrays import Floats, Labels
from carving.cli.console import print_table
from carving.cli.options import add_engine_option
from carving.data.folder import SOURCES, DataFolder
from carving.data.truth import read_truth
from carving.engines import open_scoring_engine
from carving.errors import CarveError, counted
from carving.training import missing
from carving.training.recovery import recovery
from carving.training.review import write_corrected, write_review
from carving.training.run_folder import RunFolder

PRINTED, WRITTEN = 20, 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN")
    add("--csv", type=Path, metavar="FILE", help="a new file for the suggestions, or for the corrected table")
    add("--top", type=int, metavar="N", help=f"how many (default: {PRINTED}, or {WRITTEN} with --csv)")
    add("--apply", type=Path, metavar="REVIEWED", help="merge its accepted rows with the given labels")
    add(
        "--truth", type=Path, metavar="TABLE", help="every label of the training images, to score the ranking"
    )
    add("--data", type=Path, help="a data folder (default: the one the run was trained on)")
    add_engine_option(parser)


def run(arguments: argparse.Namespace) -> None:
    trained = RunFolder.open(arguments.run)
    data = DataFolder(arguments.data) if arguments.data else trained.find_data()
    if arguments.csv and arguments.csv.exists():
        raise CarveError(f"{arguments.csv} exists, and may hold somebody's review. Name a new file.")
    if arguments.top is not None and arguments.top < 1:
        raise CarveError(f"--top is {arguments.top}. Choose 1 or more.")
    if arguments.apply:
        _apply(arguments.apply, data, arguments.csv)
        return
    truth = read_truth(arguments.truth, data) if arguments.truth else None
    with open_scoring_engine(arguments.engine) as engine:
        scores = missing.missing_label_scores(trained, data, engine)
    found = list(missing.suggestions(scores, data, arguments.top or (WRITTEN if arguments.csv else PRINTED)))
    if arguments.csv:
        write_review(arguments.csv, found)
        command = [
            "carve",
            "missing",
            str(arguments.run),
            "--apply",
            str(arguments.csv),
            "--csv",
            "corrected.csv",
        ]
        print(f"Wrote {counted(len(found), 'suggestion')} to {arguments.csv}.")
        print(f"Put yes in the accept column of those that are right, and run:\n  {shlex.join(command)}")
    else:
        rows = ((one.image, ";".join(one.given), one.attribute, f"{one.score:.2f}") for one in found)
        print_table([("image", "given", "probably also", "score"), *rows])
    if truth is not None:
        _print_recovery(scores, truth)


def _print_recovery(scores: Floats, truth: Labels) -> None:
    given = np.isnan(scores)
    ours, baseline = (
        recovery(one, given, truth) for one in (scores, missing.co_occurrence_scores(given, truth))
    )
    if not ours or not baseline:
        raise CarveError("--truth has no label beyond the given ones, so there is nothing to find.")
    print(
        f"Mean AP over the hidden positives: {ours.mean_ap:.3f}. "
        f"True co-occurrence alone gives {baseline.mean_ap:.3f}, and chance {ours.chance_ap:.3f}."
    )


def _apply(review: Path, data: DataFolder, out: Path | None) -> None:
    if not out:
        raise CarveError("--apply writes a corrected table. Name it with --csv.")
    added = write_corrected(review, data, out)
    command = [
        "carve",
        "prep",
        str(out),
        "--size",
        str(data.record.size),
        "--out",
        f"{data.path.resolve()}-corrected",
    ]
    for split in ("val", "test"):
        if split in data.record.splits:
            command += [f"--{split}", str(data.path.resolve() / split / SOURCES)]
    print(f"Wrote {out}, with {counted(added, 'more label')}. Next:\n  {shlex.join(command)}")

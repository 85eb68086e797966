"""Seconds for the same work alone and beside one busy program, with one thread and with all of them.

Run it on an idle machine. Each line has a process of its own, since libraries read their settings once.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
from generated_data import generated_data

from carving import api, process
from carving.cli.console import print_table, run_reporting_errors
from carving.labels import Labels
from carving.methods import SIGMOID, Evidence
from carving.methods.head import HeadRows, fit_head
from carving.process import thread_settings

EPOCHS = {"torch": 6, "caffe": 2}
ROWS, FEATURES, ATTRIBUTES = 4000, 2304, 40  # of the head


def job(work: str, data: Path) -> Callable[[], object]:
    if work in EPOCHS:

        def train(epochs: int = EPOCHS[work]) -> None:
            out = tempfile.mkdtemp(dir=data.parent)
            api.train(data, out, net="alexnet-mini", method="sigmoid", epochs=epochs, engine=work)

        train(1)  # loads the libraries
        return train
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, FEATURES), np.float32) / FEATURES**0.5
    yes = np.eye(ATTRIBUTES, dtype=bool)[x[:, :ATTRIBUTES].argmax(axis=1)]
    given = Labels.of(list(map(str, range(ATTRIBUTES))), yes)
    return lambda: fit_head([(HeadRows(x), Evidence(x, given).chances.after)], ATTRIBUTES, SIGMOID)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(work: str, data: Path) -> None:
    with ExitStack() as stack:
        if thread_settings(os.environ):  # this line is not for ours, so Caffe's process must do without them
            stack.enter_context(patch("carving.engines.caffe.process.thread_settings", return_value={}))
            stack.enter_context(patch("carving.engines.caffe.process.CoreKeeper"))
        else:
            process.take_over()
        alone = timed(once := job(work, data))
        other = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(other.kill)
        print(f"{alone:.2f} {timed(once):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", default=[*EPOCHS, "head"], choices=[*EPOCHS, "head"])
    parser.add_argument("--data", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.data:
        logging.disable()
        return measure(arguments.work[0], arguments.data)
    theirs = ("OMP_", "GOMP_", "KMP_", "MKL_NUM", "OPENBLAS_NUM", "OPENBLAS_THREAD")
    bare = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    settings = {"one thread": {"OMP_NUM_THREADS": "1"}, "the libraries' default": {}}
    table = [["", "alone", "beside another"]]
    with tempfile.TemporaryDirectory() as scratch:
        data = generated_data(Path(scratch), 256, 76).path
        for work in arguments.work:
            for name, added in (settings | {"carve": thread_settings(bare)}).items():
                command = [sys.executable, __file__, "--work", work, "--data", str(data)]
                seconds = subprocess.check_output(command, env=bare | added, text=True).split()
                table.append([f"{work}, {name}", *seconds])
    return print_table(table)


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))

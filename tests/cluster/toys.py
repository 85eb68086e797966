"""Jobs and a backbone that workers can import."""

import os
import time
from pathlib import Path

import numpy as np

from carving.backbones import hardware
from carving.backbones.base import Backbone
from carving.progress import Progress

loads = 0


class Toy(Backbone):
    """Its features tell which process made them, how often that has loaded a toy, and in what precision."""

    name, size, blocks = "toy", 4, [3]

    def __init__(self, where=None):
        self.is_rounded = (where or hardware.current()).has_bfloat16
        self.identity = f"toy-{self.is_rounded}"

    def on(self, where):
        return Toy(where)

    def __setstate__(self, _):
        global loads
        loads += 1
        self.__init__()

    def feature_batches(self, images):
        for _ in images:
            yield np.array([[os.getpid(), loads, self.is_rounded]], np.float64)


def pretend(has_bfloat16):
    hardware.local = Pretence(hardware.Hardware(False, has_bfloat16))


class Pretence:
    def __init__(self, found):
        self.found = found

    def __call__(self):
        return self.found


def settings():
    time.sleep(0.2)  # so that the other worker gets the next job
    return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], os.environ["OMP_NUM_THREADS"]


def work_for_ever(flag: Path):
    flag.touch()
    try:
        with Progress("Working", None) as bar:
            while True:
                bar.update()
                time.sleep(0.02)
    finally:
        flag.unlink()


def fail(error_type, *arguments):
    raise error_type(*arguments)

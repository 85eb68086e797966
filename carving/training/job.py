"""A `carve train` command, checked against its net and data. Nothing here writes."""

import math
import shlex
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from carving.data.folder import DataFolder
from carving.data.truth import read_truth
from carving.errors import CarveError
from carving.files import check_is_ours
from carving.formats.caffe_pb2 import TRAIN
from carving.methods import METHODS
from carving.training import run_folder
from carving.training.net_folder import NetFolder, shipped_nets
from carving.training.schedule import plan_stages
from carving.training.settings import TrainOptions, checked_method, settle
from carving.training.solver import check_solver


class Job:
    def __init__(self, data: DataFolder, out: Path, options: TrainOptions) -> None:
        self.data, self.out, self.net, self.options = data, out, NetFolder(options.net), options
        check_solver(self.net)
        self.method = METHODS[checked_method(options, self.net)]
        self._check_image_size()
        self.train, self.val = data.split("train"), data.split("val")
        truth = read_truth(options.truth, data) if options.truth else None
        if truth is not None:
            self.train = replace(self.train, labels=truth)
        rows_per_iteration = self.net.wiring.batch_size(TRAIN) * max(self.net.solver.iter_size, 1)
        self.iterations_per_epoch = Fraction(len(self.train.labels), rows_per_iteration)
        self.settings = settle(options, self.net, self.iterations_per_epoch, truth)
        self.whole_plan = plan_stages(self.settings, self.iterations_per_epoch)
        self.carved_blobs = self._carved_blobs() if self.method.relabel else {}  # by layer
        if self.method.relabel:
            self._check_has_a_round()
        check_is_ours(out, run_folder.MANIFEST, "run")

    def _check_image_size(self) -> None:
        size = self.data.record.size
        if self.net.fits(size):
            return
        command, resized = self.data.command_for_size(self.net.image_size)
        nets = {name: NetFolder(str(path)) for name, path in shipped_nets().items()}
        fitting = [name for name, net in nets.items() if net.fits(size) and not net.backbone]
        crop = self.net.wiring.transform.crop_size
        raise CarveError(
            f"{self.data.path} holds {size}-pixel images, but {self.options.net} takes "
            f"{f'{crop}-pixel crops of ' if crop else ''}{self.net.image_size}. "
            f"Prepare them again:\n  {command}\nand train on {shlex.quote(str(resized))}."
            + (f" Or keep this data, with --net {fitting[0]}." if fitting else "")
        )

    def _carved_blobs(self) -> dict[str, str]:
        wiring, chosen = self.net.wiring, self.settings.carve_layers
        blobs = wiring.conv_blobs() if self.method.uses_algorithm_1 else wiring.teacher_blobs()
        if not blobs:
            wiring.refuse("there is no Convolution layer to carve. Add one, or choose another --method.")
        if unknown := [name for name in chosen if name not in blobs]:
            wiring.refuse(f"{unknown[0]!r} is no layer to carve. --carve-layers takes: {', '.join(blobs)}.")
        return {name: blob for name, blob in blobs.items() if name in chosen or not chosen}

    def _check_has_a_round(self) -> None:
        if not self.whole_plan[-1].round:
            start, every = self.settings.carve_start, self.settings.carve_every
            first_round = math.ceil(start / every) * every
            raise CarveError(
                f"This run would never carve: it ends at epoch {self.whole_plan[-1].epoch}, and with "
                f"--carve-start {start} and --carve-every {every} it first carves after epoch "
                f"{first_round}. Raise --epochs above {first_round}, lower those two, "
                "or use --method sigmoid."
            )

"""From a `carve train` command to a run folder that is ready for its next stage, new or resumed."""

import math
import os
import platform
import shlex
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

import carving
from carving.data.folder import MEAN, DataFolder
from carving.data.stores import write_labels
from carving.engines.base import Engine
from carving.errors import CarveError, indented
from carving.files import LOCK_NAME, partial_name, write_bytes
from carving.formats.caffe_pb2 import TEST, TRAIN, NetParameter, SolverParameter
from carving.formats.caffemodel import Weights, write_caffemodel
from carving.formats.prototxt import read_net, write_prototxt
from carving.methods import METHODS
from carving.models.weights import match_for_training, match_weights
from carving.training import run_folder
from carving.training.differences import find_differences
from carving.training.net_folder import DEPLOY, SOLVER, TRAIN_VAL, NetFolder, shipped_nets
from carving.training.resolve import deploy_net, resolve_net
from carving.training.run_folder import DataLink, Preprocessing, RunFolder, RunRecord
from carving.training.schedule import PlannedStage, plan_stages
from carving.training.settings import TrainOptions, settle
from carving.training.solver import check_solver, resolve_solver
from carving.training.wiring import Wiring


@dataclass(frozen=True)
class Launch:
    run: RunFolder
    wiring: Wiring  # of the resolved net
    solver: SolverParameter
    stages: list[PlannedStage]  # those still to run


class Job:
    """A command that has been checked against its net and data. Nothing is written until `launch`."""

    def __init__(self, data: DataFolder, out: Path, options: TrainOptions) -> None:
        self.data, self.out, self.net, self._options = data, out, NetFolder(options.net), options
        check_solver(self.net)
        self._check_image_size(options.net)
        self.train, self.val = data.split("train"), data.split("val")
        rows_per_iteration = self.net.wiring.batch_size(TRAIN) * max(self.net.solver.iter_size, 1)
        self._iterations_per_epoch = Fraction(len(self.train.labels), rows_per_iteration)
        self.settings = settle(options, self.net, self._iterations_per_epoch)
        self.method = METHODS[self.settings.method]
        self._fresh_plan = plan_stages(self.settings, self._iterations_per_epoch)
        if self.method.relabel:
            self._check_can_carve()
        self._check_out_is_ours()

    def launch(self, engine: Engine) -> Launch:
        """Call with the run folder locked."""
        previous = RunFolder.open(self.out) if (self.out / run_folder.MANIFEST).exists() else None
        if previous and previous.record.stages:
            return self._resume(previous, engine)
        # With no finished stage there is nothing to lose, so a mended net may simply start over.
        launch = self._plan(self._new_record(), self._fresh_plan)
        deploy = deploy_net(launch.wiring, self.method.loss, launch.run.record.preprocessing.crop)
        initial = self._initial_weights(launch.wiring, deploy, engine)
        self._write(launch)
        self._write_first_files(launch, deploy, initial)
        return launch

    def _initial_weights(self, wiring: Wiring, deploy: NetParameter, engine: Engine) -> Weights | None:
        if not self._options.weights:
            return None
        heads = [head.name for head in wiring.heads]
        shapes = engine.parameter_shapes(deploy)
        match = match_for_training(self._options.weights, shapes, [*heads, *self._options.new_layers])
        match.announce()
        return match.loaded

    def _resume(self, previous: RunFolder, engine: Engine) -> Launch:
        last = previous.record.stages[-1]
        stages = plan_stages(self.settings, self._iterations_per_epoch, after=last)
        record = replace(
            previous.record,
            settings=self.settings,
            attributes=self.data.record.attributes,
            data=self._data_link(),
            max_iter=(stages or [last])[-1].iteration,
        )
        launch = self._plan(record, stages)
        if differences := find_differences(previous, record, launch.wiring.net, launch.solver):
            raise CarveError(
                f"{self.out} holds a run with other settings:\n{indented(differences)}\n"
                "Resume it with the settings it has, or choose another --out."
            )
        if stages:
            previous.snapshot(last).read_state()  # both raise if the file is not whole
            match_weights(
                previous.snapshot(last).weights, engine.parameter_shapes(read_net(self.out / DEPLOY))
            )
        self._write(launch)
        return launch

    def _plan(self, record: RunRecord, stages: list[PlannedStage]) -> Launch:
        template = self.net.wiring
        net = resolve_net(
            template, self.method.loss, len(self.data.record.attributes), Path(record.data.relative)
        )
        solver = resolve_solver(
            self.net,
            self.settings.seed,
            record.max_iter,
            record.rate_horizon,
            stage_iterations=math.ceil(self.settings.carve_every * self._iterations_per_epoch),
            val_batches=math.ceil(len(self.val.labels) / template.batch_size(TEST)),
        )
        return Launch(RunFolder(self.out, record), Wiring(net, template.source), solver, stages)

    def _write(self, launch: Launch) -> None:
        launch.run.save()  # first, so that the folder is known as ours
        write_prototxt(self.out / TRAIN_VAL, launch.wiring.net)
        write_prototxt(self.out / SOLVER, launch.solver)

    def _write_first_files(self, launch: Launch, deploy: NetParameter, initial: Weights | None) -> None:
        write_prototxt(self.out / DEPLOY, deploy)
        write_bytes(self.out / MEAN, (self.data.path / MEAN).read_bytes())
        if initial:
            write_caffemodel(self.out / run_folder.INITIAL_WEIGHTS, deploy, initial)
        for split, labels, path in (
            ("train", self.train.labels, launch.run.round_labels(0)),
            ("val", self.val.labels, self.out / "labels" / "val.h5"),
        ):
            write_labels(path, self.method.loss.targets(labels), launch.wiring.label_blob)
            launch.run.point_at_labels(split, path)

    def _new_record(self) -> RunRecord:
        transform, size = self.net.wiring.transform, self.data.record.size
        return RunRecord(
            format_version=run_folder.FORMAT_VERSION,
            kind="caffe-net",
            settings=self.settings,
            attributes=self.data.record.attributes,
            preprocessing=Preprocessing(
                size=size,
                crop=transform.crop_size or size,
                scale=transform.scale,
                mean_file=MEAN if transform.HasField("mean_file") else None,
                mean_values=list(transform.mean_value),
            ),
            data=self._data_link(),
            versions={
                "deep-carving": carving.__version__,
                "python": platform.python_version(),
                "numpy": np.__version__,
            },
            max_iter=self._fresh_plan[-1].iteration,
            rate_horizon=self._fresh_plan[-1].iteration,
            stages=[],
        )

    def _data_link(self) -> DataLink:
        data = self.data.path.resolve()
        return DataLink(os.path.relpath(data, self.out.resolve()), str(data), self.data.record.splits)

    def _check_image_size(self, net_name: str) -> None:
        size = self.data.record.size
        if self.net.fits(size):
            return
        command, resized = self.data.command_for_size(self.net.image_size)
        fitting = [name for name, path in shipped_nets().items() if NetFolder(str(path)).fits(size)]
        raise CarveError(
            f"{self.data.path} holds {size}-pixel images, but {net_name} takes "
            f"{self.net.wiring.transform.crop_size}-pixel crops of {self.net.image_size}. "
            f"Prepare them again:\n  {command}\nand train on {shlex.quote(str(resized))}."
            + (f" Or keep this data, with --net {fitting[0]}." if fitting else "")
        )

    def _check_can_carve(self) -> None:
        if not self.net.wiring.conv_blobs():
            self.net.wiring.refuse(
                "there is no Convolution layer to carve. Add one, or use --method sigmoid."
            )
        if not self._fresh_plan[-1].round:
            start, every = self.settings.carve_start, self.settings.carve_every
            first_round = math.ceil(start / every) * every
            raise CarveError(
                f"This run would never carve: it ends at epoch {self._fresh_plan[-1].epoch}, and with "
                f"--carve-start {start} and --carve-every {every} it first carves after epoch "
                f"{first_round}. Raise --epochs above {first_round}, lower those two, "
                "or use --method sigmoid."
            )

    def _check_out_is_ours(self) -> None:
        manifest = self.out / run_folder.MANIFEST
        if not self.out.exists() or manifest.is_file():
            return
        if self.out.is_file() or set(self.out.iterdir()) - {self.out / LOCK_NAME, partial_name(manifest)}:
            raise CarveError(f"{self.out} exists and is not a run folder. Choose another --out.")

"""From a job to a run folder that is ready for its next stage, new or resumed."""

import logging
import math
import os
import platform
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import carving
from carving.data.folder import MEAN
from carving.data.stores import ImageStore, write_labels
from carving.engines.base import Engine
from carving.errors import CarveError, indented
from carving.files import write_bytes
from carving.formats.caffe_pb2 import TEST, NetParameter, Phase, SolverParameter
from carving.formats.caffemodel import Weights, write_caffemodel
from carving.formats.prototxt import write_prototxt
from carving.models.backbones import open_backbone
from carving.models.weights import match_for_training
from carving.training import run_folder
from carving.training.differences import find_differences
from carving.training.features import store_features
from carving.training.job import Job
from carving.training.net_folder import DEPLOY, SOLVER, TRAIN_VAL
from carving.training.resolve import deploy_net, resolve_net
from carving.training.run_folder import DataLink, Preprocessing, RunFolder, RunRecord
from carving.training.schedule import PlannedStage, plan_stages
from carving.training.solver import resolve_solver
from carving.training.wiring import Wiring

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launch:
    run: RunFolder
    wiring: Wiring  # of the resolved net
    solver: SolverParameter
    stages: list[PlannedStage]  # those still to run

    def inputs(self, phase: Phase.ValueType) -> ImageStore:
        """What the net's Data layer reads: images, or a backbone's features."""
        return ImageStore(self.run.path / self.wiring.images[phase].data_param.source)

    def write(self) -> None:
        self.run.save()  # first, so that the folder is known as ours
        write_prototxt(self.run.path / TRAIN_VAL, self.wiring.net)
        write_prototxt(self.run.path / SOLVER, self.solver)


def launch_job(job: Job, engine: Engine) -> Launch:
    """Call with the run folder locked."""
    previous = RunFolder.open(job.out) if (job.out / run_folder.MANIFEST).exists() else None
    if previous and previous.record.stages:
        _check_same_run(job, previous)
        previous.prune()  # in case the last command was killed while it did that
        if (record := _without_damage(previous)).stages:
            launch = _resumed(job, record)
            launch.write()
            # A stage that was dropped, or stopped, may have left its own labels in place.
            last_round = record.stages[-1].round if job.method.relabel else 0
            launch.run.point_at_labels("train", launch.run.round_labels(last_round))
            return launch
    # With no finished stage there is nothing to lose, so a mended net may simply start over.
    return _start(job, engine)


def _check_same_run(job: Job, previous: RunFolder) -> None:
    now = _resumed(job, previous.record)
    if differences := find_differences(previous, now.run.record, now.wiring.net, now.solver):
        raise CarveError(
            f"{job.out} holds a run with other settings:\n{indented(differences)}\n"
            "Resume it with the settings it has, or choose another --out."
        )


def _without_damage(run: RunFolder) -> RunRecord:
    """The record without the snapshots that are not whole, and without the last stage if its is not."""
    files = [path for stage in run.record.stages for path in run.snapshot(stage).files]
    checksums = dict(run.record.checksums)
    for path in files:
        if path.name in checksums and not run.is_whole(path):
            log.warning("%s is missing or damaged, so the run goes on without it.", path)
            del checksums[path.name]
    for stages in (run.record.stages, run.record.stages[:-1]):
        if not stages or all(path.name in checksums for path in run.snapshot(stages[-1]).files):
            return replace(run.record, stages=stages, checksums=checksums)
    raise CarveError(
        f"The last two snapshots of {run.path} are both damaged. Restore one, or train into another --out."
    )


def _resumed(job: Job, record: RunRecord) -> Launch:
    stages = plan_stages(job.settings, job.iterations_per_epoch, after=record.stages[-1])
    record = replace(
        record,
        settings=job.settings,
        attributes=job.data.record.attributes,
        data=_data_link(job),
        max_iter=(stages or record.stages)[-1].iteration,
    )
    return _plan(job, record, stages)


def _start(job: Job, engine: Engine) -> Launch:
    launch = _plan(job, _new_record(job), job.whole_plan)
    run, wiring, loss = launch.run, launch.wiring, job.method.loss
    backbone = open_backbone(job.net.backbone) if job.net.backbone else None
    if backbone:
        deploy = deploy_net(wiring, loss, crop=1, channels=backbone.width)
    else:
        deploy = deploy_net(wiring, loss, run.record.preprocessing.crop)
    initial = _initial_weights(job, wiring, deploy, engine)

    launch.write()
    write_prototxt(run.path / DEPLOY, deploy)
    if backbone:
        store_features(run, backbone, {"train": job.train, "val": job.val})
    else:
        write_bytes(run.path / MEAN, (job.data.path / MEAN).read_bytes())
    if initial:
        write_caffemodel(run.path / run_folder.INITIAL_WEIGHTS, deploy, initial)
    for split, labels, path in (
        ("train", job.train.labels, run.round_labels(0)),
        ("val", job.val.labels, run.path / "labels" / "val.h5"),
    ):
        write_labels(path, loss.targets(labels), wiring.label_blob)
        run.point_at_labels(split, path)
    return launch


def _initial_weights(job: Job, wiring: Wiring, deploy: NetParameter, engine: Engine) -> Weights | None:
    if not job.options.weights:
        return None
    may_be_new = [*(head.name for head in wiring.heads), *job.options.new_layers]
    match = match_for_training(job.options.weights, engine.parameter_shapes(deploy), may_be_new)
    match.announce()
    return match.loaded


def _plan(job: Job, record: RunRecord, stages: list[PlannedStage]) -> Launch:
    template = job.net.wiring
    inputs = Path(run_folder.FEATURES if job.net.backbone else record.data.relative)
    net = resolve_net(template, job.method.loss, len(record.attributes), inputs)
    solver = resolve_solver(
        job.net,
        job.settings.seed,
        record.max_iter,
        record.rate_horizon,
        stage_iterations=math.ceil(job.settings.carve_every * job.iterations_per_epoch),
        val_batches=math.ceil(len(job.val.labels) / template.batch_size(TEST)),
    )
    return Launch(RunFolder(job.out, record), Wiring(net, template.source), solver, stages)


def _new_record(job: Job) -> RunRecord:
    transform, size = job.net.wiring.transform, job.data.record.size
    return RunRecord(
        format_version=run_folder.FORMAT_VERSION,
        kind="feature-head" if job.net.backbone else "caffe-net",
        settings=job.settings,
        attributes=job.data.record.attributes,
        preprocessing=Preprocessing(
            size=size,
            crop=transform.crop_size or size,
            scale=transform.scale,
            mean_file=MEAN if transform.HasField("mean_file") else None,
            mean_values=list(transform.mean_value),
        ),
        data=_data_link(job),
        versions={
            "deep-carving": carving.__version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
        },
        max_iter=job.whole_plan[-1].iteration,
        rate_horizon=job.whole_plan[-1].iteration,
        stages=[],
        checksums={},
    )


def _data_link(job: Job) -> DataLink:
    data = job.data.path.resolve()
    return DataLink(os.path.relpath(data, job.out.resolve()), str(data), job.data.record.splits)

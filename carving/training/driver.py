"""The carving loop: train a stage, read the conv responses, rewrite the labels, resume from the snapshot."""

import time
from dataclasses import asdict
from pathlib import Path

from carving.data.folder import DataFolder
from carving.data.stores import write_labels
from carving.engines.base import DivergedError, Engine, EngineError, Stage
from carving.errors import CarveError
from carving.files import locked
from carving.formats.snapshots import Snapshot
from carving.metrics import mean_label_rank
from carving.training.launch import Job, Launch
from carving.training.monitor import Monitor
from carving.training.net_folder import SOLVER, TRAIN_VAL
from carving.training.run_folder import PARTIAL_PREFIX, RunFolder, StageRecord
from carving.training.schedule import PlannedStage
from carving.training.settings import TrainOptions
from carving.training.solver import stage_solver


def train(data: DataFolder, out: Path, options: TrainOptions, engine: Engine) -> RunFolder:
    """Starts the run in `out`, or resumes it after its last finished stage."""
    job = Job(data, out, options)
    with locked(out):
        launch = job.launch()
        with Monitor(job, launch, engine.description) as monitor:
            try:
                _run_stages(job, launch, engine, monitor)
            except DivergedError as error:
                raise CarveError(
                    f"{error} Lower base_lr, or set clip_gradients, in {job.net.path / SOLVER}."
                    + (" Then train into another --out." if launch.run.record.stages else "")
                ) from None
            except EngineError as error:
                raise CarveError(f"{error} Check {job.net.path / TRAIN_VAL} and its {SOLVER}.") from None
    return launch.run


def _run_stages(job: Job, launch: Launch, engine: Engine, monitor: Monitor) -> None:
    run = launch.run
    for stage in launch.stages:
        started = time.monotonic()
        if job.method.relabel and stage.round:
            _carve(job, launch, engine, stage, monitor)
        loss = _train_stage(launch, engine, stage, monitor)
        scores = run.tagger_after(stage, engine).scores(job.val.images, len(job.val.labels))
        record = StageRecord(
            **asdict(stage),
            loss=loss,
            val_rank=mean_label_rank(scores, job.val.labels),
            seconds=round(time.monotonic() - started, 2),
            engine=engine.description,
        )
        run.record.stages.append(record)
        run.save()
        run.prune_snapshots()
        monitor.stage_finished(record)


def _carve(job: Job, launch: Launch, engine: Engine, stage: PlannedStage, monitor: Monitor) -> None:
    assert job.method.relabel
    run = launch.run
    tagger = run.tagger_after(run.record.stages[-1], engine)
    responses = tagger.responses(job.train.images, list(launch.wiring.conv_blobs().values()))  # (rows, maps)
    targets = job.method.relabel(responses, job.train.labels, job.settings.gamma)  # (rows, attributes)
    # Caffe reads its labels once, when a solver is built. The next stage builds a new one.
    write_labels(run.round_labels(stage.round), targets, launch.wiring.label_blob)
    run.point_at_labels("train", run.round_labels(stage.round))
    monitor.round_finished(stage.round, responses.shape[1], targets[~job.train.labels])


def _train_stage(launch: Launch, engine: Engine, stage: PlannedStage, monitor: Monitor) -> float:
    """Leaves the stage's snapshot in the run folder, and returns its mean loss."""
    run = launch.run
    start = run.snapshot(run.record.stages[-1]) if run.record.stages else None
    partial = Snapshot(run.path, PARTIAL_PREFIX, stage.iteration)
    partial.weights.parent.mkdir(exist_ok=True)
    losses: list[float] = []

    def on_step(loss: float) -> None:
        losses.append(loss)
        monitor.step_finished(stage, loss)

    engine.train(Stage(stage_solver(launch.solver, stage.number, partial.prefix), start, partial), on_step)
    partial.move_to(run.snapshot(stage))
    return sum(losses) / len(losses)

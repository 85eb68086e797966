"""The carving loop: train a stage, read the conv responses, rewrite the labels, resume from the snapshot."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

from carving.data.folder import DataFolder
from carving.data.stores import write_labels
from carving.engines.base import DivergedError, Engine, EngineError, Stage
from carving.errors import CarveError
from carving.files import locked
from carving.metrics import mean_label_rank
from carving.training.launch import Job, Launch
from carving.training.monitor import Monitor
from carving.training.net_folder import SOLVER, TRAIN_VAL
from carving.training.run_folder import INITIAL_WEIGHTS, RunFolder, StageRecord
from carving.training.schedule import PlannedStage
from carving.training.settings import TrainOptions
from carving.training.solver import stage_solver


def train(data: DataFolder, out: Path, options: TrainOptions, engine: Engine) -> RunFolder:
    """Starts the run in `out`, or resumes it after its last finished stage."""
    job = Job(data, out, options)
    try:
        with locked(out):
            launch = job.launch(engine)
            with Monitor(job, launch, engine.description) as monitor:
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
    committed: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:  # on a GPU, writing a snapshot takes as long as a stage
        for stage in launch.stages:
            started = time.monotonic()
            if job.method.relabel and stage.round:
                _carve(job, launch, engine, stage, monitor)
            loss, save_snapshot = _train_stage(launch, engine, stage, monitor)
            scores = run.tagger_after(stage, engine).scores(job.val.images, len(job.val.labels))
            record = StageRecord(
                **asdict(stage),
                loss=loss,
                val_rank=mean_label_rank(scores, job.val.labels),
                seconds=round(time.monotonic() - started, 2),
                engine=engine.description,
            )
            run.record.stages.append(record)
            if committed:
                committed.result()
            as_of_now = RunFolder(run.path, replace(run.record, stages=list(run.record.stages)))
            committed = writer.submit(_commit, as_of_now, save_snapshot)
            monitor.stage_finished(record)
        if committed:
            committed.result()


def _carve(job: Job, launch: Launch, engine: Engine, stage: PlannedStage, monitor: Monitor) -> None:
    assert job.method.relabel
    run = launch.run
    tagger = run.tagger_after(run.record.stages[-1], engine)
    responses = tagger.responses(job.train.images, list(launch.wiring.conv_blobs().values()))  # (rows, maps)
    targets = job.method.relabel(responses, job.train.labels, job.settings.gamma, engine.workspace)
    # Caffe reads its labels once, when a solver is built. The next stage builds a new one.
    write_labels(run.round_labels(stage.round), targets, launch.wiring.label_blob)
    run.point_at_labels("train", run.round_labels(stage.round))
    monitor.round_finished(stage.round, responses.shape[1], targets[~job.train.labels])


def _train_stage(
    launch: Launch, engine: Engine, stage: PlannedStage, monitor: Monitor
) -> tuple[float, Callable[[], None]]:
    """The stage's mean loss, and the function that puts its snapshot on the disk."""
    run = launch.run
    work = Stage(
        stage_solver(launch.solver, stage.number),
        start=run.snapshot(run.record.stages[-1]) if run.record.stages else None,
        end=run.snapshot(stage),
        initial_weights=run.path / INITIAL_WEIGHTS if run.record.settings.weights else None,
    )
    losses: list[float] = []

    def on_step(loss: float) -> None:
        losses.append(loss)
        monitor.step_finished(stage, loss)

    save_snapshot = engine.train(work, on_step)
    return sum(losses) / len(losses), save_snapshot


def _commit(run: RunFolder, save_snapshot: Callable[[], None]) -> None:
    save_snapshot()
    run.save()
    run.prune_snapshots()

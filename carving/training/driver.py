"""The carving loop: train a stage, read the conv responses, rewrite the labels, resume from the snapshot."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

from carving.data.folder import DataFolder
from carving.data.stores import write_labels
from carving.engines.base import DivergedError, Engine, EngineError, OwnLoss, Stage
from carving.errors import CarveError
from carving.files import locked
from carving.formats.caffe_pb2 import TEST, TRAIN
from carving.methods import Evidence
from carving.methods.thresholds import weak_thresholds
from carving.metrics import mean_label_rank
from carving.training.engine_choice import needs_torch
from carving.training.job import Job
from carving.training.launch import Launch, launch_job
from carving.training.monitor import Monitor
from carving.training.net_folder import SOLVER, TRAIN_VAL
from carving.training.run_folder import INITIAL_WEIGHTS, RunFolder, StageRecord
from carving.training.schedule import PlannedStage
from carving.training.second_opinion import second_opinion
from carving.training.settings import TrainOptions
from carving.training.solver import stage_solver


def train(data: DataFolder, out: Path, options: TrainOptions, engine: Engine) -> RunFolder:
    """Starts the run in `out`, or resumes it after its last finished stage."""
    return run_job(Job(data, out, options), engine)


def run_job(job: Job, engine: Engine, warm_up_only: bool = False) -> RunFolder:
    if job.method.loss.function and not engine.takes_own_losses:
        raise CarveError(needs_torch(job.settings.method))
    try:
        with locked(job.out):
            launch = launch_job(job, engine)
            if warm_up_only:
                launch = replace(launch, stages=[stage for stage in launch.stages if not stage.round])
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
    val_inputs = launch.inputs(TEST)
    losses: list[float] = []
    with ThreadPoolExecutor(1) as writer:  # on a GPU, writing a snapshot takes as long as a stage
        committed: Future[None] = writer.submit(lambda: None)

        def on_step(loss: float) -> None:
            if committed.done():
                committed.result()  # so that a full disk stops this stage, and costs only the last
            losses.append(loss)
            monitor.step_finished(stage, loss)

        for stage in launch.stages:
            started = time.monotonic()
            if job.method.relabel and stage.round:
                _carve(job, launch, engine, stage, monitor)
            losses.clear()
            save_snapshot = engine.train(_work(job, launch, stage), on_step)
            scores = run.tagger_after(stage, engine).scores(val_inputs, len(val_inputs))
            record = StageRecord(
                **asdict(stage),
                loss=sum(losses) / len(losses),
                val_rank=mean_label_rank(scores, job.val.labels),
                thresholds=weak_thresholds(scores, job.val.labels),
                seconds=round(time.monotonic() - started, 2),
                engine=engine.description,
            )
            run.record.stages.append(record)
            committed.result()
            as_of_now = RunFolder(run.path, replace(run.record, stages=list(run.record.stages)))
            committed = writer.submit(_commit, as_of_now, save_snapshot)
            monitor.stage_finished(record)
        committed.result()


def _carve(job: Job, launch: Launch, engine: Engine, stage: PlannedStage, monitor: Monitor) -> None:
    assert job.method.relabel
    run, inputs = launch.run, launch.inputs(TRAIN)
    tagger = run.tagger_after(run.record.stages[-1], engine)
    responses = tagger.responses(inputs, len(inputs), list(job.carved_blobs.values()))  # (rows, maps)
    targets = job.method.relabel(
        Evidence(
            responses,
            job.train.labels,
            second_opinion(run, job.train.images),
            job.settings.gamma,
            engine.workspace,
        )
    )
    # Caffe reads its labels once, when a solver is built. The next stage builds a new one.
    write_labels(run.round_labels(stage.round), targets, launch.wiring.label_blob)
    run.point_at_labels("train", run.round_labels(stage.round))
    monitor.round_finished(stage.round, responses.shape[1], targets[~job.train.labels])


def _work(job: Job, launch: Launch, stage: PlannedStage) -> Stage:
    run, loss = launch.run, job.method.loss
    horizon = run.record.rate_horizon  # like the rate steps, a loss's schedule stays as it was when extended
    own_loss = OwnLoss(
        loss.layer_type, lambda s, t, iteration: loss.entries(s, t, min(iteration / horizon, 1))
    )
    return Stage(
        stage_solver(launch.solver, stage.number),
        start=run.snapshot(run.record.stages[-1]) if run.record.stages else None,
        end=run.snapshot(stage),
        initial_weights=run.path / INITIAL_WEIGHTS if run.record.settings.weights else None,
        own_loss=own_loss if loss.function else None,
    )


def _commit(run: RunFolder, save_snapshot: Callable[[], None]) -> None:
    save_snapshot()
    run.commit_stage()

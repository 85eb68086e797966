"""A Caffe net, in stages: warm up, read the conv responses, rewrite the labels, resume from the snapshot."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from carving.arrays import Floats
from carving.backbones.features import descriptor_views
from carving.data.folder import DataFolder
from carving.data.stores import write_labels
from carving.engines import ScoringEngine
from carving.engines.base import DivergedError, Engine, EngineError, OwnLoss, Stage
from carving.errors import CarveError
from carving.folders import RUN
from carving.formats.caffe_pb2 import TEST, TRAIN
from carving.formats.prototxt import read_solver
from carving.formats.python_layers import LAYER_CODE, code_folders
from carving.methods import Evidence
from carving.methods.learnt import unlearnt
from carving.metrics import mean_label_rank
from carving.models.decide import Outputs, chance_thresholds, weak_thresholds
from carving.nets.folder import SOLVER
from carving.nets.solver import stage_solver
from carving.training.commits import Commits
from carving.training.learner import Learner, NotLearningError
from carving.training.monitor import Monitor
from carving.training.net_files import start
from carving.training.net_plan import BEFORE_TRAINING, AnyStage, NetPlan, PlannedStage
from carving.training.net_run import INITIAL_WEIGHTS, NetRun
from carving.training.records import StageRecord
from carving.training.run import Run


def run_stages(plan: NetPlan, run: NetRun, stages: Sequence[PlannedStage], engine: Engine) -> None:
    with Monitor(plan, run, engine.description) as monitor, Commits(run, engine) as commits:
        for stage in stages:
            started = time.monotonic()
            if plan.method.relabel and stage.round:
                evidence = _evidence_after(run.record.stages[-1], plan, run, engine)
                targets = plan.method.targets(evidence)
                # Caffe reads its labels once, when a solver is built. Each stage builds a new one.
                write_labels(run.round_labels(stage.round), targets, plan.net.wiring.label_blob)
                run.point_at_labels("train", run.round_labels(stage.round))
                monitor.round_finished(
                    stage.round, evidence.responses.shape[1], targets[evidence.given.unknown]
                )

            losses: list[float] = []
            save_snapshot = engine.train(
                stage_work(plan, run, stage), partial(_step, stage, losses, monitor, commits)
            )

            val = _val_outputs(run, stage, engine)
            if _are_constant(val.scores):
                commits.wait()
                save_snapshot()
                _refuse_a_blind_net(plan, run, stage, engine)
            are_chances = plan.method.gives_chances and bool(stage.round or not plan.method.relabel)
            record = StageRecord(
                **asdict(stage),
                loss=sum(losses) / len(losses),
                val_rank=mean_label_rank(val.scores, plan.val.labels),
                thresholds=chance_thresholds(val.scores[:, : len(plan.outputs)], plan.groups)
                if are_chances
                else weak_thresholds(val, plan.val.labels),
                silent=_unlearnt(plan, val.scores),
                scores=plan.kind_of_scores(are_chances),
                seconds=round(time.monotonic() - started, 2),
                engine=engine.description,
                answers=len(plan.data.answers),
                labels_digest=plan.labels_digest,
                kept=plan.keeps(_last_stage(run), stage),
            )
            record = plan.with_caution(record, "val", val.scores[:, : len(plan.outputs)])
            commits.add(record, save_snapshot, is_last=stage is stages[-1])
            monitor.stage_finished(record)


def _last_stage(run: NetRun) -> AnyStage:
    return run.history[-1] if run.history else BEFORE_TRAINING


def _evidence_after(stage: StageRecord, plan: NetPlan, run: NetRun, engine: Engine) -> Evidence:
    images, blobs = run.inputs(TRAIN), list(plan.carved_blobs.values())
    return Evidence(
        run.net_after(stage, engine).responses(images, len(images), blobs),  # (rows, maps)
        plan.for_outputs(plan.data.split("train").labels),
        partial(descriptor_views, plan.train.images),
        plan.settings.gamma,
        engine.workspace,
        stored=plan.for_outputs(plan.data.stored("train").labels),
        groups=plan.groups,
    )


def stage_work(plan: NetPlan, run: NetRun, stage: PlannedStage) -> Stage:
    loss = plan.method.loss
    horizon = run.record.rate_horizon  # like the rate steps, a loss's schedule stays as it was when extended
    own_loss = OwnLoss(
        loss.layer_type, lambda s, t, iteration: loss.entries(s, t, min(iteration / horizon, 1))
    )
    return Stage(
        stage_solver(read_solver(run.path / SOLVER), stage.number),
        start=run.snapshot(run.record.stages[-1]) if run.record.stages else None,
        end=run.snapshot(stage),
        initial_weights=run.path / INITIAL_WEIGHTS if run.record.settings.weights else None,
        own_loss=own_loss if loss.function else None,
    )


def _step(stage: PlannedStage, losses: list[float], monitor: Monitor, commits: Commits, loss: float) -> None:
    commits.check()
    losses.append(loss)
    monitor.step_finished(stage, loss)


def _val_outputs(run: NetRun, stage: PlannedStage, engine: Engine) -> Outputs:
    images = run.inputs(TEST)
    return run.net_after(stage, engine).outputs(images, len(images))


def _unlearnt(plan: NetPlan, val_scores: Floats) -> list[int]:
    """A net has memorised its training rows, so only val can tell."""
    rates, scores = plan.train.labels.yes.mean(axis=0), val_scores[:, : len(plan.outputs)]
    fails = unlearnt([scores], plan.val.labels.yes, rates / rates.max()) & ~plan.groups.required
    return np.flatnonzero(fails | ((rates == 0) & (not plan.teacher))).tolist()


def _are_constant(scores: Floats) -> bool:
    return len(scores) > 1 and bool((np.ptp(scores, axis=0) <= 1e-7 * scores.max(axis=0)).all())


def _refuse_a_blind_net(plan: NetPlan, run: NetRun, stage: PlannedStage, engine: Engine) -> None:
    with ScoringEngine(engine.name) as exact:  # bfloat16 may only have rounded a young net's differences away
        if _are_constant(_val_outputs(run, stage, exact).scores):
            raise NotLearningError(
                f"After epoch {stage.epoch}, every val image gets the same scores, so the net sees nothing. "
                "Most likely the ReLUs of a layer never fire, or its weights are too small. Lower base_lr in "
                f"{_rate_source(plan)}, or check the fillers and the input's scale in {plan.net.net_file}."
            )


def _rate_source(plan: NetPlan) -> str:
    return "--solver or --sweep" if "base_lr" in plan.options.solver else str(plan.net.solver_file)


class NetLearner(Learner):
    def __init__(
        self, out: Path, engine: Engine, plan: NetPlan | None = None, run: Run | None = None
    ) -> None:
        super().__init__(out, engine)
        self._plan, self._run = plan, run
        self._unanswered: tuple[object, Evidence] | None = None

    @property
    def can_fit(self) -> bool:
        return self._plan is not None

    def evidence(self, data: DataFolder, rows: int | None = None) -> Evidence:
        """A net has memorised that its training images lack their other labels. So its scores are of no use
        here, and its responses go to cross-carving, whatever method trained it."""
        run, key = (
            self._run or Run.open(self.out),
            (data.attributes, data.record.splits, data.record.renamed, rows),
        )
        if not self._unanswered or self._unanswered[0] != key:
            if data.record.size != run.record.size:
                command, _ = data.command_for_size(run.record.size)
                raise CarveError(
                    f"{data.path} has images of another size than {run.path}'s. Run:\n  {command}"
                )
            train = data.stored("train")
            responses = run.tagger(self.engine).features(train.images, len(train.labels))[:rows]
            self._unanswered = (
                key,
                Evidence(responses, train.labels[:rows], partial(descriptor_views, train.images)),
            )
        return self._unanswered[1].with_answers(data.split("train").labels[:rows], data.groups)

    def fit(self, data: DataFolder, warm_up_only: bool = False) -> NetRun:
        """Starts the run, or resumes it after its last finished stage."""
        assert self._plan
        plan = self._plan.on(data)
        try:
            with RUN.claim(self.out):
                run = start(plan, self.engine)
                stages = plan.stages_after(_last_stage(run), run.record.added_epochs)
                run_stages(
                    plan, run, [one for one in stages if not (warm_up_only and one.round)], self.engine
                )
                self._keep_tuned(run)
        except DivergedError as error:
            raise NotLearningError(
                f"{error} Lower base_lr, or set clip_gradients, in {_rate_source(plan)}."
                + (" Then train into another --out." if run.record.stages else "")
            ) from None
        except EngineError as error:
            cause = str(error)
            for folder in code_folders(plan.net.wiring.net)[
                :1
            ]:  # the user edits that, and not the run's copy
                cause = cause.replace(str(plan.out.absolute() / LAYER_CODE), folder)
            raise CarveError(f"{cause} Check {plan.net.net_file} and its solver.") from None
        self._run, self._unanswered = run, None
        return run

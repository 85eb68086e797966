"""Training a head that knows the attributes' names. It is one fit, with no epochs and nothing random."""

import logging
import time
from dataclasses import replace
from functools import cached_property

import numpy as np

from carving.arrays import Floats
from carving.backbones import load_named, open_named
from carving.backbones.base import NamedBackbone
from carving.backbones.cache import cached_features
from carving.backbones.features import stored_features
from carving.data.stores import picture_digest, write_labels
from carving.engines.base import Engine
from carving.folders import RUN, in_use
from carving.labels import NO, Labels
from carving.methods import METHODS, SOFTMAX, Evidence, Loss
from carving.methods.cross_carving import Chances, NameOpinions
from carving.methods.targets import class_indices, hard_targets
from carving.methods.teacher import Teacher
from carving.methods.thresholds import weak_thresholds
from carving.metrics import mean_label_rank
from carving.models.named_head import HeadInputs, NamedHead
from carving.models.names import chances_alone, name_vectors
from carving.training.plan import Plan
from carving.training.run import BACKBONE, RunFolder, StageRecord
from carving.training.start import new_record, refuse_differences, seal
from carving.training.teaching import taught_targets

log = logging.getLogger(__name__)

BLANK_LEVELS = (0, 0, 0, 0, 8, 8, 128, 255)  # the commonest weighs most


class NamedTrainer:
    """It keeps what new answers do not change, so that another fit takes seconds."""

    def __init__(self, plan: Plan, engine: Engine) -> None:
        """Call with the run folder locked, here and in `fit`."""
        self._engine = engine
        self._key: object = None
        previous = RunFolder.open(plan.out) if RUN.holds(plan.out) else None
        if previous and previous.record.stages:
            refuse_differences(plan, previous)
            self.run = previous
        else:
            self.run = RunFolder(plan.out, new_record(plan))
            self.run.save()  # first, so that the folder is known as ours

    @cached_property
    def backbone(self) -> NamedBackbone:
        if not self.run.record.stages:
            return open_named(str(self.run.record.settings.backbone))
        self.run.verify(BACKBONE)
        return load_named(self.run.path / BACKBONE, self._engine)

    def is_current(self, plan: Plan) -> bool:
        record, stages = self.run.record, self.run.record.stages
        same = record.attributes, record.data.splits, record.settings.describe
        now = plan.data.attributes, plan.data.record.splits, plan.settings.describe
        return (
            bool(stages)
            and same == now
            and stages[-1].answered == plan.answered
            and self.run.is_whole(self.run.snapshot(stages[-1]).weights)
        )

    def _prepare(self, plan: Plan) -> None:
        key = plan.data.attributes, plan.data.record.splits, plan.settings.describe
        if key == self._key:
            return
        backbone, size = self.backbone, plan.data.record.size
        record = self.run.record
        last = self.run.snapshot(record.stages[-1]).weights if record.stages else None
        if last and self.run.is_whole(last) and (record.attributes, record.settings.describe) == key[::2]:
            vectors = NamedHead.read(last).vectors  # so only a new name needs the text model
        else:
            vectors = name_vectors(backbone, plan.data.attributes, plan.settings.describe)
        blanks = [np.full((3, size, size), level, np.uint8) for level in BLANK_LEVELS]
        self._train, self._val, self._blanks = (
            HeadInputs.of(features, backbone, vectors)
            for features in (
                stored_features(backbone, plan.train.images),
                stored_features(backbone, plan.val.images),
                cached_features(backbone, list(map(picture_digest, blanks)), blanks.__getitem__),
            )
        )
        stored = plan.data.stored("train").labels
        self._head = NamedHead.untrained(backbone, vectors, self._train).with_support(self._train, stored)
        self._teacher: Teacher | None = None
        self._key = key

    def evidence(self, plan: Plan) -> Evidence:
        self._prepare(plan)
        names = NameOpinions(self._head.opinions(self._train), chances_alone(self._train.opinions))
        evidence = plan.evidence(self._head.features(self._train), names=names)
        self._teacher = self._teacher or evidence.teacher()
        return replace(evidence, taught=self._teacher)

    def fit(self, plan: Plan, chances: Chances | None = None) -> None:
        """The earlier head stays the run's until the new one is whole. `chances` may be at hand."""
        started, run, method, given = time.monotonic(), self.run, plan.method, plan.train.labels
        self._prepare(plan)
        if method is METHODS["cross-carve"]:
            targets = (chances or self.evidence(plan).chances()).after
        elif method.relabel:
            targets = method.relabel(self.evidence(plan))
        elif method.needs_truth:
            targets = hard_targets(given)
        elif method.needs_teacher:
            targets = taught_targets(plan, self._engine)
        else:
            targets = _targets(method.loss, given)
        # A blank frame has no attribute, and no data set says so.
        blank = _targets(
            method.loss, Labels(given.names, np.full((len(BLANK_LEVELS), len(given.names)), NO, np.int8))
        )
        inputs = HeadInputs(
            *(
                np.concatenate(parts)
                for parts in zip(vars(self._train).values(), vars(self._blanks).values(), strict=True)
            )
        )
        # Only pseudo-labels say anything of a row that nobody labelled.
        used = np.append(
            given.known.any(axis=1) | bool(method.relabel or method.needs_teacher), [True] * len(blank)
        )
        wanted = np.concatenate([targets, blank], dtype=np.float32)[used]
        head, cost = self._head.fitted(inputs[used], wanted, method.loss)

        is_softmax, val = method.loss is SOFTMAX, plan.val.labels
        scores = head.scores(self._val, is_softmax, None)
        thresholds = weak_thresholds(scores, Labels.of(val.names, val.yes))
        if val.no.any():  # only what the head does not silence anyway
            thresholds = weak_thresholds(
                np.where(val.no, head.scores(self._val, is_softmax, thresholds), scores), val
            )
        number = run.record.stages[-1].number + 1 if run.record.stages else 1
        stage = StageRecord(
            number, number, number, int(bool(method.relabel)), cost, mean_label_rank(scores, val), thresholds,
            round(time.monotonic() - started, 2), "PyTorch's L-BFGS", len(plan.data.answers), plan.answered,
        )  # fmt: skip
        self._commit(plan, stage, head, targets)
        log.info(
            "Fitted %s with method %s: %d rows, %d attributes, val rank %.2f.",
            plan.settings.net,
            plan.settings.method,
            *given.cells.shape,
            stage.val_rank,
        )

    def _commit(self, plan: Plan, stage: StageRecord, head: NamedHead, targets: Floats) -> None:
        run, fresh = self.run, new_record(plan)
        earlier = run.record
        if not earlier.stages:
            self.backbone.save(run.path / BACKBONE)
        if not earlier.stages or earlier.data.splits != fresh.data.splits:
            seal(plan, run)
        head.write(run.snapshot(stage).weights)
        write_labels(run.round_labels(stage.round), targets)
        # A head with other attributes cannot stand in for this one.
        checksums = dict(earlier.checksums) if earlier.attributes == fresh.attributes else {}
        run.record = replace(
            fresh,
            stages=[*earlier.stages, stage],
            checksums=checksums,
            parts=run.record.parts,
            max_iter=stage.iteration,
        )
        run.commit_stage()


def _targets(loss: Loss, labels: Labels) -> Floats:
    return class_indices(labels, none_class=True) if loss is SOFTMAX else loss.targets(labels)


def train_named(plan: Plan, engine: Engine) -> RunFolder:
    if plan.options.epochs or plan.options.carve_start or plan.options.carve_every:
        log.info("%s is fitted in one go, so it has no epochs to count.", plan.settings.net)
    with RUN.claim(plan.out), in_use(plan.data.path):
        trainer = NamedTrainer(plan, engine)
        if trainer.is_current(plan):
            log.info("%s has already finished.", plan.out)
        else:
            trainer.fit(plan)
    return trainer.run

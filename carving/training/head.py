"""A head on any frozen backbone. It is one fit, with no epochs and nothing random."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from carving.arrays import Floats, Mask
from carving.backbones import knows_names, open_backbone
from carving.backbones.base import Backbone, NamedBackbone
from carving.backbones.cache import cached_features
from carving.backbones.features import stored_features
from carving.data.folder import DataFolder
from carving.data.stores import picture_digest, write_labels
from carving.engines.base import Engine
from carving.errors import some_of
from carving.files import file_checksum
from carving.folders import RUN
from carving.groups import NO_GROUPS
from carving.labels import NO, Labels
from carving.methods import METHODS, SOFTMAX, Evidence, Loss
from carving.methods.cross_carving import FOR_FROZEN_FEATURES
from carving.methods.head import HeadRows
from carving.methods.targets import class_indices, hard_targets
from carving.methods.witnesses import NameOpinions
from carving.metrics import mean_label_rank
from carving.models.decide import Outputs, chance_thresholds, weak_thresholds
from carving.models.feature_tagger import HeadTagger
from carving.models.folder import BACKBONE, save_backbone
from carving.models.head import Head, HeadInputs, check_cells
from carving.models.names import chances_alone, name_vectors, sound_like_people
from carving.models.tagger import Tagger
from carving.nets.frozen import FrozenNet
from carving.training.head_plan import HeadPlan, phrases_for
from carving.training.learner import Learner, trained_run
from carving.training.options import TrainOptions
from carving.training.records import HEAD, Checkpoint, FitRecord, HeadRecord
from carving.training.run import Round, Run, SnapshotName, shown_names
from carving.training.teaching import taught_targets
from carving.training.tuning import TUNING

log = logging.getLogger(__name__)

SAMPLED_ROWS = 4096
BLANK_LEVELS = (0, 0, 0, 0, 8, 8, 128, 255)  # of frames that show nothing; the commonest weighs most


class HeadRun(Run):
    """Each fit replaces the one before."""

    record: HeadRecord

    def snapshots(self) -> Mapping[str, Checkpoint]:
        return dict.fromkeys(("best", "last"), self.record.stages[-1]) if self.record.stages else {}

    def weights(self, checkpoint: Checkpoint) -> Path:
        return self.path / self.record.stages[checkpoint.number - 1].weights

    @property
    def learns_every_row(self) -> bool:
        return False

    def rounds(self) -> list[Round]:
        fits = self.record.stages[-1:]
        return [Round(1, 0, self.path / fit.targets, fit.labels_digest) for fit in fits if fit.round]

    def head(self, backbone: Backbone) -> Head:
        copy, _folder = self.checked_weights("best")
        return Head.read(copy, backbone.blocks, is_softmax=self.record.settings.method == "softmax")

    def tagger(self, engine: Engine, snapshot: SnapshotName = "best") -> Tagger:
        self.checkpoint(snapshot)  # refuses an epoch
        return self.tagger_on(self.backbone(engine))

    def tagger_on(self, backbone: Backbone) -> Tagger:
        head, record = self.head(backbone), self.record
        size = record.size, record.size
        return HeadTagger(
            backbone, head, record.attributes, self.columns, size, self.decider(self.checkpoint())
        )

    def learner(self, engine: Engine) -> Learner:
        return HeadLearner.of(self, engine)


class HeadLearner(Learner):
    def __init__(
        self, out: Path, engine: Engine, options: TrainOptions, plan: HeadPlan | None = None
    ) -> None:
        super().__init__(out, engine)
        self._options, self._plan, self._run = options, plan, trained_run(out)
        if plan:
            self._net = plan.net
        else:
            assert self._run
            self._net = FrozenNet(options.net, str(self._run.record.settings.backbone))
        self._prepared: tuple[object, Head, HeadRows, Evidence] | None = None
        self._evidence: tuple[DataFolder, Evidence] | None = None

    @classmethod
    def of(cls, run: Run, engine: Engine) -> "HeadLearner":
        was = run.record.settings
        return cls(run.path, engine, TrainOptions(was.net, was.method, describe=was.describe))

    @property
    def can_fit(self) -> bool:
        method = METHODS.get(str(self._options.method))
        return bool(self._plan or (method and not method.needs_truth and not method.needs_teacher))

    @property
    def reads_names(self) -> bool:
        return knows_names(self._net.backbone)

    @cached_property
    def backbone(self) -> Backbone:
        return (
            self._run.backbone(self.engine)
            if self._run
            else open_backbone(self._net.backbone, self.engine.asked_precision)
        )

    def tagger(self, run: Run, engine: Engine | None = None) -> Tagger:
        return run.tagger_on(self.backbone) if isinstance(run, HeadRun) else super().tagger(run, engine)

    def check_name(self, name: str, phrase: str) -> None:
        if not (self.can_fit and isinstance(self.backbone, NamedBackbone)):
            return super().check_name(name, phrase)
        name_vectors(self.backbone, [name], {name: phrase})  # fails if the text model is out of reach
        return None

    def evidence(self, data: DataFolder, rows: int | None = None) -> Evidence:
        if not self._evidence or self._evidence[0] is not data or rows:
            evidence = self._prepare(data, rows)[2].with_answers(
                data.split("train").labels[:rows], data.groups
            )
            if rows:
                return evidence
            self._evidence = data, evidence
        return self._evidence[1]

    def _prepare(self, data: DataFolder, rows: int | None = None) -> tuple[Head, HeadRows, Evidence]:
        """All that no answer changes: the untrained head, its training inputs, and their evidence."""
        phrases = phrases_for(data, self._options.describe) if self.reads_names else {}
        key = data.attributes, data.record.splits, data.record.renamed, phrases, rows
        if not self._prepared or self._prepared[0] != key:
            if self.reads_names:  # a review comes here without a plan
                check_cells(*data.stored("train").labels.cells.shape)
            self._prepared = self._evidence = None  # the earlier ones may hold gigabytes
            head, ready, names = self._read(data, self._name_vectors(data.attributes, phrases), rows)
            stored = data.stored("train").labels[:rows]
            evidence = Evidence(ready.x, stored, names=names, recipe=FOR_FROZEN_FEATURES)
            self._prepared = key, head.with_support(ready, stored), ready, evidence
        return self._prepared[1:]

    def _read(
        self, data: DataFolder, vectors: Floats, rows: int | None
    ) -> tuple[Head, HeadRows, NameOpinions | None]:
        """Only the standardised inputs are kept."""
        blocks = self.backbone.blocks
        features = stored_features(self.backbone, data.images("train")).take(slice(rows))
        inputs = HeadInputs.joined(
            (HeadInputs.of(block, blocks, vectors) for block in features), len(features)
        )
        head = Head.untrained(blocks, vectors, inputs)
        ready = head.standardised(inputs)
        names = NameOpinions(ready.opinions, chances_alone(inputs.opinions)) if head.names else None
        return head, ready, names

    def _name_vectors(self, names: list[str], phrases: Mapping[str, str]) -> Floats:
        if not isinstance(self.backbone, NamedBackbone):
            return np.zeros((len(names), 0), np.float32)
        run = trained_run(self.out)  # so that only a new name needs the text model
        if (
            isinstance(run, HeadRun)
            and (run.record.outputs, run.record.settings.describe) == (names, phrases)
            and run.is_whole(run.weights(run.checkpoint()))
            and (kept := run.head(self.backbone).names)
        ):
            return kept.vectors
        return name_vectors(self.backbone, names, phrases)

    def fit(self, data: DataFolder) -> Run:
        plan = self._plan.on(data) if self._plan else HeadPlan(self._net, data, self.out, self._options)
        plan.announce_idle_options()
        with RUN.claim(self.out):
            if previous := trained_run(self.out):  # another command may have trained it meanwhile
                plan.refuse_differences(previous)
                if self.engine.asked_precision != "auto":
                    previous.backbone(self.engine)  # refuses another precision
            else:
                HeadRun(self.out, plan.new_record(HEAD)).save()  # first, so that the folder is known as ours
            if previous and plan.is_met_by(previous):
                log.info("%s has already finished.", self.out)
                run = previous
            else:
                run = self._fit(plan, previous)
            self._keep_tuned(run)
            return run

    def _fit(self, plan: HeadPlan, previous: Run | None) -> HeadRun:
        started, loss, given, val = time.monotonic(), plan.method.loss, plan.train.labels, plan.val.labels
        (head, train, _), targets = self._prepare(plan.data), self._targets(plan)
        # Only pseudo-labels say anything of a row that nobody labelled.
        has_targets = given.known.any(axis=1) | bool(plan.method.relabel or plan.teacher)
        is_used = has_targets & ~plan.data.held_back()
        used = slice(None) if is_used.all() else is_used  # a slice copies nothing
        # A blank frame has no attribute, and no data set says so.
        blanks = [np.full((3, *[plan.data.record.size] * 2), level, np.uint8) for level in BLANK_LEVELS]
        features = cached_features(self.backbone, list(map(picture_digest, blanks)), blanks.__getitem__)
        nothing = _as_targets(
            loss, Labels(given.names, np.full((len(blanks), len(given.names)), NO, np.int8))
        )
        blank = head.standardised(HeadInputs.joined(map(head.inputs, features)))
        are_chances = plan.method.gives_chances
        head, cost = head.fitted_to(
            [(train[used], targets[used].astype(np.float32, copy=False)), (blank, nothing)],
            loss,
            groups=plan.groups if are_chances and not plan.teacher else NO_GROUPS,
        )
        scores = head.outputs_of(train[:: math.ceil(len(given) / SAMPLED_ROWS)]).scores

        batches = map(head.inputs, stored_features(self.backbone, plan.val.images))
        outputs = Outputs.joined(map(head.outputs, batches), len(given.names))
        earlier = previous.record.stages if isinstance(previous, HeadRun) else []
        fit = FitRecord(
            number=len(earlier) + 1,
            round=int(bool(plan.method.relabel)),
            loss=cost,
            val_rank=mean_label_rank(outputs.scores, val),
            thresholds=chance_thresholds(np.concatenate([scores, outputs.scores]), plan.groups)
            if are_chances
            else weak_thresholds(outputs, val),
            silent=self._unlearnt(plan, scores),
            scores=plan.kind_of_scores(are_chances),
            seconds=round(time.monotonic() - started, 2),
            engine="L-BFGS on the CPU",
            answers=len(plan.data.answers),
            labels_digest=plan.labels_digest,
            weights=f"snapshots/fit_{len(earlier) + 1}.h5",
            targets=f"labels/fit_{len(earlier) + 1}.h5",
        )
        if plan.data.record.library:
            evidence = self.evidence(plan.data)
            fit = plan.with_caution(
                fit, "train", evidence.predicted.held_out, evidence.names, self._personal(plan)
            )
        head.write(self.out / fit.weights)
        write_labels(self.out / fit.targets, targets)
        run = self._commit(plan, previous, [*earlier, fit])
        log.info(
            "Fitted %s with method %s: %d rows, %d attributes, val rank %.2f.",
            *(plan.settings.net, plan.settings.method, *given.cells.shape, fit.val_rank),
        )
        return run

    def _personal(self, plan: HeadPlan) -> Mask:
        """A library's keywords that sound like somebody's name, unless its owner has chosen them."""
        names, library = plan.outputs, plan.data.record.library
        if not library or library.only or not isinstance(self.backbone, NamedBackbone):
            return np.zeros(len(names), bool)
        found: Mask = sound_like_people(self.backbone, names) & ~np.isin(names, list(plan.settings.describe))
        found &= np.isin(names, plan.data.present_names(list(library.paths)))
        if found.any():
            log.warning(
                "These keywords sound like the name of a person or a pet, so they get no tags: %s. If "
                "so, give them to `carve add` in --ignore. If not, say what they are with --describe.",
                some_of(np.array(names)[found].tolist(), 30),
            )
        return found

    def _unlearnt(self, plan: HeadPlan, scores: Floats) -> list[int]:
        if plan.method.needs_truth:
            return np.flatnonzero(~plan.train.labels.yes.any(axis=0)).tolist()
        return np.flatnonzero(self.evidence(plan.data).unlearnt(scores.mean(axis=0))).tolist()

    def _targets(self, plan: HeadPlan) -> Floats:
        if plan.method.relabel:
            return plan.method.targets(self.evidence(plan.data), present=1)
        if plan.teacher:
            return taught_targets(plan, self.engine)
        if plan.method.needs_truth:
            return hard_targets(plan.train.labels)
        return _as_targets(plan.method.loss, plan.train.labels)

    def _commit(self, plan: HeadPlan, previous: Run | None, fits: list[FitRecord]) -> HeadRun:
        weights = self.out / fits[-1].weights
        record = replace(plan.new_record(HEAD), stages=fits, checksums={weights.name: file_checksum(weights)})
        if previous:
            was = previous.record
            parts = {name: one for name, one in was.parts.items() if name.startswith((BACKBONE, TUNING))}
            names = zip(shown_names(list(was.tuned), record.renamed), was.tuned, strict=True)
            tuned = {new or old: was.tuned[old] for new, old in names}
            record = replace(record, parts=parts, tuned=tuned, tuning=was.tuning, tuned_for=was.tuned_for)
        else:
            record = replace(record, parts=save_backbone(self.out, self.backbone))
        run = HeadRun(self.out, HeadRecord(**vars(record)))
        run.note_seen(plan.data)
        run.save()
        _delete(self.out / name for fit in fits[-3:-1] for name in (fit.weights, fit.targets))
        return run


def _as_targets(loss: Loss, labels: Labels) -> Floats:
    return class_indices(labels, none_class=True) if loss is SOFTMAX else loss.targets(labels)


def _delete(files: Iterable[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)

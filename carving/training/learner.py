"""What the two ways of learning share. A plan is a command that has been checked, and writes nothing. A
learner carries it out."""

import hashlib
import os
import platform
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

import carving
from carving.arrays import Floats, Mask
from carving.data.folder import DataFolder, Split
from carving.engines import ScoringEngine
from carving.engines.base import Engine
from carving.errors import CarveError, indented
from carving.files import file_digest, short_digest
from carving.folders import RUN
from carving.groups import Groups
from carving.labels import Labels, columns_of
from carving.methods import Evidence
from carving.methods.learnt import KEYWORD_CHANCE, unearned
from carving.methods.own import is_file_name
from carving.methods.witnesses import NameOpinions
from carving.models.tagger import Tagger
from carving.nets.folder import NetFolder, shipped_nets
from carving.nets.frozen import FrozenNet
from carving.training import tuning
from carving.training.options import TrainOptions
from carving.training.records import Checkpoint, DataLink, RunRecord, ScoreKind, Settings
from carving.training.run import Run, shown_names

LEVEL_ANSWERS = 150  # that fix the level of the chances
OPTION_OF = {"backbone": "net", "teacher_digest": "teacher", "method_file": "method"}

C = TypeVar("C", bound=Checkpoint)


class NotLearningError(CarveError):
    """The settings are valid, and training with them came to nothing."""


def trained_run(out: Path) -> Run | None:
    """Unless it has no checkpoint yet: then there is nothing to lose, and it may start over."""
    return run if RUN.holds(out) and (run := Run.open(out)).record.stages else None


class Plan(ABC):
    settings: Settings
    is_random: bool  # whether another seed gives another run

    def __init__(
        self, net: NetFolder | FrozenNet, data: DataFolder, out: Path, options: TrainOptions
    ) -> None:
        RUN.check_free(out)
        self.data, self.out, self.options, self.previous = data, out, options, trained_run(out)
        self.method, method = options.checked_method(net.method), options.method_name(net.method)
        if not net.fits(data.record.size):
            raise CarveError(_wrong_size(net, data, options.net))
        if options.describe and not net.reads_names:
            raise CarveError(
                f"{options.net} does not read names, so --describe would do nothing. Use --net best."
            )
        self.outputs = self._outputs()
        renamed = data.record.renamed
        self.groups = Groups(data.record.groups, shown_names(self.outputs, renamed), renamed)
        truth = data.truth(options.truth) if options.truth else None
        self.train, self.val = self.split("train", truth), self.split("val")
        if self.method.relabel and data.deletions:
            deleted = self.train.labels.no & self.for_outputs(data.split("train").labels).unknown
            self.method = replace(self.method, relabel=partial(_without, deleted, self.method.relabel))
        self.teacher = Run.open(options.teacher) if options.teacher else None
        self.settings = Settings(
            net=net.name,
            method=Path(method).name,
            method_file=file_digest(Path(method)) if is_file_name(method) else None,
            gamma=options.gamma,
            truth=hashlib.sha256(truth.yes.tobytes()).hexdigest() if truth else None,
            teacher=self.teacher.record.settings.net if self.teacher else None,
            teacher_digest=self._first_teacher(),
        )
        self.labels_digest = self._labels_digest()

    def _outputs(self) -> list[str]:
        return self.data.attributes

    @abstractmethod
    def on(self, data: DataFolder) -> Self:
        """The same command on other data."""

    @abstractmethod
    def differences(self, run: Run) -> list[str]:
        """Why it cannot go on with that run."""

    def for_outputs(self, labels: Labels) -> Labels:
        """Labels in the outputs' order. A removed attribute is unknown, or a no where an image has none."""
        own = labels.for_attributes(shown_names(self.outputs, self.data.record.renamed))
        if all(own.names):
            return own
        return Labels.of(own.names, own.yes, own.no | labels.empty_rows[:, None])

    def split(self, name: str, truth: Labels | None = None) -> Split:
        split = Split(self.data.images(name), self.data.with_deletions(name))
        # With the truth, the other labels stay unknown, so that only the yeses differ from the baseline's.
        labels = Labels.of(truth.names, truth.yes, split.labels.no) if truth else split.labels
        return Split(split.images, self.groups.settled(self.for_outputs(labels)))

    def with_caution(
        self,
        checkpoint: C,
        split: str,
        held_out: Floats,
        names: NameOpinions | None = None,
        personal: Mask | bool = False,
    ) -> C:
        """A photo library's keywords must earn their tags, and need a higher chance. `held_out` are scores of
        that split's rows which have not seen the row's own labels."""
        if not (library := self.data.record.library) or self.method.needs_truth:
            return checkpoint
        stored, given = self.for_outputs(self.data.stored(split).labels), self.data.with_deletions(split)
        is_keyword = columns_of(stored.names, self.data.present_names(list(library.paths))) >= 0
        fails = (
            is_keyword
            & unearned(held_out, names, stored, self.for_outputs(given), personal)
            & ~self.groups.required
        )
        least = KEYWORD_CHANCE * is_keyword * (checkpoint.scores != "ranks") * ~self.groups.required
        return replace(
            checkpoint,
            silent=sorted({*checkpoint.silent, *np.flatnonzero(fails).tolist()}),
            thresholds=[
                *np.maximum(checkpoint.thresholds[: len(least)], least).tolist(),
                *checkpoint.thresholds[len(least) :],
            ],
        )

    def kind_of_scores(self, are_chances: bool) -> ScoreKind:
        if not are_chances:
            return "ranks"
        return "chances" if self._is_level_fixed else "chances at a guessed level"

    @cached_property
    def _is_level_fixed(self) -> bool:
        """Only groups, and labels that say no, show how many attributes an image has."""
        given = self.data.split("train").labels
        answered = given.cells != self.data.stored("train").labels.cells
        shown = max(answered.sum(), given.no[~given.empty_rows].sum())
        return bool(self.method.needs_truth or self.groups.required.any() or shown >= LEVEL_ANSWERS)

    def _first_teacher(self) -> str | None:
        """A teacher that has learnt more since is the same teacher, with new labels."""
        if not self.teacher:
            return None
        first = self.previous.record.settings.teacher_digest if self.previous else None
        is_same = any(checkpoint.digest == first for checkpoint in self.teacher.record.stages)
        return first if is_same else self.teacher.checkpoint().digest

    def _labels_digest(self) -> str:
        prepared, names = self.data.as_prepared(), ("train", "val")
        now = b"".join(self.split(name).labels.cells.tobytes() for name in names)
        first = b"".join(
            prepared.stored(name).labels.for_attributes(self.outputs).cells.tobytes() for name in names
        )
        if self.teacher and (digest := self.teacher.checkpoint().digest) != self.settings.teacher_digest:
            now += digest.encode()
        return "" if now == first and not self.data.record.earlier else short_digest(now)

    def new_record(self, kind: str) -> RunRecord:
        data, renamed = self.data.path.resolve(), self.data.record.renamed
        return RunRecord(
            format_version=RUN.version,
            kind=kind,
            settings=self.settings,
            attributes=list(filter(None, shown_names(self.outputs, renamed))),
            outputs=self.outputs,
            renamed=renamed,
            size=self.data.record.size,
            data=DataLink(os.path.relpath(data, self.out.resolve()), str(data), self.data.record.splits),
            versions={
                "deep-carving": carving.__version__,
                "python": platform.python_version(),
                "numpy": np.__version__,
            },
            stages=[],
            checksums={},
            groups=self.groups.listed,
        )

    def refuse_differences(self, run: Run) -> None:
        if differences := self.differences(run):
            raise CarveError(
                f"{self.out} holds a run with other settings:\n{indented(differences)}\n"
                "Resume it with the settings it has, or choose another --out."
            )

    def _shared_differences(self, run: Run, free: Collection[str]) -> list[str]:
        """Moved folders and updated data are no difference."""
        was, now = run.record.settings, self.settings
        if was.backbone != now.backbone:
            return [f"--net: was {was.net}, now {now.net}"]
        if (run.record.data.splits, run.record.renamed) != (
            self.data.record.splits,
            self.data.record.renamed,
        ):
            free = [*free, "truth"]  # which has other rows or columns then
        was = replace(was, teacher_digest=was.teacher_digest or now.teacher_digest)
        differences = {
            OPTION_OF.get(name, name).replace(
                "_", "-"
            ): f"was {_said(getattr(was, name))}, now {_said(value)}"
            if name != "teacher_digest" or not value
            else "this is another run than the one that taught it"
            for name, value in reversed(vars(now).items())
            if name not in free and value != getattr(was, name)
        }
        found = [f"--{option}: {difference}" for option, difference in reversed(differences.items())]
        if not self.data.has_had(run.record.data.splits, "train", "val"):
            found.append(f"the data: {self.data.path} holds other train or val images or labels")
        elif not set(filter(None, self.data.present_names(run.record.outputs))) <= set(self.data.attributes):
            found.append(f"the data: {self.data.path} has other attribute names")
        return found


def _without(deleted: Mask, relabel: Callable[[Evidence], Floats], evidence: Evidence) -> Floats:
    """A deleted keyword is a target of 0, and no evidence; `DataFolder.with_deletions` says why."""
    chances = relabel(evidence)
    return np.asarray(chances * ~deleted[: len(chances)])


def _said(setting: object) -> str:
    text = ",".join(setting) if isinstance(setting, list) else "" if setting is None else str(setting)
    return text or "not given"


def _wrong_size(net: NetFolder | FrozenNet, data: DataFolder, typed: str) -> str:
    size, (command, resized) = data.record.size, data.command_for_size(net.image_size)
    fitting = [name for name, path in shipped_nets().items() if NetFolder(str(path)).fits(size)]
    crop = net.wiring.transform.crop_size if isinstance(net, NetFolder) else 0
    return (
        f"{data.path} holds {size}-pixel images, but {typed} takes "
        f"{f'{crop}-pixel crops of ' if crop else ''}{net.image_size}. "
        f"Prepare them again:\n  {command}\nand train on {shlex.quote(str(resized))}."
        + (f" Or keep this data, with --net {fitting[0]}." if fitting else "")
    )


class Learner(ABC):
    """It keeps what new answers do not change, so that a second call is quick."""

    def __init__(self, out: Path, engine: Engine) -> None:
        self.out, self.engine = out, engine

    @property
    @abstractmethod
    def can_fit(self) -> bool:
        """False if fitting needs what only `carve train` is given: a net, truth, teacher or method file."""

    @abstractmethod
    def evidence(self, data: DataFolder, rows: int | None = None) -> Evidence:
        """What speaks for each label of the training rows. The first `rows` of those are a random sample."""

    @abstractmethod
    def fit(self, data: DataFolder) -> Run:
        """Brings the run up to date with the data. The earlier model stays until the new one is whole."""

    def tagger(self, run: Run, engine: Engine | None = None) -> Tagger:
        """The run's, from whatever is loaded already."""
        return run.tagger(engine or self.engine)

    def _keep_tuned(self, run: Run) -> None:
        """Call at the end of a fit, with the run folder locked."""
        if run.record.tuned and tuning.is_due(run):
            with ScoringEngine(self.engine.name) as exact:  # in float32, as `predict` scores
                tuning.tune_again(run, self.tagger(run, exact))

    def check_name(self, name: str, phrase: str) -> None:
        """Raises unless the next fit can learn a new attribute from its name or phrase alone."""
        raise CarveError("Only a run of --net best can gain an attribute from its name.")

    @property
    def reads_names(self) -> bool:
        return False

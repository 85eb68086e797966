"""A run folder: its record and its checkpoints. docs/formats.md describes the files.

run.json is the commit point: a checkpoint counts once it is listed there, and whatever else a crash leaves
behind is overwritten or pruned.
"""

import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from carving.arrays import Floats
from carving.data.folder import DataFolder
from carving.engines.base import Engine
from carving.errors import CarveError, some_of
from carving.files import file_checksum, read_arrays
from carving.folders import RUN
from carving.groups import Groups
from carving.labels import name_key, present_names
from carving.models.decide import NEVER, Decider, Tuned
from carving.models.folder import SEEN, ModelFolder, Seen, save_seen
from carving.models.tagger import Tagger
from carving.training.records import Checkpoint, RunRecord, ScoreKind, StageRecord

if TYPE_CHECKING:
    from carving.training.learner import Learner

SnapshotName = str | int  # "best", "last" or an epoch
ABOUT_SCORES: dict[ScoreKind | None, str] = {
    "ranks": "This method's scores rank the attributes, and are not chances.",
    "chances at a guessed level": "One label per image does not show how many attributes an image has, so "
    "its chances may all be too high or too low. About 200 answers in `carve review` fix that.",
}


@dataclass(frozen=True)
class RunSummary:
    """Of the checkpoint that a run predicts with."""

    stage: str  # such as "epoch 40"
    val_rank: float
    weights: Path
    after_new_labels: bool = False  # earlier stages had other labels, and cannot be the best
    remarks: list[str] = field(default_factory=list)  # what a user must know of its tags and scores


@dataclass(frozen=True)
class Round:
    """Pseudo-labels that a run has trained on."""

    number: int
    epoch: int  # of the snapshot that they were made from
    file: Path
    labels_digest: str


@dataclass(frozen=True)
class Training:
    """How a run came about."""

    net: str
    version: str  # of the toolkit that began it
    engines: list[str]  # each with its version, device and precision; several if it was resumed on another
    rows: int  # of training images
    epochs: int | None = None  # None for a head that is fitted in one go
    carve_start: int | None = None  # None if it does not carve
    carve_every: int | None = None
    answers: int = 0  # from `carve review` and `carve missing`, among its labels
    solver: dict[str, str] = field(default_factory=dict)  # the fields that decide how it learns
    settings: list[str] = field(default_factory=list)  # whatever else shaped it, such as "gamma 0.7"


def shown_names(outputs: Sequence[str], renamed: Mapping[str, str]) -> list[str]:
    """Each output's present name. It is empty if its attribute was removed, or merged into another."""
    names, own = present_names(outputs, renamed), set(map(name_key, outputs))
    for column, (output, name) in enumerate(zip(outputs, names, strict=True)):
        if name_key(name) != name_key(output):
            names[column] = "" if name_key(name) in own else name
            own.add(name_key(name))
    return names


class Run(ModelFolder):
    """Everything outside `training` uses a run through this class alone."""

    record: RunRecord

    def __init__(self, path: Path, record: RunRecord) -> None:
        self.path, self.record = path, record

    @staticmethod
    def open(path: Path) -> "Run":
        from carving.training.migrations import open_run  # it imports every subclass

        return open_run(path)

    def save(self) -> None:
        """Then deletes the lists of pictures that only earlier checkpoints needed."""
        RUN.write(self.path, self.record)
        for path in self.path.glob(f"{SEEN}*.h5"):
            if path.name not in self.record.parts:
                path.unlink(missing_ok=True)

    # What each kind of run has in its own way

    @abstractmethod
    def tagger(self, engine: Engine, snapshot: SnapshotName = "best") -> Tagger:
        """It needs nothing outside the run folder."""

    @abstractmethod
    def learner(self, engine: Engine) -> "Learner": ...

    @abstractmethod
    def snapshots(self) -> Mapping[str, Checkpoint]:
        """Those whose weights are there, by the names that --snapshot takes."""

    @abstractmethod
    def weights(self, checkpoint: Checkpoint) -> Path: ...

    @abstractmethod
    def rounds(self) -> list[Round]: ...

    @property
    def finished(self) -> bool:
        return bool(self.record.stages)

    @property
    def learns_every_row(self) -> bool:
        """Whether it is trained even on the rows that the data folder holds back for the audit."""
        return True

    @property
    def history(self) -> Sequence[StageRecord]:
        """Its way from epoch to epoch, if it has epochs."""
        return []

    def first_filters(self) -> tuple[str, Floats] | None:
        """The name and the weights of a trained convolution that looks at the picture."""
        return None

    def training(self) -> Training:
        record, last = self.record, self.record.stages[-1]
        return Training(
            record.settings.net,
            record.versions["deep-carving"],
            [last.engine],
            record.data.splits["train"].rows,
            answers=last.answers,
            settings=[f"taught by {record.settings.teacher}"] * bool(record.settings.teacher),
        )

    # Checkpoints

    def checkpoint(self, snapshot: SnapshotName = "best") -> Checkpoint:
        name, saved = str(snapshot).strip().lower(), self.snapshots()
        if name in saved:
            return saved[name]
        if not saved:
            raise CarveError(f"{self.path} has no finished stage yet. Run its `carve train` command again.")
        is_pruned = any(name == str(stage.epoch) for stage in self.history)
        raise CarveError(
            f"{self.path} has no snapshot {name!r}. --snapshot takes: {some_of(saved, 14)}."
            + " To keep every stage's, train a new run with --keep-snapshots." * is_pruned
        )

    def summary(self, snapshot: SnapshotName = "best") -> RunSummary:
        one = self.checkpoint(snapshot)
        name = f"fit {one.number}" if one.epoch is None else f"epoch {one.epoch}"
        is_relabelled = any(stage.labels_digest != one.labels_digest for stage in self.history[: one.number])
        return RunSummary(name, one.val_rank, self.weights(one), is_relabelled, self.remarks())

    def is_whole(self, snapshot_file: Path) -> bool:
        expected = self.record.checksums.get(snapshot_file.name)
        return snapshot_file.is_file() and file_checksum(snapshot_file) == expected

    def checked_weights(self, snapshot: SnapshotName) -> tuple[Path, object]:
        """A checked copy, since training may prune them, and the folder that keeps it alive."""
        weights, folder = self.weights(self.checkpoint(snapshot)), tempfile.TemporaryDirectory()
        copy = Path(folder.name, weights.name)
        with suppress(FileNotFoundError):
            shutil.copyfile(weights, copy)
        if self.is_whole(copy):
            return copy, folder
        if not weights.exists() and self._catch_up():
            return self.checked_weights(snapshot)
        raise CarveError(
            f"{weights} is damaged or gone: it has changed since it was written. Restore it, or run "
            "its `carve train` command again to go on with the snapshots that are whole."
        )

    def _catch_up(self) -> bool:
        """Whether another command has trained the run on since it was opened."""
        was, now = self.record, Run.open(self.path).renamed(self.record.renamed).record
        self.record = now if now.kind == was.kind else was
        return self.record != was

    def round_targets(self, round: Round) -> Floats:
        """(the training rows that there were, attributes)"""
        targets = next(
            iter(read_arrays(round.file).values()), np.empty(0)
        )  # named after the net's label blob
        if targets.shape[1:] != (len(self.record.outputs),) or not np.isfinite(targets).all():
            raise CarveError(
                f"{round.file} does not hold a number for each training row and each of "
                f"{len(self.record.outputs)} attributes. Restore it from a copy."
            )
        return targets[:, self.columns]

    # Attributes and their thresholds

    @property
    def columns(self) -> list[int]:
        """The model's output for each attribute."""
        return [
            number
            for number, name in enumerate(shown_names(self.record.outputs, self.record.renamed))
            if name
        ]

    def renamed(self, renamed: Mapping[str, str]) -> Self:
        names = list(filter(None, shown_names(self.record.outputs, renamed)))
        return type(self)(self.path, replace(self.record, attributes=names, renamed=dict(renamed)))

    def decider(self, checkpoint: Checkpoint) -> Decider:
        record = self.record
        found = Decider.of(record.outputs, checkpoint.thresholds).tuned(record.tuned).thresholds
        for output in (record.outputs[column] for column in checkpoint.silent):
            found[output] = found[output] if output in record.tuned else NEVER
        groups = Groups(record.groups, record.attributes, record.renamed)
        return Decider.of(record.attributes, np.array(list(found.values()))[self.columns], groups)

    def remarks(self) -> list[str]:
        """What a user must know of its tags and scores, in whole sentences."""
        best = self.checkpoint()
        about_scores = filter(None, [ABOUT_SCORES.get(best.scores)])
        return [*self.record.tuned_for.remark(best), *self.silences(), *about_scores]

    def silences(self) -> list[str]:
        """Which attributes it never tags, and why."""
        record, best, found = self.record, self.checkpoint(), []
        never = [name for name, threshold in self.decider(best).thresholds.items() if threshold >= NEVER]
        silent = {record.attributes[n] for n, column in enumerate(self.columns) if column in best.silent}
        if unlearnt := [name for name in never if name in silent]:
            found.append(
                f"It never tags {some_of(unlearnt, 30)}: neither held-out images nor the name show that it "
                "has learnt this. More labelled photos, or yeses in `carve review`, can change that."
            )
        if unproven := [name for name in never if name not in silent]:
            found.append(
                f"To keep its precision, it never tags {some_of(unproven, 30)}. "
                "`carve thresholds` with --reset undoes that."
            )
        return found

    def save_thresholds(self, thresholds: Mapping[str, float]) -> None:
        """By attribute, for the best checkpoint. Any other attribute has val's."""
        outputs, own = self.record.outputs, self.checkpoint().thresholds
        columns = dict(zip(self.record.attributes, self.columns, strict=True))
        tuned = {outputs[columns[name]]: Tuned(one, own[columns[name]]) for name, one in thresholds.items()}
        self.record = replace(self.record, tuned=tuned)
        self.save()

    # Its data

    @property
    def checksums(self) -> Mapping[str, int]:
        return self.record.parts

    def note_seen(self, data: DataFolder) -> None:
        """It counts from the next `save`."""
        others = {name: one for name, one in self.record.parts.items() if not name.startswith(SEEN)}
        self.record = replace(self.record, parts=others | save_seen(self.path, data.pictures()))

    def seen(self, data: DataFolder | None = None) -> Seen:
        """The pictures of its data: from its own list, or else from its data folder."""
        if any(name.startswith(SEEN) and not (self.path / name).exists() for name in self.record.parts):
            self._catch_up()
        with suppress(CarveError):
            if not any(name.startswith(SEEN) for name in self.record.parts):
                return (data if data and self.is_from(data) else self.find_data()).pictures()
        return super().seen()

    def is_from(self, data: DataFolder) -> bool:
        """Whether it was trained on the training rows of that folder, as they are or as they were."""
        return data.has_had(self.record.data.splits, "train")

    def with_data(self, data: DataFolder) -> tuple[Self, DataFolder]:
        """Both with the same names, which may have changed since. Its own data gets its attributes too."""
        if not self.is_from(data):
            data = data.with_names(self.record.renamed | data.record.renamed)
            return self, data.limited_to(data.record.attributes)  # those added by name have no test labels
        run = self.renamed(data.record.renamed)
        return run, data.limited_to(run.record.attributes)

    def find_data(self) -> DataFolder:
        link = self.record.data
        for path in ((self.path / link.relative).resolve(), Path(link.absolute)):
            with suppress(CarveError):
                data = DataFolder(path)
                if data.record.splits.keys() == link.splits.keys() and data.has_had(
                    link.splits, *link.splits
                ):
                    return data
        raise CarveError(
            f"The data that {self.path} was trained on is no longer at {link.absolute}. Name it with --data."
        )

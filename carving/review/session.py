"""Asking a person the yes-or-no questions that teach a run the most, and learning from the answers."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from carving.arrays import Floats
from carving.backbones import is_backbone
from carving.data.answers import NEW_ATTRIBUTE, Answer, append_answers, read_answers, standing
from carving.data.folder import DataFolder
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.files import to_json, write_text
from carving.folders import in_use, locked, read_manifest
from carving.labels import MAX_ATTRIBUTES, UNKNOWN, YES, Labels, columns_of
from carving.methods import METHODS, Evidence
from carving.methods.cross_carving import Chances
from carving.models.names import name_vectors, parse_names
from carving.models.tagger import Tagger
from carving.review.missing import evidence_of, first_rows, labels_by_picture
from carving.training import loop
from carving.training.named import NamedTrainer
from carving.training.plan import Plan, TrainOptions
from carving.training.run import RunFolder

log = logging.getLogger(__name__)

HISTORY = "review.json"  # in the run's folder
POOL = 200  # the least sure questions, among which the next attribute is chosen
DOUBTED_BELOW = 0.25  # the chance, without the label itself, under which a given label is brought up
RECENT = 100
WORTH_IT = 0.15  # of the answers; with fewer that correct the tagger, it is time to stop


@dataclass(frozen=True)
class Question:
    image: Path
    attribute: str
    chance: float  # of a yes
    picture: str  # its digest


@dataclass(frozen=True)
class Estimate:
    """How the training labels stand. No test label has a part in it."""

    answers: int  # yeses and noes so far
    f1: float  # of the labels as the tagger would complete them, by its own chances
    wrong: int  # the number of those that it expects to be wrong
    next_gain: float  # the share of the next questions that it expects to correct it
    corrected: float | None  # the share of the latest answers that did, judged before it learnt from them

    @property
    def can_stop(self) -> bool:
        return self.next_gain < WORTH_IT or (self.corrected is not None and self.corrected < WORTH_IT)


@dataclass(frozen=True)
class Reviewed:
    yes: int  # of the answers that were new
    no: int
    updated: bool  # whether the run's tagger has learnt from them; a Caffe net needs `carve train`
    estimates: list[Estimate]  # the last is the present one


@dataclass(frozen=True)
class _History:
    format_version: int
    estimates: list[Estimate]
    recent: list[bool]  # for each of the latest answers, whether it corrected the tagger


@dataclass(frozen=True)
class _View:
    """All that questions are drawn from. It is replaced whole, so other threads can read it at any time."""

    data: DataFolder
    chances: Chances
    by_picture: Labels
    row_of: dict[str, int]  # the first training row of each picture
    digests: list[str]
    sources: list[Path]


class Session:
    """`learn`, `refresh` and `tagger` belong to one thread. The others only read, or append answers."""

    def __init__(self, run: RunFolder, data: Path, engine: Engine) -> None:
        self.run, self._data_path, self._engine = run, data, engine
        settings = run.record.settings
        method = METHODS.get(settings.method)
        self.knows_names = run.record.kind == "named-head"
        # The others need a net folder, a table, a teacher or a file that only their own command names.
        needs_more = not method or method.needs_truth or method.needs_teacher or settings.weights
        self.learns_here = bool(settings.backbone) and is_backbone(settings.net) and not needs_more
        self._trainer: NamedTrainer | None = None
        self._tagger: Tagger | None = None
        self._evidence: tuple[object, Evidence] | None = None
        path = run.path / HISTORY
        self._history = read_manifest(path, _History, 1) if path.exists() else _History(1, [], [])
        self.view = self._look()
        self._note_estimate(None)

    @property
    def estimates(self) -> list[Estimate]:
        return self._history.estimates

    def tagger(self) -> Tagger:
        if not self._tagger:
            self._tagger = (
                self.run.named_tagger(self._trainer.backbone)
                if self._trainer
                else self.run.tagger(self._engine)
            )
        return self._tagger

    def _plan(self, data: DataFolder) -> Plan:
        was = self.run.record.settings
        options = TrainOptions(was.net, was.method, gamma=was.gamma, seed=was.seed)
        if self.knows_names:
            return Plan(data, self.run.path, replace(options, describe=was.describe))
        return Plan(
            data,
            self.run.path,
            replace(options, epochs=was.epochs, carve_start=was.carve_start, carve_every=was.carve_every),
        )

    def _look(self) -> _View:
        data = DataFolder(self._data_path)
        if self.knows_names and self.learns_here:
            plan = self._plan(data)
            self._trainer = self._trainer or NamedTrainer(plan, self._engine)
            evidence = self._trainer.evidence(plan)
        else:
            data = data.limited_to(self.run.record.attributes)
            if not self._evidence or self._evidence[0] != data.record.splits:
                evidence = evidence_of(self.run, self.tagger(), data)
                self._evidence = data.record.splits, replace(evidence, taught=evidence.teacher())
            evidence = replace(self._evidence[1], given=data.split("train").labels)
        digests = data.stored("train").images.digests()
        row_of = {digests[row]: int(row) for row in first_rows(data)}
        return _View(
            data, evidence.chances(), labels_by_picture(data), row_of, digests, data.sources("train")
        )

    def learn(self) -> None:
        """Takes in the answers so far: into the questions and, on a backbone, into the run's tagger."""
        with in_use(self._data_path):
            before, self.view = self.view, self._look()
            self._note_estimate(before)
            if self._trainer:
                plan = self._plan(self.view.data)
                with locked(self.run.path):
                    self._trainer.run = RunFolder.open(self.run.path)  # another command may have trained it
                    if not self._trainer.is_current(plan):
                        self._trainer.fit(plan, self.view.chances)
                self.run, self._tagger = self._trainer.run, None
            elif self.learns_here:
                plan = self._plan(self.view.data)
                with loop.open_training_engine([plan], self._engine.name) as engine:
                    self.run, self._tagger = loop.train(plan, engine), None

    def _note_estimate(self, before: _View | None) -> None:
        view, recent = self.view, self._history.recent
        if before:
            new = standing(view.data.answers[len(before.data.answers) :])
            columns = {name: column for column, name in enumerate(before.data.attributes)}
            recent = recent + [
                bool(before.chances.after[before.row_of[picture], columns[name]] > 0.5) != (value == YES)
                for (picture, name), value in new.items()
                if value != UNKNOWN and picture in before.row_of and name in columns
            ]
        p, recent = view.chances.after[list(view.row_of.values())].astype(float), recent[-RECENT:]
        coming = [min(one.chance, 1 - one.chance) for one in self.questions(RECENT)]
        estimate = Estimate(
            answers=sum(value != UNKNOWN for value in standing(view.data.answers).values()),
            f1=float(2 * p[p > 0.5].sum() / ((p > 0.5).sum() + p.sum())),
            wrong=round(np.minimum(p, 1 - p).sum()),
            next_gain=sum(coming) / RECENT,
            corrected=sum(recent) / RECENT if len(recent) == RECENT else None,
        )
        self._history = _History(
            1, [*(one for one in self.estimates if one.answers < estimate.answers), estimate], recent
        )
        if before:
            write_text(self.run.path / HISTORY, to_json(self._history))

    def answered(self) -> dict[tuple[str, str], int]:
        """From the file, so also what other tabs and commands have recorded."""
        return standing(read_answers(self._data_path))

    def questions(
        self, count: int, attribute: str | None = None, rng: np.random.Generator | None = None
    ) -> list[Question]:
        """The unknown labels that the tagger is least sure of or, with `rng`, any."""
        view = self.view
        p = view.chances.after
        worth = p * (1 - p) if rng is None else rng.random(p.shape)
        return self._best(view, np.where(view.by_picture.unknown, worth, np.nan), p, count, attribute)

    def doubts(
        self, count: int, attribute: str | None = None, below: float = DOUBTED_BELOW
    ) -> list[Question]:
        """The given labels that are most probably wrong."""
        view = self.view
        p = view.chances.before
        return self._best(view, np.where(view.by_picture.yes & (p < below), -p, np.nan), p, count, attribute)

    def next_attribute(self, doubts: bool = False) -> str | None:
        pool = Counter(one.attribute for one in (self.doubts(1) if doubts else self.questions(POOL)))
        return max(pool, key=pool.__getitem__, default=None)

    def _best(
        self, view: _View, worth: Floats, chances: Floats, count: int, attribute: str | None
    ) -> list[Question]:
        names, rows = view.data.attributes, np.array(list(view.row_of.values()))
        column_of = {name: column for column, name in enumerate(names)}
        for picture, name in self.answered():
            if picture in view.row_of and name in column_of:
                worth[view.row_of[picture], column_of[name]] = np.nan
        columns = np.arange(len(names)) if attribute is None else np.flatnonzero(np.array(names) == attribute)
        flat = -worth[np.ix_(rows, columns)].ravel()  # NaN sorts last
        count = min(count, int(np.isfinite(flat).sum()))
        best = np.argpartition(flat, count - 1)[:count] if count else np.empty(0, np.intp)
        row, column = np.divmod(best[np.argsort(flat[best], kind="stable")], max(len(columns), 1))
        return [
            Question(view.sources[r], names[c], float(chances[r, c]), view.digests[r])
            for r, c in zip(rows[row], columns[column], strict=True)
        ]

    def record(self, answers: Iterable[tuple[str, str, int | None]]) -> None:
        """Each is a picture's digest, an attribute, and what `Answer` takes as its value."""
        view, checked = self.view, []
        for picture, attribute, value in answers:
            if picture not in view.row_of or attribute not in view.data.attributes:
                raise CarveError(f"{view.data.path} has no such picture or attribute. Load the page again.")
            checked.append(Answer(picture, attribute, value, str(view.sources[view.row_of[picture]])))
        append_answers(self._data_path, checked)

    def add_attribute(self, entry: str) -> str:
        """`name`, or `name: a phrase`. The next `learn` takes it up."""
        if not self._trainer:
            raise CarveError("Only a run of --net best can gain an attribute from its name.")
        ((name, phrase),) = parse_names([entry], "The new attribute").items()
        attributes = DataFolder(self._data_path).attributes
        if (
            columns_of([name], attributes)[0] >= 0
            or len(attributes) >= MAX_ATTRIBUTES
            or not name.isprintable()
            or len(entry) > 300
        ):
            raise CarveError(
                f"{name[:80]!r} is an attribute already, or is too long or one too many. Choose another."
            )
        # fails here, if the text model is out of reach
        name_vectors(self._trainer.backbone, [name], {name: phrase})
        append_answers(self._data_path, [Answer(NEW_ATTRIBUTE, name, UNKNOWN, phrase)])
        return name

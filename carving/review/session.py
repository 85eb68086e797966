"""Asking a person the questions that teach a run the most, and learning from the answers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from carving.arrays import Floats, Mask
from carving.data.answers import NEW_ATTRIBUTE, Answer, Standing, append_answers
from carving.data.folder import DataFolder
from carving.data.originals import files_showing
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.files import to_json, write_text
from carving.folders import read_manifest
from carving.labels import MAX_ATTRIBUTES, NO, UNKNOWN, YES, columns_of
from carving.models.names import parse_names
from carving.models.tagger import Tagger
from carving.review import advice
from carving.review.advice import RECENT, WORTH_IT, Check, Wanted
from carving.review.advice import Estimate as Estimate
from carving.review.questions import Question
from carving.review.topics import count_answers
from carving.review.view import View
from carving.training.learner import LEVEL_ANSWERS
from carving.training.pool import untuned
from carving.training.run import Run

HISTORY = "review.json"  # in the run's folder
POOL = 200  # the least sure questions, among which the next attribute is chosen
TRIES = 20  # questions about a library's keyword that gets no tags, in which it may earn them
DOUBTED_BELOW = 0.25  # the chance, without the label itself, under which a given label is brought up


@dataclass(frozen=True)
class Reviewed:
    yes: int  # of the answers that were new; a chosen value is one yes, and `none` one no
    no: int
    updated: bool  # whether the run's tagger has learnt from them; a Caffe net needs `carve train`
    estimates: list[Estimate]  # the last is the present one
    file: Path  # that holds the answers
    prep_command: str | None = None  # for the corrected table, if one was written


@dataclass(frozen=True)
class _History:
    format_version: int
    estimates: list[Estimate]
    checks: list[Check] = field(default_factory=list)


def worth(view: View) -> Floats:
    """(rows, topics): what each answer would teach. The largest is asked first."""
    if len(view.data.answers) >= LEVEL_ANSWERS or view.data.groups.required.any():
        return view.doubt
    # The first answers also fix the level of the chances, for which they must cover low and high ones.
    # So each question is drawn, with a chance in proportion to its doubt.
    lots = 1 - np.random.default_rng(0).random(view.doubt.shape)
    return np.asarray(view.doubt / lots)


class Session:
    """`learn` and `tagger` belong to one thread. The others only read."""

    def __init__(self, run: Run, data: DataFolder, engine: Engine) -> None:
        self.run, self.data, self._learner = run, data, run.learner(engine)
        self.learns_here = self._learner.can_fit  # else the run waits for its `carve train` command
        self.knows_names = self.learns_here and self._learner.reads_names
        self._tagger: Tagger | None = None
        self._wanted = Wanted()
        path = run.path / HISTORY
        self._history = read_manifest(path, _History, 1) if path.exists() else _History(1, [])
        self.view = self._look()
        self._note_estimate(None)

    @property
    def estimates(self) -> list[Estimate]:
        return self._history.estimates

    def tagger(self) -> Tagger:
        self._tagger = self._tagger or self._learner.tagger(self.run)
        return self._tagger

    def _look(self) -> View:
        self.run, limited = self.run.with_data(self.data)
        data = self.data if self.learns_here else limited
        return View(data, self._learner.evidence(data).chances)

    def learn(self) -> None:
        """Takes in the answers so far: into the questions and, if it can, into the run's tagger."""
        self.data, before = self.data.latest(), self.view
        self.view = self._look()
        self._note_estimate(before)
        if self.learns_here:
            self.run, self._tagger = self._learner.fit(self.data), None

    def _note_estimate(self, before: View | None) -> None:
        view, answers = self.view, self.view.data.answers
        checks = advice.still_needed([*self._history.checks, *(_checks(before, answers) if before else ())])
        is_open = self._worth_asking(view, answers)
        topics = [topic.name for number, topic in enumerate(view.topics) if is_open[:, number].any()]
        wanted = advice.wanted(checks, topics, bool(is_open[view.unlabelled].any()))
        coming = [
            1 - view.topics[topic].shares(view.chances.after[row : row + 1]).max()
            for row, topic in _largest(view.doubt, is_open, RECENT)
        ]
        gain, corrected = float(sum(coming)) / RECENT, advice.corrected_share(checks)
        p = view.chances.after[list(view.row_of.values())].astype(float)
        counts = count_answers(Standing(answers).values, view.topics.groups)
        estimate = Estimate(
            answers=counts[YES] + counts[NO],
            f1=float(2 * p[p > 0.5].sum() / ((p > 0.5).sum() + p.sum())),
            wrong=round(np.minimum(p, 1 - p).sum()),
            next_gain=gain,
            corrected=corrected,
            why_go_on=advice.why_go_on(gain, corrected, wanted) if topics else "",
        )
        self._wanted = wanted if gain < WORTH_IT else Wanted()
        self._history = _History(
            1, [*(one for one in self.estimates if one.answers < estimate.answers), estimate], checks
        )
        if before:
            write_text(self.run.path / HISTORY, to_json(self._history))

    def questions(
        self, count: int, attribute: str | None = None, rng: np.random.Generator | None = None
    ) -> list[Question]:
        """Those that are worth the most or, with `rng`, any. `attribute` may also name a group."""
        view = self.view
        answers = view.data.log.read()
        is_open = self._worth_asking(view, answers) if attribute is None else view.open_questions(answers)
        ranks = rng.random(is_open.shape) if rng else self._checks_first(view, is_open)
        if attribute is not None:
            is_open &= [topic is view.topics.named(attribute) for topic in view.topics]
        return [view.question(row, view.topics[topic]) for row, topic in _largest(ranks, is_open, count)]

    def _worth_asking(self, view: View, answers: list[Answer]) -> Mask:
        """The open questions. The tagger is least sure of a keyword that no picture shows, so of those about
        a library's silent keyword only the likeliest few are left."""
        is_open, names = view.open_questions(answers), self.run.record.attributes
        if view.data.record.library:
            asked = Counter(name for _, name in Standing(answers).values)
            for name in view.data.present_names(np.array(names)[untuned(self.run)[1]].tolist()):
                if (number := view.topics.number_of.get(name)) is not None:
                    own = view.chances.after[:, view.topics[number].columns[:1]]
                    rows = [row for row, _ in _largest(own, is_open[:, [number]], TRIES - asked[name])]
                    is_open[:, number] = np.isin(np.arange(len(own)), rows)
        return is_open

    def _checks_first(self, view: View, is_open: Mask) -> Floats:
        """`worth`. But once the tagger thinks that it is done, the questions that test this come first."""
        ranks, wanted = worth(view), self._wanted
        if wanted == Wanted():
            return ranks
        done = view.open_questions(view.data.answers) & ~is_open  # since it last learnt
        first = np.zeros(ranks.shape, bool)
        for number, topic in enumerate(view.topics):
            count = wanted.topics.get(topic.name, 0) - done[:, number].sum()
            for row, _ in _largest(view.doubt[:, [number]], is_open[:, [number]], count):
                first[row, number] = True
        count = wanted.unlabelled - done[view.unlabelled].sum()
        for cell in _largest(view.doubt, is_open & view.unlabelled[:, None], count):
            first[cell] = True
        return np.asarray(ranks + first * (np.ptp(ranks) + 1))

    def doubts(
        self, count: int, attribute: str | None = None, below: float = DOUBTED_BELOW
    ) -> list[Question]:
        """The given labels that are most probably wrong."""
        view = self.view
        p, answers = view.chances.before, view.data.log.read()
        doubted = view.labels_after(answers).yes & view.unasked(answers) & (p < below)
        return _about_cells(view, -p, doubted, p, count, attribute)

    def missing(self, count: int, attribute: str | None = None) -> list[Question]:
        """The unknown labels that are likeliest to be true."""
        view = self.view
        p = view.chances.after
        return _about_cells(view, p, view.open_cells(view.data.log.read()), p, count, attribute)

    def with_files(self, questions: list[Question]) -> list[Question]:
        """For a person who opens the files: each names one that shows its picture."""
        files = files_showing(self.view.data, "train", [self.view.row_of[one.picture] for one in questions])
        return [replace(one, image=file) for one, file in zip(questions, files, strict=True)]

    def next_attribute(self) -> str | None:
        """The attribute or group to ask about next."""
        is_checking = self._wanted != Wanted()
        pool = Counter(one.attribute for one in self.questions(1 if is_checking else POOL))
        return max(pool, key=pool.__getitem__, default=None)

    def add_attribute(self, entry: str) -> str:
        """`name`, or `name: a phrase`. The next `learn` takes it up."""
        ((name, phrase),) = parse_names([entry], "The new attribute").items()
        data = self.data.latest()
        if not (now := data.present_names([name])[0]):
            raise CarveError(f"{name!r} was removed. Bring it back with `carve attributes --restore`.")
        if (
            columns_of([now], data.attributes)[0] >= 0
            or len(data.attributes) >= MAX_ATTRIBUTES
            or not name.isprintable()
            or len(entry) > 300
        ):
            raise CarveError(
                f"{name[:80]!r} is an attribute already, or is too long or one too many. Choose another."
            )
        self._learner.check_name(name, phrase)
        append_answers(data.path, [Answer(NEW_ATTRIBUTE, name, UNKNOWN, phrase)])
        return name


def _largest(ranks: Floats, among: Mask, count: int) -> list[tuple[int, int]]:
    """The row and column of each, the largest first."""
    if (count := min(count, int(among.sum()))) < 1:
        return []
    flat = np.where(among, -ranks, np.inf).ravel()
    best = np.argpartition(flat, count - 1)[:count]
    return [divmod(int(one), among.shape[1]) for one in best[np.argsort(flat[best], kind="stable")]]


def _about_cells(
    view: View, ranks: Floats, among: Mask, chances: Floats, count: int, attribute: str | None
) -> list[Question]:
    """Yes-or-no questions, also about single values of a group."""
    names = view.data.attributes
    if attribute is not None:
        among = among & [attribute in (name, view.topics.of_attribute[name].name) for name in names]
    return [view.question_of(r, names[c], chances[r, c]) for r, c in _largest(ranks, among, count)]


def _checks(before: View, answers: list[Answer]) -> Iterator[Check]:
    """The answers since `before`, oldest first. Easy ones prove nothing: an answer is left out if a question
    of twice its doubt stayed open, about the same topic and the same kind of photo."""
    was_open, is_open = before.open_questions(before.data.answers), before.open_questions(answers)
    left = np.where(is_open, before.doubt, 0)
    hardest = [left[before.unlabelled == kind].max(axis=0, initial=0) for kind in (False, True)]
    labels = before.topics.groups.settled(before.labels_after(answers))
    for row, name in dict.fromkeys(
        (before.row_of[one.picture], before.topics.of_attribute[one.attribute].name)
        for one in answers[len(before.data.answers) :]
        if one.picture in before.row_of and one.attribute in before.topics.of_attribute
    ):
        number, unlabelled = before.topics.number_of[name], bool(before.unlabelled[row])
        topic, own = before.topics[number], slice(row, row + 1)
        is_hard = 2 * before.doubt[row, number] >= hardest[unlabelled][number]
        if was_open[row, number] and is_hard and (choice := topic.choices(labels[own])[0]) >= 0:
            yield Check(name, unlabelled, bool(choice != topic.shares(before.chances.after[own]).argmax()))

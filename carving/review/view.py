"""All that questions are drawn from, as it stood when the run last learnt."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from carving.arrays import Floats, Mask
from carving.data.answers import Answer, Standing, with_answers
from carving.data.folder import DataFolder
from carving.labels import UNKNOWN, Labels
from carving.methods.cross_carving import Chances
from carving.review.questions import Question, first_rows, labels_by_picture
from carving.review.topics import Topic, Topics


class View:
    """It is replaced whole and never changed, so any thread can read it. Its rows are the training rows."""

    def __init__(self, data: DataFolder, chances: Chances) -> None:
        self.data, self.chances, self.by_picture = data, chances, labels_by_picture(data)
        self.topics = Topics(data.attributes, data.groups)
        self.digests, self.sources = data.images("train").digests(), data.sources("train")
        self.row_of = {self.digests[row]: int(row) for row in first_rows(data)}  # each picture's first
        # A group stands where its first value does.
        self.column_of = {topic.name: int(topic.columns[0]) for topic in self.topics}
        self.column_of |= {name: column for column, name in enumerate(data.attributes)}
        _, picture = data.images("train").pictures.groups()
        stored = data.stored("train").labels.united(picture)[picture]
        self.unlabelled: Mask = np.asarray(stored.unknown.all(axis=1))  # as the photos came
        self._stored = data.with_deletions("train", stored)
        self.askable = np.zeros(len(picture), bool)
        self.askable[list(self.row_of.values())] = True
        self.askable &= ~np.isin(picture, picture[data.held_back()])

    @cached_property
    def doubt(self) -> Floats:
        """(rows, topics): 1 - sum(p^2) over the choices, which for yes and no is 2 p (1 - p)."""
        shares = (topic.shares(self.chances.after) for topic in self.topics)
        return np.column_stack([1 - np.square(one).sum(axis=1) for one in shares])

    def labels_after(self, answers: Sequence[Answer]) -> Labels:
        """By picture, and without what follows from the groups."""
        own = [one for one in answers if one.attribute in self.topics.of_attribute]
        return with_answers(self._stored, self.digests, own, self.topics.groups)

    def unasked(self, answers: Sequence[Answer]) -> Mask:
        """(rows, attributes): it may be asked about, and has had no answer, not even a skip."""
        found = np.repeat(self.askable[:, None], len(self.data.attributes), axis=1)
        for picture, name in Standing(answers).values:
            if picture in self.row_of and name in self.topics.of_attribute:
                found[self.row_of[picture], self.column_of[name]] = False
        return found

    def open_cells(self, answers: Sequence[Answer]) -> Mask:
        """(rows, attributes): unasked, and settled neither by a label nor by its group."""
        settled = self.topics.groups.settled(self.labels_after(answers))
        return np.asarray(self.unasked(answers) & (settled.cells == UNKNOWN))

    def open_questions(self, answers: Sequence[Answer]) -> Mask:
        """(rows, topics)"""
        return self.topics.any_of(self.open_cells(answers))

    def question(self, row: int, topic: Topic) -> Question:
        shares = topic.shares(self.chances.after[row : row + 1])[0]
        if topic.group:
            return self.question_of(row, topic.name, shares.max(), topic.group.values)
        return self.question_of(row, topic.name, shares[0])

    def question_of(self, row: int, name: str, chance: float, values: Sequence[str] = ()) -> Question:
        given = self.by_picture.names_in(row)
        return Question(self.sources[row], name, float(chance), self.digests[row], given, list(values))

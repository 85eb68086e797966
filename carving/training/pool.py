"""The photos that the audit asks about: those of a run's data that it was not trained on, but never test."""

import numpy as np

from carving.arrays import Floats, Mask
from carving.data.audit import AuditFiles
from carving.data.folder import DataFolder
from carving.data.pictures import Pictures
from carving.errors import CarveError
from carving.models.sample import Sample, question_weights
from carving.models.tagger import Tagger
from carving.training.run import Run, shown_names

MOST_PHOTOS = 2000


class Pool:
    """Its arrays are (photos, the tagger's attributes)."""

    def __init__(self, run: Run, data: DataFolder, tagger: Tagger) -> None:
        if not run.is_from(data):
            raise CarveError(f"{run.path} was not trained on {data.path}. Name its own data with --data.")
        self.files, places = AuditFiles(data), _unseen(run, data)
        if not places:
            raise CarveError(
                f"{run.path} was trained on every photo of {data.path} that is not in test. Prepare the "
                "data with other photos in --val."
            )
        # Those that were drawn from stay. A digest's first digit tells whether its photo is held back.
        earlier = self.files.pictures()
        self.pictures = sorted(places, key=lambda one: (one not in earlier, one[::-1]))[:MOST_PHOTOS]
        self.places = {picture: places[picture] for picture in self.pictures}  # each one's split and row
        self.names = shown_names(tagger.attributes, data.record.renamed)  # empty if it was removed since
        images = (data.images(split).image(row) for split, row in self.places.values())
        self.outputs = tagger.outputs(images, len(self.pictures))
        self._thresholds, self._silent = untuned(run)
        self.can_grow = not run.learns_every_row and len(places) < MOST_PHOTOS  # by adding unlabelled photos
        self.tags = run.decider(run.checkpoint())(self.outputs)

    @property
    def columns(self) -> list[int]:
        """Of the attributes that the data still has."""
        return [column for column, name in enumerate(self.names) if name]

    def weights(self, columns: list[int], for_promise: bool) -> Floats:
        """(photos, those columns), for a draw among them. What `carve thresholds` has silenced is still
        asked, so that it can earn its tags back. What the run has not learnt must be asked for by name."""
        scores, thresholds = self.outputs.scores[:, columns], self._thresholds[columns]
        wanted = ~self._silent[columns] | (len(columns) == 1)
        tags = self.tags[:, columns] | (scores >= thresholds) & wanted
        return question_weights(scores, thresholds, tags, for_promise)

    def sample(self) -> Sample:
        drawn = self.files.drawn(self.pictures, self.names)
        return Sample.of_answers(drawn.labels, drawn.reach, drawn.asked)


def untuned(run: Run) -> tuple[Floats, Mask]:
    """For each attribute, the threshold that training gave it, and whether training left it silent."""
    checkpoint = run.checkpoint()
    return np.array(checkpoint.thresholds)[run.columns], np.isin(run.columns, checkpoint.silent)


def _unseen(run: Run, data: DataFolder) -> dict[str, tuple[str, int]]:
    pictures = data.pictures()
    held = np.zeros(len(pictures["train"]), bool) if run.learns_every_row else data.held_back()
    others = Pictures.joined([pictures["train"][~held], *([pictures["test"]] if "test" in pictures else [])])
    places = {}
    for split, rows in (("train", np.flatnonzero(held)), ("val", np.arange(len(pictures["val"])))):
        rows = rows[pictures[split][rows].find_in(others, not data.record.keeps_near_copies) < 0]
        for picture, row in zip(pictures[split][rows].digest_list(), rows.tolist(), strict=True):
            places[picture] = split, row
    return places

"""Scores a comparison's runs at their best and last snapshots. A run that has not changed is scored once."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from carving.compare.ledger import Cell, Entry
from carving.compare.results import Trial, resample_counts
from carving.data.folder import DataFolder
from carving.data.resize import Sizes
from carving.engines.base import Engine
from carving.files import short_digest, to_json
from carving.folders import RUN
from carving.models.evaluation import Judge, Judged, judge_frequencies
from carving.progress import Progress
from carving.training.curve import Point, score_curve
from carving.training.run import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unscored:
    """A run, and what it is to be scored on."""

    run: Run
    name: str  # its folder, within the comparison's
    data: DataFolder
    blank: Entry

    def scored(self, engine: Engine) -> Entry:
        # Attributes that were added by name have no test labels.
        run, data = self.run.with_data(self.data.limited_to(self.data.record.attributes))
        data = data.limited_to([name for name in data.attributes if name in data.record.attributes])
        judge, ends = (
            Judge(data, self.blank.split, run.seen(data)),
            [run.checkpoint(one) for one in ("best", "last")],
        )
        best = judge(run.tagger(engine))
        last = best if ends[0] == ends[1] else judge(run.tagger(engine, "last"))
        trial = _trial(self.name, best, last, *(one.epoch for one in ends))
        trial = replace(trial, curve=score_curve(run, judge, engine), training=run.training())
        return _entry(self.blank, data, trial, best, last)


class Scorer:
    def __init__(self, folder: Path, sizes: Sizes, split: str) -> None:
        self._folder, self._sizes, self._split = folder, sizes, split
        record = sizes.data.record
        # Val's answers count too, and it may have yeses alone.
        labels = [short_digest(sizes.data.split(split).labels.cells.tobytes())] if split != "test" else []
        self._images = _digest((record.splits[split], record.attributes, *labels))

    def updated(
        self,
        entries: Mapping[Cell, Entry],
        asked: Mapping[Cell, Path | Exception | None],
        score: Callable[[Sequence[Unscored]], Iterable[Entry]],
    ) -> dict[Cell, Entry]:
        """`asked` has each cell's run, or why it has none, or None for the row that trains nothing."""
        known = {one.trial.run: one for one in entries.values() if one.trial}
        sources: dict[Cell, str | Exception | None] = {
            cell: one.trial.run for cell, one in entries.items() if one.trial
        }
        for cell, run in asked.items():
            sources[cell] = str(run.relative_to(self._folder)) if isinstance(run, Path) else run
        cells = {name: cell for cell, name in sources.items() if not isinstance(name, Exception)}
        states = {name: self._state(cell, name, known.get(name)) for name, cell in cells.items()}
        due = [one for one in states.values() if isinstance(one, Unscored)]
        with Progress("Scoring the runs", len(due), "runs") as bar:
            states |= {one.trial.run: one for one in bar.over(score(due)) if one.trial}
        found = dict(entries)
        for (row, seed), name in sources.items():
            if isinstance(name, Exception):
                found[row, seed] = Entry(self._split, row, seed, None, failure=str(name))
            elif isinstance(one := states[name], Entry) and one.trial:
                found[row, seed] = replace(one, row=row, seed=seed, trial=replace(one.trial, seed=seed))
            else:
                gone = self._folder / str(name)
                log.warning("%s leaves the table: it is gone, and its scores are of other images.", gone)
                del found[row, seed]
        return found

    def _state(self, cell: Cell, name: str | None, before: Entry | None) -> Entry | Unscored | None:
        """Its scores, if they need no model. None if they are out of date for good."""
        blank, data = Entry(self._split, *cell, None, images=self._images), self._sizes.data
        if not name:
            judged = judge_frequencies(data.limited_to(data.record.attributes), self._split)
            return _entry(blank, data, _trial(None, judged, judged, None, None), judged, judged)
        if not RUN.holds(self._folder / name):
            return (
                before
                if before and before.images in (self._images, *[""] * (self._split == "test"))
                else None
            )
        run = Run.open(self._folder / name)
        blank = replace(blank, snapshots=_digest(run.record.checksums))
        if before and (before.images, before.snapshots) == (self._images, blank.snapshots):
            return before
        return Unscored(run, name, self._sizes.at(run.record.size), blank)


def _entry(blank: Entry, data: DataFolder, trial: Trial, *snapshots: Judged) -> Entry:
    counts = resample_counts(data.record.splits[blank.split].rows)
    resamples = np.concatenate([one.resampled(counts) for one in snapshots])
    return replace(blank, trial=trial, resamples=resamples.astype("<f4").tobytes())


def _digest(content: object) -> str:
    return short_digest(to_json(content).encode())


def _trial(
    run: str | None, best: Judged, last: Judged, best_epoch: int | None, last_epoch: int | None
) -> Trial:
    scores = best.metrics
    headline = Point.of(best_epoch, scores)
    return Trial(
        seed=0,
        run=run,
        pooled_precision_at_k=None if scores.yeses_alone else scores.pooled_precision_at_k,
        attribute_precision=[
            None if math.isnan(one.precision_at_k) else one.precision_at_k for one in scores.attributes
        ],
        **vars(headline),
        last=Point.of(last_epoch, last.metrics),
    )

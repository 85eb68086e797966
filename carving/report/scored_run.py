"""A run with its data and its scores: what every section about a run starts from."""

from dataclasses import dataclass
from pathlib import Path

from carving.arrays import Floats
from carving.data.folder import DataFolder
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.labels import Labels
from carving.metrics import Scores
from carving.models.evaluation import judge
from carving.models.tagger import Tagger
from carving.training.run import RunFolder


@dataclass(frozen=True)
class Inputs:
    """What the user named besides the folder."""

    engine: Engine
    data: Path | None
    truth: Path | None


@dataclass(frozen=True)
class ScoredRun:
    run: RunFolder
    data: DataFolder
    given: Labels  # (training rows, attributes)
    truth: Labels | None  # the same shape, with every label
    split: str  # the one that was scored
    labels: Labels  # (its images, attributes)
    scores: Floats  # the same shape
    metrics: Scores
    tagger: Tagger

    @property
    def attributes(self) -> list[str]:
        return self.run.record.attributes


def score_run(run: RunFolder, inputs: Inputs, split_name: str | None = None) -> ScoredRun:
    """By default on test, if there is one."""
    tagger = run.tagger(inputs.engine)
    data = _named_data(run, inputs.data) if inputs.data else run.find_data()
    data = data.limited_to(run.record.attributes)
    truth = data.truth(inputs.truth) if inputs.truth else None
    name = split_name or ("test" if "test" in data.record.splits else "val")
    judged = judge(tagger, data, name, run.seen(data))
    return ScoredRun(
        run,
        data,
        data.split("train").labels,
        truth,
        name,
        judged.labels,
        judged.scores,
        judged.metrics,
        tagger,
    )


def _named_data(run: RunFolder, path: Path) -> DataFolder:
    """Pseudo-labels belong to training rows, so those must be the run's. The test split may differ."""
    data = DataFolder(path)
    same_rows = any(splits["train"] == run.record.data.splits["train"] for splits in data.history)
    if not same_rows or not set(run.record.attributes) <= set(data.attributes):
        raise CarveError(
            f"{path} has other training images or attributes than {run.path} was trained on. "
            "Name that data folder with --data. To score the run on other data, use `carve eval`."
        )
    return data


def split_notices(split: str) -> list[str]:
    if split == "test":
        return []
    return [
        "These are val scores. Val chooses a run's snapshot, and its labels may be incomplete, so an "
        "attribute marked wrong may be right. A fair score needs a test split (carve prep --test)."
    ]

"""A run folder, as `carve train` writes it. docs/formats.md describes the files.

run.json is the commit point: a stage counts once it is listed there, and whatever else a crash leaves
behind is overwritten or pruned.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from carving.data.folder import DataFolder, SplitRecord
from carving.engines.base import Engine, Model, centre_crop
from carving.errors import CarveError
from carving.files import read_manifest, to_json, write_text
from carving.formats.blobs import read_mean
from carving.formats.prototxt import read_net
from carving.formats.snapshots import Snapshot
from carving.models.caffe_net import CaffeTagger
from carving.models.weights import match_weights
from carving.training.net_folder import DEPLOY
from carving.training.resolve import label_list
from carving.training.schedule import PlannedStage
from carving.training.settings import Settings

FORMAT_VERSION = 1
MANIFEST = "run.json"
LOG = "train.log"
SNAPSHOT_PREFIX = "snapshots/net"
INITIAL_WEIGHTS = "initial.caffemodel"


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `size`, subtract the mean, take the centre `crop`, multiply by `scale`. Channels are BGR."""

    size: int
    crop: int
    scale: float
    mean_file: str | None
    mean_values: list[float]


@dataclass(frozen=True)
class DataLink:
    """Two paths, so that the run finds its data whether it was moved with it or alone."""

    relative: str
    absolute: str
    splits: dict[str, SplitRecord]


@dataclass(frozen=True)
class StageRecord(PlannedStage):
    loss: float  # the mean over the stage's iterations
    val_rank: float  # the mean rank of the given val labels; 1 is best
    seconds: float
    engine: str


@dataclass(frozen=True)
class RunRecord:
    format_version: int
    kind: Literal["caffe-net"]
    settings: Settings
    attributes: list[str]
    preprocessing: Preprocessing
    data: DataLink
    versions: dict[str, str]
    max_iter: int
    rate_horizon: int  # the run's first length in iterations, which places the rate steps
    stages: list[StageRecord]


@dataclass(frozen=True)
class RunFolder:
    path: Path
    record: RunRecord

    @classmethod
    def open(cls, path: Path) -> Self:
        if not (path / MANIFEST).is_file():
            cause = f"it has no {MANIFEST}" if path.exists() else "it does not exist"
            raise CarveError(f"{path} is not a run folder: {cause}. `carve train DATA --out RUN` makes one.")
        return cls(path, read_manifest(path / MANIFEST, RunRecord, FORMAT_VERSION))

    def save(self) -> None:
        write_text(self.path / MANIFEST, to_json(self.record))

    @property
    def finished(self) -> bool:
        return bool(self.record.stages) and self.record.stages[-1].iteration >= self.record.max_iter

    def snapshot(self, stage: PlannedStage) -> Snapshot:
        return Snapshot(self.path, SNAPSHOT_PREFIX, stage.iteration)

    def round_labels(self, number: int) -> Path:
        """Round 0 holds the targets made from the given labels alone."""
        return self.path / "labels" / f"round_{number:03d}.h5"

    def point_at_labels(self, split: str, labels: Path) -> None:
        """Caffe splits this list on whitespace, so it holds a name inside the run, never the user's path."""
        write_text(self.path / label_list(split), f"{labels.relative_to(self.path)}\n")

    def best_stage(self) -> StageRecord:
        """The best on val among the stages after the warm-up, so that a carved net was really carved."""
        stages = self.record.stages
        if not stages:
            raise CarveError(f"{self.path} has no finished stage yet. Run its `carve train` command again.")
        candidates = [stage for stage in stages if stage.round] or stages
        return min(reversed(candidates), key=lambda stage: stage.val_rank)

    def prune_snapshots(self) -> None:
        """Keeps the last two snapshots and the best weights. Files of other names are the user's."""
        last_two = [self.snapshot(stage) for stage in self.record.stages[-2:]]
        keep = {path for snapshot in last_two for path in (snapshot.weights, snapshot.state)}
        keep.add(self.snapshot(self.best_stage()).weights)
        for snapshot in map(self.snapshot, self.record.stages):
            for path in {snapshot.weights, snapshot.state} - keep:
                path.unlink(missing_ok=True)

    def tagger(self, engine: Engine) -> CaffeTagger:
        """The best snapshot, checked to be whole. It needs nothing outside the run folder."""
        tagger = self.tagger_after(self.best_stage(), engine)
        match_weights(tagger.model.weights, engine.parameter_shapes(tagger.model.net))
        return tagger

    def tagger_after(self, stage: PlannedStage, engine: Engine) -> CaffeTagger:
        steps = self.record.preprocessing
        if steps.mean_file:  # Caffe subtracts the mean before it crops
            mean = centre_crop(read_mean(self.path / steps.mean_file), steps.crop, steps.crop)
        else:
            mean = np.array(steps.mean_values or [0], np.float32).reshape(-1, 1, 1)
        net = read_net(self.path / DEPLOY)
        model = Model(net, self.snapshot(stage).weights, mean, steps.scale)
        return CaffeTagger(
            engine, model, net.layer[-1].top[0], self.record.attributes, (steps.size, steps.size)
        )

    def find_data(self) -> DataFolder:
        link = self.record.data
        for path in (self.path / link.relative, Path(link.absolute)):
            try:
                data = DataFolder(path)
            except CarveError:
                continue
            if data.record.splits == link.splits:
                return data
        raise CarveError(
            f"The data that {self.path} was trained on is no longer at {link.absolute}. Name it with --data."
        )

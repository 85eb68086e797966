"""From whatever stands for a model to its tagger."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from carving.annotate.folder import AnnotatorFolder
from carving.api.arguments import (
    AnyPath,
    or_best,
)
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.folders import ANNOTATOR, RUN
from carving.models.names_alone import Names
from carving.models.released import ReleasedFiles, released_tagger
from carving.models.tagger import Tagger
from carving.training.run import Run, SnapshotName

log = logging.getLogger(__name__)

Model = AnyPath | ReleasedFiles | Names  # a path is a run or an annotator


def open_tagger(
    model: Model, engine: Engine, snapshot: SnapshotName | None, photos: Sequence[Path] = ()
) -> Tagger:
    """`photos` are those that it will score, if they are known."""
    check_has_snapshots(model, snapshot)
    if isinstance(model, ReleasedFiles):
        return released_tagger(model, engine)
    if isinstance(model, Names):
        return model.for_photos(photos).tagger()
    if ANNOTATOR.holds(Path(model)):
        return AnnotatorFolder.open(Path(model)).tagger(engine)
    run = Run.open(Path(model))
    tagger = run.tagger(engine, or_best(snapshot))
    for remark in run.silences():
        log.info("%s", remark)
    return tagger


def check_no_model_among(photos: Sequence[Path]) -> None:
    """For names alone, which would otherwise search a run's folder for photos."""
    if len(photos) > 1 and is_model(photos[0]):
        raise CarveError(f"{photos[0]} is a run, with its own names. Leave out --names and --groups.")


def is_model(path: AnyPath) -> bool:
    return any(os.path.isdir(path) and kind.holds(Path(path)) for kind in (RUN, ANNOTATOR))  # noqa: PTH112


def check_has_snapshots(model: Model, snapshot: SnapshotName | None) -> None:
    if snapshot is not None and (not isinstance(model, AnyPath) or ANNOTATOR.holds(Path(model))):
        raise CarveError("Only a run of `carve train` has snapshots to choose from. Leave --snapshot out.")

"""What the commands do, for a notebook or a script. docs/python.md has an example.

Arguments are named after the commands' options. A problem that you can mend raises `CarveError`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from carving.annotate import is_annotator, open_annotator
from carving.annotate.concepts import read_concepts
from carving.annotate.labels import label_by_text
from carving.annotate.samples import read_samples
from carving.annotate.texts import read_texts
from carving.annotate.training import AnnotatorOptions, train_annotator
from carving.arrays import Floats, Labels
from carving.compare import runner
from carving.compare.results import Comparison
from carving.compare.rows import Plan
from carving.data.folder import DataFolder
from carving.data.images import UnreadableImageError, image_files
from carving.data.prep import PrepOptions
from carving.data.prep_sources import prepare_sources
from carving.engines import open_scoring_engine
from carving.errors import CarveError
from carving.metrics import Scores
from carving.models import evaluation
from carving.models.backbones import DEFAULT_BACKBONE, open_backbone
from carving.models.released import ReleasedFiles, released_tagger
from carving.models.tagger import Tagger
from carving.training.driver import run_job
from carving.training.engine_choice import open_training_engine
from carving.training.job import Job
from carving.training.missing import Suggestion, missing_label_scores, suggestions
from carving.training.net_folder import NetFolder
from carving.training.run_folder import RunFolder
from carving.training.settings import TrainOptions

__all__ = [
    "CarveError",
    "Predictions",
    "ReleasedFiles",
    "annotate",
    "compare",
    "evaluate",
    "missing",
    "predict",
    "prep",
    "report",
    "train",
]

AnyPath = Path | str


@dataclass(frozen=True)
class Predictions:
    images: list[Path]  # those that could be read
    attributes: list[str]
    scores: Floats  # (images, attributes)
    decisions: Labels | None  # the same shape; a released model has none
    unreadable: list[UnreadableImageError]

    def tags(self, fallback: int = 5) -> dict[Path, dict[str, float]]:
        """Each image's attributes with their scores, best first. Without decisions, the best `fallback`."""
        tags = {}
        for row, (image, scores) in enumerate(zip(self.images, self.scores, strict=True)):
            order = np.argsort(-scores, kind="stable")
            said = order[:fallback] if self.decisions is None else order[self.decisions[row, order]]
            tags[image] = {self.attributes[column]: float(scores[column]) for column in said}
        return tags


def prep(
    train: AnyPath,
    out: AnyPath,
    *,
    val: AnyPath | None = None,
    test: AnyPath | None = None,
    size: int = PrepOptions.size,
    net: AnyPath | None = None,
    root: AnyPath | None = None,
    labels: AnyPath | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
) -> Path:
    """Writes a data folder, and returns its path."""
    sources = {name: Path(path) for name, path in (("train", train), ("val", val), ("test", test)) if path}
    options = PrepOptions(NetFolder(str(net)).image_size if net else size, seed, skip_unreadable)
    return prepare_sources(sources, Path(out), options, _path(root), _path(labels)).path


def train(
    data: AnyPath, out: AnyPath, *, engine: str = "auto", precision: str = "auto", **options: Any
) -> Path:
    """Trains or resumes a run, and returns its path. `options` are the fields of `TrainOptions`."""
    job = Job(DataFolder(Path(data)), Path(out), _train_options(options))
    with open_training_engine([job.settings.method], engine, precision) as opened:
        return run_job(job, opened).path


def evaluate(
    run: AnyPath, *, data: AnyPath | None = None, split: str | None = None, engine: str = "auto"
) -> Scores:
    trained, folder = _run_and_data(run, data)
    with open_scoring_engine(engine) as opened:
        return evaluation.evaluate(trained.tagger(opened), folder, evaluation.split_to_score(folder, split))


def predict(
    model: AnyPath | ReleasedFiles, images: AnyPath | Iterable[AnyPath], *, engine: str = "auto"
) -> Predictions:
    """`model` is a run, an annotator or a released model. `images` are files or folders."""
    source = model if isinstance(model, ReleasedFiles) else Path(model)
    run = RunFolder.open(source) if isinstance(source, Path) and not is_annotator(source) else None
    paths = image_files([Path(one) for one in ([images] if isinstance(images, AnyPath) else images)])
    with open_scoring_engine(engine) as opened:
        if isinstance(source, ReleasedFiles):
            tagger: Tagger = released_tagger(source, opened)
        else:
            tagger = run.tagger(opened) if run else open_annotator(source, opened)
        read, scores, unreadable = tagger.score_files(paths)
    scores = scores.reshape(len(read), len(tagger.attributes))  # also when no image could be read
    return Predictions(read, tagger.attributes, scores, tagger.decide(scores), unreadable)


def missing(
    run: AnyPath, *, top: int = 20, data: AnyPath | None = None, engine: str = "auto"
) -> list[Suggestion]:
    """The labels that the training images most probably lack."""
    trained, folder = _run_and_data(run, data)
    with open_scoring_engine(engine) as opened:
        return list(suggestions(missing_label_scores(trained, folder, opened), folder, top))


def compare(
    data: AnyPath,
    out: AnyPath,
    *,
    methods: Sequence[str] = (),
    seeds: int = Plan.seeds,
    sweeps: Sequence[str] = (),
    split: str | None = None,
    engine: str = "auto",
    precision: str = "auto",
    **options: Any,
) -> Comparison:
    plan = Plan(methods, seeds, _train_options(options), sweeps, split=split)
    return runner.compare(DataFolder(Path(data)), Path(out), plan, engine, precision)


def annotate(
    texts: AnyPath,
    concepts: AnyPath,
    out: AnyPath,
    *,
    dev: AnyPath | None = None,
    backbone: str = DEFAULT_BACKBONE,
    **options: Any,
) -> Path:
    """Trains an annotator, and returns its path. `options` are the fields of `AnnotatorOptions`."""
    labels = label_by_text(read_texts(Path(texts)), read_concepts(Path(concepts)))
    development = read_samples(Path(dev), None, [], labels.names) if dev else None
    return train_annotator(
        labels, development, open_backbone(backbone), Path(out), AnnotatorOptions(**options)
    ).path


def report(
    folder: AnyPath,
    out: AnyPath | None = None,
    *,
    data: AnyPath | None = None,
    truth: AnyPath | None = None,
    engine: str = "auto",
) -> Path:
    """Writes the report of a run, a comparison or an annotator, and returns the page's path."""
    from carving.report import write_report  # matplotlib takes a second to import

    return write_report(folder, out, data=data, truth=truth, engine=engine)


def _path(path: AnyPath | None) -> Path | None:
    return Path(path) if path else None


def _train_options(options: dict[str, Any]) -> TrainOptions:
    typed: dict[str, Callable[[Any], object]] = {"net": str, "weights": _path, "truth": _path}
    converted: dict[str, Any] = {name: typed[name](options[name]) for name in typed.keys() & options}
    return TrainOptions(**options | converted)


def _run_and_data(run: AnyPath, data: AnyPath | None) -> tuple[RunFolder, DataFolder]:
    trained = RunFolder.open(Path(run))
    return trained, DataFolder(Path(data)) if data else trained.find_data()

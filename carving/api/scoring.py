"""Using a model: its scores, explanations, thresholds, exports and report."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from carving.api.arguments import (
    AnyPath,
    as_names,
    as_path,
    as_paths,
    or_best,
    run_and_data,
    run_with_data,
)
from carving.api.opening import Model, check_has_snapshots, open_tagger
from carving.arrays import Pixels
from carving.data.folder import DataFolder
from carving.data.images import UnreadableImageError, load_centre_square, load_image
from carving.data.tables.reading import Reading, ReadingArguments
from carving.data.walk import image_files
from carving.engines import ScoringEngine
from carving.engines.base import EngineError
from carving.errors import CarveError, some_of
from carving.folders import RUN, locked
from carving.labels import columns_of
from carving.models import evaluation
from carving.models import extract as extracting
from carving.models.caffe_export import export_caffe
from carving.models.evaluation import Evaluation
from carving.models.explain import Explainer, Explanation, explanation_sheet
from carving.models.export import export_onnx, need_exporter
from carving.models.folder import Seen
from carving.models.released import ReleasedFiles, released_tagger
from carving.models.tagger import Tagger, joined
from carving.outputs import Output, outputs
from carving.training import tuning
from carving.training.records import Tuning
from carving.training.run import Run, SnapshotName
from carving.training.tuning import Thresholds

log = logging.getLogger(__name__)


def evaluate(
    run: AnyPath | ReleasedFiles,
    *,
    data: AnyPath | None = None,
    split: str | None = None,
    snapshot: SnapshotName | None = None,
    engine: str = "auto",
) -> Evaluation:
    """Scores a run's snapshot, by default the best on val, or a released model on `data`."""
    check_has_snapshots(run, snapshot)
    with ScoringEngine(engine) as opened:
        if isinstance(run, ReleasedFiles):
            if not data:
                raise CarveError("A released model has no data of its own. Name a data folder.")
            folder, epoch = DataFolder(Path(data)), None
            tagger: Tagger = released_tagger(run, opened, folder)
            seen: Seen = {}
        else:
            trained, folder = run_with_data(run, data)
            tagger, seen = trained.tagger(opened, or_best(snapshot)), trained.seen(folder)
            epoch = trained.checkpoint(or_best(snapshot)).epoch
            if not trained.finished:
                log.warning("%s is unfinished: it is at %s.", run, trained.summary("last").stage)
        split = evaluation.split_to_score(folder, split)
        judged = evaluation.judge(tagger, folder, split, seen)
    for notice in evaluation.overlap_notices(folder, split):
        log.warning("%s", notice)
    return Evaluation(**vars(judged.metrics), split=split, epoch=epoch, trained_on=judged.trained_on)


def export(
    run: AnyPath,
    onnx: AnyPath | None = None,
    *,
    caffe: AnyPath | None = None,
    snapshot: SnapshotName | None = None,
) -> Path:
    """Writes the run's tagger as one ONNX file, as a folder for plain Caffe, or as both. Returns the ONNX
    file's path, or else the folder's."""
    if not (written := onnx or caffe):
        raise CarveError("Say what to write: --onnx FILE, or --caffe DIR.")
    (file,), trained = outputs(exported_weights=onnx), Run.open(Path(run))
    if file:
        need_exporter()
    with ScoringEngine("torch" if file else "auto") as opened:
        try:
            tagger = trained.tagger(opened, or_best(snapshot))
        except EngineError as error:
            cause = str(error).partition(" Use --engine")[0]
            raise CarveError(
                cause + " ONNX cannot hold it; export with --caffe alone." * bool(file)
            ) from None
        if caffe:
            settings, stage = trained.record.settings, trained.summary(or_best(snapshot)).stage
            export_caffe(tagger, Path(caffe), f"{settings.net}, method {settings.method}, {stage}")
        if file:
            export_onnx(tagger, file, _val_pictures(trained))
    return Path(written)


def _val_pictures(run: Run) -> Iterator[Pixels]:
    """There are none if its data folder has gone."""
    with suppress(CarveError):
        yield from run.find_data().images("val")


def explain(
    model: Model,
    images: AnyPath | Iterable[AnyPath],
    *,
    attributes: Sequence[str] = (),
    out: AnyPath | None = None,
    data: AnyPath | None = None,
    snapshot: SnapshotName | None = None,
    engine: str = "auto",
) -> list[Explanation]:
    """For each tag of each image, or else for these `attributes`. `out` gets a picture for each image."""
    paths, folder = image_files(as_paths(images)), DataFolder(Path(data)) if data else None
    if not folder and isinstance(model, AnyPath) and RUN.holds(Path(model)):
        try:
            folder = Run.open(Path(model)).find_data()
        except CarveError as error:
            log.info("There are no similar images. %s", error)
    stems = Counter(path.stem for path in paths)
    names = {
        path: path.stem + (f"-{number}" if stems[path.stem] > 1 else "") for number, path in enumerate(paths)
    }
    sheets = {
        path: Output(Path(out, f"{name}.why.png"), "explanations") for path, name in names.items() if out
    }
    with ScoringEngine(engine) as opened:
        tagger = open_tagger(model, opened, snapshot, paths)
        columns = columns_of(attributes, tagger.attributes)
        if (columns < 0).any():
            raise CarveError(
                f"The model has no {attributes[int(columns.argmin())]!r}. It has "
                f"{some_of(tagger.attributes)}."
            )
        predicted, explainer, found = joined(list(tagger.predict(paths))), Explainer(tagger, folder), []
        for (path, tags), scores in zip(predicted.tags().items(), predicted.scores, strict=True):
            chosen = {tagger.attributes[column]: float(scores[column]) for column in columns}
            image = tagger.load(path)
            found += (ones := explainer.explain(path, image, chosen or tags))
            if ones and out:
                shown = load_centre_square(path, 224) if tagger.keeps_aspect else load_image(path, 224, 224)
                with sheets[path].replacing() as file:
                    explanation_sheet(shown, ones, folder.images("train") if folder else None).save(
                        file, "PNG"
                    )
    return found


def extract(
    model: Model,
    images: AnyPath | Iterable[AnyPath],
    out: AnyPath,
    *,
    blobs: str | Sequence[str],
    snapshot: SnapshotName | None = None,
    engine: str = "auto",
) -> tuple[int, list[UnreadableImageError]]:
    """Writes those blobs of each image to an HDF5 file. Returns the number of images, and those left out."""
    file, paths = Output(Path(out), "extracted blobs"), image_files(as_paths(images))
    with ScoringEngine(engine) as opened:
        model = replace(model, average=True) if isinstance(model, ReleasedFiles) else model
        tagger = open_tagger(model, opened, snapshot, paths)
        return extracting.extract(tagger, paths, as_names(blobs), file)


def thresholds(
    run: AnyPath,
    labelled: AnyPath | None = None,
    *,
    precision: float | str | None = None,
    pooled: bool = False,
    reset: bool = False,
    data: AnyPath | None = None,
    engine: str = "auto",
    **reading: Unpack[ReadingArguments],
) -> Thresholds:
    """Sets a run's thresholds from fully labelled images, or else from the audit's answers. Returns how many
    images count. With a `precision` (0.9, 90 or "90%"), that number has a `promise` too."""
    if reset and (labelled or pooled or precision is not None):
        raise CarveError("--reset goes back to the thresholds of training. Give nothing else with it.")
    if precision is None and not reset and (pooled or not labelled):
        raise CarveError(
            "Say how often the tags must be right, as in --precision 90. For the best F1 instead, name only "
            "a table of fully labelled images."
        )
    wanted = Tuning(None if precision is None else _share(precision), pooled)
    Run.open(Path(run))  # refuses anything else, before the lock leaves its file there
    with locked(Path(run)), ScoringEngine(engine) as opened:
        if reset:
            tuning.reset(Run.open(Path(run)))
            return Thresholds(0)
        if not labelled:
            trained, folder = run_and_data(run, data)
            return tuning.tune_on_audit(trained, trained.tagger(opened), folder, wanted)
        trained = Run.open(Path(run))
        if not (seen := trained.seen(DataFolder(Path(data)) if data else None)):
            raise CarveError(
                f"{run} has no record of its training images. Name their data folder with --data."
            )
        tagger, how = trained.tagger(opened), Reading.of(**reading)
        found, pictures = evaluation.images_to_tune_on(
            tagger, Path(labelled), how, seen, trained.record.renamed
        )
        return tuning.tune(trained, tagger, found, pictures, wanted)


def report(
    folder: AnyPath,
    out: AnyPath | None = None,
    *,
    data: AnyPath | None = None,
    truth: AnyPath | None = None,
    engine: str = "auto",
) -> Path:
    """Writes the report of a run, a comparison or an annotator, and returns the page's path."""
    from carving.report.scored_run import Inputs  # matplotlib takes a second to import
    from carving.report.write import write_report

    with ScoringEngine(engine) as opened:
        return write_report(Path(folder), as_path(out), Inputs(opened, as_path(data), as_path(truth)))


def _share(precision: float | str) -> float:
    text = str(precision).strip()
    with suppress(ValueError):
        number = float(text.removesuffix("%").replace(",", "."))
        if 0 < (share := number / 100 if number > 1 or text.endswith("%") else number) < 1:
            return share
    raise CarveError(
        f"--precision is {text[:80]!r}. Write it as 0.9, 90 or 90%. No number of answers can show 100%."
    )

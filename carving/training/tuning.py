"""Thresholds from fully labelled images, or from the audit's answers. The run keeps those images, since new
labels move a model's scores too much for thresholds to be carried over."""

import logging
import shutil
from dataclasses import replace
from itertools import compress
from typing import Self

import numpy as np

from carving.arrays import Floats
from carving.data.folder import DataFolder
from carving.data.labelled import LabelledImages
from carving.data.parts import write_images
from carving.data.pictures import Pictures, load_pictures, save_pictures
from carving.data.record import IMAGES, LABELS, PICTURES
from carving.data.stores import ImageStore
from carving.errors import CarveError, some_of
from carving.files import read_arrays, short_digest, write_arrays
from carving.folders import checksums_of
from carving.labels import Labels
from carving.models.decide import NEVER, Outputs, labelled_thresholds
from carving.models.promise import Promise, Scored, promise_of, promised_thresholds
from carving.models.sample import Sample
from carving.models.tagger import Tagger
from carving.training.pool import Pool, untuned
from carving.training.records import Tuning
from carving.training.run import Run

log = logging.getLogger(__name__)

TUNING = "tuning"  # what the name of their folder begins with
MOSTLY = 0.5  # the precision to be shown, before the best F1 may give tags to what training left silent


class Thresholds(int):
    """The number of images that set them."""

    promise: Promise | None  # if a precision was asked for
    can_grow: bool  # the audit would get more photos from `carve add --unlabelled`

    def __new__(cls, images: int, promise: Promise | None = None, can_grow: bool = False) -> Self:
        made = super().__new__(cls, images)
        made.promise, made.can_grow = promise, can_grow
        return made


# Call all but `is_due` with the run folder locked. Earlier thresholds stay until the new ones are saved.


def tune(run: Run, tagger: Tagger, found: LabelledImages, pictures: Pictures, wanted: Tuning) -> Thresholds:
    content = pictures.digests.tobytes() + found.labels.cells.tobytes() + repr(found.labels.names).encode()
    name = f"{TUNING}-{short_digest(content)[:12]}"
    folder = run.path / name
    shutil.rmtree(folder, ignore_errors=True)
    write_images(folder / IMAGES, map(tagger.load, found.images), found.labels, run.record.size)
    names = np.array([one.encode() for one in found.labels.names])
    write_arrays(folder / LABELS, cells=found.labels.cells, names=names)
    save_pictures(folder / PICTURES, {"val": pictures})
    parts = checksums_of(run.path, [folder / IMAGES / "data.mdb", folder / LABELS, folder / PICTURES])
    _use_images(run, name, parts)
    made = _from_table(run, tagger, wanted)
    _delete_other_images(run)
    return made


def tune_on_audit(run: Run, tagger: Tagger, data: DataFolder, wanted: Tuning) -> Thresholds:
    assert wanted.precision is not None
    pool, columns = Pool(run, data, tagger), range(len(tagger.attributes))
    if not (sample := pool.sample()).labels.known.any():
        raise CarveError(
            f"The audit of {data.path} has no answers yet. Give some with `carve review {run.path} --audit`, "
            "or name a table of fully labelled images."
        )
    parts = [list(columns)] if wanted.pooled else [[column] for column in columns]
    asking = np.hstack([pool.weights(part, for_promise=True) for part in parts])
    scored = _scored(run, pool.outputs, sample)
    _use_images(run, "", {})
    promise = _promise(run, scored, replace(wanted, from_audit=True), asking)
    _delete_other_images(run)
    return Thresholds(len(pool.pictures), promise, pool.can_grow)


def reset(run: Run) -> None:
    """Back to the thresholds that training gave."""
    _use_images(run, "", {})
    run.record = replace(run.record, tuned_for=Tuning())
    run.save_thresholds({})
    _delete_other_images(run)


def is_due(run: Run) -> bool:
    """Whether the thresholds were tuned for other weights than those that the run now predicts with."""
    if run.record.tuned_for.checkpoint:
        return run.record.tuned_for.checkpoint != run.checkpoint().digest
    own = dict(zip(run.record.outputs, run.checkpoint().thresholds, strict=True))  # as earlier releases told
    return any(own.get(name, one.from_val) != one.from_val for name, one in run.record.tuned.items())


def tune_again(run: Run, tagger: Tagger) -> None:
    record, wanted = run.record, run.record.tuned_for
    try:
        if wanted.from_audit:
            promise = tune_on_audit(run, tagger, run.find_data(), wanted).promise
        else:
            promise = _from_table(run, tagger, wanted).promise
    except CarveError as error:
        run.record = record
        (state,) = wanted.remark(run.checkpoint()) or ["The thresholds were tuned for an earlier model."]
        log.warning("%s Run `carve thresholds` again. %s", state, error)
        return
    source = "the audit's answers" if wanted.from_audit else "the images of `carve thresholds`"
    log.info("Tuned the thresholds again, on %s.", source)
    if promise and promise.silent:
        log.info("To keep the promised precision, it never tags %s.", some_of(promise.silent))


def _use_images(run: Run, folder: str, checksums: dict[str, int]) -> None:
    """It counts from the next `save`."""
    parts = {file: checksum for file, checksum in run.record.parts.items() if not file.startswith(TUNING)}
    run.record = replace(run.record, parts=parts | checksums, tuning=folder)


def _delete_other_images(run: Run) -> None:
    for earlier in set(run.path.glob(f"{TUNING}-*")) - {run.path / run.record.tuning}:
        shutil.rmtree(earlier, ignore_errors=True)


def _from_table(run: Run, tagger: Tagger, wanted: Tuning) -> Thresholds:
    if not run.record.tuning:
        raise CarveError("The run has no copy of those images.")
    run.verify(run.record.tuning)
    folder = run.path / run.record.tuning
    arrays, seen = read_arrays(folder / LABELS, "cells", "names"), run.seen()
    labels = Labels([name.decode() for name in arrays["names"]], arrays["cells"])
    unseen = load_pictures(folder / PICTURES)["val"].find_in(seen["train"]) < 0 if seen else slice(None)
    labels = labels.for_attributes(tagger.attributes, run.record.renamed)[unseen]
    if not labels.yes.any():
        raise CarveError("Those images have since been trained on.")
    store = ImageStore(folder / IMAGES)
    scored = _scored(run, tagger.outputs(store, len(store))[unseen], Sample.of_table(labels))
    if wanted.precision is not None:
        return Thresholds(len(labels), _promise(run, scored, wanted))
    _save(run, _best_f1(scored), wanted)
    return Thresholds(len(labels))


def _scored(run: Run, outputs: Outputs, sample: Sample) -> Scored:
    return Scored(outputs, sample, *untuned(run), run.decider(run.checkpoint()).groups)


def _best_f1(scored: Scored) -> dict[str, float]:
    sample = scored.sample
    found, counts = np.array(labelled_thresholds(scored.outputs, sample.labels)), sample.covered
    tags = scored.tags(np.where(counts, found, np.where(scored.silent, NEVER, scored.usual)))
    for column in np.flatnonzero(scored.silent).tolist():
        counts[column] = sample.columns([column]).precision(tags[:, [column]]).low >= MOSTLY
    return dict(compress(zip(sample.labels.names, found.tolist(), strict=True), counts))


def _promise(run: Run, scored: Scored, wanted: Tuning, asking: Floats | None = None) -> Promise:
    assert wanted.precision is not None
    found = promised_thresholds(scored, wanted.precision, wanted.pooled)
    promise = promise_of(scored, found, wanted.precision, wanted.pooled, asking)
    _save(run, dict(zip(run.record.attributes, found.tolist(), strict=True)), wanted)
    return promise


def _save(run: Run, thresholds: dict[str, float], wanted: Tuning) -> None:
    run.record = replace(run.record, tuned_for=replace(wanted, checkpoint=run.checkpoint().digest))
    run.save_thresholds(thresholds)

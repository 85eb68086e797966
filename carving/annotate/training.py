"""Text-derived labels -> an annotator folder.

Only the features take long, and the cache keeps them. The rest has no randomness, so a command that was
stopped simply does it again.
"""

import hashlib
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

import carving
from carving.annotate import folder, regression, rules
from carving.annotate.folder import AnnotatorFolder, AnnotatorRecord, Inputs, Scored
from carving.annotate.image_features import ImageFeatures
from carving.annotate.labels import TextLabels
from carving.annotate.samples import Samples
from carving.arrays import Labels
from carving.backbones import Backbone
from carving.backbones.cache import Features
from carving.errors import CarveError, counted, indented
from carving.files import to_json
from carving.folders import ANNOTATOR

log = logging.getLogger(__name__)

SKIP_ADVICE = (
    "Mend or remove them, or leave them out with --skip-unreadable. "
    "Paths in a table are relative to the table, or to --images."
)


@dataclass(frozen=True)
class AnnotatorOptions:
    decay: float = regression.DEFAULT_DECAY
    normalisation: rules.Normalisation = "sample"  # of Runs 1 and 2
    rule: str | None = None
    skip_unreadable: bool = False


def check_request(out: Path, options: AnnotatorOptions, has_development_set: bool) -> None:
    """What can be refused before anything is read."""
    ANNOTATOR.check_free(out)
    if not 0 < options.decay < math.inf:
        raise CarveError(f"--decay is {options.decay}. Choose a number above 0.")
    if not has_development_set and (options.rule or options.normalisation != "sample"):
        raise CarveError("--rule and --normalisation are tuned on a development set. Name one with --dev.")


def train_annotator(
    texts: TextLabels, development: Samples | None, backbone: Backbone, out: Path, options: AnnotatorOptions
) -> AnnotatorFolder:
    """A folder that was made from the same inputs is left as it is, so a Makefile can always call this."""
    check_request(out, options, development is not None)
    regression.check_width(backbone.width)
    with ANNOTATOR.claim(out):
        files = ImageFeatures(backbone)
        inputs = _identify(texts, development, backbone, options, files)
        if ANNOTATOR.is_finished(out):
            _check_unchanged(AnnotatorFolder.open(out), inputs)
        else:
            if not options.skip_unreadable:
                files.refuse_unreadable(texts.images, SKIP_ADVICE)
            record = _train(texts, development, backbone, inputs, files, out, options.skip_unreadable)
            ANNOTATOR.write(out, record)
    return AnnotatorFolder.open(out)


def _identify(
    texts: TextLabels,
    development: Samples | None,
    backbone: Backbone,
    options: AnnotatorOptions,
    files: ImageFeatures,
) -> Inputs:
    development_set = None
    if development:
        truth = development.truth
        development_set = _digest(files.identify(development.images), truth.present, truth.judged)
    return Inputs(
        training_images=_digest(files.identify(texts.images)),
        training_labels=_digest(texts.concepts, texts.labels),
        development_set=development_set,
        backbone=backbone.identity,
        decay=options.decay,
        normalisation=options.normalisation,
        rule=options.rule or (rules.DEFAULT_RULE if development else rules.UNTUNED),
    )


def _digest(items: Iterable[object], *labels: Labels) -> str:
    digest = hashlib.sha256(to_json(list(items)).encode())
    for matrix in labels:
        digest.update(np.packbits(matrix).data)
    return digest.hexdigest()[:24]


def _check_unchanged(existing: AnnotatorFolder, inputs: Inputs) -> None:
    differences = [
        f"{name.replace('_', ' ')}: {old or 'none'} then, {new or 'none'} now"
        for name in (field.name for field in fields(Inputs))
        if (old := getattr(existing.record.inputs, name)) != (new := getattr(inputs, name))
    ]
    if differences:
        raise CarveError(
            f"{existing.path} was trained from other inputs:\n{indented(differences)}\n"
            "Choose another --out, or delete it first. The cached features are used again."
        )
    log.info("%s is up to date.", existing.path)


def _train(
    texts: TextLabels,
    development: Samples | None,
    backbone: Backbone,
    inputs: Inputs,
    files: ImageFeatures,
    out: Path,
    skip_unreadable: bool,
) -> AnnotatorRecord:
    held_out = development.images if development else []
    development_features = files.of_all(held_out)  # first, so that a fault here shows within minutes
    features, labels = _training_rows(texts, held_out, files, skip_unreadable)
    model = regression.fit(features, backbone.blocks, labels, inputs.decay)
    if development:
        scored = Scored(model.all_logits(development_features), development.truth)
        tuned = rules.tune_rules(scored.logits, scored.truth, inputs.normalisation)
        folder.write_scored(out, folder.DEVELOPMENT, scored)
    else:
        log.warning("Without --dev, a concept is a yes if it scores at least half of the image's best.")
        tuned = rules.untuned_rules(len(texts.concepts))
        (out / f"{folder.DEVELOPMENT}.h5").unlink(missing_ok=True)  # left by a stopped command that had one
    backbone.save(out / folder.BACKBONE)
    folder.write_regression(out, model)
    return AnnotatorRecord(
        format_version=ANNOTATOR.version,
        version=carving.__version__,
        concepts=texts.concepts,
        backbone=backbone.name,
        blocks=backbone.blocks,
        inputs=inputs,
        images=len(labels),
        dropped=texts.dropped,
        mentions=labels.sum(axis=0).tolist(),
        rules=tuned,
    )


def _training_rows(
    texts: TextLabels, held_out: list[Path], files: ImageFeatures, skip_unreadable: bool
) -> tuple[Features, Labels]:
    taken = set(files.identify(held_out))
    rows = [row for row, key in enumerate(files.identify(texts.images)) if key not in taken]
    if copies := len(texts.images) - len(rows):
        log.warning("Left out of training, for being in the development set: %s.", counted(copies, "image"))
    images = [texts.images[row] for row in rows]
    readable, features = files.of_readable(images)
    if not skip_unreadable:
        files.refuse_unreadable(images, SKIP_ADVICE)
    elif listing := files.unreadable(images):
        log.warning("%s\nThey are left out.", listing)
    if not readable:
        raise CarveError("No training image is left. Check --images, and give --dev images of its own.")
    return features, texts.labels[np.array(rows)[readable]]

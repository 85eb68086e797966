"""Text-derived labels -> an annotator folder.

Only the features take long, and the cache keeps them. The rest has no randomness, so a command that was
stopped simply does it again.
"""

import hashlib
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

import carving
from carving.annotate import folder, regression, rules
from carving.annotate.folder import AnnotatorFolder, AnnotatorRecord, Inputs, Scored
from carving.annotate.identities import file_keys, small_pictures
from carving.annotate.labels import TextLabels
from carving.annotate.others import MENTIONED, NO_OTHERS, Others
from carving.annotate.untuned import fit_untuned
from carving.arrays import Mask
from carving.backbones.base import Backbone, NamedBackbone
from carving.backbones.features import centre_features
from carving.data.images import Unreadable
from carving.data.labelled import LabelledImages
from carving.data.pictures import Pictures
from carving.errors import CarveError, indented
from carving.files import to_json
from carving.folders import ANNOTATOR, checksums_of
from carving.labels import Labels
from carving.models.folder import not_among, save_backbone, save_seen
from carving.models.head import check_cells

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnnotatorOptions:
    decay: float = regression.DEFAULT_DECAY
    normalisation: rules.Normalisation = "sample"  # of Runs 1 and 2
    rule: str | None = None
    skip_unreadable: bool = False


def check_request(
    out: Path, options: AnnotatorOptions, has_development_set: bool, others: Others = NO_OTHERS
) -> None:
    """What can be refused before anything is read."""
    ANNOTATOR.check_free(out)
    if not 0 < options.decay < math.inf:
        raise CarveError(f"--decay is {options.decay}. Choose a number above 0.")
    if not has_development_set and (options.rule or options.normalisation != "sample"):
        raise CarveError("--rule and --normalisation are tuned on a development set. Name one with --dev.")
    if has_development_set and others.are_named:
        raise CarveError(
            "--unlabelled and --none are for an annotator without --dev. Leave them out, and list photos "
            "that have no concept in the development set, with no label."
        )


def train_annotator(
    texts: TextLabels,
    development: LabelledImages | None,
    backbone: Backbone,
    out: Path,
    options: AnnotatorOptions,
    others: Others = NO_OTHERS,
) -> AnnotatorFolder:
    """A folder that was made from the same inputs is left as it is, so a Makefile can always call this."""
    check_request(out, options, development is not None, others)
    if not development:
        others = others.sampled(texts.unmentioned, len(texts.found))
    if isinstance(backbone, NamedBackbone):
        check_cells(*texts.found.labels.cells.shape)
    else:
        regression.check_width(backbone.width)
    with ANNOTATOR.claim(out):
        unreadable = Unreadable(options.skip_unreadable)
        inputs = _identify(texts, others, development, backbone, options, unreadable)
        if ANNOTATOR.is_finished(out):
            _check_unchanged(AnnotatorFolder.open(out), inputs, others)
        else:
            unreadable.refuse()
            record = _train(texts, others, development, backbone, inputs, unreadable, options, out)
            ANNOTATOR.write(out, record)
    return AnnotatorFolder.open(out)


def _identify(
    texts: TextLabels,
    others: Others,
    development: LabelledImages | None,
    backbone: Backbone,
    options: AnnotatorOptions,
    unreadable: Unreadable,
) -> Inputs:
    development_set = other_images = None
    if development:
        truth = development.labels
        development_set = _digest(file_keys(development.images, Unreadable()), truth.yes, truth.known)
    else:
        kinds = others.none, others.unmentioned, others.unlabelled
        other_images = _digest(
            file_keys(files, Unreadable()) for files in kinds
        )  # faults are told on reading
    return Inputs(
        training_images=_digest(file_keys(texts.found.images, unreadable)),
        training_labels=_digest(texts.concepts, texts.found.labels.yes),
        development_set=development_set,
        backbone=backbone.identity,
        decay=options.decay,
        normalisation=options.normalisation,
        rule=options.rule or (rules.DEFAULT_RULE if development else rules.UNTUNED),
        other_images=other_images,
    )


def _digest(items: Iterable[object], *labels: Mask) -> str:
    digest = hashlib.sha256(to_json(list(items)).encode())
    for matrix in labels:
        digest.update(np.packbits(matrix).data)
    return digest.hexdigest()[:24]


def _check_unchanged(existing: AnnotatorFolder, inputs: Inputs, others: Others) -> None:
    is_older = inputs.other_images and not existing.record.inputs.other_images and not others.are_named
    if is_older:
        inputs = replace(inputs, other_images=None)
    differences = [
        f"{name.replace('_', ' ')}: {old or 'none'} then, {new or 'none'} now"
        for name in (field.name for field in fields(Inputs))
        if (old := getattr(existing.record.inputs, name)) != (new := getattr(inputs, name))
    ]
    if differences:
        raise CarveError(
            f"{existing.path} was trained from other inputs:\n{indented(differences)}\n"
            "Choose another --out. The cached features are used again."
        )
    log.info("%s is up to date.", existing.path)
    if is_older:
        log.warning("An earlier release trained it, so it tags every photo. One in a new --out would not.")


def _train(
    texts: TextLabels,
    others: Others,
    development: LabelledImages | None,
    backbone: Backbone,
    inputs: Inputs,
    unreadable: Unreadable,
    options: AnnotatorOptions,
    out: Path,
) -> AnnotatorRecord:
    held_out = development.images if development else []
    _, development_features = centre_features(backbone, held_out, needed := Unreadable())
    needed.refuse()  # first, so that a fault here shows within minutes
    rows, pictures = _training_rows(texts.found, held_out, unreadable)
    files, pictures, kinds = others.after(rows.images, pictures, options.skip_unreadable)
    read, features = centre_features(backbone, files, unreadable)
    labels = np.pad(rows.labels.yes, ((0, len(files) - len(rows)), (0, 0)))[read]
    examples, kinds = (
        regression.Examples(backbone, features, Labels.of(rows.labels.names, labels)),
        kinds[read],
    )
    if development:
        model = examples.fit(np.arange(len(read)), inputs.decay)
        scored = Scored(regression.all_logits(model, development_features), development.labels)
        tuned = rules.tune_rules(scored.logits, scored.truth, inputs.normalisation)
        folder.write_scored(out, folder.DEVELOPMENT, scored)
    else:
        families = pictures.families(as_copies=False)[read]
        model, rule = fit_untuned(examples, kinds, families, others.stands_for, inputs.decay)
        tuned = {rules.UNTUNED: rule}
        (out / f"{folder.DEVELOPMENT}.h5").unlink(missing_ok=True)  # left by a stopped command that had one
    model.write(out / folder.REGRESSION)
    checksums = save_backbone(out, backbone) | save_seen(out, {"train": pictures})
    return AnnotatorRecord(
        format_version=ANNOTATOR.version,
        version=carving.__version__,
        concepts=texts.concepts,
        backbone=backbone.name,
        blocks=backbone.blocks,
        inputs=inputs,
        images=int((kinds == MENTIONED).sum()),
        dropped=texts.dropped,
        mentions=labels.sum(axis=0).tolist(),
        rules=tuned,
        checksums=checksums | checksums_of(out, [out / folder.REGRESSION]),
        others=int((kinds != MENTIONED).sum()),
    )


def _training_rows(
    found: LabelledImages, held_out: list[Path], unreadable: Unreadable
) -> tuple[LabelledImages, Pictures]:
    """Those that can be read, and are no copy of a development image."""
    rows, pictures = small_pictures(found.images, unreadable)
    unreadable.announce()
    held = small_pictures(held_out, Unreadable())[1]
    kept = not_among(pictures, held, "for being in the development set", "image")
    if not kept.any():
        raise CarveError("No training image is left. Check --images, and give --dev images of its own.")
    return found.take(rows[kept]), pictures[kept]

"""From a net's plan to a run folder that is ready for its next stage, new or resumed."""

import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

from carving.data.parts import write_images
from carving.data.record import MEAN
from carving.data.stores import write_labels
from carving.engines.base import Engine
from carving.errors import CarveError, some_of
from carving.files import partial_name, write_bytes
from carving.folders import checksums_of, locked
from carving.formats.caffe_pb2 import SolverParameter
from carving.formats.caffemodel import write_caffemodel
from carving.formats.prototxt import write_prototxt
from carving.formats.python_layers import LAYER_CODE, layer_code, unlocated
from carving.formats.weights import match_for_training
from carving.nets.checks import check_can_learn
from carving.nets.folder import DEPLOY, SOLVER, TRAIN_VAL
from carving.nets.in_place import without_harmful_overwrites
from carving.nets.resolve import deploy_net
from carving.nets.rgb import for_bgr
from carving.nets.wiring import Wiring
from carving.progress import Progress
from carving.training.learner import trained_run
from carving.training.net_plan import INPUTS, NetPlan
from carving.training.net_run import INITIAL_WEIGHTS, NetRun
from carving.training.records import NetRecord
from carving.training.teaching import taught_targets

log = logging.getLogger(__name__)

NEW_LABELS_EPOCH_SHARE = 0.2


def start(plan: NetPlan, engine: Engine) -> NetRun:
    """Call with the run folder locked."""
    if previous := trained_run(plan.out):
        plan.refuse_differences(previous)
        assert isinstance(previous, NetRun)
        previous.prune()  # in case the last command was killed while it did that
        if (record := _without_damage(previous)).stages:
            return _resume(plan, NetRun(plan.out, _extended(plan, record)), engine)
    return _start_anew(plan, engine)


def _start_anew(plan: NetPlan, engine: Engine) -> NetRun:
    run = NetRun(plan.out, plan.first_record())
    wiring, solver = plan.resolved(run.record)
    deploy = deploy_net(wiring, plan.method.loss, run.record.preprocessing.crop)
    initial = None
    if plan.options.weights:
        may_be_new = [*(head.name for head in wiring.heads), *plan.options.new_layers]
        initial = match_for_training(plan.options.weights, engine.parameter_shapes(deploy), may_be_new)
        initial.announce()
        if plan.options.rgb:
            initial = replace(initial, loaded=for_bgr(initial.loaded, wiring))
    check_can_learn(wiring, initial.loaded if initial else ())

    run.save()  # first, so that the folder is known as ours
    write_prototxt(run.path / DEPLOY, unlocated(deploy))
    write_bytes(run.path / MEAN, plan.data.mean().read_bytes())
    run.record = replace(run.record, parts=checksums_of(run.path, [run.path / MEAN]))
    if initial:
        write_caffemodel(run.path / INITIAL_WEIGHTS, unlocated(deploy), initial.loaded)
    _write_definition(plan, run, wiring, solver, engine)
    return run


def _resume(plan: NetPlan, run: NetRun, engine: Engine) -> NetRun:
    run.verify(MEAN)
    wiring, solver = plan.resolved(run.record)
    if without_harmful_overwrites(was := run.wiring().net) != was:  # then carving reads blobs that are new
        deploy = deploy_net(wiring, plan.method.loss, run.record.preprocessing.crop)
        write_prototxt(run.path / DEPLOY, unlocated(deploy))
    lacking = [name for name in plan.data.attributes if name not in run.record.attributes]
    lacking += ["the photos that have no attribute"] * (plan.wants_none_class and not plan.has_none_class)
    if lacking:
        log.warning("A Caffe net cannot gain an output, so only a new run learns %s.", some_of(lacking))
    _write_definition(plan, run, wiring, solver, engine)
    return run


def _write_definition(
    plan: NetPlan, run: NetRun, wiring: Wiring, solver: SolverParameter, engine: Engine
) -> None:
    """The slow parts come first. Until run.json is saved, the run scores as it did."""
    for split in ("train", "val"):
        provide_store(plan, split)
    given = taught_targets(plan, engine) if plan.teacher else plan.targets(plan.train.labels)
    run.note_seen(plan.data)
    for name, content in layer_code(wiring.net).items():
        write_bytes(run.path / LAYER_CODE / name, content)
    val, blob = run.path / "labels" / "val.h5", plan.net.wiring.label_blob
    write_labels(run.round_labels(0), given, blob)
    write_labels(val, plan.targets(plan.val.labels), blob)
    # A stage that was dropped or stopped may have left its own labels in place.
    rounds = [one for one in run.rounds()[-1:] if one.labels_digest == plan.labels_digest]
    run.point_at_labels("train", rounds[0].file if rounds else run.round_labels(0))
    run.point_at_labels("val", val)
    write_prototxt(run.path / TRAIN_VAL, unlocated(wiring.net))
    write_prototxt(run.path / SOLVER, solver)
    run.save()
    for folder in run.path.glob(f"{INPUTS}/*"):
        if folder not in (plan.store("train").parent, plan.store("val").parent):
            shutil.rmtree(folder, ignore_errors=True)


def provide_store(plan: NetPlan, name: str) -> None:
    """The data folder's own, a link to that, or the rows of all its parts in one."""
    path, split = plan.store(name), plan.data.stored(name)
    if own := split.images.single_store():  # which is verified by now
        if path != own.path:
            path.mkdir(parents=True, exist_ok=True)
            link, target = (
                path / "data.mdb",
                os.path.relpath((own.path / "data.mdb").resolve(), path.resolve()),
            )
            if not (link.is_symlink() and link.readlink() == Path(target)):  # other runs may be reading it
                link.unlink(missing_ok=True)
                link.symlink_to(target)
    elif not path.exists():
        with locked(path.parent), Progress(f"Joining the {name} images for Caffe", len(split.labels)) as bar:
            shutil.rmtree(partial_name(path), ignore_errors=True)  # left by a command that was killed
            write_images(partial_name(path), bar.over(split.images), split.labels, plan.data.record.size)
            partial_name(path).rename(path)


def _extended(plan: NetPlan, record: NetRecord) -> NetRecord:
    """For more epochs, and for enough of them to learn from new labels."""
    done, added, now = record.stages[-1], record.added_epochs, plan.first_record()
    if done.labels_digest != plan.labels_digest:
        needed = max(plan.settings.carve_every, round(NEW_LABELS_EPOCH_SHARE * plan.settings.epochs))
        added = max(added, done.epoch + needed - plan.settings.epochs)
    return replace(
        record,
        settings=now.settings,
        attributes=now.attributes,
        renamed=now.renamed,
        groups=now.groups,
        data=now.data,
        max_iter=(plan.stages_after(done, added) or record.stages)[-1].iteration,
        added_epochs=added,
    )


def _without_damage(run: NetRun) -> NetRecord:
    """The record without damaged snapshots. If the last is damaged, it goes back to the one before."""
    files = [path for stage in run.record.stages for path in run.snapshot(stage).files]
    checksums = dict(run.record.checksums)
    for path in files:
        if path.name in checksums and not run.is_whole(path):
            log.warning("%s is missing or damaged, so the run goes on without it.", path)
            del checksums[path.name]
    written = [
        n
        for n, stage in enumerate(run.record.stages[:-1], 1)
        if run.snapshot(stage).state.name in run.record.checksums
    ]
    for stages in (run.record.stages, run.record.stages[: max(written, default=0)]):
        if not stages or all(path.name in checksums for path in run.snapshot(stages[-1]).files):
            return replace(run.record, stages=stages, checksums=checksums)
    raise CarveError(
        f"The last two snapshots of {run.path} are both damaged. Restore one, or train into another --out."
    )

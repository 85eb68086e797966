"""What stands in the way of resuming a run. More epochs and moved folders do not."""

import difflib
from dataclasses import asdict

from carving.formats.caffe_pb2 import NetParameter, SolverParameter
from carving.formats.prototxt import as_text, copy_of, read_net, read_solver
from carving.training.net_folder import SOLVER, TRAIN_VAL
from carving.training.run_folder import RunFolder, RunRecord
from carving.training.settings import Settings


def find_differences(
    previous: RunFolder, now: RunRecord, net: NetParameter, solver: SolverParameter
) -> list[str]:
    was = previous.record
    differences = _setting_differences(was.settings, now.settings)
    if now.settings.epochs < was.stages[-1].epoch:
        differences.append(f"--epochs: {was.stages[-1].epoch} are already done, now {now.settings.epochs}")
    if any(was.data.splits[name] != now.data.splits[name] for name in ("train", "val")):
        differences.append(f"the data: {now.data.absolute} holds other train or val images or labels")
    elif was.attributes != now.attributes:
        differences.append(f"the data: {now.data.absolute} has other attribute names")
    if differences:
        return differences  # the files would only repeat them
    for name, old, new in (
        (TRAIN_VAL, _without_sources(read_net(previous.path / TRAIN_VAL)), _without_sources(net)),
        (SOLVER, _without_length(read_solver(previous.path / SOLVER)), _without_length(solver)),
    ):
        lines = as_text(old).splitlines(), as_text(new).splitlines()
        differences += difflib.unified_diff(*lines, f"{name} of the run", f"{name} now", n=2, lineterm="")
    return differences


def _setting_differences(was: Settings, now: Settings) -> list[str]:
    free = ("net", "epochs", "max_iter")  # the net is compared by content
    return [
        f"--{'net' if name == 'backbone' else name.replace('_', '-')}: was {value}, now {getattr(now, name)}"
        for name, value in asdict(was).items()
        if name not in free and value != getattr(now, name)
    ]


def _without_sources(net: NetParameter) -> NetParameter:
    net = copy_of(net)
    for layer in net.layer:
        if layer.type == "Data":
            layer.data_param.ClearField("source")
    return net


def _without_length(solver: SolverParameter) -> SolverParameter:
    solver = copy_of(solver)
    solver.ClearField("max_iter")
    return solver

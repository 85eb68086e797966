"""Caffe's learning rate policies."""

import math

from carving.engines.base import EngineError
from carving.formats.caffe_pb2 import SolverParameter


def learning_rate(solver: SolverParameter, iteration: int, current_step: int) -> tuple[float, int]:
    """The rate of an iteration, counted from 0, and the new value of the solver state's current_step."""
    match solver.lr_policy:
        case "fixed":
            factor = 1.0
        case "step":
            current_step = iteration // solver.stepsize
            factor = solver.gamma**current_step
        case "multistep":  # at most one step per iteration, even if several are due
            if current_step < len(solver.stepvalue) and iteration >= solver.stepvalue[current_step]:
                current_step += 1
            factor = solver.gamma**current_step
        case "exp":
            factor = solver.gamma**iteration
        case "inv":
            factor = (1 + solver.gamma * iteration) ** -solver.power
        case "poly":
            factor = (1 - iteration / solver.max_iter) ** solver.power
        case "sigmoid":
            factor = 0.5 + 0.5 * math.tanh(solver.gamma * (iteration - solver.stepsize) / 2)
        case other:
            raise EngineError(
                f"The solver's lr_policy {other!r} is unknown. Choose fixed, step, multistep, exp, inv, poly "
                "or sigmoid."
            )
    return solver.base_lr * factor, current_step

"""A run's settings. An option beats the net's solver file, which beats its schedule.toml."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from carving.errors import CarveError
from carving.files import file_digest
from carving.methods import METHODS
from carving.training.net_folder import NetFolder


@dataclass(frozen=True)
class TrainOptions:
    """What the user asked for. None leaves the choice to the net."""

    net: str = "alexnet"
    method: str = "carve"
    epochs: int | None = None
    carve_start: int | None = None
    carve_every: int | None = None
    gamma: float = 0.7
    seed: int | None = None
    weights: Path | None = None
    new_layers: Sequence[str] = ()  # besides the head, those that `weights` need not fill


@dataclass(frozen=True)
class Settings:
    net: str
    method: str
    epochs: int
    max_iter: int | None  # from the solver file: the run ends there, even inside a stage
    carve_start: int
    carve_every: int
    gamma: float
    seed: int
    weights: str | None = None  # the SHA-256 of the caffemodel that the run started from


def settle(options: TrainOptions, net: NetFolder, iterations_per_epoch: Fraction) -> Settings:
    _check(options)
    max_iter = net.solver.max_iter if options.epochs is None and net.solver.max_iter > 0 else None
    solver_epochs = math.ceil(max_iter / iterations_per_epoch) if max_iter else None
    return Settings(
        net=net.path.resolve().name,
        method=options.method,
        epochs=options.epochs or solver_epochs or net.defaults.epochs,
        max_iter=max_iter,
        carve_start=options.carve_start or net.defaults.carve_start,
        carve_every=options.carve_every or net.defaults.carve_every,
        gamma=options.gamma,
        seed=max(net.solver.random_seed, 0) if options.seed is None else options.seed,
        weights=file_digest(options.weights) if options.weights else None,
    )


def _check(options: TrainOptions) -> None:
    if options.method not in METHODS:
        raise CarveError(f"--method {options.method} is unknown. Choose one of: {', '.join(METHODS)}.")
    for option, value in (
        ("--epochs", options.epochs),
        ("--carve-start", options.carve_start),
        ("--carve-every", options.carve_every),
    ):
        if value is not None and value < 1:
            raise CarveError(f"{option} is {value}. It counts epochs, so choose 1 or more.")
    if not 0 <= options.gamma <= 1:
        raise CarveError(f"--gamma is {options.gamma}. Choose a value from 0 to 1; the paper uses 0.7.")
    if options.seed is not None and not 0 <= options.seed < 2**32:
        raise CarveError(f"--seed is {options.seed}. Choose a whole number from 0 to {2**32 - 1}.")

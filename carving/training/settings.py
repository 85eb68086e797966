"""A run's settings. An option beats the net's solver file, which beats its schedule.toml."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from carving.arrays import Labels
from carving.errors import CarveError
from carving.files import file_digest
from carving.methods import METHODS
from carving.methods.algorithm1 import GAMMA
from carving.training.net_folder import NetFolder


@dataclass(frozen=True)
class TrainOptions:
    """What the user asked for. None leaves the choice to the net."""

    net: str = "alexnet"
    method: str | None = None
    epochs: int | None = None
    carve_start: int | None = None
    carve_every: int | None = None
    gamma: float = GAMMA
    carve_layers: Sequence[str] = ()  # all, if empty
    seed: int | None = None
    weights: Path | None = None
    new_layers: Sequence[str] = ()  # besides the head, those that `weights` need not fill
    truth: Path | None = None  # for the all-labels ceiling alone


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
    carve_layers: list[str]
    backbone: str | None
    weights: str | None  # the SHA-256 of the caffemodel that the run started from
    truth: str | None  # the SHA-256 of the labels, if they are not the data folder's


def settle(
    options: TrainOptions, net: NetFolder, iterations_per_epoch: Fraction, truth: Labels | None = None
) -> Settings:
    max_iter = net.solver.max_iter if options.epochs is None and net.solver.max_iter > 0 else None
    solver_epochs = math.ceil(max_iter / iterations_per_epoch) if max_iter else None
    method = checked_method(options, net)
    own_start = net.defaults.cross_carve_start if method == "cross-carve" else None
    return Settings(
        net=net.name,
        method=method,
        epochs=options.epochs or solver_epochs or net.defaults.epochs,
        max_iter=max_iter,
        carve_start=options.carve_start or own_start or net.defaults.carve_start,
        carve_every=options.carve_every or net.defaults.carve_every,
        gamma=options.gamma,
        seed=max(net.solver.random_seed, 0) if options.seed is None else options.seed,
        carve_layers=sorted(set(options.carve_layers)),
        backbone=net.backbone,
        weights=file_digest(options.weights) if options.weights else None,
        truth=None if truth is None else hashlib.sha256(truth.tobytes()).hexdigest(),
    )


def checked_method(options: TrainOptions, net: NetFolder) -> str:
    """The method's name, once the options are known to make sense with it."""
    name = options.method or net.defaults.method
    if name not in METHODS:
        raise CarveError(f"--method {name} is unknown. Choose one of: {', '.join(METHODS)}.")
    if METHODS[name].needs_truth and not options.truth:
        raise CarveError(f"{name} trains on every label. Name a table that has them all with --truth.")
    if options.truth and not METHODS[name].needs_truth:
        raise CarveError(f"{name} is weakly supervised, so it never reads --truth. Leave that out.")
    _check_ranges(options)
    return name


def _check_ranges(options: TrainOptions) -> None:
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

"""The rows of a comparison, and how each is trained."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from carving.backbones import DESCRIPTORS
from carving.errors import CarveError
from carving.methods import METHODS
from carving.methods.own import find_method, is_file_name
from carving.nets.folder import NetFolder
from carving.training.plan import TrainOptions

BASELINE = "sigmoid"
FREQUENCIES, FINETUNE = "frequencies", "finetune"
ROW_NAMES = (FREQUENCIES, *DESCRIPTORS, FINETUNE, *METHODS)
PAPERS_ROWS = (
    FREQUENCIES,
    *DESCRIPTORS,
    FINETUNE,
    "softmax",
    BASELINE,
    "control",
    "carve",
    "all-labels",
    "taught",
)
BACKBONE_ROWS = (
    FREQUENCIES,
    "softmax",
    BASELINE,
    "wan",
    "em",
    "hill",
    "gr",
    "cross-carve",
    "all-labels",
    "taught",
)
FINETUNE_NET = "finetune-net"  # in the comparison's folder

SWEEPS: dict[str, Callable[[TrainOptions, str], TrainOptions]] = {
    "gamma": lambda options, value: replace(options, gamma=float(value)),
    "start": lambda options, value: replace(options, carve_start=int(value)),
    "layers": lambda options, value: replace(options, carve_layers=value.split("+")),
}


@dataclass(frozen=True)
class Finetune:
    """A released model, for the paper's third baseline."""

    deploy: Path
    weights: Path
    mean: str | None = None


@dataclass(frozen=True)
class Design:
    methods: Sequence[str] = ()  # the paper's table, if empty
    seeds: int = 3
    training: TrainOptions = TrainOptions()  # noqa: RUF009 - frozen; its seed is the first one
    sweeps: Sequence[str] = ()  # such as "gamma=0.5,0.9": each value is one more row for each carving rule
    finetune: Finetune | None = None
    split: str | None = None  # test, if there is one


def plan_rows(design: Design, folder: Path) -> dict[str, TrainOptions | None]:
    """For each row's name, its options. None stands for the row that trains nothing."""
    rows: dict[str, TrainOptions | None] = {}
    swept = False
    for name in _method_names(design):
        if Path(name).name in rows and is_file_name(name):
            raise CarveError(f"Two of the methods' files are called {Path(name).name}. Rename one.")
        options = rows[Path(name).name] = _options(name, design, folder)
        if options and name not in (*DESCRIPTORS, FINETUNE, "control") and find_method(name).relabel:
            variants = _variants(name, options, design.sweeps)
            rows.update(variants)
            swept |= bool(variants)
    if design.sweeps and not swept:
        raise CarveError(
            "--sweep varies how a method carves, and no method here has that setting. Add carve."
        )
    return rows


def folder_name(row: str) -> str:
    return re.sub(r"[^\w.+-]", "_", row)


def _method_names(design: Design) -> list[str]:
    if design.seeds < 1:
        raise CarveError(f"--seeds is {design.seeds}. Choose 1 or more; three give a spread.")
    lacking = {
        FINETUNE: not design.finetune,
        "all-labels": not design.training.truth,
        "taught": not design.training.teacher,
    }
    names = [
        name if is_file_name(name) else name.lower()
        for name in map(str.strip, map(str, design.methods))
        if name
    ]
    if unknown := [name for name in names if name not in ROW_NAMES and not is_file_name(name)]:
        raise CarveError(
            f"--methods has {unknown[0]!r}, which is unknown. Choose from: {', '.join(ROW_NAMES)}."
        )
    usual = BACKBONE_ROWS if NetFolder(design.training.net).backbone else PAPERS_ROWS
    names = names or [name for name in usual if not lacking.get(name)]
    return names if BASELINE in names else [BASELINE, *names]


def _options(name: str, design: Design, folder: Path) -> TrainOptions | None:
    shared = design.training
    if name == FREQUENCIES:
        return None
    if name in DESCRIPTORS:
        return TrainOptions(net=name, method=BASELINE)
    if name == FINETUNE:
        if not design.finetune:
            raise CarveError("finetune needs a released model: --finetune-deploy and --finetune-weights.")
        schedule = {key: getattr(shared, key) for key in ("epochs", "carve_start", "carve_every")}
        return TrainOptions(
            str(folder / FINETUNE_NET), "softmax", weights=design.finetune.weights, **schedule
        )
    truth, teacher = (
        shared.truth if find_method(name).needs_truth else None,
        shared.teacher if find_method(name).needs_teacher else None,
    )
    return replace(shared, method=name, truth=truth, teacher=teacher)


def _variants(name: str, options: TrainOptions, sweeps: Sequence[str]) -> dict[str, TrainOptions]:
    variants = {}
    for sweep in sweeps:
        setting, _, values = (part.strip() for part in sweep.partition("="))
        try:
            for value in map(str.strip, values.split(",")):
                variant = SWEEPS[setting](options, value)
                if setting != "gamma" or find_method(name).uses_algorithm_1:
                    variants[f"{Path(name).name} {setting}={value}"] = variant
        except (KeyError, ValueError):
            raise CarveError(
                f"--sweep {sweep} cannot be read. Write gamma=0.5,0.9 or start=15,35 or layers=conv1+conv2."
            ) from None
    return variants

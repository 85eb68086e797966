"""A net as the user edits it: a folder with train_val.prototxt, solver.prototxt and maybe schedule.toml."""

from pathlib import Path
from typing import Annotated

import msgspec

import carving
from carving.errors import CarveError
from carving.files import read_text
from carving.formats.prototxt import read_net, read_solver
from carving.models.caffe_net import crop_fits
from carving.training.wiring import Wiring

TRAIN_VAL = "train_val.prototxt"
SOLVER = "solver.prototxt"
DEPLOY = "deploy.prototxt"
SCHEDULE = "schedule.toml"

STORED_PER_CROP = 256 / 227  # AlexNet's margin for random crops

Count = Annotated[int, msgspec.Meta(ge=1)]


class ScheduleDefaults(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """schedule.toml. What it leaves out is the paper's schedule, with the rate steps of Caffe's AlexNet."""

    epochs: Count = 500
    carve_start: Count = 60
    carve_every: Count = 5
    rate_steps: tuple[Annotated[float, msgspec.Meta(gt=0, lt=1)], ...] = (0.222, 0.444, 0.667, 0.889)


def shipped_nets() -> dict[str, Path]:
    package = Path(carving.__file__).parent
    folder = package / "prototxt"  # where a wheel has them
    if not folder.is_dir():
        folder = package.parent / "prototxt"
    return {path.parent.name: path.parent for path in sorted(folder.glob(f"*/{TRAIN_VAL}"))}


class NetFolder:
    def __init__(self, name_or_folder: str) -> None:
        self.path = _locate(name_or_folder)
        self.wiring = Wiring(read_net(self.path / TRAIN_VAL), self.path / TRAIN_VAL)
        self.solver = read_solver(self.path / SOLVER)
        self.defaults = _read_schedule(self.path / SCHEDULE)

    @property
    def image_size(self) -> int:
        """The size to prepare images at for this net."""
        return round(self.wiring.transform.crop_size * STORED_PER_CROP) or 256

    def fits(self, size: int) -> bool:
        crop = self.wiring.transform.crop_size
        return not crop or crop_fits(crop, size)


def _locate(name_or_folder: str) -> Path:
    path = Path(name_or_folder)
    shipped = shipped_nets()
    if name_or_folder in shipped and not (path / TRAIN_VAL).is_file():
        return shipped[name_or_folder]
    if not path.is_dir():
        raise CarveError(
            f"--net {name_or_folder} is not a net. Choose {' or '.join(shipped)}, "
            f"or a folder with a {TRAIN_VAL} and a {SOLVER}."
        )
    for name in (TRAIN_VAL, SOLVER):
        if not (path / name).is_file():
            raise CarveError(f"{path} has no {name}. Copy one from {shipped['alexnet']}.")
    return path


def _read_schedule(path: Path) -> ScheduleDefaults:
    try:
        return msgspec.toml.decode(read_text(path) if path.exists() else "", type=ScheduleDefaults)
    except msgspec.DecodeError as error:
        keys = ", ".join(ScheduleDefaults.__struct_fields__)
        raise CarveError(f"{path}: {error}. Correct it; the keys are {keys}.") from None

"""A net as the user edits it: a folder with train_val.prototxt, solver.prototxt and maybe schedule.toml."""

from pathlib import Path
from typing import Annotated

import msgspec

import carving
from carving.backbones import DESCRIPTORS, is_backbone, resolved
from carving.errors import CarveError
from carving.files import read_text
from carving.formats.prototxt import read_net, read_solver
from carving.nets.wiring import Wiring

TRAIN_VAL = "train_val.prototxt"
SOLVER = "solver.prototxt"
DEPLOY = "deploy.prototxt"
SCHEDULE = "schedule.toml"
HEAD_NET = "linear-head"

SMALLEST_CROP_SHARE = 0.75  # so that a crop shows most of the picture
STORED_PER_CROP = 256 / 227  # AlexNet's margin for random crops
SMALLEST_BACKBONE_IMAGE = 168  # three quarters of the 224 pixels that most backbones look at

Count = Annotated[int, msgspec.Meta(ge=1)]


class ScheduleDefaults(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """schedule.toml. What it leaves out is the paper's schedule, with the rate steps of Caffe's AlexNet."""

    backbone: str | None = None  # the net reads this backbone's features, not images
    method: str = "carve"
    epochs: Count = 500
    carve_start: Count = 60
    cross_carve_start: Count | None = None  # its teacher is of use sooner; None means carve_start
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
        names_backbone = is_backbone(name_or_folder)
        self.path = shipped_nets()[HEAD_NET] if names_backbone else _locate(name_or_folder)
        self.wiring = Wiring(read_net(self.path / TRAIN_VAL), self.path / TRAIN_VAL)
        self.solver = read_solver(self.path / SOLVER)
        self.defaults = _read_schedule(self.path / SCHEDULE)
        self.backbone = resolved(name_or_folder) if names_backbone else self.defaults.backbone
        self.name = name_or_folder if names_backbone else self.path.resolve().name
        if self.backbone and {field.name for field, _ in self.wiring.transform.ListFields()} - {"scale"}:
            self.wiring.refuse("a backbone's features are not cropped, and have no mean. Keep only `scale`.")

    @property
    def image_size(self) -> int:
        """The size to prepare images at for this net."""
        return round(self.wiring.transform.crop_size * STORED_PER_CROP) or 256

    def fits(self, size: int) -> bool:
        if self.backbone and self.backbone not in DESCRIPTORS:  # enlarged thumbnails would give poor features
            return size >= SMALLEST_BACKBONE_IMAGE
        crop = self.wiring.transform.crop_size
        return not crop or SMALLEST_CROP_SHARE * size <= crop <= size


def _locate(name_or_folder: str) -> Path:
    path = Path(name_or_folder)
    shipped = shipped_nets()
    if name_or_folder in shipped:  # a folder of that name is ./NAME
        return shipped[name_or_folder]
    if not path.is_dir():
        raise CarveError(
            f"--net {name_or_folder} is not a net. Choose best, {', '.join(shipped)}, dinov2-small or "
            "another timm "
            f"model (as timm/NAME), "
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


def stored_size(net: Path | str | None, size: int) -> int:
    """The size to prepare images at: the net's, if one is named."""
    return NetFolder(str(net)).image_size if net else size

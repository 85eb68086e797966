"""The interface between the toolkit and whatever runs a net."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from carving.arrays import HOST, Floats, Pixels, Workspace
from carving.errors import CarveError
from carving.formats.caffe_pb2 import TEST, NetParameter, SolverParameter
from carving.formats.caffemodel import Shapes
from carving.formats.deploy import with_stored_statistics
from carving.formats.graph import layers_in_phase
from carving.formats.snapshots import Snapshot
from carving.formats.weights import LUMA


class EngineError(CarveError):
    """The engine could not build or run a net. The caller knows which file the user should look at."""


class DivergedError(EngineError):
    def __init__(self, iteration: int, layer: str) -> None:
        super().__init__(
            f"Training diverged at iteration {iteration}: layer {layer!r} is the first with NaN or infinity."
        )


@dataclass(frozen=True)
class OwnLoss:
    """A loss that Caffe lacks, for the layers of its type. It is normalised like the sigmoid loss."""

    layer_type: str
    entries: Callable[
        [Any, Any, int], Any
    ]  # tensors of logits and targets, the iteration -> each entry's cost


@dataclass(frozen=True)
class Stage:
    """Training from one snapshot to the next. Both data layers start at row 0."""

    solver: SolverParameter  # its paths are relative to the snapshots' folder
    start: Snapshot | None
    end: Snapshot
    # Without `start`: fills the layers that it names. Fillers do the rest.
    initial_weights: Path | None = None
    own_loss: OwnLoss | None = None

    @property
    def iterations(self) -> range:
        return range(self.start.iteration if self.start else 0, self.end.iteration)


@dataclass(frozen=True)
class Model:
    """A deploy net with its weights. Its input is (centre crop - mean) * scale."""

    net: NetParameter  # begins with an Input layer
    weights: Path
    mean: Floats  # (channels, height, width) as large as the input, or (channels, 1, 1)
    scale: float
    rgb: bool = False  # it takes red first, and its mean is in that order too

    @property
    def key(self) -> object:
        """Equal for equal models, so that an engine need not load one twice in a row."""
        file = self.weights.stat()
        return (
            self.net.SerializeToString(),
            self.weights.absolute(),
            file.st_ino,
            file.st_mtime_ns,
            zlib.crc32(self.mean.tobytes()),
            self.scale,
        )

    @property
    def input_shape(self) -> tuple[int, ...]:
        """(batch, channels, height, width)"""
        return tuple(self.net.layer[0].input_param.shape[0].dim)


def centre_crop(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """As Caffe's TEST phase crops: an odd margin leaves its extra pixel at the bottom and right."""
    top, left = (image.shape[-2] - height) // 2, (image.shape[-1] - width) // 2
    return image[..., top : top + height, left : left + width]


def _for_scoring(model: Model, images: Iterable[Pixels]) -> tuple[Model, Iterable[Pixels]]:
    if model.input_shape[1] == 1:
        images = (np.rint(np.tensordot(LUMA, image, 1))[None].astype(np.uint8) for image in images)
    elif model.rgb:
        images = (image[::-1] for image in images)
    return replace(model, net=with_stored_statistics(model.net)), images


class Engine(ABC):
    name: str  # as --engine takes it
    description: str  # such as "Caffe 1.0.0 on the CPU"
    workspace: Workspace = HOST  # for the arithmetic between stages
    on_gpu = False
    asked_precision = "auto"  # the command's --precision, which a new backbone heeds too
    idle_card: str | None = None  # why a card that is there cannot be used, and how to mend that

    def refuse_idle_card(self) -> None:
        """`train` begins with this: hours on a card would be days on the CPU."""
        if self.idle_card:
            raise CarveError(
                f'{self.idle_card} To train on the CPU, put CUDA_VISIBLE_DEVICES="" before the command.'
            )

    @abstractmethod
    def parameter_shapes(self, net: NetParameter) -> Shapes:
        """For each layer of a deploy net that has parameters."""

    @abstractmethod
    def blob_shapes(self, net: NetParameter) -> dict[str, tuple[int, ...]]:
        """For each blob of a deploy net."""

    @abstractmethod
    def train(self, stage: Stage, on_step: Callable[[float], None]) -> Callable[[], None]:
        """Runs the stage and reports each iteration's loss.

        Returns a function, safe to call from another thread, after which `stage.end` is on the disk. This
        engine can use that snapshot at once.
        """

    @abstractmethod
    def forward(self, model: Model, images: Iterable[Pixels], blobs: Sequence[str]) -> Iterator[Floats]:
        """For each batch (images, channels): the spatial means of the named blobs, side by side."""

    @abstractmethod
    def forward_whole(
        self, model: Model, images: Iterable[Pixels], names: Sequence[str]
    ) -> Iterator[dict[str, Floats]]:
        """For each batch of the net's own size: the named blobs in float32, with all their axes."""

    def outputs(self, model: Model, images: Iterable[Pixels], blobs: Sequence[str]) -> Iterator[Floats]:
        """`forward`, for a net that may take grey images, and whose weights may have diverged."""
        for batch in self.forward(*_for_scoring(model, images), blobs):
            if not np.isfinite(batch).all():
                raise CarveError(
                    f"{model.weights} gives scores that are NaN or infinite: its training diverged. "
                    "Train again with a lower base_lr."
                )
            yield batch

    def blobs(
        self, model: Model, images: Iterable[Pixels], names: Sequence[str]
    ) -> Iterator[dict[str, Floats]]:
        """`forward_whole`, for a net that may take grey images. NaN and infinity come as they are."""
        known = dict.fromkeys(top for layer in layers_in_phase(model.net, TEST) for top in layer.top)
        if unknown := [name for name in names if name not in known]:
            raise CarveError(f"The net has no blob {unknown[0]!r}. Choose from {', '.join(known)}.")
        return self.forward_whole(*_for_scoring(model, images), names)

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

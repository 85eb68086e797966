"""A pretrained image net as a backbone. It is a folder of weights, which are loaded only to compute."""

import copy
import hashlib
import logging
import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from carving.arrays import Floats, Pixels
from carving.backbones import hardware, runtime
from carving.backbones.base import FORMAT_VERSION, MANIFEST, Backbone, BackboneRecord
from carving.backbones.hardware import Hardware
from carving.backbones.kept import discard, kept
from carving.backbones.libraries import need_pretrained
from carving.backbones.runtime import NotConvertedError
from carving.data.images import resize_square
from carving.errors import CarveError
from carving.files import batched, replacing, to_json, write_bytes, write_text
from carving.folders import read_manifest

log = logging.getLogger(__name__)

WEIGHTS = "weights.safetensors"
BATCH = 8
LEAST_COSINE = {"float32": 0.9999, "int8": 0.8}  # with PyTorch's float32, on the probes

Runner = Callable[[Iterable[Pixels]], Iterator[Floats]]  # RGB squares of the net's size to a row for each


class Tower(Backbone):
    RECIPE: ClassVar[str]  # the name of the file that describes the net
    least_bfloat16_cosine: ClassVar[float]
    is_small = False  # whether it runs in int8 on a CPU

    def __init__(
        self, name: str, folder: Path, precision: str, fetch: Callable[[], Path] | None = None
    ) -> None:
        """`fetch` gives the folder again, on any machine, if it is one of the cache's."""
        self.name, self.asked_precision, self._folder, self._fetch = name, precision, folder.absolute(), fetch
        record = read_manifest(folder / MANIFEST, BackboneRecord, FORMAT_VERSION)
        self.size, self.blocks = record.size, record.blocks
        self.weights_digest = record.weights or weights_digest(self._weights())
        self._runner: Runner | None = None
        self._move_to(hardware.current())

    @classmethod
    def fetched(cls, name: str, precision: str, key: object, write: Callable[[Path], None]) -> Self:
        """From the cache, where `write` puts it once."""
        folder = (fetch := partial(kept, key, write))()
        hardware.current()  # so that a missing library is not taken for damage
        try:
            return cls(name, folder, precision, fetch)
        except (CarveError, FileNotFoundError):
            discard(folder)
            return cls(name, fetch(), precision, fetch)

    def _move_to(self, where: Hardware) -> None:
        self.hardware = where
        is_int8 = self.is_small and self.asked_precision != "float32" and not where.on_gpu
        self.precision = "int8" if is_int8 else self.float_precision
        self.identity = self.identity_in(self.precision)

    @property
    def float_precision(self) -> str:
        return "bfloat16" if self.hardware.has_bfloat16 and self.asked_precision != "float32" else "float32"

    @abstractmethod
    def identity_in(self, precision: str) -> str: ...

    @abstractmethod
    def module(self, weights: dict[str, Any]) -> Any:
        """The PyTorch module from RGB levels (images, 3, size, size) to features, in float32."""

    def for_runtime(self, net: Any, precision: str) -> Any:
        """That module, or a copy of it that a runtime computes more quickly."""
        return net

    def on(self, hardware: Hardware) -> Self:
        other = copy.copy(self)
        other._move_to(hardware)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runner": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._move_to(hardware.current())  # it may have been sent to another machine

    def traceable(self) -> Any:
        return self.for_runtime(self._exact(), self.precision)

    def feature_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        self._runner = self._runner or (self._on_gpu() if self.hardware.on_gpu else self._on_cpu())
        rows = self._runner(resize_square(image, self.size)[::-1] for image in images)
        for batch in batched(rows, BATCH):
            yield np.stack(batch).astype(self.stored, copy=False)

    def record(self) -> BackboneRecord:
        return replace(super().record(), weights=self.weights_digest, precision=self.asked_precision)

    def save(self, folder: Path) -> None:
        self._checked_weights()
        for name in (WEIGHTS, self.RECIPE):
            with replacing(folder / name) as partial_copy:
                shutil.copyfile(self._folder / name, partial_copy)
        super().save(folder)

    def _weights(self) -> dict[str, Any]:
        """Empty if they are damaged."""
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        try:
            return load_file(self._folder / WEIGHTS)
        except (SafetensorError, FileNotFoundError):
            return {}

    def _checked_weights(self) -> dict[str, Any]:
        if weights_digest(weights := self._weights()) == self.weights_digest:
            return weights
        if self._fetch:  # the cache's copy is damaged, was cleared away, or is on another machine
            discard(self._folder)
            self._folder = self._fetch()
            if weights_digest(weights := self._weights()) == self.weights_digest:
                return weights
        raise CarveError(f"{self._folder / WEIGHTS} is damaged, or this machine lacks it. Restore it.")

    def _exact(self) -> Any:
        need_pretrained()
        import torch

        weights = {key: torch.from_numpy(value) for key, value in self._checked_weights().items()}
        return self.module(weights).eval().requires_grad_(False)

    def _on_gpu(self) -> Runner:
        from carving.backbones.on_torch import OnTorch

        runner_in = partial(OnTorch, self._exact(), "cuda")
        found: Runner = self._first_right(runner_in, runner_in("float32"))
        return found

    def _on_cpu(self) -> Runner:
        try:
            return runtime.converted(self.identity, self._convert)[0]
        except NotConvertedError as error:
            from carving.backbones.on_torch import OnTorch

            log.warning("OpenVINO cannot run %s (%s), so PyTorch does, more slowly.", self.name, error)
            return OnTorch(self._exact(), "cpu")

    def _convert(self, folder: Path) -> None:
        log.info("Converting %s for this CPU, once.", self.name)
        net = self._exact()
        import torch

        from carving.backbones.on_torch import OnTorch

        def converted(precision: str) -> runtime.Converted:
            example = torch.from_numpy(np.float32(probe_images(self.size)[:1]))
            return runtime.Converted.of(self.for_runtime(net, precision), example, precision)

        self._first_right(converted, OnTorch(net, "cpu")).save(folder)

    def _first_right(self, runner_in: Callable[[str], Any], exact: Runner) -> Any:
        """In its precision if that moves its features little enough, and else in float32."""
        probes, bars = probe_images(self.size), LEAST_COSINE | {"bfloat16": self.least_bfloat16_cosine}
        expected = np.stack(list(exact(probes)))
        for precision in dict.fromkeys([self.precision, "float32"]):
            runner = runner_in(precision)
            if least_cosine(np.stack(list(runner(probes))), expected, self.blocks) >= bars[precision]:
                return runner
        raise NotConvertedError(f"{self.name} gives NaN, or other features than it should")


def write_tower(
    folder: Path, net: Any, recipe_file: str, recipe: object, size: int, blocks: list[int]
) -> None:
    """A pretrained PyTorch net, as a `Tower` reads it."""
    from safetensors.numpy import save  # not save_file, whose error on a full disk is no OSError

    weights = {key: value.contiguous().numpy() for key, value in net.state_dict().items()}
    write_bytes(folder / WEIGHTS, save(weights))
    write_text(folder / recipe_file, to_json(recipe))
    record = BackboneRecord(FORMAT_VERSION, "", "", size, blocks, weights_digest(weights))
    write_text(folder / MANIFEST, to_json(record))


def weights_digest(weights: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for key, value in sorted(weights.items()):
        digest.update(key.encode())
        digest.update(np.ascontiguousarray(value).data)
    return digest.hexdigest()


def least_cosine(found: Floats, expected: Floats, blocks: list[int]) -> float:
    """Over the images and their blocks of features."""
    a, b = (np.split(rows, np.cumsum(blocks)[:-1], axis=1) for rows in (found, expected))
    cosines = [
        np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y)) for x, y in zip(a, b, strict=True)
    ]
    return float(np.min(cosines))


def probe_images(size: int) -> Pixels:
    """Blotches at two scales."""
    rng = np.random.default_rng(0)
    return np.stack(
        [resize_square(rng.integers(0, 256, (3, side, side), np.uint8), size) for side in (4, 32)]
    )

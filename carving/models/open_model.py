"""A model that stays loaded, for a program that scores images as they come."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from io import IOBase, TextIOBase
from itertools import islice
from pathlib import Path
from typing import Self, cast

import numpy as np
from PIL import Image

from carving.arrays import Pixels
from carving.backbones.features import CHUNK
from carving.data.images import UnreadableImageError, read_in_parallel
from carving.engines import ScoringEngine
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.files import as_file
from carving.models.tagger import Predictions, Tagger, joined

Encoded = bytes | bytearray | memoryview  # the content of an image file
AnyImage = str | Path | Encoded | IOBase | Image.Image | np.ndarray


class OpenModel:
    """Any thread may call `predict`. It decodes its own images, and the net takes the calls in turn."""

    def __init__(self, open_tagger: Callable[[Engine], Tagger], engine: str) -> None:
        self._engine = ScoringEngine(engine)
        # One thread for the model's whole life: Caffe's process ends with the thread that started it.
        self._thread, self._is_open = ThreadPoolExecutor(1), True
        try:
            self._tagger = self._thread.submit(open_tagger, self._engine).result()
            self.attributes = self._tagger.attributes
            self.predict(np.zeros((1, 1, 3), np.uint8))  # loads the weights
        except BaseException:
            self.close()
            raise

    def predict(self, images: AnyImage | Iterable[AnyImage]) -> Predictions[Path | int]:
        """Paths, open files, their bytes, PIL images or RGB arrays of uint8: one, or any number."""
        if not self._is_open:
            raise CarveError("This model is closed. Open it again.")
        is_one = (
            isinstance(images, str | Path | Encoded | Image.Image)
            or hasattr(images, "read")
            or (isinstance(images, np.ndarray) and images.ndim != 4)
        )
        numbered = enumerate(cast(Iterable[AnyImage], [images] if is_one else images))
        parts = [self._predict(list(islice(numbered, CHUNK)))]
        while chunk := list(islice(numbered, CHUNK)):
            parts.append(self._predict(chunk))
        return joined(parts)

    def _predict(self, numbered: list[tuple[int, AnyImage]]) -> Predictions[Path | int]:
        keys: list[Path | int] = []
        pixels, errors = [], []
        for found in read_in_parallel(self._load, numbered):
            if isinstance(found, UnreadableImageError):
                errors.append(found)
            else:
                keys.append(found[0])
                pixels.append(found[1])
        return self._thread.submit(
            lambda: self._tagger.predictions(keys, self._tagger.uncached_output_batches(pixels), errors)
        ).result()

    def _load(self, numbered: tuple[int, AnyImage]) -> tuple[Path | int, Pixels]:
        position, image = numbered
        if isinstance(image, str | Path):
            return Path(image), self._tagger.load(Path(image))
        if hasattr(image, "read") and not isinstance(image, TextIOBase):
            image = image.read()
        if isinstance(image, Encoded):
            try:
                with as_file(image) as file:
                    return position, self._tagger.load(file)
            except UnreadableImageError as error:
                raise UnreadableImageError(Path(f"image {position}"), error.cause) from None
        if (
            isinstance(image, np.ndarray)
            and image.dtype == np.uint8
            and image.ndim > 1
            and image.shape[2:] in ((), (3,), (4,))
        ):
            image = Image.fromarray(image)
        if not isinstance(image, Image.Image) or not image.width * image.height:
            kind = (
                f"{image.dtype} of the shape {image.shape}"
                if isinstance(image, np.ndarray)
                else repr(image)[:60]
            )
            raise CarveError(
                f"Image {position} is {kind}. Pass a file, its bytes, a PIL image, or uint8 of the shape "
                "(height, width, 3) in RGB."
            )
        try:
            return position, self._tagger.load(image)
        except (OSError, ValueError) as error:  # PIL decodes only now
            raise UnreadableImageError(Path(f"image {position}"), str(error)) from None

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._thread.submit(self._engine.close).result()
            self._thread.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

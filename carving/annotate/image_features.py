"""Image files to cached features. Each image is scaled by its shortest side, and cut to its centre."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from carving.arrays import Pixels
from carving.backbones.base import Backbone
from carving.backbones.cache import FeatureCache, Features
from carving.data.images import UnreadableImageError, image_file_digest, load_centre_square, read_in_parallel
from carving.errors import CarveError, counted, indented
from carving.progress import progress_bar

ERRORS_SHOWN = 10


class ImageFeatures:
    """Collects the errors of unreadable files, so that the user sees them together."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._cache = backbone, FeatureCache(backbone)
        self._errors: dict[Path, UnreadableImageError] = {}
        self._keys: dict[Path, str] = {}

    def identify(self, images: Sequence[Path]) -> list[str | None]:
        """Each file's key in the cache, which copies share; None if it cannot be opened."""
        new = [image for image in dict.fromkeys(images) if image not in self._keys]
        with progress_bar("Checking files", len(new)) as bar:
            for image, digest in zip(new, read_in_parallel(image_file_digest, new), strict=True):
                bar.update()
                if isinstance(digest, UnreadableImageError):
                    self._errors[image] = digest
                else:
                    self._keys[image] = f"centre-{digest[:32]}"
        return [self._keys.get(image) for image in images]

    def of_readable(self, images: Sequence[Path]) -> tuple[list[int], Features]:
        """The positions of the identified images that can be read, and their features."""
        known = [(row, self._keys[image]) for row, image in enumerate(images) if image in self._keys]
        missing = [images[known[index][0]] for index in self._cache.missing([key for _, key in known])]
        self._cache.add(self._decoded(missing), len(missing))
        rows = [row for row, key in known if key in self._cache]
        return rows, self._cache.features([self._keys[images[row]] for row in rows])

    def of_all(self, images: Sequence[Path]) -> Features:
        advice = (
            "Mend them, or remove their lines. Check --images, and that a table's paths start at the table."
        )
        self.identify(images)
        self.refuse_unreadable(images, advice)
        _, features = self.of_readable(images)
        self.refuse_unreadable(images, advice)
        return features

    def _decoded(self, images: list[Path]) -> Iterator[tuple[str, Pixels]]:
        squares = read_in_parallel(lambda image: load_centre_square(image, self._backbone.size), images)
        for image, square in zip(images, squares, strict=True):
            if isinstance(square, UnreadableImageError):
                self._errors[image] = square
            else:
                yield self._keys[image], square

    def unreadable(self, images: Sequence[Path]) -> str | None:
        """A listing of those found so far."""
        errors = [self._errors[image] for image in dict.fromkeys(images) if image in self._errors]
        more = [f"and {len(errors) - ERRORS_SHOWN} more"] if len(errors) > ERRORS_SHOWN else []
        listing = indented([*errors[:ERRORS_SHOWN], *more])
        return f"{counted(len(errors), 'image')} cannot be read:\n{listing}" if errors else None

    def refuse_unreadable(self, images: Sequence[Path], advice: str) -> None:
        if listing := self.unreadable(images):
            raise CarveError(f"{listing}\n{advice}")

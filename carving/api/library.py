"""Writing tags into a photo library as keywords, and taking them back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from carving.api.opening import Model
from carving.data.images import UnreadableImageError
from carving.data.keywords import SidecarName, add_keywords
from carving.models.tagger import Predictions


@contextmanager
def keyword_writer(
    model: Model, xmp: bool, name: SidecarName | None, dry_run: bool, keywords: str | Sequence[str] | None
) -> Iterator[Callable[[Predictions[Path]], Predictions[Path]]]:
    def write(found: Predictions[Path]) -> Predictions[Path]:
        for image, said in found.tags().items() if xmp else ():
            try:
                add_keywords(image, list(said), name or "long")
            except UnreadableImageError as error:
                found.unreadable.append(error)
        return found

    yield write

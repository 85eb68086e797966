"""Writing tags into a photo library as keywords, and taking them back."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from carving.api.arguments import AnyPath, as_paths
from carving.api.opening import Model
from carving.data.images import UnreadableImageError, has_image_suffix
from carving.data.keywords import (
    KeywordPath,
    SidecarName,
    add_keywords,
    remove_keywords,
    remove_some_keywords,
)
from carving.data.sidecars import is_sidecar, sidecars_of
from carving.data.suffixes import READABLE_SUFFIXES
from carving.data.walk import Walk, is_visible
from carving.errors import CarveError
from carving.models.tagger import Predictions
from carving.progress import Progress
from carving.training.keyword_choice import KeywordChoice


def keyword_writer(
    model: Model, xmp: bool, name: SidecarName | None, dry_run: bool, keywords: str | Sequence[str] | None
) -> Callable[[Predictions[Path]], Predictions[Path]]:
    """What writes a part's tags, and returns the part with what was added."""
    if not xmp:
        if dry_run or keywords is not None:
            raise CarveError(f"{'--dry-run' if dry_run else '--keywords'} is for --xmp. Add --xmp.")
        return lambda found: found
    choice = KeywordChoice(Path(model) if isinstance(model, AnyPath) else None, keywords, name, dry_run)

    def write(found: Predictions[Path]) -> Predictions[Path]:
        added, errors = {}, []
        for photo, paths in choice.for_photos(found).items():
            try:
                if new := add_keywords(photo, paths, choice.sidecar_name, dry_run, choice.renamed):
                    added[photo] = _shown(new)
            except UnreadableImageError as error:
                errors.append(error)
        return replace(found, added=added, unreadable=[*found.unreadable, *errors])

    return write


@dataclass(frozen=True)
class Untagged:
    """Keywords by photo, or by sidecar if its photo has gone."""

    removed: dict[Path, list[str]] = field(default_factory=dict)
    left: dict[Path, list[str]] = field(default_factory=dict)  # in the photo itself, or under another parent
    unreadable: list[UnreadableImageError] = field(default_factory=list)


def untag(
    photos: AnyPath | Iterable[AnyPath], *, keywords: str | Sequence[str] | None = None, dry_run: bool = False
) -> Untagged:
    """Takes back the keywords that `predict` added to those files, or to any in those folders: all of
    them, or the named ones. A string has them between commas."""
    names = [keywords, *keywords.split(",")] if isinstance(keywords, str) else keywords
    done = Untagged()
    files = _with_sidecars(as_paths(photos), done.unreadable)
    with Progress("Untagging", len(files)) as bar:
        for file in bar.over(files):
            try:
                taken = (
                    remove_keywords(file, dry_run)
                    if names is None
                    else remove_some_keywords(file, names, dry_run)
                )
            except UnreadableImageError as error:
                done.unreadable.append(error)
                continue
            for by_photo, paths in ((done.removed, taken.removed), (done.left, taken.left)):
                if paths:
                    by_photo[file] = _shown(paths)
    return done


def _with_sidecars(named: Sequence[Path], errors: list[UnreadableImageError]) -> list[Path]:
    """A photo for each sidecar. One that has no photo stands for itself."""

    def note(error: OSError) -> None:
        errors.append(UnreadableImageError(Path(error.filename), str(error.strerror)))

    def is_wanted(name: str) -> bool:
        return is_visible(name) and (has_image_suffix(name) or is_sidecar(name))

    files: list[Path] = []
    for path in named:
        if not os.path.lexists(path):
            raise CarveError(f"{path} does not exist. Name photos, or a folder that has some.")
        files += Walk().files(path, is_wanted, note) if path.is_dir() else [path]
    found, had = [], set[Path]()
    # Of a raw file and its JPEG, it is the JPEG that was tagged.
    for file in sorted(
        files, key=lambda one: (is_sidecar(one.name), one.suffix.lower() not in READABLE_SUFFIXES)
    ):
        if sidecars := ({file} if is_sidecar(file.name) else {*sidecars_of(file).values()}) - had:
            found.append(file)
            had |= sidecars
    return sorted(found)


def _shown(paths: Iterable[KeywordPath]) -> list[str]:
    return ["|".join(path) for path in paths]

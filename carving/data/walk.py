"""Finding the images in a folder, and counting every file that is passed over."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from carving.data.images import has_image_suffix
from carving.data.suffixes import RAW_SUFFIXES, READABLE_SUFFIXES, bundle_around, is_bundle
from carving.errors import CarveError, some_of

log = logging.getLogger(__name__)

# What operating systems, file servers and notebooks leave in folders.
LITTER = re.compile(
    r"\..*|__MACOSX|__pycache__|@(eaDir|Recycle|Recently-Snapshot|Transcode|tmp|Syno\w+|__thumb)|#(recycle|"
    r"snapshot)|"
    r"~snapshot|\$RECYCLE\.BIN|RECYCLER|System Volume Information|lost\+found|_vti_\w+|Network Trash Folder|"
    r"Temporary Items|TheVolumeSettingsFolder|Thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
BUNDLE = "photo app's own store"
ORIGINALS = ("originals", "masters")  # the rest of an app's bundle is thumbnails and previews


def is_visible(name: str) -> bool:
    return not LITTER.fullmatch(name) and not is_bundle(name)


def _raise(error: OSError) -> None:
    raise error


class Walk:
    def __init__(self) -> None:
        self.passed_over: Counter[str] = Counter()  # by kind

    def images(self, folder: Path, on_error: Callable[[OSError], None] = _raise) -> list[Path]:
        return self.without_raw_twins(self.files(folder, self.is_image, on_error))

    def files(
        self, folder: Path, is_wanted: Callable[[str], bool], on_error: Callable[[OSError], None] = _raise
    ) -> list[Path]:
        """In the folder and below it, in order. Links are followed, each folder once."""
        found: list[Path] = []
        seen, named = set(), bundle_around(Path(os.path.realpath(folder)))
        for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
            real = Path(os.path.realpath(parent))
            bundle = bundle_around(real)
            is_foreign = bundle not in (None, named)  # a link leads there
            self.passed_over[BUNDLE] += is_foreign
            if real in seen or is_foreign:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(filter(self.keeps, folders))
            if bundle and not {part.lower() for part in real.relative_to(bundle).parts} & {*ORIGINALS}:
                self.passed_over["thumbnails of a photo app"] += sum(map(has_image_suffix, files))
            else:
                found += [Path(parent, name) for name in sorted(files) if is_wanted(name)]
        return found

    def without_raw_twins(self, files: list[Path]) -> list[Path]:
        """A raw file beside a photo of the same name is that picture."""
        if not (raws := {file for file in files if file.suffix.lower() in RAW_SUFFIXES}):
            return files
        photos = {
            (one.parent, one.stem.casefold()) for one in files if one.suffix.lower() in READABLE_SUFFIXES
        }
        twins = {
            raw for raw in raws for name in (raw.stem, raw.name) if (raw.parent, name.casefold()) in photos
        }
        self.passed_over["raw beside a photo of the same name"] += len(twins)
        return [file for file in files if file not in twins]

    def keeps(self, name: str) -> bool:
        self.passed_over[BUNDLE if is_bundle(name) else "hidden or system"] += not is_visible(name)
        return is_visible(name)

    def is_image(self, name: str) -> bool:
        if self.keeps(name) and not has_image_suffix(name):
            self.passed_over[Path(name).suffix.lower() or "with no suffix"] += 1
        return is_visible(name) and has_image_suffix(name)

    def notes(self) -> list[str]:
        kinds = some_of(f"{count:,} {kind}" for kind, count in self.passed_over.most_common() if count)
        return [f"files passed over: {kinds}"] if kinds else []


def image_files(named: list[Path]) -> list[Path]:
    """The named files, and the images in the named folders, each once. A folder that cannot be listed
    stands for itself, and is reported like any file that cannot be read."""
    if not named:
        raise CarveError("Name the images to score, after the run folder.")
    paths: list[Path] = []
    closed: list[OSError] = []
    for path in named:
        walk = Walk()
        found = walk.images(path, closed.append) if os.path.isdir(path) else [path]  # noqa: PTH112
        found += [Path(error.filename) for error in closed]
        closed.clear()
        for note in walk.notes():
            log.info("%s: %s", path, note)
        if not found:
            raise CarveError(f"{path} holds no images. Name image files, or a folder that has some.")
        paths += found
    walk = Walk()
    paths = walk.without_raw_twins(list(dict.fromkeys(paths)))  # the shell's * names both
    for note in walk.notes():
        log.info("%s", note)
    return paths

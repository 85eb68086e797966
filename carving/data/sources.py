"""One split as the user names it: a folder with a sub-folder per attribute, or a table."""

import logging
from collections.abc import Sequence
from pathlib import Path

from carving.data.entries import class_name
from carving.data.examples import Example, name_key, tidy
from carving.data.images import find_images, has_image_suffix, is_visible
from carving.data.tables import read_table
from carving.errors import CarveError, counted

log = logging.getLogger(__name__)

SPLIT_FOLDERS = {"train", "val", "valid", "validation", "dev", "test"}


def read_source(path: Path, root: Path | None = None, names: Sequence[str] | None = None) -> list[Example]:
    if not path.exists():
        raise CarveError(f"{path} does not exist. Name a label table, or a folder of attribute folders.")
    return _read_folder(path, names) if path.is_dir() else read_table(path, root, names)


def _read_folder(folder: Path, names: Sequence[str] | None) -> list[Example]:
    examples: list[Example] = []
    loose = 0
    for entry in sorted(folder.iterdir()):
        if not is_visible(entry.name):
            continue
        if not entry.is_dir():
            loose += has_image_suffix(entry.name)
            continue
        images = find_images(entry)
        if not images:
            log.warning("%s holds no images, so it is left out.", entry)
        else:
            labels = (class_name(tidy(entry.name), names, str(entry)),)
            examples += [Example(image, labels) for image in images]
    if not examples:
        raise CarveError(
            f"{folder} has no sub-folder with images. Put each image in a sub-folder named after its "
            "attribute, or name a label table instead."
        )
    found = {name_key(example.labels[0]) for example in examples}
    if "train" in found and found <= SPLIT_FOLDERS:
        raise CarveError(
            f"The sub-folders of {folder} are splits ({', '.join(sorted(found))}), not attributes. "
            "Name its train folder, and give the others to --val and --test."
        )
    if loose:
        log.warning("Left out, for lying in no attribute folder: %s in %s.", counted(loose, "image"), folder)
    return examples

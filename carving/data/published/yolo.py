"""YOLO: each file in images/ has one in labels/, with `class x y width height` for each object."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from carving.data.labelled import LabelledImages
from carving.data.published.layout import Published, by_split, from_objects, split_of, sub_folders
from carving.data.tables.names import read_names
from carving.data.tables.reading import Reading
from carving.data.tables.text import content_lines, read_listing
from carving.data.walk import Walk, is_visible
from carving.errors import CarveError, counted
from carving.files import read_text
from carving.labels import YES

log = logging.getLogger(__name__)

NAME_FILES = ("classes.txt", "labels/classes.txt", "obj.names", "classes.names")


def find(folder: Path, reading: Reading) -> Published | None:
    roots = [one for one in (folder, *sub_folders(folder)) if _is_root(one)]
    if not roots or (roots[0] != folder and not all(split_of(one.name) for one in roots)):
        return None
    settings = _settings(folder)
    if roots[0] != folder:
        parts = by_split((one.name, one / "images") for one in roots)
    elif not (parts := _listed(folder, settings)):
        inner = [(one.name, one) for one in sub_folders(folder / "images") if split_of(one.name)]
        parts = by_split(inner or [("train", folder / "images")])
    names, found = _names(folder, settings, reading), {}
    for split, part in parts.items():
        images = (
            Walk().images(part)
            if part.is_dir()
            else [part.parent / line for _, line in content_lines(read_listing(part))]
        )
        if any(_label_file(image).is_file() for image in images):
            found[split] = partial(_read, images, names, reading)
        else:
            log.info("%s is passed over: its images have no label files.", part)
    return dict(found)


def _is_root(folder: Path) -> bool:
    return (folder / "images").is_dir() and any((folder / "labels").rglob("*.txt"))


def _settings(folder: Path) -> dict[str, Any]:
    found = {}
    for path in sorted(one for one in folder.glob("*.y*ml") if is_visible(one.name)):
        try:  # every value as text, so that a class `no` stays that
            content = yaml.load(read_text(path), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise CarveError(f"{path} is not YAML: {' '.join(str(error).split())}. Mend it.") from None
        if isinstance(content, dict) and "names" in content:
            found[path] = content
    if len({repr(one["names"]) for one in found.values()}) > 1:
        raise CarveError(
            f"{' and '.join(map(str, found))} name the classes differently. Move all but one away."
        )
    return next(iter(found.values()), {})


def _listed(folder: Path, settings: dict[str, Any]) -> dict[str, Path]:
    """The splits of the YAML file, if they are in this folder. A sample set names one folder as two."""
    found: dict[str, Path] = {}
    for split in ("train", "val", "test"):
        named = settings.get(split)
        if (
            named
            and isinstance(named, str)
            and (path := folder / named).exists()
            and path not in found.values()
        ):
            found[split] = path
    return found if "train" in found else {}


def _names(folder: Path, settings: dict[str, Any], reading: Reading) -> dict[str, str]:
    """By class number."""
    names = None if reading.labels else settings.get("names")
    if not isinstance(names, list | dict):
        files = (
            [Path(reading.labels)]
            if reading.labels
            else [folder / name for name in NAME_FILES if (folder / name).is_file()]
        )
        if not files:
            raise CarveError(
                f"{folder} has YOLO's labels, and no data.yaml or classes.txt to name them. Pass --labels "
                "FILE."
            )
        names = read_names(files[0])
    return {
        str(number): str(name)
        for number, name in (names.items() if isinstance(names, dict) else enumerate(names))
    }


def _label_file(image: Path) -> Path:
    before, _, after = str(image.absolute()).rpartition("/images/")
    return Path(before, "labels", after).with_suffix(".txt")


def _read(
    images: list[Path], names: dict[str, str], reading: Reading, _complete: bool
) -> tuple[LabelledImages, list[str]]:
    columns, marks, without_file = {number: column for column, number in enumerate(names)}, [], 0
    for path in map(_label_file, images):
        marked, exists = {}, path.is_file()
        without_file += not exists
        for line, text in content_lines(read_text(path)) if exists else ():
            if (number := text.split()[0].removesuffix(".0")) not in columns:
                raise CarveError(
                    f"{path}, line {line}: {number[:40]!r} is not one of the {len(names)} named classes. "
                    "Mend it, or add its name."
                )
            marked[columns[number]] = YES
        marks.append(marked)
    notes = [
        "YOLO's labels",
        *[f"{counted(without_file, 'image')} with no label file, so with no object"] * bool(without_file),
    ]
    return from_objects(images, list(names.values()), marks, reading), notes

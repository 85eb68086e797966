"""What a data folder tells the commands that write into a photo library."""

from collections.abc import Sequence
from pathlib import Path

from carving.data.folder import DataFolder
from carving.data.keywords import KeywordPath


def keyword_paths(data: DataFolder) -> dict[str, KeywordPath]:
    """For each attribute, by its present name, where it is written."""
    return {name: (name,) for name in data.attributes}


def known_noes(data: DataFolder, photos: Sequence[Path]) -> list[set[str]]:
    """The attributes that labels or answers call a no for each photo."""
    found: dict[Path, set[str]] = {}
    for split in data.record.splits:
        labels = data.groups.settled(data.split(split).labels)
        for row, file in enumerate(data.sources(split)):
            found.setdefault(file, set()).update(labels.names_in(row, -1))
    return [found.get(photo.absolute(), set()) for photo in photos]

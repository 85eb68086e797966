"""What a data folder tells the commands that write into a photo library."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from carving.data.answers import Standing
from carving.data.audit import AuditFiles
from carving.data.catalogue import place_of
from carving.data.folder import DataFolder
from carving.data.images import Unreadable
from carving.data.keywords import KeywordPath
from carving.data.known_files import KnownFiles, Loader
from carving.errors import CarveError
from carving.labels import NO


def keyword_paths(data: DataFolder) -> dict[str, KeywordPath]:
    """For each attribute, by its present name, where it is written. A renamed one stays under its parent."""
    paths = data.record.library.paths if data.record.library else {}
    present = zip(data.present_names(list(paths)), paths.values(), strict=True)
    found = {name: (*path[:-1], name) for name, path in present} | paths
    return {name: found.get(name, (name,)) for name in data.attributes}


def known_noes(data: DataFolder, photos: Sequence[Path]) -> list[set[str]]:
    """The attributes that labels, answers or deleted keywords call a no for each photo. It is known by its
    picture or, if it was edited since, by its path. A file that has just been scored is not read again."""
    by_picture, by_place = _noes(data)
    if not any(by_picture.values()):
        return [set() for _ in photos]
    loader = Loader(data.record.size, data.record.size)
    pictures = KnownFiles(loader).each(loader.digest, photos, Unreadable(), "Reading images")
    return [
        set(by_picture[picture] if picture in by_picture else by_place.get(place_of(photo), ()))
        for photo, picture in zip(photos, pictures, strict=True)
    ]


@lru_cache(maxsize=1)  # it is asked about one batch of photos after another
def _noes(data: DataFolder) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """By picture, for all of them; and by the place of its file."""
    by_picture: dict[str, set[str]] = defaultdict(set)
    by_place: dict[str, set[str]] = defaultdict(set)
    for (picture, name), value in Standing(AuditFiles(data).answers()).values.items():
        by_picture[picture].update([name] * (value == NO))
    for split in data.record.splits:
        _, groups = data.images(split).pictures.groups()
        labels = data.groups.settled(data.with_deletions(split).united(groups))[groups]
        digests, has_noes = data.images(split).digests(), np.asarray(labels.no.any(axis=1))
        for row, picture in enumerate(digests):
            by_picture[picture].update(labels.names_in(row, NO) if has_noes[row] else ())
        with suppress(CarveError):  # its list of files is damaged
            for row in np.flatnonzero([bool(by_picture[picture]) for picture in digests]).tolist():
                by_place[place_of(data.sources(split)[row])] |= by_picture[digests[row]]
    return dict(by_picture), dict(by_place)

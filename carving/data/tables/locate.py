"""Finds the file that a table means, when the table was written on another system."""

import os
import unicodedata
from pathlib import Path

from carving.data.images import has_image_suffix


class FileFinder:
    """Windows and macOS ignore letter case, macOS stores accents apart, and tables often omit the suffix."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, written: str) -> Path:
        """The file of exactly that name, or the only one that fits it. Otherwise the path as written."""
        written = written.replace("\\", "/")
        path = self._folder / written
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a name that is too long
            return path
        # Caffe puts its root folder before a path, even one that starts with a slash.
        return self._loosely(Path(written.lstrip("/")).parts) or path

    def _loosely(self, parts: tuple[str, ...]) -> Path | None:
        path = self._folder
        for part in parts:
            names = self._listing(path).get(_key(part), [])
            if part != ".." and part not in names and len(names) != 1:
                return None
            path /= part if part == ".." or part in names else names[0]
        return path

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            _, folders, files = next(os.walk(folder), ("", [], []))
            for name in folders + files:
                listing.setdefault(_key(name), []).append(name)
            for name in filter(has_image_suffix, files):
                listing.setdefault(_key(Path(name).stem), []).append(name)
        return self._listings[folder]


def _key(name: str) -> str:
    text = name.encode(errors="surrogateescape").decode(errors="surrogateescape")  # UTF-8, in any locale
    return unicodedata.normalize("NFC", text).casefold()

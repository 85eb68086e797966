"""The part of `carve predict` that is about a photo library's keywords."""

import argparse
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TextIO

from carving import api
from carving.errors import counted, some_of

OPTIONS = ("xmp", "xmp_name", "dry_run", "keywords")  # that `api.predict` takes under the same names


def add_xmp_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a photo library")
    group.add_argument(
        "--xmp",
        action="store_true",
        help="add the tags to each photo's XMP sidecar, as keywords; `carve untag` takes them back",
    )
    group.add_argument("--dry-run", action="store_true", help="only show what --xmp would add")
    group.add_argument(
        "--keywords",
        metavar="A,B|FILE",
        help="the only ones that --xmp writes; the run remembers them, until `--keywords all`",
    )
    group.add_argument(
        "--xmp-name",
        choices=("long", "short"),
        help="photo.jpg.xmp, or Lightroom's photo.xmp; the run remembers it",
    )


def print_keywords(by_photo: Mapping[Path, list[str]], out: TextIO | None = None) -> None:
    for photo, keywords in by_photo.items():
        print(f"{photo}: {', '.join(keywords)}", file=out)


def summary(by_photo: Iterable[list[str]], word: str) -> str:
    """As in `3 keywords to 2 photos: sea (2), sand (1)`."""
    lists = list(by_photo)
    counts = Counter(keyword for keywords in lists for keyword in keywords)
    each = some_of((f"{keyword} ({count})" for keyword, count in counts.most_common()), 30)
    return f"{counted(counts.total(), 'keyword')} {word} {counted(len(lists), 'photo')}: {each}"


class KeywordReport:
    """What --xmp prints, in the place of each photo's tags."""

    def __init__(self, arguments: argparse.Namespace, out: TextIO) -> None:
        self._out, self._dry_run, self._is_listed = out, arguments.dry_run, not arguments.json
        self._added: list[list[str]] = []

    def show(self, found: api.Predictions[Path]) -> None:
        self._added += found.added.values()
        if self._is_listed:
            print_keywords(found.added, self._out)

    def finish(self) -> None:
        if not self._added:
            said = "There is no keyword to add."
        elif self._dry_run:
            said = f"Would add {summary(self._added, 'to')}.\nNothing was written."
        else:
            said = (
                f"Added {summary(self._added, 'to')}.\nThey are in XMP sidecars beside the photos: have your "
                "photo app read them. `carve untag` takes them back."
            )
        print(said, file=self._out)

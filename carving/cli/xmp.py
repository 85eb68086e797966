"""The part of `carve predict` that is about a photo library's keywords."""

import argparse
from pathlib import Path
from typing import TextIO

from carving import api

OPTIONS = ("xmp", "xmp_name")  # that `api.predict` takes under the same names


def add_xmp_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--xmp", action="store_true", help="add the tags to each photo's XMP sidecar, as keywords"
    )
    parser.add_argument(
        "--xmp-name", choices=("long", "short"), help="photo.jpg.xmp, or Lightroom's photo.xmp"
    )


class KeywordReport:
    """What --xmp prints, in the place of each photo's tags."""

    def __init__(self, arguments: argparse.Namespace, out: TextIO) -> None:
        self._out = out

    def show(self, found: api.Predictions[Path]) -> None:
        pass

    def finish(self) -> None:
        print(
            "The tags are in XMP sidecars beside the photos. Have your photo app read them.", file=self._out
        )

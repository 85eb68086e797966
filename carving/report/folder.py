"""A report folder. report.json lists the files that the report made, and no other is ever touched."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from carving.errors import CarveError
from carving.files import write_bytes
from carving.folders import REPORT

INDEX = "index.html"
FIGURES = "figures"


@dataclass(frozen=True)
class ReportRecord:
    format_version: int
    files: list[Annotated[str, msgspec.Meta(pattern=rf"^({INDEX}|{FIGURES}/[\w-]+\.(pdf|png))$")]]


def replace_report(out: Path, files: Mapping[str, bytes]) -> None:
    """Writes `files` in their order, and removes those of an earlier report that are not among them."""
    if REPORT.holds(out):  # before the lock leaves its file there
        REPORT.check_free(out)
        REPORT.read(out, ReportRecord)
    with REPORT.claim(out):
        earlier = set(REPORT.read(out, ReportRecord).files if REPORT.holds(out) else [])
        for name in files:
            if name not in earlier and (out / name).exists():
                raise CarveError(f"{out / name} was not made by a report. Move it, or choose another --out.")
        _list(out, earlier | set(files))  # first, so that a crash leaves no file unlisted
        for name, content in files.items():
            write_bytes(out / name, content)
        for name in earlier - set(files):
            (out / name).unlink(missing_ok=True)
        _list(out, set(files))


def _list(out: Path, names: set[str]) -> None:
    REPORT.write(out, ReportRecord(REPORT.version, sorted(names)))

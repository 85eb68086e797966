"""A report folder. report.json lists the files that the report made, and no other is ever touched."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from carving.errors import CarveError
from carving.files import LOCK_NAME, locked, partial_name, read_manifest, to_json, write_bytes, write_text

FORMAT_VERSION = 1
MANIFEST = "report.json"
INDEX = "index.html"
FIGURES = "figures"


@dataclass(frozen=True)
class ReportRecord:
    format_version: int
    files: list[Annotated[str, msgspec.Meta(pattern=rf"^({INDEX}|{FIGURES}/[\w-]+\.(pdf|png))$")]]


def check_report_folder(out: Path) -> list[str]:
    """The files of an earlier report in `out`. Refuses a folder that is something else."""
    if not out.exists():
        return []
    if (out / MANIFEST).is_file():
        with suppress(CarveError):
            return read_manifest(out / MANIFEST, ReportRecord, FORMAT_VERSION).files
    elif out.is_dir() and set(out.iterdir()) <= {out / LOCK_NAME, partial_name(out / MANIFEST)}:
        return []
    raise CarveError(f"{out} exists and is not a report folder. Choose another --out.")


def replace_report(out: Path, files: Mapping[str, bytes]) -> None:
    """Writes `files` in their order, and removes those of an earlier report that are not among them."""
    check_report_folder(out)  # before the lock's file is put there
    with locked(out):
        earlier = set(check_report_folder(out))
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
    write_text(out / MANIFEST, to_json(ReportRecord(FORMAT_VERSION, sorted(names))))

"""Reading and writing files so that a crash never leaves half of one."""

import codecs
import csv
import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeVar, cast

import ftfy
import h5py
import msgspec
import numpy as np
from zlib_ng import zlib_ng

from carving.errors import CarveError

T = TypeVar("T")

STANDARD = "-"  # in the place of a file: standard input, or standard output
MAX_TEXT_BYTES = 256 * 2**20
LONG_NAME = 128  # bytes; file systems end at 255, and encrypted ones at 143
FORMULA_STARTS = ("=", "+", "-", "@")

codecs.register_error("windows-1252", lambda error: _as_windows_1252(cast(UnicodeDecodeError, error)))


def _as_windows_1252(error: UnicodeDecodeError) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


def mostly_utf8(content: bytes) -> str:
    """Text that several programs wrote to: each byte that is no UTF-8 is a Western character."""
    return content.decode(errors="windows-1252")


def read_bytes(path: Path) -> bytes:
    """Of a text file."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise CarveError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MB for a text file.")
    return path.read_bytes()


def read_text(path: Path) -> str:
    """A text file that a person may have saved: UTF-8, or the UTF-16 and Western encodings of Windows."""
    try:
        text = ftfy.guess_bytes(read_bytes(path))[0].removeprefix("\ufeff")
    except UnicodeDecodeError:  # it only starts like UTF-16
        text = "\0"
    if "\0" in text:
        raise CarveError(
            f"{path} is not a text file. Save it as text in UTF-8 (in a spreadsheet: CSV UTF-8)."
        )
    return text


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_checksum(path: Path) -> int:
    """Finds damage, and is several times quicker than a digest."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**18):  # small enough to stay in the CPU's cache
            checksum = zlib_ng.crc32(block, checksum)
    return checksum


def move_into_place(finished: Path, path: Path) -> None:
    """Renames a file once its bytes are on the disk."""
    with finished.open("rb") as file:
        os.fsync(file.fileno())
    finished.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    try:
        yield partial
        move_into_place(partial, path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write does not say which file it was
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def as_file(content: bytes | bytearray | memoryview) -> Iterator[Path]:
    """A temporary one, so that bytes are read just as a file is."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield Path(file.name)


def partial_name(path: Path) -> Path:
    name = os.fsencode(path.name)
    return path.with_name(f".{short_digest(name) if len(name) > LONG_NAME else path.name}.partial")


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.+-]", "_", text)


def write_pieces(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(pieces)


def write_bytes(path: Path, content: bytes) -> None:
    write_pieces(path, [content])


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        write_rows(file, rows)


def write_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str | Path) and str(cell).lstrip("'").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def original_cell(cell: str) -> str:
    """Undoes what `write_csv` does to a name that looks like a formula."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def to_json(value: object) -> str:
    """Dataclasses become objects, and NaN becomes null."""
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"


def write_arrays(path: Path, **arrays: np.ndarray) -> None:
    """As HDF5, uncompressed, which every build of Caffe reads."""
    # Through a Python file, since HDF5's own driver reports a full disk late, and at length.
    with replacing(path) as partial, partial.open("w+b") as stream, h5py.File(stream, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, track_times=False)


def read_arrays(path: Path, *needed: str) -> dict[str, np.ndarray]:
    """Every data set of an HDF5 file, which must have the `needed` ones."""
    with suppress(OSError, KeyError, TypeError), h5py.File(path, "r", locking=False) as file:
        if all(name in file for name in needed):
            return {name: file[name][()] for name in file}
    raise CarveError(f"{path} is missing or damaged. Restore it from a copy.")


def short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def cache_folder() -> Path:
    if chosen := os.environ.get("CARVING_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deep-carving"

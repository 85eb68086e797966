"""Taking hold of the folder that `prep` fills. It is a data folder only once its manifest is written."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from carving.data.folder import MANIFEST, MEAN
from carving.errors import CarveError
from carving.files import LOCK_NAME, locked, partial_name

MARKER = ".preparing"  # written first: it shows that a half-filled folder is prep's own
REMOVED = "removed.csv"
UNREADABLE = "unreadable.csv"
SPLITS = ("train", "val", "test")


def check_claimable(out: Path) -> None:
    names = (
        {path.name for path in out.iterdir()} if out.is_dir() else set()
    )  # one look, as it may be changing
    if out.is_file() or (names - {LOCK_NAME} and names.isdisjoint({MANIFEST, MARKER})):
        raise CarveError(f"{out} exists and is not a data folder. Choose another --out.")


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Locks `out`, and clears what a killed prep left there. A failure leaves nothing behind."""
    is_new = not out.exists()
    with locked(out):
        try:
            check_claimable(out)
            (out / MARKER).touch()
            _clear_unless_finished(out)
            try:
                yield
            finally:
                _clear_unless_finished(out)
                (out / MARKER).unlink()
        finally:
            (out / LOCK_NAME).unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):  # it is not empty
                    out.rmdir()


def _clear_unless_finished(out: Path) -> None:
    if (out / MANIFEST).exists():
        return
    for name in SPLITS:
        shutil.rmtree(out / name, ignore_errors=True)
    for name in (MEAN, REMOVED, UNREADABLE, MANIFEST):
        (out / name).unlink(missing_ok=True)
        partial_name(out / name).unlink(missing_ok=True)

"""Changing a photo's sidecars on the disk, while other commands and a photo app may be doing the same."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import filelock

from carving.data.images import UnreadableImageError
from carving.data.sidecars import read_sidecar, sidecars_of
from carving.data.suffixes import bundle_around
from carving.data.xmp import DamagedXmpError
from carving.files import cache_folder, partial_name, replacing

T = TypeVar("T")

ATTEMPTS = 3


class _ChangedMeanwhileError(Exception):
    pass


@dataclass(frozen=True)
class Change:
    path: Path
    before: bytes  # empty if there was no file
    after: bytes | None  # None removes it

    @property
    def _real(self) -> Path:
        return Path(os.path.realpath(self.path))  # `resolve` raises on a loop of links

    def check(self) -> None:
        """Finds what it can without writing, so that a dry run says the same as a real one."""
        real = self._real
        if bundle := bundle_around(real.parent):
            raise OSError(errno.EPERM, f"{bundle.name} is a photo app's own store; export the photos first")
        with suppress(FileNotFoundError):
            self.path.lstat()  # raises for a name that is too long
            if not os.path.isfile(real):  # noqa: PTH113
                raise OSError(errno.EEXIST, f"{self.path.name} is a folder or a broken link")
        for path in filter(Path.exists, (real, real.parent)):
            # A rename would replace a read-only file, and the superuser may write anywhere.
            if not os.access(path, os.W_OK) or not path.stat().st_mode & 0o222:
                raise OSError(errno.EACCES, f"{path} is read-only")

    def apply(self) -> None:
        real = self._real
        if self.after is None:
            self._check_unchanged()
            real.unlink()
            self.path.unlink(missing_ok=True)  # if it was a link
            return
        partial_name(real).unlink(missing_ok=True)  # that a killed command has left
        with replacing(real) as partial:
            partial.write_bytes(self.after)
            if real.exists():
                was = real.stat()
                for owner in (-1, was.st_uid):  # the group at least
                    with suppress(OSError):
                        os.chown(partial, owner, was.st_gid)
                with suppress(OSError):  # not every file system has modes and attributes
                    partial.chmod(stat.S_IMODE(was.st_mode))
                    shutil.copystat(real, partial)
                os.utime(partial)  # apps notice a change by its time
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        if (read_sidecar(self.path) if self.path.exists() else b"") != self.before:
            raise _ChangedMeanwhileError


@contextmanager
def _locked(photo: Path) -> Iterator[None]:
    """The lock is on the folders themselves, which leaves no file among the photos."""
    folders = [photo.parent, *(Path(os.path.realpath(one)).parent for one in sidecars_of(photo).values())]
    with ExitStack() as stack:
        try:
            import fcntl

            for folder in sorted(set(map(os.path.realpath, folders))):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        except (ImportError, OSError):  # Windows has no such lock, and NFS none on a folder
            cache_folder().mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(cache_folder() / "sidecars.lock"))
        yield


def carry_out(photo: Path, plan: Callable[[], tuple[list[Change], T]], dry_run: bool) -> T:
    """Plans again if an app, which knows nothing of our lock, has written in between."""
    try:
        for _ in range(ATTEMPTS):
            with ExitStack() as stack, suppress(_ChangedMeanwhileError):
                if not dry_run:
                    stack.enter_context(_locked(photo))
                changes, result = plan()
                changes = [change for change in changes if change.after != change.before]
                for change in changes:
                    change.check()
                for change in () if dry_run else changes:
                    change.apply()
                return result
        cause = "another program keeps changing it"
    except DamagedXmpError as error:
        cause = f"its XMP has an unusual form ({error}); save it again in your photo app"
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # every other photo would fail too
            raise
        cause = str(error.strerror)
    raise UnreadableImageError(photo, f"its sidecar cannot be written: {cause}")

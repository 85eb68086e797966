"""Fetching a published data set: a download that goes on where it stopped, and a safe unpack."""

import http.client
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from http import HTTPStatus
from pathlib import Path

from carving.errors import CarveError
from carving.files import move_into_place, partial_name
from carving.progress import Progress

TIMEOUT_SECONDS = 60


def download(url: str, path: Path) -> None:
    """Goes on after a broken connection for as long as each try gains ground."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    partial.touch()
    while True:
        had = partial.stat().st_size
        try:
            _fetch_rest(url, partial, had, path.name)
            break
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
            if partial.stat().st_size <= had:
                raise CarveError(
                    f"{url} cannot be downloaded: {getattr(error, 'reason', error)}. "
                    f"Run the same command to go on, or save the file yourself as {path}."
                ) from None
    move_into_place(partial, path)


def _fetch_rest(url: str, partial: Path, start: int, name: str) -> None:
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to fetch; unpacking checks that the file is whole
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        start = 0  # the server sends the whole file
    total = None if response.length is None else start + response.length
    with (
        response,
        partial.open("ab" if start else "wb") as file,
        Progress(name, total, "bytes", start) as bar,
    ):
        while chunk := response.read(2**16):
            file.write(chunk)
            bar.update(len(chunk))
        if response.length:
            raise ConnectionError("the connection closed early")


def unpack(archive: Path, target: Path) -> None:
    """Makes `target` from the archive's folder of the same name. It appears only once it is complete."""
    staging = partial_name(target)
    try:
        with tarfile.open(archive, "r:gz") as tar:
            tar.extractall(staging, filter="data")
        if not (staging / target.name).is_dir():
            raise tarfile.ReadError(f"it has no folder {target.name}")
        (staging / target.name).rename(target)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise CarveError(f"{archive} cannot be unpacked: {error}. Delete it, and run this again.") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)

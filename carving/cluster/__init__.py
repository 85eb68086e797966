"""Dask workers, for `--cluster`. Only the modules inside this package import Dask."""

import re
from importlib.util import find_spec

from carving.errors import CarveError

Cluster = int | str | None  # so many local workers, or a scheduler's address

PACKAGES = {"distributed": "dask[distributed]>=2025.1", "cryptography": "cryptography>=43"}
ADDRESS = re.compile(r"(?:(?:tcp|tls)://)?(?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", re.ASCII)


def checked(cluster: int | str) -> int | str:
    """A number of workers, or an address."""
    text = str(cluster).strip()
    if re.fullmatch(r"\d{1,9}", text, re.ASCII) and int(text):
        return int(text)
    if (found := ADDRESS.fullmatch(text)) and 0 < int(found[1]) < 2**16:
        return text
    raise CarveError(
        f"--cluster is {text[:60]!r}. Give a number of local workers, such as 4, or the address of a Dask "
        "scheduler, such as tcp://10.0.0.5:8786."
    )


def is_installed() -> bool:
    return all(map(find_spec, PACKAGES))

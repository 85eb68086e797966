"""Which sidecars speak for a photo, and how they turn it.

darktable, digiKam and Immich name one `photo.jpg.xmp` (long), and Lightroom `photo.xmp` (short).
"""

import errno
import os
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import Literal

from carving.data.suffixes import RAW_SUFFIXES, READABLE_SUFFIXES
from carving.data.xmp import DamagedXmpError, Packet

SidecarName = Literal["long", "short"]

MAX_SIDECAR_BYTES = 64 * 2**20
FOR_EXTENSION = "photoshop:SidecarForExtension"


def is_sidecar(name: str) -> bool:
    return name.lower().endswith(".xmp")


def sidecar_path(photo: Path, name: SidecarName) -> Path:
    return photo.with_name(f"{photo.name if name == 'long' else photo.stem}.xmp")


def sidecars_of(photo: Path) -> dict[SidecarName, Path]:
    """Those that exist. This runs for every photo of a library, so it works on strings."""
    long = str(photo)
    stems: dict[SidecarName, str] = {"long": long, "short": long.removesuffix(photo.suffix)}
    found = {}
    for name, stem in stems.items() if photo.suffix else [*stems.items()][:1]:
        if path := next(filter(os.path.isfile, (f"{stem}.xmp", f"{stem}.XMP")), None):
            found[name] = Path(path)
    return found


def namesakes(photo: Path, suffixes: Set[str] = READABLE_SUFFIXES) -> list[Path]:
    """Such as a.png beside a.jpg, which has the same short sidecar."""
    stem = str(photo).removesuffix(photo.suffix)
    names = [stem + one for suffix in sorted(suffixes) for one in (suffix, suffix.upper())]
    names += [stem] * (Path(stem).suffix.lower() in suffixes)  # a.nef beside a.nef.jpg
    found = [Path(name) for name in names if os.access(name, os.F_OK)]
    return [one for one in found if one.suffix.lower() != photo.suffix.lower() or not one.samefile(photo)]


def has_twin(photo: Path) -> bool:
    """Whether its short sidecar may describe other pixels, such as those of a raw file."""
    return bool(namesakes(photo, READABLE_SUFFIXES | RAW_SUFFIXES))


def read_sidecar(path: Path) -> bytes:
    if path.stat().st_size > MAX_SIDECAR_BYTES:
        raise OSError(errno.EFBIG, f"over the limit of {MAX_SIDECAR_BYTES >> 20} MB for a sidecar")
    return path.read_bytes()


def sidecar_orientation(photo: Path) -> int | None:
    """As in EXIF, and in place of the photo's own. A damaged sidecar says nothing against the pixels."""
    for name, path in sidecars_of(photo).items():
        with suppress(OSError, DamagedXmpError):
            if b"Orientation" not in (content := read_sidecar(path)).replace(b"\0", b""):
                continue
            packet = Packet(content)
            value, meant = packet.text("tiff:Orientation"), packet.text(FOR_EXTENSION).lower()
            # A JPEG that was exported from a raw file has been turned already.
            if name == "short" and (f".{meant}" != photo.suffix.lower() if meant else has_twin(photo)):
                continue
            if value in [*"12345678"]:
                return int(value)
    return None

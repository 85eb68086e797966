"""What tells the annotator's images apart. Neither is worked out again for an unchanged file."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from carving.arrays import Indices
from carving.data.images import Unreadable, image_file_digest, load_image
from carving.data.known_files import KnownFiles
from carving.data.pictures import THUMBNAIL, Pictures, fingerprint
from carving.data.stores import picture_digest


def file_keys(files: Sequence[Path], unreadable: Unreadable) -> list[str | None]:
    """Of the bytes of each file that can be opened, as an annotator's record has them."""
    digests = KnownFiles("bytes").each(image_file_digest, files, unreadable, "Checking files")
    return [digest and f"centre-{digest[:32]}" for digest in digests]


def small_pictures(
    files: Sequence[Path], unreadable: Unreadable, origin: Callable[[int], str] = lambda _: ""
) -> tuple[Indices, Pictures]:
    """The positions of the files that can be read, and their pictures."""

    def described(file: Path) -> str:
        image = load_image(file, THUMBNAIL, THUMBNAIL)
        return f"{picture_digest(image)} {b64encode(fingerprint(image)).decode()}"

    found = KnownFiles("fingerprint").each(described, files, unreadable, "Reading images", origin)
    pictures = Pictures.of((one, b64decode(code)) for one, code in map(str.split, filter(None, found)))
    return np.flatnonzero([bool(one) for one in found]), pictures

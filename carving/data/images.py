"""Image files to the pixels that a net sees. `prep` and `predict` both read through `load_image`."""

import io
import logging
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from carving.arrays import Pixels
from carving.data.jpeg import with_its_end
from carving.data.sidecars import sidecar_orientation
from carving.data.suffixes import RAW_SUFFIXES, SUFFIXES
from carving.errors import CarveError, counted, indented
from carving.files import file_digest
from carving.progress import Progress

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 2**30
MAX_PNG_METADATA = 2**27  # bytes, unpacked
LARGE_PIXELS = 16_000_000  # decoding takes 10 to 20 bytes a pixel, so larger images take turns
UNREADABLE_SHOWN = 10
MAX_THREADS = 8  # each may hold one decoded photograph
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "HEIF", "PPM")
LEAST_DECODED = (
    512  # pixels on each side, and twice what is kept: a larger JPEG is decoded at 1/2, 1/4 or 1/8
)
RAW = "a camera's raw file; export it from your photo app as a JPEG of the same name"
UPRIGHT: dict[object, Image.Transpose] = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
INVERSE: dict[object, int] = {6: 8, 8: 6}  # every other orientation undoes itself

Picture = Path | Image.Image

_one_large_image = threading.Lock()

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is checked instead
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # odd metadata
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = MAX_PNG_METADATA


class UnreadableImageError(CarveError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path, self.cause = path, cause


def load_image(path: Picture, height: int, width: int) -> Pixels:
    """(3, height, width) in BGR. The whole picture is squashed to fit, as Caffe's convert_imageset does."""
    return _as_pixels(_resized(_read_rgb(path, max(height, width)), height, width))


def load_centre_square(path: Picture, side: int) -> Pixels:
    """(3, side, side) in BGR: the middle of the picture, once its shortest side is scaled to `side`."""
    rgb = _read_rgb(path, side)
    shortest = min(rgb.shape[:2])
    top, left = (rgb.shape[0] - shortest) // 2, (rgb.shape[1] - shortest) // 2
    # Cropping first costs the same for a banner of 10,000 x 1 pixels as for any other picture.
    return _as_pixels(_resized(rgb[top : top + shortest, left : left + shortest], side, side))


def load_with_thumbnail(path: Path, height: int, width: int, side: int) -> tuple[Pixels, Pixels]:
    """`load_image` at two sizes, decoding the file once."""
    rgb = _read_rgb(path, max(height, width))
    return _as_pixels(_resized(rgb, height, width)), _as_pixels(_resized(rgb, side, side))


def load_preview(path: Path, longest: int) -> Pixels:
    """The picture in its own proportions, with no side over `longest`."""
    rgb = _read_rgb(path, longest // 2)
    height, width = (max(1, round(side * min(1, longest / max(rgb.shape)))) for side in rgb.shape[:2])
    return _as_pixels(_resized(rgb, height, width))


def resize(image: Pixels, height: int, width: int) -> Pixels:
    if image.shape[1:] == (height, width):
        return image
    return np.ascontiguousarray(_resized(image.transpose(1, 2, 0), height, width).transpose(2, 0, 1))


def resize_square(image: Pixels, side: int) -> Pixels:
    return resize(image, side, side)


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnreadableImageError(path, f"over the limit of {MAX_FILE_BYTES >> 20} MB for an image file")


def check_header(path: Path) -> None:
    """Finds, without decoding, every fault but damage further into the file."""
    with opened_image(path):
        pass


def _read_rgb(picture: Picture, kept_side: int) -> np.ndarray:
    """(height, width, 3)"""
    if isinstance(picture, Image.Image):
        return _upright_rgb(picture)
    with opened_image(picture) as image, ExitStack() as stack:
        imposed = sidecar_orientation(picture)
        _draft(image, kept_side)
        if image.width * image.height > LARGE_PIXELS:
            stack.enter_context(_one_large_image)
        try:
            return _upright_rgb(image, imposed)
        except OSError:
            if not isinstance(image, JpegImageFile):
                raise
        stack.close()
        with _one_large_image:  # it is checked at its full size
            whole = with_its_end(picture.read_bytes(), image.layers, "progressive" in image.info)
            if not whole:
                raise UnreadableImageError(picture, "the image is truncated or damaged; copy it again")
            mended = Image.open(io.BytesIO(whole), formats=["JPEG"])
            _draft(mended, kept_side)
            return _upright_rgb(mended, imposed)


def _draft(image: ImageFile, kept_side: int) -> None:
    if isinstance(image, JpegImageFile):
        least = max(LEAST_DECODED, 2 * kept_side)
        image.draft(None, (least, least))


def _upright_rgb(image: Image.Image, imposed: int | None = None) -> np.ndarray:
    """`imposed` is a sidecar's orientation. Pillow's exif_transpose would fail on any odd tag."""
    # The decoders of TIFF and HEIF turn the picture themselves, and take its orientation away.
    is_tiff = isinstance(image, TiffImageFile)
    applied = _orientation(image) if is_tiff and imposed else image.info.get("original_orientation")
    image.load()
    turns = [] if imposed == applied else [INVERSE.get(applied, applied), imposed]
    for turn in map(UPRIGHT.get, turns if imposed else [_orientation(image)]):
        image = image if turn is None else image.transpose(turn)
    return np.asarray(_as_rgb(image))


def _orientation(image: Image.Image) -> object:
    """None if it is missing or damaged, which says nothing against the pixels."""
    with suppress(Exception):
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _open_at_once(path: str, flags: int) -> int:
    """A plain open would wait for ever on a pipe that nobody writes to."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


def _is_raw_inside(image: ImageFile, start: bytes) -> bool:
    """Many raw formats are TIFFs whose first picture is a preview, and some are named so."""
    if not isinstance(image, TiffImageFile):
        return False
    tags, known = image.tag_v2, ExifTags.Base
    is_preview = tags.get(known.NewSubfileType) == 1 and (known.SubIFDs in tags or known.DNGVersion in tags)
    return is_preview or start[8:11] == b"CR\x02"


@contextmanager
def opened_image(path: Path) -> Iterator[ImageFile]:
    try:
        check_size(path)
        if path.suffix.lower() in RAW_SUFFIXES:
            raise UnreadableImageError(path, RAW)
        # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles it if it is rotated.
        with open(path, "rb", opener=_open_at_once) as file:
            start = file.peek(16)
            with Image.open(file, formats=FORMATS) as image:
                if _is_raw_inside(image, start):
                    raise UnreadableImageError(path, RAW)
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except UnreadableImageError:
        raise
    except MemoryError:  # no fault of the file, which --skip-unreadable would leave out
        raise CarveError(
            f"{path} does not fit in the memory that is free. Shrink it, or free some."
        ) from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(path, f"over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise UnreadableImageError(path, f"not an image in a known format ({', '.join(FORMATS)})") from None
    except Exception as error:  # decoders raise many kinds of error on a damaged file
        cause = getattr(error, "strerror", None) or str(error)
        if "MAX_TEXT_" in cause:
            cause = f"over the limit of {MAX_PNG_METADATA >> 20} MB for metadata; save it without them"
        raise UnreadableImageError(path, cause) from None


def _resized(rgb: np.ndarray, height: int, width: int) -> np.ndarray:
    # One axis at a time: OpenCV's area averaging only applies when neither axis grows.
    for size in ((width, rgb.shape[0]), (width, height)):
        shrinks = size[0] * size[1] < rgb.shape[0] * rgb.shape[1]
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return rgb


def _as_pixels(rgb: np.ndarray) -> Pixels:
    return np.ascontiguousarray(rgb[:, :, ::-1].transpose(2, 0, 1))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # Pillow's own conversion would clip 16-bit grey to white
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError("its 32-bit pixels have no standard range; save it with 8 or 16 bits")
        image = Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
    if image.has_transparency_data:  # what lies under a transparent pixel is arbitrary, so show white
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def has_image_suffix(name: str) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def read_in_parallel(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R | UnreadableImageError]:
    """`read` of each item in order, or its error. Threads run only a little ahead, which bounds memory."""

    def attempt(item: T) -> R | UnreadableImageError:
        try:
            return read(item)
        except UnreadableImageError as error:
            return error

    if isinstance(items, Sequence) and len(items) == 1:  # starting a thread would take longer
        yield attempt(items[0])
        return
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[R | UnreadableImageError]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(attempt, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def stat_stamp(path: Path) -> str:
    """Changes with the file. An app can keep the time of modification, but not that of the last change."""
    try:
        found = path.stat()
    except OSError as error:
        raise UnreadableImageError(path, str(error.strerror)) from None
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"


def file_stamp(path: Path) -> str:
    """Changes when the photo's pixels may have. Writing keywords to its sidecar leaves it as it is."""
    imposed = sidecar_orientation(path)
    return stat_stamp(path) + (f":{imposed}" if imposed else "")


def image_file_digest(path: Path) -> str:
    try:
        if not path.is_file():
            raise UnreadableImageError(path, "not a readable file" if path.exists() else "no such file")
        check_size(path)
        return file_digest(path)
    except OSError as error:
        raise UnreadableImageError(path, str(error.strerror)) from None


class Unreadable:
    """Collects the files that cannot be read, so that the user sees them together."""

    def __init__(self, skip: bool | None = None) -> None:
        """`skip` is the option --skip-unreadable, in a command that has it."""
        self._skip = skip
        self.causes: dict[Path, str] = {}
        self._origins: dict[Path, str] = {}

    def read(
        self,
        read: Callable[[Path], R],
        files: Sequence[Path],
        doing: str,
        origin: Callable[[int], str] = lambda _: "",
    ) -> Iterator[tuple[int, R]]:
        """Each file that can be read: its position, and what `read` gives."""
        with Progress(doing, len(files)) as bar:
            for position, found in enumerate(read_in_parallel(read, files)):
                bar.update()
                if isinstance(found, UnreadableImageError):
                    self.note(files, {position: found}, origin)
                else:
                    yield position, found

    def note(
        self,
        files: Sequence[Path],
        errors: Mapping[int, UnreadableImageError],
        origin: Callable[[int], str] = lambda _: "",
    ) -> None:
        """`errors` are by position among the files."""
        for position, error in errors.items():
            self.causes[files[position]] = error.cause
            self._origins.setdefault(files[position], origin(position))

    def refuse(self) -> None:
        """Unless they are to be skipped."""
        if self.causes and not self._skip:
            skipping = "" if self._skip is None else ", or leave them out with --skip-unreadable"
            raise CarveError(
                f"{self._listing()}\nMend or remove them{skipping}. Paths in a table are relative to the "
                "table, "
                "or to --root or --images."
            )

    def announce(self) -> None:
        self.refuse()
        if self.causes:
            log.warning("%s\nThey are left out.", self._listing())

    def _listing(self) -> str:
        lines = [
            f"{file}: {cause}" + (f" ({self._origins[file]})" if self._origins[file] else "")
            for file, cause in islice(self.causes.items(), UNREADABLE_SHOWN)
        ]
        if more := len(self.causes) - len(lines):
            lines.append(f"and {more} more")
        return f"{counted(len(self.causes), 'image')} cannot be read:\n{indented(lines)}"

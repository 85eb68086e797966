"""The files of ImageCLEF's WEBUPV collection. Each line is an image's ID and more fields, between blanks."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from carving.arrays import Floats, Mask
from carving.data.tables.text import MAX_LINE_LENGTH, lines_of
from carving.errors import CarveError
from carving.files import read_text
from carving.outputs import Output

GZIP_START = b"\x1f\x8b"
STREAM_ABOVE_BYTES = 16 * 2**20  # a larger file was written by a program, in UTF-8, and need not fit memory
FIELD = re.compile(r"\S+")
SCOFEAT_FIELD = re.compile(r"[^ \t\r\n]+")  # a word from the web may hold Unicode's other blanks
IMAGE_ID = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class Record:
    origin: str  # the file and line, for messages
    image_id: str
    fields: list[str]


def read_records(path: Path, field: re.Pattern[str] = FIELD) -> Iterator[Record]:
    for number, line in enumerate(_lines(path), start=1):
        origin = f"{path}, line {number}"
        if len(line) > MAX_LINE_LENGTH:
            raise CarveError(f"{origin} is over the limit of {MAX_LINE_LENGTH:,} characters. Check the file.")
        fields = field.findall(line)
        if not line.strip() or fields[0].startswith("#"):
            continue
        if not IMAGE_ID.fullmatch(fields[0]):
            raise CarveError(
                f"{origin}: {fields[0][:80]!r} is not an image's ID. Each line of a WEBUPV file starts with "
                "one, and blanks separate its fields."
            )
        yield Record(origin, fields[0], fields[1:])


def _lines(path: Path) -> Iterator[str]:
    with path.open("rb") as start:
        packed = start.read(2) == GZIP_START  # a browser may unpack a file and keep its name
    if not packed and path.stat().st_size <= STREAM_ABOVE_BYTES:
        yield from lines_of(read_text(path))
        return
    try:
        with (gzip.open if packed else open)(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            yield from iter(partial(file.readline, MAX_LINE_LENGTH + 1), "")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise CarveError(f"{path} is truncated or damaged. Download or copy it again.") from None


def scored_words(record: Record) -> list[str]:
    """The words of a scofeat line: `ID N word1 score1 ... wordN scoreN`."""
    count, *pairs = record.fields or [""]
    if not count.isdecimal() or len(count) > 9 or len(pairs) != 2 * int(count):
        raise CarveError(
            f"{record.origin}: the count {count[:20]!r} is followed by {len(pairs)} fields. A line is "
            "`ID N word1 score1 ... wordN scoreN`. Correct it, or fetch the file again."
        )
    return pairs[::2]


def find_image(image_id: str, folders: Sequence[Path]) -> Path:
    """`<first two characters>/<ID>.jpg` in the first folder that has it, or else where it should be."""
    name = f"{image_id}.jpg"
    places = [folder / part / name for folder in folders for part in (image_id[:2], image_id[:2].lower(), "")]
    return next(filter(Path.exists, places), places[0])


def write_submission(out: Output, lines: Iterable[tuple[str, Floats, Mask]]) -> None:
    """`ID score1 decision1 score2 decision2 ...`. Nine digits keep float32 scores apart."""
    with out.text() as file:
        for image_id, scores, decisions in lines:
            pairs = (
                f"{score:.9g} {int(decision)}" for score, decision in zip(scores, decisions, strict=True)
            )
            print(image_id, *pairs, file=file)

"""A person's answers about the pictures of a data folder. They are only ever appended to their file."""

import fcntl
import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from carving.data.tables.marks import answer_in
from carving.data.tables.text import find_sheet
from carving.errors import CarveError
from carving.files import read_text, write_rows
from carving.labels import NO, UNKNOWN, YES, Labels, columns_of

ANSWERS = "answers.csv"
HEADER = ("picture", "attribute", "answer", "image", "time")
WORDS = {YES: "yes", NO: "no", UNKNOWN: "skip"}
UNDO = "undo"
NEW_ATTRIBUTE = "*"  # in the place of a picture: the line adds its attribute, and `image` describes it


@dataclass(frozen=True, slots=True)
class Answer:
    picture: str  # its digest
    attribute: str
    value: int | None  # YES, NO, UNKNOWN if the person cannot tell, or None to take back the last answer
    image: str = ""  # the file that it came from, for a reader of the table


def read_answers(folder: Path) -> list[Answer]:
    path = folder / ANSWERS
    sheet = find_sheet(path, _whole_lines(read_text(path)), HEADER[0]) if path.exists() else None
    if not sheet:
        if path.exists() and path.stat().st_size > len(",".join(HEADER)):
            raise CarveError(f"{path} has lost its header. Make its first line: {','.join(HEADER)}")
        return []
    answers = []
    for row in sheet.rows():
        picture, attribute, word, image = map(row.cell, range(4))
        if (answer_in(word) is None and word != UNDO) or not attribute:
            raise sheet.fault(
                row.number, f"cannot read the answer {word[:80]!r}. Write yes or no, or delete the line."
            )
        answers.append(Answer(picture, attribute, answer_in(word), image))
    return answers


def append_answers(folder: Path, answers: Iterable[Answer]) -> None:
    """They are on the disk when this returns. Any number of commands may append at once."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    rows = [
        (
            one.picture,
            one.attribute,
            UNDO if one.value is None else WORDS[one.value],
            " ".join(one.image.splitlines()),
            now,
        )
        for one in answers
    ]
    with (folder / ANSWERS).open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        content = file.read()
        if content.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise CarveError(f"{folder / ANSWERS} was saved as UTF-16. Save it as UTF-8.")
        whole = _whole_lines(content.decode("latin-1"))  # a character for each byte
        lines = io.StringIO("\n" * (whole[-1:] not in "\r\n"))
        lines.seek(0, os.SEEK_END)
        write_rows(lines, rows if whole else [HEADER, *rows])
        try:
            file.truncate(len(whole))
            unwritten = lines.getvalue().encode(errors="replace")
            while unwritten:
                unwritten = unwritten[file.write(unwritten) :]
            os.fsync(file.fileno())
        except OSError as error:
            file.truncate(len(whole))
            error.filename = str(folder / ANSWERS)
            raise


def _whole_lines(text: str) -> str:
    """Without a last line that a power cut left unfinished before its answer was whole."""
    start = max(text.rfind("\n"), text.rfind("\r")) + 1
    return (
        text
        if re.search(rf"[,;\t]({'|'.join([*WORDS.values(), UNDO])})\b", text[start:], re.IGNORECASE)
        else text[:start]
    )


def standing(answers: Iterable[Answer]) -> dict[tuple[str, str], int]:
    """For each picture and attribute, its last answer that was not taken back."""
    given: dict[tuple[str, str], list[int]] = {}
    for one in answers:
        values = given.setdefault((one.picture, one.attribute), [])
        values[:] = values[:-1] if one.value is None else [*values, one.value]
    return {cell: values[-1] for cell, values in given.items() if values}


def with_answers(labels: Labels, digests: Sequence[str], answers: Sequence[Answer]) -> Labels:
    """An answer beats a stored label, in every row that shows its picture."""
    said = {cell: value for cell, value in standing(answers).items() if value != UNKNOWN}
    rows_of: dict[str, list[int]] = {picture: [] for picture, _ in said}
    for row, digest in enumerate(digests):
        rows_of.get(digest, []).append(row)
    cells = labels.cells.copy()
    for ((picture, _), value), column in zip(
        said.items(), columns_of([name for _, name in said], labels.names), strict=True
    ):
        if column >= 0:
            cells[rows_of[picture], column] = value
    return Labels(labels.names, cells)

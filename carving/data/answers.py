"""A person's answers about the pictures of a data folder. They are only ever appended to their file."""

import csv
import io
import os
import shutil
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from filelock import FileLock

from carving.data.answer_table import HEADER, UNDO, is_our_form, read_table, say_once
from carving.data.answer_table import NEW_ATTRIBUTE as NEW_ATTRIBUTE
from carving.data.answer_table import WORDS as WORDS
from carving.errors import some_of
from carving.files import original_cell, replacing, write_rows
from carving.groups import NO_GROUPS, Groups
from carving.labels import NO, UNKNOWN, YES, Labels, columns_of, present_names

ANSWERS, ANSWERS_LOCK = "answers.csv", ".answers.lock"
VALUES: dict[str, int | None] = {word: value for value, word in WORDS.items()} | {UNDO: None}
KEPT_END = 256  # bytes

Cell = tuple[str, str]  # a picture and an attribute

_as_we_left: dict[Path, tuple[int, ...]] = {}  # the `_stamp` of each file, after our last line


@dataclass(frozen=True, slots=True)
class Answer:
    picture: str  # its digest
    attribute: str
    value: int | None  # YES, NO, UNKNOWN if the person cannot tell, or None to take back the last answer
    image: str = ""  # the file that it came from, for a reader of the table


class Standing:
    """For each picture and attribute, its last answer that was not taken back."""

    def __init__(self, answers: Iterable[Answer] = ()) -> None:
        self.values: dict[Cell, int] = {}
        self.counts: Counter[int] = Counter()  # of each value
        self._overruled: dict[Cell, list[int]] = {}
        for answer in answers:
            self.add(answer)

    def add(self, answer: Answer) -> None:
        if answer.picture == NEW_ATTRIBUTE:
            return
        cell, value = (answer.picture, answer.attribute), answer.value
        if (last := self.values.pop(cell, None)) is not None:
            self.counts[last] -= 1
            if value is not None:
                self._overruled.setdefault(cell, []).append(last)
        if value is None and self._overruled.get(cell):
            value = self._overruled[cell].pop()
        if value is not None:
            self.values[cell] = value
            self.counts[value] += 1


class AnswerLog:
    """The file in memory, for any thread. Catching up costs only the lines that were appended."""

    def __init__(
        self,
        folder: Path,
        renamed: Mapping[str, str] | None = None,
        replaced: Mapping[str, str] | None = None,
        file: str = ANSWERS,
    ) -> None:
        """`renamed` has the present names of attributes, and `replaced` the present digests of pictures."""
        self._path, self.replaced, self._lock = folder / file, replaced or {}, threading.Lock()
        self._name_now = cache(lambda name: present_names([name], renamed or {})[0])
        self._answers: list[Answer] = []
        self._standing = Standing()
        self._seen: tuple[int, ...] | None = None  # the file's `_stamp`, when it was last read
        self._end = b""  # and its last bytes

    def read(self, start: int = 0) -> list[Answer]:
        with self._lock:
            self._catch_up()
            return self._answers[start:]

    def count(self) -> int:
        with self._lock:
            self._catch_up()
            return len(self._answers)

    def standing(self) -> Standing:
        with self._lock:
            self._catch_up()
            return self._standing

    def _catch_up(self) -> None:
        if not self._path.exists():
            self._answers, self._standing, self._seen = [], Standing(), None
            return
        with self._path.open("rb") as file:
            status = os.fstat(file.fileno())
            if (now := _stamp(status)) == self._seen:
                return
            start = self._seen[0] - len(self._end) if self._seen else max(status.st_size - KEPT_END, 0)
            file.seek(start)
            tail = file.read(max(status.st_size - start, 0))
        new = _appended(tail, self._end) if self._seen and self._seen[1] == status.st_ino else None
        is_all_read = new is not None
        if new is None:
            new = read_answers(self._path.parent, self._path.name)
            self._answers, self._standing = [], Standing()
            is_all_read = (
                bool(tail) and self._path.stat().st_size == status.st_size
            )  # it did not grow meanwhile
        self._seen, self._end = now if is_all_read else None, tail[-KEPT_END:]
        for one in new:
            if name := self._name_now(one.attribute):
                self._answers.append(
                    Answer(self.replaced.get(one.picture, one.picture), name, one.value, one.image)
                )
                self._standing.add(self._answers[-1])


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_ino, status.st_mtime_ns


def _appended(tail: bytes, old_end: bytes) -> list[Answer] | None:
    """The whole lines that `append_answers` has put after `old_end`. None if the file changed otherwise."""
    if not (len(tail) > len(old_end) and tail.startswith(old_end) and tail[-1:] == old_end[-1:] == b"\n"):
        return None
    rows = list(csv.reader(io.StringIO(tail[len(old_end) :].decode(errors="replace"), newline="")))
    if not all(len(row) == len(HEADER) and row[2] in VALUES for row in rows):
        return None
    return [Answer(row[0], original_cell(row[1]), VALUES[row[2]], original_cell(row[3])) for row in rows]


def read_answers(folder: Path, name: str = ANSWERS) -> list[Answer]:
    path = folder / name
    rows = read_table(path)[1:] if path.exists() else []
    return [Answer(row[0], row[1], VALUES[row[2]], row[3]) for row in rows]


def answer_times(folder: Path) -> dict[Cell, float]:
    """When each was last answered. A time that a spreadsheet has spoilt is missing."""
    found: dict[Cell, float] = {}
    for picture, attribute, _, _, time, *_ in read_table(folder / ANSWERS)[1:]:
        found.pop((picture, attribute), None)
        with suppress(ValueError, OverflowError):
            found[picture, attribute] = datetime.fromisoformat(time).timestamp()
    return found


def append_answers(folder: Path, answers: Iterable[Answer], name: str = ANSWERS) -> None:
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
    path, lines = folder / name, io.StringIO()
    with FileLock(folder / ANSWERS_LOCK):
        if path.exists() and _as_we_left.get(path) != _stamp(path.stat()):
            _put_in_our_form(path)
        with path.open("ab", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            write_rows(lines, rows if size else [HEADER, *rows])
            try:
                unwritten = lines.getvalue().encode(errors="replace")
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
                os.fsync(file.fileno())
            except OSError as error:
                file.truncate(size)
                error.filename = str(path)
                raise
            _as_we_left[path] = _stamp(os.fstat(file.fileno()))


def _put_in_our_form(path: Path) -> None:
    if not is_our_form(path.read_bytes()):
        table = read_table(path)
        with replacing(path.resolve()) as partial, partial.open("w", newline="", encoding="utf-8") as file:
            write_rows(file, table)
            shutil.copymode(path, partial)


def with_answers(
    labels: Labels, digests: Sequence[str], answers: Sequence[Answer], groups: Groups = NO_GROUPS
) -> Labels:
    """An answer beats a stored label, in every row that shows its picture. A yes also beats an earlier yes
    to another value of its group."""
    said = {cell: value for cell, value in Standing(answers).values.items() if value != UNKNOWN}
    rows_of: dict[str, list[int]] = {picture: [] for picture, _ in said}
    for row, digest in enumerate(digests):
        rows_of.get(digest, []).append(row)
    cells = labels.cells.copy()
    strangers: Counter[str] = Counter()
    for ((picture, name), value), column in zip(
        said.items(), columns_of([name for _, name in said], labels.names).tolist(), strict=True
    ):
        if column < 0 and rows_of[picture]:
            strangers[name] += 1
        for row in rows_of[picture] if column >= 0 else ():
            cells[row, column] = value
            if groups and value == YES:
                rivals = groups.rivals(column)
                cells[row, rivals[cells[row, rivals] == YES]] = NO
    if strangers:
        say_once(
            f"{ANSWERS} has answers about attributes that the data lacks, and they cannot be used: "
            f"{some_of(f'{name[:80]!r} ({count:,})' for name, count in strangers.items())}. If a "
            "spreadsheet changed the names, correct them there."
        )
    return Labels(labels.names, cells)

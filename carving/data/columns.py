"""The labels of a table with a header: listed in a cell, or marked in a column per attribute."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from carving.data.entries import MARKS, PRESENT_MARKS, Entry, Line, class_name, mark, refuse_1_beside_255
from carving.data.examples import MAX_ATTRIBUTES, name_key, tidy
from carving.errors import CarveError

log = logging.getLogger(__name__)

LABELS_HEADER = re.compile(r"(labels?|attributes?|tags?|class|classes|category|categories)([ _.-]?[0-9]+)?")
NO_VALUE = re.compile(r"NA|N/A|n/a|NaN|nan|NULL|null|#N/A|#[A-Z/0]+[!?]")  # as programs write it
PYTHON_LIST = re.compile(r"\[(.*)\]")


class Columns:
    """`lines` gives the header and the rows anew for each pass, so that no more than a row is held."""

    def __init__(self, path: Path, lines: Callable[[], Iterator[Line]], image_column: int) -> None:
        self._path, self._lines, self._header, self._image = path, lines, next(lines()), image_column
        self._named = [
            column for column, cell in enumerate(self._header.cells) if cell and column != image_column
        ]

    def _fault(self, line: int, problem: str) -> CarveError:
        return CarveError(f"{self._path}, line {line}: {problem}")

    def entries(self, names: Sequence[str] | None) -> list[Entry]:
        if len(self._named) > MAX_ATTRIBUTES:
            raise self._fault(
                self._header.number, f"over the limit of {MAX_ATTRIBUTES} attributes. Keep fewer."
            )
        if {"score", "accept"} <= set(map(name_key, self._header.cells)):
            raise self._fault(
                self._header.number,
                "these are the suggestions of `carve missing`. Merge them with `carve missing --apply`.",
            )
        columns = self._label_columns()
        entries = list(self._listed(columns) if columns else self._marked())
        if columns:
            self._check_label_separators(entries)
        if names is None:
            return entries
        return [
            replace(
                one, labels=tuple(class_name(c, names, f"{self._path}, line {one.line}") for c in one.labels)
            )
            for one in entries
        ]

    def _rows(self) -> Iterator[Line]:
        for row in islice(self._lines(), 1, None):
            if row.cells == self._header.cells:  # joined files repeat their header
                continue
            if not row.cell(self._image):
                raise self._fault(row.number, "the image is missing. Name it, or delete the row.")
            self._refuse_line_breaks(row, [self._image])
            yield row

    def _refuse_line_breaks(self, row: Line, columns: Iterable[int]) -> None:
        if any("\n" in row.cell(column) for column in columns):
            raise self._fault(
                row.number,
                "a quoted cell runs over several lines. Close its quotation mark, "
                "and separate labels with ';'.",
            )

    def _label_columns(self) -> list[int]:
        """`labels`, or `label 1`, `label 2` and so on. Empty if each column is an attribute."""
        cells = self._header.cells
        found = {c: match for c in self._named if (match := LABELS_HEADER.fullmatch(name_key(cells[c])))}
        if len({match[1] for match in found.values()}) > 1:
            both = " and ".join(repr(cells[column]) for column in found)
            raise self._fault(self._header.number, f"both {both} could hold the labels. Rename one.")
        if found and len(self._named) > 1 and self._all_hold_marks(list(found)):
            if all(match[2] for match in found.values()):
                return []
            raise self._fault(
                self._header.number,
                f"column {cells[min(found)]!r} holds 0 and 1, as others do. If it is an attribute, "
                "rename it. If it holds the class numbers, delete the other columns.",
            )
        return list(found)

    def _all_hold_marks(self, columns: list[int]) -> bool:
        """Whether these columns hold only marks, and the table has two or more such columns."""
        marked, filled = set(self._named), set()
        for row in self._rows():
            marked = {column for column in marked if mark(row.cell(column)) in MARKS}
            filled |= {column for column in marked if row.cell(column)}
            if not marked.issuperset(columns):
                return False
        return len(marked & filled) > 1

    def _listed(self, columns: list[int]) -> Iterator[Entry]:
        last = max(self._image, *self._named)
        keys: dict[str, str] = {}
        for row in self._rows():
            # In a last column, unquoted separators spill further labels into unnamed cells.
            spilled = range(last + 1, len(row.cells)) if last in columns else []
            self._refuse_line_breaks(row, [*columns, *spilled])
            if last not in columns:
                self._refuse_extra_cells(row)
            labels = [label for column in (*columns, *spilled) for label in _labels_in(row.cell(column))]
            for label in (label for label in labels if label not in keys):
                keys[label] = name_key(label)
                if NO_VALUE.fullmatch(label):
                    raise self._fault(
                        row.number,
                        f"{label!r} stands for a missing value. Empty the cell, or rename the attribute.",
                    )
                if len(keys) > MAX_ATTRIBUTES and len(set(keys.values())) > MAX_ATTRIBUTES:
                    raise self._fault(
                        row.number,
                        f"{label[:80]!r} is past the limit of {MAX_ATTRIBUTES} attributes. "
                        "Separate labels with ';', and keep the commonest.",
                    )
            yield Entry(row.number, row.cell(self._image), tuple(labels))

    def _check_label_separators(self, entries: list[Entry]) -> None:
        """`a, b` may be one name. If `a` also occurs without `b`, it is far more likely a list."""
        lines = {label: entry.line for entry in reversed(entries) for label in entry.labels}
        first_line: dict[str, int] = {}
        for label in sorted(lines, key=lines.__getitem__):
            first_line.setdefault(name_key(label), lines[label])
        owners: dict[str, set[str]] = {}
        for label in first_line:
            for part in re.split(r"[,|]", label):
                owners.setdefault(part.strip(), set()).add(label)
        for label, number in first_line.items():
            parts = re.split(r"[,|]", label)
            if len(parts) > 1 and any(len(owners[part.strip()]) > 1 for part in parts):
                raise self._fault(
                    number,
                    f"{label!r} looks like several labels. Separate labels with ';'. "
                    "If it is one name, write it without ',' and '|'.",
                )
        words = {word for label in first_line for word in label.split()}
        if len(first_line) > len(words) and len({label.count(" ") for label in first_line}) > 1:
            log.warning(
                "%s: labels such as %r are read as one name each. If they are not, separate them with ';'.",
                self._path,
                max(first_line, key=lambda label: label.count(" ")),
            )

    def _refuse_extra_cells(self, row: Line) -> None:
        if any(row.cells[len(self._header.cells) :]):
            raise self._fault(
                row.number,
                "more cells than the header has columns. Put quotation marks around a name that holds the "
                "separator.",
            )

    def _marked(self) -> Iterator[Entry]:
        """A column of text with no mark at all is a remark, and is passed over."""
        attributes = {column: tidy(self._header.cells[column]) for column in self._named}
        unnamed = [c for c in range(self._image + 1, len(self._header.cells)) if c not in attributes]
        first_line_of: dict[float | str, int] = {}
        with_marks: set[int] = set()
        with_text: dict[int, Line] = {}
        for row in self._rows():
            if len(row.cells) <= max(attributes):
                raise self._fault(row.number, "fewer cells than the header has columns. Add the rest.")
            self._refuse_extra_cells(row)
            if filled := [column for column in unnamed if row.cell(column)]:
                raise self._fault(row.number, f"column {filled[0] + 1} has a value but no name. Name it.")
            labels = []
            for column, name in attributes.items():
                value = mark(row.cells[column])
                if value in PRESENT_MARKS:
                    labels.append(name)
                    first_line_of.setdefault(value, row.number)
                if value in MARKS:
                    if value != "":
                        with_marks.add(column)
                elif isinstance(value, str):
                    with_text.setdefault(column, row)
                else:
                    raise self._not_a_mark(row, column)
            yield Entry(row.number, row.cell(self._image), tuple(labels))
        for column, row in with_text.items():
            if column in with_marks or not with_marks:
                raise self._not_a_mark(row, column)
        for column in with_text:
            log.warning(
                "%s: column %r holds text, not 0 or 1, so it is left out.", self._path, attributes[column]
            )
        refuse_1_beside_255(self._path, first_line_of)

    def _not_a_mark(self, row: Line, column: int) -> CarveError:
        return self._fault(
            row.number,
            f"column {self._header.cells[column]!r} holds {row.cell(column)[:80]!r}, not 0 or 1. "
            "Correct the cell, delete the column, or call it 'labels' if it lists attributes.",
        )


def _labels_in(cell: str) -> list[str]:
    """`a;b`, or `['a', 'b']` as pandas saves a list."""
    if listed := PYTHON_LIST.fullmatch(cell):
        items = re.findall(r"""'([^']*)'|"([^"]*)"|([^,\s][^,]*)""", listed[1])
        parts = ["".join(item) for item in items]
    else:
        parts = cell.split(";")
    return [sys.intern(name) for name in map(tidy, parts) if name]

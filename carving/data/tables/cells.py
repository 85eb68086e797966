"""The labels in one cell: `a;b`, a program's list or object, or words with another separator."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from carving.data.tables.marks import answer_in
from carving.errors import CarveError
from carving.labels import YES, plain, tidy

NO_VALUE = re.compile(r"NA|N/A|n/a|NaN|nan|NULL|null|#N/A|#[A-Z/0]+[!?]")  # as programs write it
BRACKETED = re.compile(r"\[.*\]|\{.*\}|\((['\"].*)?\)", re.DOTALL)
ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]+))""")
LABEL_KEY = re.compile(
    r"\w*labels?|attributes?|tags?|class(es)?|categor(y|ies)|choices?|keywords?|name|value"
)
NUMBERS = re.compile(r"[-+0-9.]+([\s,]+[-+0-9.]+)+")
SEPARATOR_NAMES = {"space": " ", "none": ""}

Cell = tuple[tuple[str, int], ...]  # each label with its YES, NO or UNKNOWN


@lru_cache(maxsize=2**16)
def read_cell(text: str, separator: str) -> Cell:
    """Raises ValueError for an object that it cannot find the labels in."""
    if BRACKETED.fullmatch(text):
        found = _labels_of(_parsed(text))
    else:
        words = text.replace(";", separator).split(separator) if separator else [text]
        found = ((word, YES) for word in words)
    return tuple((tidy(name), value) for name, value in found if tidy(name))


def _parsed(text: str) -> object:
    inner = text[1:-1].strip()
    if NUMBERS.fullmatch(inner):  # NumPy writes no commas
        return inner.replace(",", " ").split()
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if text[0] != "[" or "{" in inner:  # in a list, Python would join NumPy's 'a' 'b' into one
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return ast.literal_eval(text)
        if ":" in inner:
            raise ValueError(text)
    return ["".join(item) for item in ITEM.findall(inner)]


def _labels_of(value: object) -> Iterator[tuple[str, int]]:
    if isinstance(value, list | tuple | set):
        for item in sorted(value, key=str) if isinstance(value, set) else value:
            yield from _labels_of(item)
    elif not isinstance(value, dict):
        yield from [] if value is None else [(str(value), YES)]
    elif keys := [key for key in value if LABEL_KEY.fullmatch(plain(str(key)))]:
        yield from _labels_of(value[keys[0]])  # as Label Studio and the VGG annotator nest them
    else:
        for name, said in value.items():
            answer = answer_in("" if said is None else str(said))
            if answer is None:
                raise ValueError(name)
            yield str(name), answer


def find_separator(first_line_of: Mapping[str, int], path: Path, candidates: str) -> str:
    """What separates labels besides `;`, judging by all the labels that `;` alone gives.

    `wet cold` beside `dry cold`, `wet`, `dry` and `cold` is plainly two labels, and `hot dog` among eighty
    unrelated names is plainly one. Anything in between is refused.
    """
    labels = {plain(label): label for label in reversed(list(first_line_of))}
    for separator in candidates:
        parts = {key: [part.strip() for part in key.split(separator) if part.strip()] for key in labels}
        joined = [key for key in labels if len(parts[key]) > 1]
        uses = Counter(part for words in parts.values() for part in set(words))
        alone = [[part in labels for part in parts[key]] for key in joined]
        more_than_parts = len(labels) > len(uses)
        if joined and (
            all(part.isdecimal() for part in uses)
            or (len(joined) > 1 and all(map(all, alone)))
            or (
                more_than_parts and max(map(len, parts.values())) > 2 and len({*map(len, parts.values())}) > 1
            )
        ):
            return separator
        if separator == " ":
            doubtful = joined if more_than_parts or 2 * sum(map(any, alone)) > len(joined) > 1 else []
            doubtful = doubtful or [
                key for key, each in zip(joined, alone, strict=True) if all(each) and len(joined) == 1
            ]
        else:
            doubtful = [key for key in joined if any(uses[part] > 1 for part in parts[key])]
        if doubtful:
            label = min((labels[key] for key in doubtful), key=first_line_of.__getitem__)
            option = "space" if separator == " " else f"'{separator}'"
            raise CarveError(
                f"{path}, line {first_line_of[label]}: {label[:80]!r} looks like several labels. If it is, "
                f"pass --separator {option}. If it is one name, pass --separator ';'."
            )
    return ";"


def cell_writer(names: Collection[str]) -> Callable[[list[str]], str]:
    """Joins names so that they are read back the same, whichever of them a table ends up with."""
    words = {plain(name) for name in names}
    if any(
        re.search(r"[;,|]", name)
        or BRACKETED.search(name)
        or name[:1] in "[{("
        or NO_VALUE.fullmatch(name)
        or (" " in name and not words.isdisjoint(plain(name).split()))
        for name in names
    ) or any(uses > 1 for uses in Counter(word for name in words for word in name.split()).values()):
        return lambda some: json.dumps(some, ensure_ascii=False) if some else ""
    return ";".join

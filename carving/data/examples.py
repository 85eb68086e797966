"""Labelled images as the user supplied them, and the attribute names that they use."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

MAX_ATTRIBUTES = 2000
MAX_ROWS = 1_500_000
INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}"))
# Spreadsheets drop leading zeros, pandas adds ".0", and NumPy writes 1.0e+00.
NUMBER = re.compile(r"\d{1,15}(\.0+)?|\d(\.\d+)?e\+0\d")


@dataclass(frozen=True, slots=True)
class Example:
    image: Path
    labels: tuple[str, ...]
    origin: str = ""  # the table and line, for messages


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name.translate(INVISIBLE)).split())


@lru_cache(maxsize=4 * MAX_ATTRIBUTES)
def name_key(name: str) -> str:
    """Spellings with the same key are one attribute."""
    key = tidy(name).casefold()
    return str(int(float(key))) if NUMBER.fullmatch(key) and float(key).is_integer() else key


def spellings(examples: Iterable[Example]) -> list[list[str]]:
    """Each attribute's spellings, the commonest first. Attributes come in natural order: 2 before 10."""
    counts = Counter(label for example in examples for label in example.labels)
    by_key: dict[str, list[str]] = {}
    for label, _ in counts.most_common():
        by_key.setdefault(name_key(label), []).append(label)
    return [by_key[key] for key in sorted(by_key, key=_natural_order)]


def _natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name

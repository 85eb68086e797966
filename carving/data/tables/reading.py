"""The options that settle how a table or folder is read, and what a reader gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack

from carving.errors import CarveError
from carving.labels import Labels, name_key, tidy


class ReadingArguments(TypedDict, total=False):
    """`Reading`, as `api` takes it."""

    root: Path | str | None
    labels: Path | str | None
    first_class: int | None
    image_column: str | None
    label_columns: str | Sequence[str] | None
    answer_column: str | None
    ignore: str | Sequence[str] | None
    only: str | Sequence[str] | None
    separator: str | None
    unknown: str | int | None
    empty: Literal["skip", "none"] | None
    subfolders: Literal["ignore", "labels"] | None
    keywords: bool | None
    categories: str | Sequence[str] | None
    groups: Path | str | None


@dataclass(frozen=True)
class Reading:
    """Each field is the option of that name. None is needed for input that can be read in only one way."""

    root: str | None = None  # where a table's paths start
    labels: str | None = None  # a file that names class numbers
    first_class: int | None = None  # the number of that file's first name
    image_column: str | None = None
    label_columns: tuple[str, ...] = ()  # those that list attributes
    answer_column: str | None = None  # the one that says yes or no to the row's attribute
    ignore: tuple[str, ...] = ()  # columns, sub-folders, keywords and files
    only: tuple[str, ...] = ()  # the attributes to read, if not all
    separator: str | None = None  # between the labels in a cell
    unknown: str | None = None  # the mark for "nobody looked"
    empty: Literal["skip", "none"] = "skip"  # a training row that names no attribute
    subfolders: Literal["ignore", "labels"] | None = None  # the folders inside an attribute's folder
    keywords: bool = False  # a folder's labels are the keywords of its photos
    categories: tuple[str, ...] = ()  # columns whose values are attributes; `B?` may have none
    groups: str | None = None  # a file of groups, which only prep reads

    @classmethod
    def of(cls, **arguments: Unpack[ReadingArguments]) -> Self:
        return cls().changed(**arguments)

    def changed(self, **arguments: Unpack[ReadingArguments]) -> Self:
        given: dict[str, Any] = {name: value for name, value in arguments.items() if value is not None}
        for name in given.keys() & {"root", "labels", "groups"}:
            given[name] = str(Path(given[name]).absolute())
        for name in given.keys() & {"label_columns", "ignore", "only", "categories"}:
            given[name] = tuple(given[name].split(",") if isinstance(given[name], str) else given[name])
        for name in given.keys() & {"ignore", "only", "categories"}:
            given[name] = tuple(filter(None, map(tidy, given[name])))
        given |= {name: str(given[name]) for name in given.keys() & {"unknown"}}
        return replace(self, **given)

    def __post_init__(self) -> None:
        if self.empty not in ("skip", "none") or self.subfolders not in (None, "ignore", "labels"):
            raise CarveError("--empty takes skip or none, and --subfolders takes ignore or labels.")

    def ignores(self, name: str) -> bool:
        return bool(self.ignore) and name_key(name) in _keys(self.ignore)

    def wants(self, attribute: str) -> bool:
        return not self.only or name_key(attribute) in _keys(self.only)

    def category(self, column: str) -> str:
        """As `categories` has that column, with any `?`. Empty if it is none of them."""
        key = name_key(column.rstrip("? "))
        return next((one for one in self.categories if name_key(one.rstrip("? ")) == key), "")

    def for_empty_rows(self, labels: Labels) -> Labels:
        """What `empty` makes of training rows."""
        empty = ~labels.known.any(axis=1, keepdims=True) & (self.empty == "none")
        return Labels.of(labels.names, labels.yes, labels.no | empty)

    def as_options(self) -> list[str]:
        chosen = {
            one.name: getattr(self, one.name)
            for one in fields(self)
            if getattr(self, one.name) != one.default
        }
        return [
            f"--{name.replace('_', '-')}"
            + ("" if value is True else f"={','.join(value) if isinstance(value, tuple) else value}")
            for name, value in chosen.items()
        ]


@cache
def _keys(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(name_key, names))


@dataclass(frozen=True)
class Entries:
    """A table's rows, before its paths are looked up."""

    images: list[str]  # as written
    lines: list[int]
    labels: Labels
    notes: list[str]  # how it was read, for the summary
    only_yeses: bool = False  # the table has no way to say no
    separator: str | None = None  # between labels, if it is `,` or `|`
    passed_over: tuple[str, ...] = ()  # columns beside categories that hold no marks, such as a price

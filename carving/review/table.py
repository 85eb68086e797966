"""The tables in which a person answers, and the corrected training table that follows."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from carving.data.answers import ANSWERS, Answer, append_answers, standing
from carving.data.folder import SOURCES, DataFolder
from carving.data.images import UnreadableImageError
from carving.data.labelled import LabelledImages
from carving.data.stores import digest_among
from carving.data.tables import table_rows
from carving.data.tables.locate import FileFinder
from carving.data.tables.marks import answer_in
from carving.data.tables.text import find_sheet, read_listing
from carving.errors import CarveError
from carving.labels import NO, YES, Labels, columns_of
from carving.review.missing import Suggestion
from carving.review.session import Question

ANSWER_COLUMNS = ("accept", "answer", "present")


@dataclass(frozen=True)
class Recorded:
    file: Path
    yes: int  # of the answers that were new
    no: int
    prep_command: str | None = None  # for the corrected table, if one was written


def suggestion_rows(suggestions: Iterable[Suggestion]) -> Iterator[Sequence[object]]:
    yield "image", "attribute", "score", "given", "digest", "accept"
    for one in suggestions:
        yield one.image, one.attribute, round(one.score, 4), ";".join(one.given), one.picture, ""


def record_answers(answers: Iterable[Answer], data: DataFolder) -> Recorded:
    """Nothing is recorded twice."""
    before = standing(data.answers)
    new = [one for one in answers if before.get((one.picture, one.attribute)) != one.value]
    if new:
        append_answers(data.path, new)
    counts = Counter(one.value for one in new)
    return Recorded(data.path / ANSWERS, counts[YES], counts[NO])


def answers_in(table: Path, data: DataFolder) -> list[Answer]:
    sheet = find_sheet(table, read_listing(table), "image")
    said = [column for name in ANSWER_COLUMNS if sheet and (column := sheet.column(name)) is not None]
    if not sheet or not said or (attribute := sheet.column("attribute")) is None:
        raise CarveError(
            f"{table} needs the columns image, attribute and answer (or accept). Name the table that you "
            "filled in."
        )
    digest, finder, names = sheet.column("digest"), _PictureFinder(data, table.parent), data.attributes
    column_of = cache(lambda name: int(columns_of([name], names)[0]))
    answers: dict[tuple[str, str], tuple[int, Answer]] = {}
    for row in sheet.rows():
        word, image, name = row.cell(said[0]), row.cell(sheet.image), row.cell(attribute)
        if (value := answer_in(word)) is None:
            raise sheet.fault(
                row.number, f"{sheet.header.cells[said[0]]} is {word[:80]!r}. Write yes, no or nothing."
            )
        if not word:
            continue
        picture = finder.find(image, "" if digest is None else row.cell(digest))
        if not picture or column_of(name) < 0:
            unknown = f"attribute {name[:80]!r}" if picture else f"training image {image}"
            raise sheet.fault(row.number, f"{data.path} has no {unknown}. Correct or delete the row.")
        answer = Answer(picture, names[column_of(name)], value, image)
        line, first = answers.setdefault((picture, answer.attribute), (row.number, answer))
        if first.value != value:
            raise sheet.fault(
                row.number, f"line {line} gives another answer to the same question. Delete one."
            )
    if not answers:
        raise CarveError(
            f"{table} has no answer. Write yes or no in its {sheet.header.cells[said[0]]} column."
        )
    return [answer for _, answer in answers.values()]


class _PictureFinder:
    """By the digest in the row; else by what the file shows; else, if it is gone, by where it was."""

    def __init__(self, data: DataFolder, folder: Path) -> None:
        self._data, self._files = data, FileFinder(folder)
        self._digests = {name: data.stored(name).images.digests() for name in ("train", "val")}
        self._known = set(chain(*self._digests.values()))
        self._found: dict[str, str | None] = {}

    @cached_property
    def _by_path(self) -> dict[Path, str]:
        return {
            path: digest
            for name, digests in self._digests.items()
            for path, digest in zip(self._data.sources(name), digests, strict=True)
        }

    def find(self, image: str, digest: str) -> str | None:
        if digest in self._known:
            return digest
        if image not in self._found:
            self._found[image] = self._by_content(self._files.find(image))
        return self._found[image]

    def _by_content(self, path: Path) -> str | None:
        size, stored = self._data.record.size, self._by_path.get(path)
        try:
            shown = digest_among(path, size, self._known)
        except UnreadableImageError:
            return stored
        if stored and stored != shown:
            raise CarveError(
                f"{path} is no longer the picture that was asked about. Put the files back as they were."
            )
        return shown


def corrected_rows(data: DataFolder, splits: Sequence[str]) -> Iterator[Sequence[object]]:
    """One row per picture, with its given and answered labels."""
    images, parts = [], []
    for name in splits:
        split = data.split(name)
        _, first, picture = np.unique(split.images.digests(), return_index=True, return_inverse=True)
        images += data.checked_sources(name, np.sort(first))
        parts.append(split.labels.united(picture)[np.argsort(first)])
    return table_rows(LabelledImages(images, Labels.stack(parts)))


def prep_command(corrected: Path, data: DataFolder) -> str:
    path = data.path.resolve()
    command = ["carve", "prep", str(corrected), "--size", str(data.record.size), "--out", f"{path}-corrected"]
    for split in ("val", "test"):
        if split in data.record.splits:
            data.checked_sources(split, range(data.record.splits[split].rows))
            command += [f"--{split}", str(path / split / SOURCES)]
    return shlex.join(command)


def question_rows(
    questions: Sequence[Question], data: DataFolder, row_of: Mapping[str, int]
) -> Iterator[Sequence[object]]:
    """One attribute after another, which is the quickest to answer."""
    data.checked_sources("train", [row_of[one.picture] for one in questions])
    ordered = sorted(questions, key=lambda one: data.attributes.index(one.attribute))
    return chain([("image", "attribute", "answer")], ((one.image, one.attribute, "") for one in ordered))

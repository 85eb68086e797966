"""The tables in which a person answers, and the corrected training table that follows."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path

from carving.data.answers import Answer, append_answers
from carving.data.folder import DataFolder
from carving.data.group_file import write_groups
from carving.data.images import UnreadableImageError, load_image
from carving.data.labelled import LabelledImages
from carving.data.originals import STORED, files_showing, is_retouched
from carving.data.stores import picture_digest
from carving.data.tables import table_rows
from carving.data.tables.locate import FileFinder
from carving.data.tables.marks import answer_in
from carving.data.tables.text import find_sheet, read_listing
from carving.errors import CarveError, some_of
from carving.files import write_csv
from carving.labels import UNKNOWN, YES, Labels, columns_of
from carving.review.questions import Question
from carving.review.topics import NONE, chosen_cells, count_answers, with_rivals_denied

ANSWER_COLUMNS = ("accept", "answer", "present")
UNWRITABLE = re.compile(
    r"[\x00-\x1f\ud800-\udfff]"
)  # in a file's name: line breaks, and bytes that are no text


def question_rows(
    questions: Sequence[Question], data: DataFolder, with_reasons: bool = False
) -> Iterator[Sequence[object]]:
    """`carve missing` gives its reasons, and calls the last column accept. Other tables have the pictures'
    digests only if some path does not tell which picture is meant."""
    finder = _PictureFinder(data, Path())
    is_unclear = any(
        UNWRITABLE.search(str(one.image)) or len(finder.ever_at(one.image)) > 1 for one in questions
    )
    extra = ["score", "given", "digest"] if with_reasons else ["digest"] * is_unclear
    extra += ["choices"] * any(one.values for one in questions)
    yield "image", "attribute", *extra, "accept" if with_reasons else "answer"
    for one in questions:
        known = {"score": round(one.chance, 4), "given": ";".join(one.given), "digest": one.picture}
        known["choices"] = "; ".join([*one.values, NONE] if one.values else ["yes", "no"])
        yield UNWRITABLE.sub("?", str(one.image)), one.attribute, *map(known.get, extra), ""


def record_answers(answers: Iterable[Answer], data: DataFolder) -> Counter[int | None]:
    """Nothing is recorded twice. Returns how many answers of each kind were new."""
    before, groups = data.log.standing().values, data.groups
    said = {(one.picture, one.attribute): one for one in with_rivals_denied(answers, before, groups)}
    if new := [cell for cell, one in said.items() if before.get(cell) != one.value]:
        append_answers(data.path, map(said.__getitem__, new))
    return count_answers({cell: one.value for cell, one in said.items()}, groups, only=new)


def answers_in(table: Path, data: DataFolder) -> list[Answer]:
    sheet = find_sheet(table, read_listing(table), "image")
    said = [column for name in ANSWER_COLUMNS if sheet and (column := sheet.column(name)) is not None]
    if not sheet or not said or (attribute := sheet.column("attribute")) is None:
        raise CarveError(
            f"{table} needs the columns image, attribute and answer (or accept). Name the table that you "
            "filled in."
        )
    digest, finder = sheet.column("digest"), _PictureFinder(data, table.parent)
    meaning = cache(partial(_meaning, data))
    values_of = {value: group.values for group in data.groups.listed for value in group.values}
    answers: dict[tuple[str, str], tuple[int, Answer]] = {}
    for row in sheet.rows():
        if not (word := row.cell(said[0])):
            continue
        image, cells = row.cell(sheet.image), meaning(row.cell(attribute), word, sheet.header.cells[said[0]])
        if isinstance(cells, str):
            raise sheet.fault(row.number, cells)
        if not (picture := finder.find(image, "" if digest is None else row.cell(digest))):
            raise sheet.fault(
                row.number, f"{data.path} has no training image {image}. Correct or delete the row."
            )
        for name, value in cells.items():
            answers.setdefault((picture, name), (row.number, Answer(picture, name, value, image)))
            for other in values_of.get(name, [name]):
                line, first = answers.get((picture, other), (0, None))
                if first and (first.value != value if other == name else first.value == value == YES):
                    raise sheet.fault(
                        row.number, f"line {line} gives another answer to the same question. Delete one."
                    )
    if not answers:
        raise CarveError(
            f"{table} has no answer. Write yes or no in its {sheet.header.cells[said[0]]} column."
        )
    return [answer for _, answer in answers.values()]


def _meaning(data: DataFolder, name: str, word: str, heading: str) -> dict[str, int] | str:
    """What a row says of each attribute, or else what is wrong with it."""
    column, value = columns_of(data.present_names([name]), data.attributes)[0], answer_in(word)
    groups = data.groups.listed
    if (found := columns_of([name], [one.name for one in groups])[0]) >= 0:
        group = groups[found]
        if cells := chosen_cells(group.name, group.values, data.present_names([word])[0] or word):
            return cells
        if value == UNKNOWN:
            return dict.fromkeys(group.values, UNKNOWN)
        if column < 0:
            return f"{heading} is {word[:80]!r}. Write {some_of(group.values, 30)}, {NONE} or nothing."
    if value is None:
        return f"{heading} is {word[:80]!r}. Write yes, no or nothing."
    if column < 0:
        return f"{data.path} has no attribute {name[:80]!r}. Correct or delete the row."
    return {data.attributes[column]: value}


class _PictureFinder:
    """By the digest in the row; else by the one photo that its path has stood for; else by the file's
    content."""

    def __init__(self, data: DataFolder, folder: Path) -> None:
        self._data, self._files = data, FileFinder(folder)
        self._splits = [data.images(name) for name in ("train", "val")]
        self._rows = {digest: (one, row) for one in self._splits for row, digest in enumerate(one.digests())}
        self._retouched = {old: new for one in self._splits for old, new in one.replaced().items()}
        self._by_path = cache(self._find_by_path)

    @cached_property
    def _paths(self) -> list[dict[str, set[str]]]:
        return [images.pictures_by_path() for images in self._splits]

    def ever_at(self, path: Path) -> set[str]:
        return {digest for paths in self._paths for digest in paths.get(str(path.absolute()), ())}

    def find(self, image: str, digest: str) -> str | None:
        return self._present(digest) or self._by_path(image)

    def _present(self, digest: str) -> str | None:
        return digest if digest in self._rows else self._retouched.get(digest)

    def _find_by_path(self, image: str) -> str | None:
        path, size = self._files.find(image), self._data.record.size
        pictures = self.ever_at(path)
        with suppress(UnreadableImageError):
            now = load_image(path, size, size)
            if (shown := self._present(picture_digest(now))) or not pictures:
                pictures |= {shown} if shown else set()
            elif not any(
                is_retouched(one.image(row), now) for one, row in filter(None, map(self._rows.get, pictures))
            ):
                pictures.add(picture_digest(now))
        if len(pictures) > 1:
            raise CarveError(
                f"{path} has stood for more than one picture, so it is unclear which one was answered. Take "
                "its rows out of the table. After `carve add`, a new table of questions tells the pictures "
                "apart."
            )
        return self._present(pictures.pop()) if pictures else None


def corrected_rows(data: DataFolder, splits: Sequence[str]) -> Iterator[Sequence[object]]:
    """One row per picture, with its given and answered labels."""
    images, parts = [], []
    for name in splits:
        split = data.split(name)
        first, picture = split.images.pictures.groups()
        images += files_showing(data, name, first)
        parts.append(data.with_deletions(name, split.labels).united(picture))
    return table_rows(LabelledImages(images, Labels.stack(parts)), complete=list(splits) == ["test"])


def prep_command(corrected: Path, data: DataFolder) -> str:
    """It also writes the tables of val and test, as they are now, that the command names."""
    path = data.path.resolve()
    command = ["carve", "prep", str(corrected), "--size", str(data.record.size), "--out", f"{path}-corrected"]
    for split in (name for name in data.record.splits if name != "train"):
        write_csv(path / STORED / f"{split}.csv", corrected_rows(data, [split]))
        command += [f"--{split}", str(path / STORED / f"{split}.csv")]
    if data.groups:
        write_groups(path / STORED / "groups.txt", data.groups.listed)
        command += ["--groups", str(path / STORED / "groups.txt")]
    return shlex.join(command)

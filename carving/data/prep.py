"""Labelled images -> a data folder."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from carving.arrays import Indices
from carving.data.answers import ANSWERS
from carving.data.catalogue import Survey
from carving.data.folder import DataFolder
from carving.data.group_file import read_groups
from carving.data.grouping import check_split, declared_groups, groups_of, joined, place_of, with_later_values
from carving.data.images import Unreadable, check_header, image_file_digest
from carving.data.labelled import LabelledImages, attribute_counts, check_amount, check_attribute_count
from carving.data.matching import Offer, matched
from carving.data.parts import part_checksums, write_split
from carving.data.pictures import read_pictures, save_pictures
from carving.data.record import DELETED, KEYWORDS, MEAN, PICTURES, SPLITS, DataRecord, PartRecord
from carving.data.sources import AS_USUAL, open_source, read_library, read_source, read_without_attributes
from carving.data.splits import Removal, Rows, arrange, check_none_is_empty, with_val, without_copies
from carving.data.stores import Spool
from carving.data.tables.categories import Known, check_categories_found
from carving.data.tables.reading import Reading
from carving.data.updates import check_folder, updating, with_update, write_regrouped
from carving.errors import CarveError, counted, indented, some_of
from carving.files import partial_name, short_digest, write_csv
from carving.folders import DATA, LOCK_NAME
from carving.formats.blobs import write_mean
from carving.groups import Group
from carving.labels import MAX_ATTRIBUTES, NO, Labels, columns_of, commonest_spellings

log = logging.getLogger(__name__)

MAX_SIZE = 1024
REMOVED, UNREADABLE = "removed.csv", "unreadable.csv"


@dataclass(frozen=True)
class PrepOptions:
    size: int = 256
    seed: int = 0
    skip_unreadable: bool = False
    keep_near_copies: bool = False
    reading: Reading = AS_USUAL
    keep_overlap: bool = False  # only for a published protocol that has pictures in several splits

    def as_options(self) -> list[str]:
        flags = {"--skip-unreadable": self.skip_unreadable, "--keep-near-copies": self.keep_near_copies}
        seed = ["--seed", str(self.seed)] if self.seed else []
        return [*self.reading.as_options(), *seed, *(flag for flag, is_set in flags.items() if is_set)]


def prepare_sources(
    sources: Mapping[str, Path], none: Sequence[Path], out: Path, options: PrepOptions
) -> DataFolder:
    """`sources` has the key train, and may have val and test. The folders `none` join train."""
    splits: dict[str, LabelledImages] = {}
    if options.reading.groups:  # a slip in it shows before a large source is read
        read_groups(Path(options.reading.groups))
    reading, own = options.reading, [*none, out, *sources.values()]
    unreadable = Unreadable(options.skip_unreadable)
    survey, brought = None, {}
    if reading.keywords and sources["train"].is_dir():
        splits["train"], survey = read_library(sources["train"], reading, own, unreadable)
    else:
        brought = open_source(sources["train"], reading, own, unreadable, sources.keys() - {"train"})
    if "train" not in (*splits, *brought):
        raise CarveError(
            f"{sources['train']} has no labelled train split. To train on another, name that one's own file "
            "or folder."
        )
    for name in SPLITS:
        known = Known(groups=joined(group for split in splits.values() for group in split.groups))
        if name != "train" and name in sources:
            if survey and sources[name].is_dir():
                known = replace(known, attributes=splits["train"].labels.names)
            splits[name] = read_source(sources[name], reading, name == "test", own, unreadable, known)
        elif name in brought and (
            (found := brought[name](name == "test", known)).labels.yes.any() or name == "train"
        ):
            splits[name] = found
        elif name in brought:
            log.info("The %s split is passed over: its labels are not published.", name)
        if name == "train":
            reading = replace(reading, ignore=reading.ignore + splits[name].passed_over)
        if reading.first_class is None:  # train has settled it, and a small split may lack a class
            reading = replace(reading, first_class=0)
    check_categories_found(reading, splits.values())
    command = ["carve", "prep", str(sources["train"].absolute())]
    for option, path in [*list(sources.items())[1:], *(("none", folder) for folder in none)]:
        command += [f"--{option}", str(path.absolute())]
    empty = [image for folder in none for image in read_without_attributes(folder)]
    return prepare(splits, out, options, command, empty, unreadable, survey)


def prepare(
    splits: Mapping[str, LabelledImages],
    out: Path,
    options: PrepOptions,
    command: Sequence[str],
    none: Sequence[Path] = (),
    unreadable: Unreadable | None = None,
    survey: Survey | None = None,
) -> DataFolder:
    """`command` is kept for later messages. `none` are training images that have no attribute.
    `survey` is the photo library that train came from, if any.

    A folder that was made from the same inputs is left as it is, so a Makefile can always call this.
    """
    if not 1 <= options.size <= MAX_SIZE:
        raise CarveError(f"--size is {options.size}. Choose 1 to {MAX_SIZE} pixels.")
    if options.seed < 0:
        raise CarveError(f"--seed is {options.seed}. Choose 0 or more.")
    DATA.check_free(out)
    unreadable = unreadable or Unreadable(options.skip_unreadable)
    check_headers = options.skip_unreadable or not DATA.is_finished(out)
    inputs = _Inputs(splits, none, options, unreadable, check_headers, survey)
    command = [*command, *options.as_options()]
    given, train = options.reading, splits["train"]  # for `add`, whose few rows may not show these
    separator = train.separator if given.separator is None else given.separator
    options = replace(
        options, reading=replace(given, separator=separator, ignore=given.ignore + train.passed_over)
    )
    if not DATA.is_finished(out) or (out / str(DATA.marker)).exists():
        inputs.unreadable.refuse()  # most show in a file's first bytes, long before the images are stored
        groups = declared_groups(options.reading, inputs.groups, inputs.attributes, {})
        inputs.check_groups(groups, np.arange(len(inputs.files)), inputs.file_numbers())
        with claimed(out):
            if not DATA.is_finished(out):  # by another prep, or by one that was killed at its end
                _fill(out, inputs, options, command, groups)
                return DataFolder(out)
    return _brought_up_to_date(out, inputs, command)


class _Inputs:
    """Every split's rows in one list, with one set of attributes, less the files that cannot be opened."""

    def __init__(
        self,
        splits: Mapping[str, LabelledImages],
        none: Sequence[Path],
        options: PrepOptions,
        unreadable: Unreadable,
        check_headers: bool,
        survey: Survey | None,
    ) -> None:
        self.options, self.unreadable, self.survey = options, unreadable, survey
        self.attributes = _attribute_names(splits.values())
        self.groups = groups_of(splits.values(), options.reading)
        check_amount(sum(map(len, splits.values())) + len(none), len(self.attributes))
        noes = Labels(self.attributes, np.full((len(none), len(self.attributes)), NO, np.int8))
        parts = [*splits.items(), ("train", LabelledImages(list(none), noes))]

        def identify(image: Path) -> str:
            digest = image_file_digest(image)
            if check_headers:
                check_header(image)
            return digest

        self.files: list[Path] = []
        self._digests: list[str] = []
        self._origins: list[tuple[LabelledImages, int]] = []
        labels, split_of = [], []
        for name, part in parts:
            found = dict(self.unreadable.read(identify, part.images, "Checking files", part.origin))
            self.files += [part.images[row] for row in found]
            self._digests += found.values()
            self._origins += ((part, row) for row in found)
            given = with_later_values(part.labels[list(found)], self.groups, self.attributes)
            labels.append(options.reading.for_empty_rows(given) if name != "test" else given)
            split_of += [SPLITS.index(name)] * len(found)
        self.labels = Labels.stack(labels)
        self.rows = {name: np.flatnonzero(np.equal(split_of, SPLITS.index(name))) for name in splits}

    def file_numbers(self) -> Indices:
        """The same for rows whose files have the same bytes."""
        return np.unique(self._digests, return_inverse=True)[1]

    def check_groups(self, groups: list[Group], rows: Indices, pictures: Indices) -> None:
        """`pictures` has a number for the picture of each of those rows."""
        for name, members in self.rows.items() if groups else ():
            own = np.isin(rows, members)
            places = [self._origins[row] for row in rows[own]]
            check_split(groups, {}, name, self.labels[rows[own]], pictures[own], partial(place_of, places))

    def digest(self) -> str:
        """Of the files' content, the labels and the options."""
        content = {
            name: [
                (self._digests[row], np.flatnonzero(self.labels.yes[row]).tolist()) for row in self.rows[name]
            ]
            for name in sorted(self.rows)
        }
        parts: list[object] = [content, self.attributes, self.options.size, self.options.seed]
        parts += [short_digest(self.labels.no.tobytes()), self.options.keep_near_copies]
        parts += ["overlap"] * self.options.keep_overlap
        return short_digest(repr(tuple(parts)).encode())

    def offer(self, data: DataFolder) -> Offer:
        rows = {name: _labelled(name, self) for name in self.rows}
        wanted, splits = np.concatenate(list(rows.values())), [name for name in rows for _ in rows[name]]
        labels = self.labels[wanted].for_attributes(data.record.attributes, data.record.renamed)
        return Offer([self.files[row] for row in wanted], labels, splits, is_whole=True)

    def paths_digest(self) -> str:
        return short_digest(b"\0".join(bytes(file.absolute()) for file in self.files))


def _attribute_names(splits: Iterable[LabelledImages]) -> list[str]:
    """Those that some image has, each in its commonest spelling."""
    counts = attribute_counts(splits)
    names = commonest_spellings(+counts)
    check_attribute_count(counts, len(names))
    if len(names) < 2:
        raise CarveError(
            f"The labels name {counted(len(names), 'attribute')} ({some_of(map(repr, names)) or 'none'}), "
            f"and a data set needs 2 to {MAX_ATTRIBUTES}. Check that the sub-folders, or the table's "
            "labels, are the attributes."
        )
    columns = dict(zip(counts, columns_of(list(counts), names), strict=True))
    if others := [f"{name!r} as {names[c]!r}" for name, c in columns.items() if c >= 0 and name != names[c]]:
        log.info("Reading %s.", some_of(others))
    if unused := [name for name, column in columns.items() if column < 0]:
        log.info("Left out, since no image has them: %s.", some_of(unused))
    return names


def _fill(out: Path, inputs: _Inputs, options: PrepOptions, command: list[str], groups: list[Group]) -> None:
    size, wanted = options.size, np.concatenate([_labelled(name, inputs) for name in inputs.rows])
    with Spool(out, size) as spool:
        candidates = [inputs.files[row] for row in wanted]
        read, pictures = read_pictures(candidates, (size, size), inputs.unreadable, keep=spool.add)
        inputs.unreadable.announce()
        files, rows = [candidates[position] for position in read], wanted[read]
        inputs.check_groups(groups, rows, pictures.groups()[1])
        everything = Rows(np.arange(len(rows)), inputs.labels[rows])
        splits = {name: everything[np.isin(rows, members)] for name, members in inputs.rows.items()}
        splits = arrange(splits, pictures, options.seed, is_library=bool(inputs.survey))
        removals: list[Removal] = []
        if not options.keep_overlap:
            splits, removals = without_copies(splits, pictures, near=not options.keep_near_copies)
        check_none_is_empty(splits)
        splits = with_val(splits, pictures)

        records, total = {}, np.zeros((3, size, size), np.int64)
        for name, split in splits.items():
            sources = LabelledImages([files[file] for file in split.files], split.labels)
            records[name] = write_split(out / name, name, sources, map(spool.image, split.files), size)
        for file in splits["train"].files:
            total += spool.image(file)
    write_mean(out / MEAN, total / records["train"].rows)
    save_pictures(out / PICTURES, {name: pictures[split.files] for name, split in splits.items()})
    _report_removals(out, [(name, files[file], other, files[copy]) for name, file, other, copy in removals])
    if causes := inputs.unreadable.causes:
        write_csv(
            out / UNREADABLE, [("image", "cause"), *((file.absolute(), why) for file, why in causes.items())]
        )
    if inputs.survey:
        inputs.survey.changes(dict(zip(files, pictures.digest_list(), strict=True))).write(out)
    record = DataRecord(
        DATA.version,
        size,
        inputs.attributes,
        records,
        command,
        inputs.digest(),
        inputs.paths_digest(),
        options.reading,
        part_checksums(out),
        options.keep_near_copies,
        keeps_overlap=options.keep_overlap,
        parts=[PartRecord("", inputs.attributes, records, records)],
        groups=groups,
        library=inputs.survey.vocabulary.record if inputs.survey else None,
    )
    DATA.write(out, record)


def _labelled(split: str, inputs: _Inputs) -> Indices:
    rows = inputs.rows[split]
    known = inputs.labels[rows].known.any(axis=1) | (split == "test")
    known |= split == "train" and bool(inputs.survey)  # most photos of a library have no keyword
    if not known.all():
        log.warning(
            "Left out, for having no label: %s, such as %s. If they have none of the attributes, pass "
            "--empty none.",
            counted(int((~known).sum()), f"{split} image"),
            inputs.files[rows[known.argmin()]],
        )
    return np.asarray(rows[known])


def _report_removals(out: Path, removals: list[tuple[str, Path, str, Path]]) -> None:
    if removals:
        write_csv(out / REMOVED, [("left", "image", "stays in", "same picture"), *removals])
        log.warning(
            "Removed %s, so that no picture is in two splits (%s has the list):\n%s",
            counted(len(removals), "duplicate"),
            out / REMOVED,
            indented(
                f"{image} leaves {name}: it is the same picture as {other} in {other_name}"
                for name, image, other_name, other in removals[:10]
            ),
        )


def _brought_up_to_date(out: Path, inputs: _Inputs, command: list[str]) -> DataFolder:
    """Takes in photos that have moved or changed. Anything else would make it another data set."""
    data, is_same = DataFolder(out), False
    with suppress(CarveError):  # its list of files is damaged, and is made anew below
        for name in data.record.splits:
            data.sources(name)
        is_same = (data.record.inputs_digest, data.record.paths_digest) == (
            inputs.digest(),
            inputs.paths_digest(),
        )
    if is_same:
        if _regrouped(data, inputs, command) != data.record:
            with updating(out) as data:
                write_regrouped(data, _regrouped(data, inputs, command))
        log.info("%s is up to date.", out)
        return DataFolder(out)
    inputs.unreadable.refuse()
    with updating(out) as data:
        record, options, whole = data.record, inputs.options, data.with_removed()
        seed = int(record.command[record.command.index("--seed") + 1]) if "--seed" in record.command else 0
        was = record.size, seed, record.keeps_near_copies, record.keeps_overlap
        if was != (options.size, options.seed, options.keep_near_copies, options.keep_overlap):
            raise CarveError(_refusal(data, "with another --size, --seed or --keep-near-copies"))
        is_known = (columns_of(data.present_names(inputs.attributes), ["", *record.attributes]) >= 0).all()
        if not is_known or not inputs.rows.keys() <= record.splits.keys():
            raise CarveError(_refusal(data, "with other attributes or splits"))
        with matched(whole, inputs.offer(whole), inputs.unreadable) as match:
            if not match.changes_only_photos():
                raise CarveError(_refusal(data, "from other images or labels"))
            regrouped = _regrouped(data, inputs, command)
            record = replace(
                with_update(data, match.update), groups=regrouped.groups, reading=regrouped.reading
            )
        record = replace(record, inputs_digest=inputs.digest(), paths_digest=inputs.paths_digest())
        write_regrouped(data, replace(record, command=command))
    match.announce()
    if match.update.moved:
        log.info(
            "%s now knows where %s moved to.", out, counted(len(set(match.update.moved.values())), "photo")
        )
    log.info("%s is up to date.", out)
    return DataFolder(out)


def _regrouped(data: DataFolder, inputs: _Inputs, command: list[str]) -> DataRecord:
    """Its record, with the groups that this command declares."""
    record, reading = data.record, inputs.options.reading
    others = [*inputs.groups, *record.added_groups]
    attributes = data.with_groups([]).attributes
    if (groups := declared_groups(reading, others, attributes, record.renamed)) == record.groups:
        return record
    check_folder(data.with_groups(groups), "Answer no to one in `carve review`, or take it out of the group.")
    reading = replace(record.reading, groups=reading.groups, categories=reading.categories)
    return replace(record, groups=groups, reading=reading, command=command)


def _refusal(data: DataFolder, difference: str) -> str:
    answers = (
        f" Keep this folder: it holds answers ({ANSWERS}), which `carve review RUN --labels FILE` saves "
        "with the labels, as a table to prepare from."
    )
    return (
        f"{data.path} was prepared {difference}, and runs may depend on it. To take new photos or labels "
        "into it, use `carve add`; to rename an attribute, `carve attributes`. For another data set, choose "
        f"another --out.{answers * bool(data.answers)}"
    )


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Clears what a killed prep left in `out`. A failure leaves nothing behind."""
    is_new = not out.exists()
    try:
        with DATA.claim(out):
            try:
                _clear_unless_finished(out)
                yield
            finally:
                _clear_unless_finished(out)
                (out / str(DATA.marker)).unlink(missing_ok=True)
    finally:
        with suppress(OSError):
            if [path.name for path in out.iterdir()] == [LOCK_NAME]:
                (out / LOCK_NAME).unlink()
                if is_new:
                    out.rmdir()


def _clear_unless_finished(out: Path) -> None:
    if not DATA.is_finished(out):
        for name in SPLITS:
            shutil.rmtree(out / name, ignore_errors=True)
        for name in (MEAN, PICTURES, KEYWORDS, DELETED, REMOVED, UNREADABLE, DATA.manifest):
            (out / name).unlink(missing_ok=True)
            partial_name(out / name).unlink(missing_ok=True)

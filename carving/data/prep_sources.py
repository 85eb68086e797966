"""Folders and tables, as a user names them -> a data folder."""

import logging
from collections.abc import Mapping
from pathlib import Path

from carving.data.examples import Example, name_key
from carving.data.folder import DataFolder
from carving.data.prep import PrepOptions, prepare
from carving.data.sources import read_source
from carving.data.tables import read_names
from carving.errors import counted

log = logging.getLogger(__name__)


def prepare_sources(
    sources: Mapping[str, Path],
    out: Path,
    options: PrepOptions,
    root: Path | None = None,
    labels: Path | None = None,
) -> DataFolder:
    """`sources` has the key train, and may have val and test. `labels` names class numbers."""
    names = read_names(labels) if labels else None
    examples = {split: read_source(source, root, names) for split, source in sources.items()}
    if labels and names:
        _warn_of_unused(names, labels, examples)
    command = ["carve", "prep"]
    for option, path in {**sources, "root": root, "labels": labels}.items():
        if path:
            command += [str(path.absolute())] if option == "train" else [f"--{option}", str(path.absolute())]
    if options.seed:
        command += ["--seed", str(options.seed)]
    return prepare(examples, out, options, command)


def _warn_of_unused(names: list[str], path: Path, examples: dict[str, list[Example]]) -> None:
    """A title above the names, or classes that count from 1, would shift every name without an error."""
    used = {name_key(label) for split in examples.values() for example in split for label in example.labels}
    if unused := [name for name in names if name_key(name) not in used]:
        log.warning(
            "No image has %s of %s, such as %r. Check that its first line, %r, names class 0.",
            counted(len(unused), "name"),
            path,
            unused[0],
            names[0],
        )

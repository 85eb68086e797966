"""Photos that a script names: in a list of files, or as bytes on standard input."""

import codecs
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote, urlsplit

from carving.data.tables.locate import FileFinder
from carving.data.tables.text import COMMENT, lines_of
from carving.errors import CarveError
from carving.files import MAX_TEXT_BYTES, STANDARD, mostly_utf8

QUOTED = re.compile(r"""(["'])(.+)\1""")


def read_input(source: Path | str, most: int) -> bytes:
    """Of a file, a pipe, or standard input."""
    if source == STANDARD and (not sys.stdin or sys.stdin.isatty()):
        raise CarveError("`-` reads standard input, and nothing is piped in. Put `< FILE` after the command.")
    with nullcontext(sys.stdin.buffer) if source == STANDARD else Path(source).open("rb") as file:
        content = bytearray()
        while len(content) <= most and (piece := file.read(2**20)):
            content += piece
    if len(content) > most:
        raise CarveError(f"{_shown(source)} is over the limit of {most >> 20} MB.")
    return bytes(content)


def listed_files(source: Path | str) -> list[Path]:
    """A name to a line, or with a NUL after each, as `find -print0` writes them. They start at the current
    folder, like those on a command line."""
    content = read_input(source, MAX_TEXT_BYTES)
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16", "replace") if is_utf16 else os.fsdecode(content)
    names = list(filter(None, text.split("\0")))
    # Single letters between NULs are UTF-16 that lacks its mark.
    if re.search("[\x01-\x08]", text[:256]) or 2 * sum(len(name) == 1 for name in names) > max(len(names), 2):
        raise CarveError(
            f"{_shown(source)} is not a list of files. Save it as text in UTF-8, with a name on each line."
        )
    return [Path(name) for name in names if name.strip("\r\n")] if "\0" in text else list(_on_lines(text))


def _on_lines(text: str) -> Iterator[Path]:
    """A name is taken as it stands if there is such a file, and else as a person may have meant it."""
    finders = {False: FileFinder(Path()), True: FileFinder(Path("/"))}
    for line in lines_of(text):
        if os.path.lexists(line):
            yield Path(line)
        elif (name := mostly_utf8(os.fsencode(line)).strip()) and not COMMENT.match(name):
            name = quoted[2] if (quoted := QUOTED.fullmatch(name)) else name
            if name.startswith(("file:///", "file://localhost/")):  # as file managers copy them
                name = unquote(urlsplit(name).path, errors="surrogateescape")
            name = os.path.expanduser(name)  # noqa: PTH111 - Path's raises for a name such as ~1.jpg
            yield finders[name.startswith(("/", "\\"))].find(name)


def _shown(source: Path | str) -> Path | str:
    return "Standard input" if source == STANDARD else source

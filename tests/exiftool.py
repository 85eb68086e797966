"""exiftool as the independent reader and writer of metadata, and what photo apps make of its tags."""

import atexit
import json
import os
import shutil
import subprocess
from functools import cache

import pytest

LISTS = ("Subject", "HierarchicalSubject", "TagsList")


@cache
def _process():
    """One for all tests, since it starts slowly."""
    if not shutil.which("exiftool"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no exiftool on PATH: install it")
    command = ["exiftool", "-stay_open", "True", "-@", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, encoding="utf-8", **pipes)
    atexit.register(process.communicate, "-stay_open\nFalse\n")
    return process


def exiftool(*words):
    process = _process()
    print(*words, "-execute1", sep="\n", file=process.stdin, flush=True)
    said = "".join(iter(process.stdout.readline, "{ready1}\n"))  # numbered, or -q would hide it
    assert "Error" not in said, said
    return said


def write(path, *assignments):
    exiftool("-overwrite_original", *(f"-{one}" for one in assignments), path)


def tags_of(path, *groups):
    """The XMP's, by default."""
    (found,) = json.loads(exiftool("-j", "-struct", "-n", *(groups or ["-XMP:all"]), path))
    return {tag: value for tag, value in found.items() if tag not in ("SourceFile", "XMPToolkit")}


def shown_by_apps(photo):
    """Each app's keywords, with | between levels, in the order of lists that its source has."""
    sidecar = photo.with_name(f"{photo.name}.xmp")
    inner = tags_of(photo, "-XMP:all", "-IPTC:Keywords")
    outer = tags_of(sidecar) if sidecar.exists() else None

    def first(tags, *names):
        name = next((name for name in names if tags.get(name)), None)
        items = [tags[name]] if isinstance(tags.get(name), str) else tags.get(name, [])
        return {item.replace("/", "|") if name == "TagsList" else item for item in items}

    return {
        "digiKam": first(inner if outer is None else outer, *LISTS[::-1], "Keywords"),
        "Immich": first(inner | (outer or {}), "TagsList", "HierarchicalSubject", "Keywords"),
        "darktable": first(inner if outer is None else outer, "HierarchicalSubject", "Subject"),
    }

"""Helpers for tests of photo libraries."""

import json
import os
import shutil
import subprocess
from xml.sax.saxutils import escape

import pytest

from carving.data import images
from carving.data.folder import DataFolder
from carving.labels import NO

SIDECAR = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:lr="http://ns.adobe.com/lightroom/1.0/" xmlns:ext="http://iptc.org/std/Iptc4xmpExt/2008-02-29/">
<dc:subject>{}</dc:subject><lr:hierarchicalSubject>{}</lr:hierarchicalSubject>
<ext:PersonInImage>{}</ext:PersonInImage></rdf:Description></rdf:RDF></x:xmpmeta>"""


def sidecar(photo):
    return photo.with_name(f"{photo.name}.xmp")


def give(photo, *keywords, people=()):
    """The owner's keywords, as Lightroom writes them: `Places|Beach`."""
    flat = dict.fromkeys(level for keyword in keywords for level in keyword.split("|"))
    bags = ("".join(f"<rdf:li>{escape(one)}</rdf:li>" for one in some) for some in (flat, keywords, people))
    sidecar(photo).write_text(SIDECAR.format(*(f"<rdf:Bag>{bag}</rdf:Bag>" for bag in bags)), "utf-8")
    return photo


def exiftool(*commands):
    """Runs them in one process, and returns what they print."""
    if not shutil.which("exiftool"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no exiftool on PATH: install it")
    lines = "\n-execute\n".join("\n".join(map(str, ["-q", *words])) for words in commands)
    done = subprocess.run(["exiftool", "-@", "-"], input=lines, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def keywords_in(folder):
    """By the photo's stem, as an app sees them: a sidecar's in place of the photo's."""
    found = json.loads(exiftool(["-j", "-struct", "-r", "-XMP:HierarchicalSubject", folder]))
    found.sort(key=lambda one: one["SourceFile"].endswith(".xmp"))
    stems = (one["SourceFile"].rpartition("/")[2].partition(".")[0] for one in found)
    return {stem: set(one.get("HierarchicalSubject", ())) for stem, one in zip(stems, found, strict=True)}


def labels_in(data):
    """By the photo's stem: its yeses, and its noes with a `-` in front."""
    folder, found = DataFolder(data), {}
    for split in ("train", "val"):
        labels = folder.with_deletions(split)
        for row, file in enumerate(folder.sources(split)):
            assert file.stem not in found
            found[file.stem] = {*labels.names_in(row), *(f"-{name}" for name in labels.names_in(row, NO))}
    return found


def watch_decoding(monkeypatch):
    """Returns the list of the files whose pixels are read from now on."""
    decoded, read = [], images._read_rgb
    monkeypatch.setattr(images, "_read_rgb", lambda file, *more: decoded.append(file) or read(file, *more))
    return decoded

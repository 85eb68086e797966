"""The keywords of a photo library: read from a photo or its XMP sidecar, and added to the sidecar alone.

darktable and digiKam name a sidecar `photo.jpg.xmp`, and Lightroom `photo.xmp`.
"""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import ftfy
from lxml import etree
from PIL import ExifTags, IptcImagePlugin
from PIL.ImageFile import ImageFile

from carving.data.images import READABLE_SUFFIXES, UnreadableImageError, exif_value, opened_image, stat_stamp
from carving.files import mostly_utf8, replacing
from carving.labels import name_key, tidy

SidecarName = Literal["long", "short"]
KeywordPath = tuple[str, ...]  # ("Places", "Beach"); a flat keyword has one level

RDF, DC = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://purl.org/dc/elements/1.1/"
SUBJECT = f"{{{DC}}}subject"
# The apps prefer these to dc:subject. Each has its mark between the levels of a keyword.
TREES = {
    "{http://ns.adobe.com/lightroom/1.0/}hierarchicalSubject": "|",
    "{http://www.digikam.org/ns/1.0/}TagsList": "/",
}
EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}"/></x:xmpmeta>'.encode()
KEYWORD_LISTS = re.compile(rb"subject|TagsList", re.IGNORECASE)
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
IPTC_KEYWORDS = (2, 25)
MAX_SIDECAR_BYTES = 64 * 2**20


def _parsed(content: bytes) -> etree._Element:
    parser = etree.XMLParser(resolve_entities=False, strip_cdata=False, huge_tree=True)
    try:
        return etree.fromstring(content, parser)
    except etree.XMLSyntaxError:  # cameras and old apps leave Latin-1 and padding in it
        return etree.fromstring(NOT_IN_XML.sub("", mostly_utf8(content)).strip().encode(), parser)


class Packet:
    """An XMP document. What it does not know stays as it is."""

    def __init__(self, content: bytes, source: Path) -> None:
        try:
            self._root = _parsed(content)
            self._rdf = next(self._root.iter(f"{{{RDF}}}RDF"))
        except (etree.XMLSyntaxError, StopIteration) as error:
            cause = str(error) or "there is no rdf:RDF"
            raise UnreadableImageError(
                source, f"its XMP is damaged ({cause}); save it again in your photo app"
            ) from None

    @classmethod
    def of_sidecar(cls, path: Path) -> "Packet":
        try:
            if path.stat().st_size > MAX_SIDECAR_BYTES:
                raise UnreadableImageError(
                    path, f"over the limit of {MAX_SIDECAR_BYTES >> 20} MB for a sidecar"
                )
            return cls(path.read_bytes() or EMPTY, path)
        except OSError as error:
            raise UnreadableImageError(path, str(error.strerror)) from None

    def _properties(self, tag: str) -> list[etree._Element]:
        return self._rdf.findall(f"*/{tag}")

    def _items(self, tag: str) -> list[str]:
        items = (item for one in self._properties(tag) for item in one.findall(f"*/{{{RDF}}}li") or [one])
        texts = [*(item.text for item in items), *(description.get(tag) for description in self._rdf)]
        return [tidy(text) for text in texts if text and text.strip()]

    def keywords(self) -> list[str] | None:
        """None if it does not speak of them. Notes such as darktable|exported are left out."""
        paths = [item.split(mark) for tag, mark in TREES.items() for item in self._items(tag)]
        notes = {level for path in paths if path[0] == "darktable" for level in path}
        found = [word for word in self._items(SUBJECT) if word not in notes]
        found += [path[-1] for path in paths if path[0] != "darktable"]
        return found if found or self._properties(SUBJECT) else None

    def add(self, keywords: Iterable[str]) -> bool:
        """Returns whether any was new."""
        had = set(map(name_key, self.keywords() or ()))
        new = [word for key, word in {name_key(word): word for word in keywords}.items() if key not in had]
        for tag in [SUBJECT, *filter(self._items, TREES)] if new else ():
            bag = self._list_of(tag)
            for word in new:
                etree.SubElement(bag, f"{{{RDF}}}li").text = word
        return bool(new)

    def _list_of(self, tag: str) -> etree._Element:
        if (found := self._rdf.find(f"*/{tag}/*")) is not None:
            return found
        lone = self._items(tag)  # written as plain text, which the standard does not allow
        for description in self._rdf.iterchildren(etree.Element):
            description.attrib.pop(tag, "")
            for old in description.findall(tag):
                description.remove(old)
        if (parent := self._rdf.find(f"{{{RDF}}}Description")) is None:
            parent = etree.SubElement(self._rdf, f"{{{RDF}}}Description", {f"{{{RDF}}}about": ""})
        bag = etree.SubElement(etree.SubElement(parent, tag, nsmap={"dc": DC}), f"{{{RDF}}}Bag")
        for word in lone:
            etree.SubElement(bag, f"{{{RDF}}}li").text = word
        return bag

    def write(self, path: Path) -> None:
        path = Path(os.path.realpath(path))  # `resolve` raises on a loop of links
        with replacing(path) as partial:
            partial.write_bytes(etree.tostring(self._root.getroottree(), encoding="utf-8") + b"\n")
            if path.exists():
                shutil.copymode(path, partial)


@dataclass(frozen=True)
class Keywords:
    own: list[KeywordPath]  # the user's; flat copies of a path's levels are folded into the path
    ours: list[KeywordPath]  # written by the toolkit, and still there
    deleted: list[KeywordPath]  # written by the toolkit, and since removed by the user: a no
    people: list[str]  # names that this photo's metadata marks as people


def keywords_of(photo: Path) -> Keywords:
    packets = [Packet.of_sidecar(path) for path in _sidecars(photo)]
    if all(packet.keywords() is None for packet in packets):
        with opened_image(photo) as image:
            xmp = image.info.get("xmp") or b""
        with suppress(UnreadableImageError):
            packets = [Packet(xmp.encode() if isinstance(xmp, str) else bytes(xmp), photo)]
    trees = [(item, mark) for one in packets for tag, mark in TREES.items() for item in one._items(tag)]
    paths = [tuple(item.split(mark)) for item, mark in trees if item.split(mark)[0] != "darktable"]
    levels = {name_key(level) for path in paths for level in path}
    paths += [(word,) for word in read_keywords(photo) if name_key(word) not in levels]
    return Keywords(list(dict.fromkeys(paths)), [], [], [])


def metadata_stamp(photo: Path) -> str:
    """From stat alone: changes when the photo, or any sidecar that speaks for it, does."""
    return " ".join(map(stat_stamp, [photo, *_sidecars(photo)]))


def read_keywords(photo: Path) -> list[str]:
    """A sidecar's are the newer ones: removing a keyword in an app may leave it in the photo."""
    found = [Packet.of_sidecar(path).keywords() for path in _sidecars(photo)]
    if any(one is not None for one in found):
        return [word for one in found for word in one or ()]
    return _embedded(photo)


def add_keywords(photo: Path, keywords: Sequence[str], name: SidecarName) -> None:
    """To every sidecar that the photo has, and to a new one of that name."""
    if not keywords:
        return
    wanted = photo.with_name(f"{photo.name}.xmp") if name == "long" else photo.with_suffix(".xmp")
    if name == "short" and _has_namesake(photo):
        raise UnreadableImageError(
            photo, f"{wanted.name} would stand for two photos; rename one, or leave out --xmp-name short"
        )
    packets = {path: Packet.of_sidecar(path) for path in _sidecars(photo)}
    if wanted.name.casefold() not in [path.name.casefold() for path in packets]:
        packets[wanted] = Packet(EMPTY, wanted)
    had = read_keywords(photo)  # a sidecar that begins to speak of keywords hides the others
    for path, packet in packets.items():
        if packet.add([*(had if packet.keywords() is None else ()), *keywords]):
            try:
                packet.write(path)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):  # every other photo would fail too
                    raise
                raise UnreadableImageError(
                    photo, f"its sidecar cannot be written: {error.strerror}"
                ) from None


def _sidecars(photo: Path) -> list[Path]:
    def existing(stem: str) -> list[Path]:
        paths = (photo.with_name(stem + suffix) for suffix in (".xmp", ".XMP"))
        return list(filter(os.path.isfile, paths))[:1]  # unlike Path's, False for a name that is too long

    short = existing(photo.stem) if photo.suffix else []
    return existing(photo.name) + (short if short and not _has_namesake(photo) else [])


def _has_namesake(photo: Path) -> bool:
    """Such as a.png beside a.jpg. A raw file beside its JPEG is the same picture."""
    others = (photo.with_suffix(one) for suffix in READABLE_SUFFIXES for one in (suffix, suffix.upper()))
    return any(not other.samefile(photo) for other in filter(os.path.isfile, others))


def _embedded(photo: Path) -> list[str]:
    """XMP's, or else those of the two older standards."""
    with opened_image(photo) as image:
        if image.format == "PNG" and "xmp" not in image.info:
            image.load()  # its text may follow its pixels
        older, xmp = _older_keywords(image), image.info.get("xmp") or b""
        xmp = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
    try:
        # Damage to other properties loses no keyword.
        found = Packet(xmp, photo).keywords() if KEYWORD_LISTS.search(xmp.replace(b"\0", b"")) else None
    except UnreadableImageError:
        if not older:
            raise
        return older
    return found or older


def _older_keywords(image: ImageFile) -> list[str]:
    words = []
    with suppress(Exception):  # Pillow raises many kinds of error on a block that is no IPTC
        iptc = (IptcImagePlugin.getiptcinfo(image) or {}).get(IPTC_KEYWORDS) or []
        words = [ftfy.guess_bytes(word)[0] for word in ([iptc] if isinstance(iptc, bytes) else iptc) if word]
    if isinstance(windows := exif_value(image, ExifTags.Base.XPKeywords), bytes | tuple):
        words += bytes(windows).decode("utf-16-le", "replace").rstrip("\0").split(";")
    return [tidy(word) for word in words if word.strip()]

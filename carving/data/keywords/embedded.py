"""The metadata within a photo's own file. Pillow finds the blocks, and no pixel is decoded."""

import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ftfy
from PIL import ExifTags, Image, PngImagePlugin
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from carving.data.images import opened_image
from carving.data.keywords.lists import KeywordPath, as_path, distinct, split_words
from carving.data.xmp import Array, DamagedXmpError, Packet
from carving.files import mostly_utf8

Tag = ExifTags.Base

XMP, EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
PHOTOSHOP = b"Photoshop 3.0\0"
KEYWORD_LISTS = re.compile(rb"subject|TagsList", re.IGNORECASE)
IPTC_KEYWORDS, IPTC_CATALOG_SETS, IPTC_KEYWORD_BYTES = 25, 255, 64
# digiKam takes these from the sidecar alone once there is one. Each has its IPTC data set and its EXIF tags.
OLDER: dict[str, tuple[Array | None, int | None, tuple[Tag, ...]]] = {
    "dc:title": ("Alt", 5, (Tag.XPTitle,)),
    "dc:description": ("Alt", 120, (Tag.ImageDescription,)),
    "dc:creator": ("Seq", 80, (Tag.Artist, Tag.XPAuthor)),
    "dc:rights": ("Alt", 116, (Tag.Copyright,)),
    "exif:UserComment": ("Alt", None, (Tag.UserComment, Tag.XPComment)),
    "xmp:Rating": (None, None, (Tag.Rating,)),
    "photoshop:Urgency": (None, 10, ()),
    "photoshop:Category": (None, 15, ()),
    "photoshop:SupplementalCategories": ("Bag", 20, ()),
    "photoshop:Instructions": (None, 40, ()),
    "photoshop:AuthorsPosition": (None, 85, ()),
    "photoshop:City": (None, 90, ()),
    "Iptc4xmpCore:Location": (None, 92, ()),
    "photoshop:State": (None, 95, ()),
    "Iptc4xmpCore:CountryCode": (None, 100, ()),
    "photoshop:Country": (None, 101, ()),
    "photoshop:TransmissionReference": (None, 103, ()),
    "photoshop:Headline": (None, 105, ()),
    "photoshop:Credit": (None, 110, ()),
    "photoshop:Source": (None, 115, ()),
    "photoshop:CaptionWriter": (None, 122, ()),
}
WINDOWS = (Tag.XPTitle, Tag.XPComment, Tag.XPAuthor, Tag.XPKeywords)


@dataclass(frozen=True)
class Embedded:
    packet: Packet
    iptc: Mapping[int, list[str]]
    exif: Mapping[int, object]
    older_keywords: list[KeywordPath]  # those outside XMP
    damage: str = ""  # of XMP that has keywords

    @classmethod
    def read(cls, photo: Path) -> Self:
        with opened_image(photo) as image:
            if isinstance(image, PngImagePlugin.PngImageFile):
                _read_past_the_pixels(image)
            blocks, iptc, exif = list(_xmp_blocks(image)), _iptc(image), _exif(image)
            text = image.info.get("Keywords")
        packets, damage = [], ""
        for block in blocks:
            try:
                packets.append(Packet(block))
            except DamagedXmpError as error:
                damage = str(error) if KEYWORD_LISTS.search(block.replace(b"\0", b"")) else damage
        packet = packets[0] if len(packets) == 1 else Packet.joined(packets)
        if IPTC_CATALOG_SETS in iptc and "mediapro:CatalogSets" not in packet:
            packet.put("mediapro:CatalogSets", iptc[IPTC_CATALOG_SETS], "Bag")
        whole = [word.encode() for word in packet.texts("dc:subject")]
        cut = {one[:IPTC_KEYWORD_BYTES].decode(errors="ignore").strip() for one in whole}
        words = [word for word in iptc.get(IPTC_KEYWORDS, ()) if word not in cut]
        words += _exif_text(exif, Tag.XPKeywords).split(";")
        older = [*(as_path([word]) for word in words), *split_words(text if isinstance(text, str) else "")]
        return cls(packet, iptc, exif, distinct(older), damage)

    def as_sidecar(self) -> Packet:
        """With all that an app would lose by reading it in the photo's place, but for the older keywords."""
        packet = Packet.joined([self.packet])
        packet.remove("xmpNote:HasExtendedXMP")
        if Tag.Orientation in self.exif:  # a copy would outlast the next turn of the photo
            packet.remove("tiff:Orientation")
        for name, (array, number, tags) in OLDER.items():
            texts = self.iptc.get(number or -1) or [_exif_text(self.exif, tag) for tag in tags]
            texts = list(dict.fromkeys(filter(None, texts)))
            if texts and not packet.text(name):
                packet.put(name, texts[:1] if array == "Alt" else texts, array)
        # Immich takes any date in a sidecar for the moment at which the photo was taken.
        taken = re.fullmatch(r"(\d{4}):(\d\d):(\d\d) ([\d:]{8})", _exif_text(self.exif, Tag.DateTimeOriginal))
        if taken and "xmp:CreateDate" in packet and "exif:DateTimeOriginal" not in packet:
            zone = re.match(r"([+-]\d\d:\d\d)?", _exif_text(self.exif, Tag.OffsetTimeOriginal))
            packet.put("exif:DateTimeOriginal", taken.expand(r"\1-\2-\3T\4") + (zone[0] if zone else ""))
        return packet


def _read_past_the_pixels(image: PngImagePlugin.PngImageFile) -> None:
    """Text may follow them, and Pillow would decode them to get there."""
    assert image.fp
    image.fp.seek(8)
    stream = PngImagePlugin.PngStream(image.fp)
    with suppress(struct.error, SyntaxError, OSError):  # the end of the file
        while (chunk := stream.read())[0] != b"IEND":
            kind, start, length = chunk
            if kind in (b"tEXt", b"zTXt", b"iTXt", b"eXIf"):
                stream.call(kind, start, length)
            image.fp.seek(start + length + 4)
    image.info.update(stream.im_info)


def _profile(image: ImageFile, kind: str) -> bytes:
    """ImageMagick and exiftool keep a PNG's blocks as hexadecimal text, after three lines."""
    with suppress(ValueError):
        return bytes.fromhex("".join(image.info.get(f"Raw profile type {kind}", "").split("\n")[3:]))
    return b""


def _segments(image: ImageFile, start: bytes) -> list[bytes]:
    found = image.applist if isinstance(image, JpegImageFile) else []
    return [content.removeprefix(start) for _, content in found if content.startswith(start)]


def _xmp_blocks(image: ImageFile) -> Iterator[bytes]:
    xmp = image.info.get("xmp") or image.info.get("XML:com.adobe.xmp") or _profile(image, "xmp")
    if image.format == "GIF" and image.fp:
        image.fp.seek(0)
        found = re.search(rb"XMP DataXMP(.*?)\x01\xff\xfe", image.fp.read(), re.DOTALL)
        xmp = found[1] if found else b""
    main = _segments(image, XMP) or [xmp.encode() if isinstance(xmp, str) else bytes(xmp)]
    yield from filter(None, main)
    # The rest of a JPEG's, in pieces: each after a digest (32 bytes), a length (4) and an offset (4).
    pieces = [piece for piece in _segments(image, EXTENDED_XMP) if piece[:32] in b"".join(main)]
    if pieces:
        yield b"".join(piece[40:] for piece in sorted(pieces, key=lambda piece: piece[36:40]))


def _iptc(image: ImageFile) -> dict[int, list[str]]:
    """The application record's data sets. Pillow reads none from a PNG, or from several segments."""
    tags: Mapping[int, bytes] = image.tag_v2._tagdata if isinstance(image, TiffImageFile) else {}
    block = b"".join(_segments(image, PHOTOSHOP)) or tags.get(Tag.IPTCNAA) or tags.get(Tag.ImageResources)
    block = block or _profile(image, "iptc") or _profile(image, "8bim")
    if not block.startswith(b"\x1c"):  # Photoshop's resource 0x0404: a padded name, a length and the data
        rest = block.partition(b"8BIM\x04\x04")[2] or b"\0"
        start = (rest[0] + 2) // 2 * 2 + 4
        block = rest[start : start + int.from_bytes(rest[start - 4 : start])]
    found: dict[int, list[str]] = {}
    place = 0
    while len(head := block[place : place + 5]) == 5 and head[0] == 0x1C:  # marker, record, number, length
        start, length = place + 5, int.from_bytes(head[3:])
        if length & 0x8000:  # the length of the length
            start += length & 0x7FFF
            length = int.from_bytes(block[place + 5 : start])
        place = start + length
        if head[1] == 2 and (value := block[start:place].strip(b"\0")):
            with suppress(UnicodeDecodeError):
                found.setdefault(head[2], []).append(ftfy.guess_bytes(value)[0].strip())
    return found


def _exif(image: ImageFile) -> dict[int, Any]:
    """Those that are of use here. Damage says nothing against the other blocks."""
    wanted = {Tag.Orientation, Tag.DateTimeOriginal, Tag.OffsetTimeOriginal, *WINDOWS}
    wanted.update(tag for *_, tags in OLDER.values() for tag in tags)
    for name in ("xmp", "XML:com.adobe.xmp"):  # or Pillow would put its orientation among them
        image.info.pop(name, None)
    found: dict[int, Any] = {}
    with suppress(Exception):
        exif = Image.Image.getexif(image)  # a PNG's own method decodes it
        found |= {tag: exif[tag] for tag in wanted if tag in exif}
        found |= {tag: value for tag, value in exif.get_ifd(ExifTags.IFD.Exif).items() if tag in wanted}
    return found


def _exif_text(exif: Mapping[int, Any], tag: Tag) -> str:
    value = exif.get(tag, "")
    with suppress(TypeError, ValueError):
        content = str(value).encode("latin-1") if isinstance(value, str | int) else bytes(value)
        if tag in WINDOWS:
            text = content.decode("utf-16-le", "replace")
        elif content.startswith(
            b"UNICODE\0"
        ):  # in either byte order: most letters have a zero in the high one
            is_big = content[8::2].count(0) > content[9::2].count(0)
            text = content[8:].decode("utf-16-be" if is_big else "utf-16-le", "replace")
        else:
            text = mostly_utf8(content[8:] if tag == Tag.UserComment else content)
        return text.partition("\0")[0].strip()
    return ""

"""An XMP document, edited in its own text: every byte that an edit is not about stays as it is.

What is inserted starts a line of its own, and what is removed takes the white space before it along. So
removing undoes inserting, to the byte.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple
from xml.sax.saxutils import escape, quoteattr

from lxml import etree
from lxml.etree import _Element as Element

from carving.files import mostly_utf8

Array = Literal["Bag", "Seq", "Alt"]

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
NAMESPACES = {
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "acdsee-rs": "http://ns.acdsee.com/regions/",
    "carving": "urn:deep-carving:keywords:1/",
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "expressionmedia": "http://ns.microsoft.com/expressionmedia/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "mediapro": "http://ns.iview-multimedia.com/mediapro/1.0/",
    "mwg-kw": "http://www.metadataworkinggroup.com/schemas/keywords/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "pdf": "http://ns.adobe.com/pdf/1.3/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
}
PREFIXES = {uri.rstrip("/"): prefix for prefix, uri in NAMESPACES.items()}  # apps differ on the last slash
ABOUT = f"{{{RDF}}}about"
EMPTY = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{RDF}">
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>
""".encode()
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# Comments and the like, or else a tag. Only text that lxml has accepted is searched.
MARKUP = re.compile(
    r"""<!--.*?-->|<!\[CDATA\[.*?]]>|<\?.*?\?>|(?P<tag><(?:[^"'>]+|"[^"]*"|'[^']*')*+>)""", re.DOTALL
)
ATTRIBUTE = re.compile(r"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")
OTHER_ENCODING = re.compile(r"""<\?xml[^>]*encoding\s*=\s*["'](?!utf-)""", re.IGNORECASE)


class DamagedXmpError(ValueError):
    pass


class Span(NamedTuple):
    """<a>text</a>: where the first tag starts and ends, and where the last does."""

    start: int
    inside: int
    closing: int
    end: int


def parse_xml(content: bytes) -> Element:
    try:
        try:
            return etree.fromstring(content, _parser())
        except etree.XMLSyntaxError:  # cameras and old apps leave Latin-1 and padding in it
            return etree.fromstring(NOT_IN_XML.sub("", mostly_utf8(content)).strip().encode(), _parser())
    except etree.XMLSyntaxError as error:
        raise DamagedXmpError(error.msg) from None


def _parser() -> etree.XMLParser:
    return etree.XMLParser(resolve_entities=False, huge_tree=True)


def _short(tag: str) -> str:
    """`dc:subject`, whichever prefix the file has for it."""
    uri, _, local = tag.lstrip("{").rpartition("}")
    return f"{PREFIXES.get(uri.rstrip('/'), uri)}:{local}"


def fields(struct: Element, local: str) -> list[str]:
    """The text of the fields of that name, in each of the ways that RDF has to write a structure."""
    holders = [struct, *struct.iterchildren(f"{{{RDF}}}Description")]
    found = [one.text or "" for holder in holders for one in holder.iterchildren(f"{{*}}{local}")]
    return found + [text for one in holders for key, text in one.items() if key.endswith(f"}}{local}")]


class Packet:
    """Properties are named as in `dc:subject`."""

    def __init__(self, content: bytes = EMPTY) -> None:
        self._load(content)

    def _load(self, content: bytes) -> None:
        root = parse_xml(content)
        if (rdf := next(root.iter(f"{{{RDF}}}RDF"), None)) is None:
            raise DamagedXmpError("there is no rdf:RDF")
        if root.getroottree().docinfo.doctype:
            raise DamagedXmpError("it has a DOCTYPE")
        self.content, self._root, self._rdf = content, root, rdf
        self._elements: dict[str, list[Element]] = {}
        self._attributes: dict[str, list[tuple[Element, str]]] = {}
        for description in rdf.iterchildren(etree.Element):
            for element in description.iterchildren(etree.Element):
                self._elements.setdefault(_short(str(element.tag)), []).append(element)
            for key in description.attrib:
                self._attributes.setdefault(_short(key), []).append((description, key))

    @classmethod
    def joined(cls, packets: Iterable["Packet"]) -> "Packet":
        """A sidecar with the properties of them all. Of two that have the same, the first counts."""
        parts: list[bytes] = []
        had: set[str] = set()
        for packet in (cls(one.content) for one in packets):
            packet.remove(*had)
            had |= {name for name in packet.names() if not name.startswith(RDF)}
            for description in packet._rdf.iterchildren(etree.Element):
                description.attrib.pop("about", "")
                description.set(ABOUT, "")
                parts.append(b"  " + etree.tostring(description, encoding="utf-8", with_tail=False) + b"\n")
        return cls(EMPTY.replace(b" </rdf:RDF>", b"".join(parts) + b" </rdf:RDF>"))

    def __contains__(self, name: str) -> bool:
        return name in self._elements or name in self._attributes

    def names(self) -> list[str]:
        return [*self._elements, *self._attributes]

    def structs(self, name: str) -> Iterator[Element]:
        """The items of every array in that property, at any depth."""
        return (item for one in self._elements.get(name, ()) for item in one.iter(f"{{{RDF}}}li"))

    def _items(self, name: str) -> list[Element]:
        return [item for one in self._elements.get(name, ()) for item in one.findall(f"*/{{{RDF}}}li")]

    def _plain(self, name: str) -> list[str]:
        found = ["".join(one.itertext()) for one in self._elements.get(name, ()) if one.find("*") is None]
        return found + [description.get(key, "") for description, key in self._attributes.get(name, ())]

    def texts(self, name: str) -> list[str]:
        """The items of an array, or the one value of a plain property."""
        return ["".join(item.xpath(".//text()")) for item in self._items(name)] + self._plain(name)

    def text(self, name: str) -> str:
        return next(iter(self.texts(name)), "").strip()

    # Editing

    def put(self, name: str, value: str | Sequence[str], array: Array | None = None) -> None:
        """In place of any such property."""
        prefix = name.partition(":")[0]
        about = next(filter(None, (one.get(ABOUT) for one in self._rdf.iterchildren(etree.Element))), "")
        self.remove(name)
        declared = f'xmlns:{prefix}="{NAMESPACES[prefix]}"{self._rdf_declared(self._rdf)}'
        texts = [_escaped(text) for text in ([value] if isinstance(value, str) else value)]
        language = ' xml:lang="x-default"' * (array == "Alt")
        items = "".join(f"\n     <rdf:li{language}>{text}</rdf:li>" for text in texts)
        body = f"\n    <rdf:{array}>{items}\n    </rdf:{array}>\n   " if array else "; ".join(texts)
        self._insert(
            self._rdf,
            f"\n  <rdf:Description rdf:about={quoteattr(about)} {declared}>"
            f"\n   <{name}>{body}</{name}>\n  </rdf:Description>",
        )

    def append(self, name: str, texts: Sequence[str], array: Array) -> None:
        if not texts:
            return
        found = next((one for parent in self._elements.get(name, ()) for one in parent.findall("*")), None)
        if found is None:  # missing, or plain text, which the standard does not allow
            self.put(name, [*filter(str.strip, self.texts(name)), *texts], array)
        else:
            li = f"rdf:li{self._rdf_declared(found)}"
            self._insert(found, "".join(f"\n     <{li}>{_escaped(text)}</rdf:li>" for text in texts))

    def remove_texts(self, name: str, positions: Sequence[int]) -> None:
        """By their positions in `texts`."""
        items = self._items(name)
        if any(position >= len(items) for position in positions):
            kept = [text for position, text in enumerate(self.texts(name)) if position not in positions]
            self.put(name, kept, "Bag")
        elif positions:
            self._cut([items[position] for position in positions])

    def close_up(self, name: str) -> None:
        """An array with no item. exiftool takes the white space in one for a text, on which Immich fails."""
        text, spans = self._spans()
        arrays = [spans[one] for parent in self._elements.get(name, ()) for one in parent.findall("*")]
        blank = [one for one in arrays if text[one.inside : one.closing].isspace()]
        self._edit(text, [(one.inside - 1, one.end, "/>") for one in blank])

    def remove(self, *names: str) -> None:
        attributes = [found for name in names for found in self._attributes.get(name, ())]
        if attributes:
            text, spans = self._spans()
            edits = []
            for description, key in attributes:
                span = spans[description]
                found = ATTRIBUTE.finditer(text, span.start, span.inside)
                written = [one for one in found if one[1].partition(":")[0] != "xmlns"]
                edits.append((*written[list(description.attrib).index(key)].span(), ""))
            self._edit(text, edits)
        if elements := {one for name in names for one in self._elements.get(name, ())}:
            emptied = [
                one
                for one in self._rdf.iterchildren(etree.Element)
                if len(one) and set(one) <= elements and set(one.attrib) <= {ABOUT}
            ]
            self._cut([*emptied, *(one for one in elements if one.getparent() not in emptied)])

    @staticmethod
    def _rdf_declared(parent: Element) -> str:
        return "" if parent.nsmap.get("rdf") == RDF else f' xmlns:rdf="{RDF}"'

    @property
    def _codec(self) -> str:
        """One that keeps a byte order mark as it is."""
        found = json.detect_encoding(self.content).removesuffix("-sig")
        order = "-le" if self.content.startswith(b"\xff") else "-be"
        return found + order if found in ("utf-16", "utf-32") else found

    def _spans(self) -> tuple[str, dict[Element, Span]]:
        text = self.content.decode(self._codec, "surrogateescape")
        elements, spans = self._root.iter(etree.Element), {}
        opened: list[tuple[Element, int, int]] = []
        for found in MARKUP.finditer(text):
            tag = found["tag"] or ""
            if tag and not tag.startswith("</"):
                opened.append((next(elements), *found.span()))
            if tag.startswith("</") or tag.endswith("/>"):
                element, start, inside = opened.pop()
                spans[element] = Span(start, inside, max(inside, found.start()), found.end())
        return text, spans

    def _insert(self, parent: Element, xml: str) -> None:
        """After its last child."""
        text, spans = self._spans()
        span = spans[parent]
        xml = xml.replace("\n", "\r\n") if "\r\n" in text else xml
        if OTHER_ENCODING.search(text) or re.search(r"[\udc80-\udcff]", text):
            xml = xml.encode("ascii", "xmlcharrefreplace").decode()
        if span.inside == span.end:  # <a/>
            name = text[span.start + 1 : span.end - 2].split()[0]
            self._edit(text, [(span.end - 2, span.end, f">{xml}</{name}>")])
        else:
            place = _before_space(text, span.closing)
            self._edit(text, [(place, place, xml)])

    def _cut(self, elements: Sequence[Element]) -> None:
        text, spans = self._spans()
        edits = []
        for parent in {one.getparent() for one in elements}:
            assert parent is not None
            own = [spans[one] for one in elements if one.getparent() is parent]
            cuts, around = [(_before_space(text, one.start), one.end, "") for one in own], spans[parent]
            is_all = sum(end - start for start, end, _ in cuts) == around.closing - around.inside
            edits += [(around.inside - 1, around.end, "/>")] if is_all else cuts
        self._edit(text, edits)

    def _edit(self, text: str, edits: Iterable[tuple[int, int, str]]) -> None:
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        self._load(text.encode(self._codec, "surrogateescape"))  # so nothing malformed is ever written


def _before_space(text: str, place: int) -> int:
    while text[place - 1] in " \t\r\n":
        place -= 1
    return place


def _escaped(text: str) -> str:
    return escape(NOT_IN_XML.sub("", text.encode(errors="replace").decode()), {"\n": "&#10;", "\r": "&#13;"})

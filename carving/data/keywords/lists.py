"""The lists in which apps keep keywords and people, and how each spells a keyword with its parents."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from lxml import etree

from carving.data.xmp import NOT_IN_XML, Array, DamagedXmpError, Packet, fields, parse_xml
from carving.labels import name_key, tidy

KeywordPath = tuple[str, ...]  # ("Places", "Beach"); a flat keyword has one level
Lists = dict[str, list[KeywordPath]]  # by property; one that is there may be empty

SUBJECT, LIGHTROOM, DIGIKAM = "dc:subject", "lr:hierarchicalSubject", "digiKam:TagsList"
# digiKam and Immich read the last first, darktable the second, and each stops at the first that it finds.
WRITTEN: dict[str, Array] = {SUBJECT: "Bag", LIGHTROOM: "Bag", DIGIKAM: "Seq"}
SEPARATORS = {  # between the levels of an item
    LIGHTROOM: "|",
    "lr:HierarchicalSubject": "|",
    "mediapro:CatalogSets": "|",
    "expressionmedia:CatalogSets": "|",
    DIGIKAM: "/",
    "MicrosoftPhoto:LastKeywordXMP": "/",
    "MicrosoftPhoto:LastKeywordIPTC": "/",
}
ACDSEE, MWG = "acdsee:categories", "mwg-kw:Keywords"
TREES = (*SEPARATORS, ACDSEE, MWG)
ARRAYS = (*SEPARATORS, SUBJECT, "lr:weightedFlatSubject", "acdsee:keywords")
SENTENCES = ("pdf:Keywords", "xmp:Keywords")  # one text, with commas or semicolons

# No list can escape its separator, so within a name it is written as a sign that looks the same.
STAND_INS = {"/": "\N{DIVISION SLASH}", "|": "\N{DIVIDES}"}
RESTORED = str.maketrans({stand_in: mark for mark, stand_in in STAND_INS.items()})
ALIKE = str.maketrans("\\|", "//")  # digiKam puts a backslash for a slash within a name, and Immich a bar


def key(name: str) -> str:
    return name_key(name.translate(RESTORED).translate(ALIKE))


def keys(path: KeywordPath) -> KeywordPath:
    return tuple(map(key, path))


def leaf(path: KeywordPath) -> str:
    return key(path[-1])


def levels(paths: Iterable[KeywordPath]) -> set[str]:
    return {key(level) for path in paths for level in path}


def distinct(paths: Iterable[KeywordPath]) -> list[KeywordPath]:
    found: dict[KeywordPath, KeywordPath] = {}
    for path in filter(None, paths):
        found.setdefault(keys(path), path)
    return list(found.values())


def as_path(names: Iterable[str]) -> KeywordPath:
    return tuple(filter(None, (tidy(NOT_IN_XML.sub(" ", name)).translate(RESTORED) for name in names)))


def spelt(path: KeywordPath, name: str) -> str:
    """As an item of that list."""
    if mark := SEPARATORS.get(name):
        return mark.join(level.replace(mark, STAND_INS[mark]) for level in path)
    return path[-1]


def split_words(text: str) -> list[KeywordPath]:
    return distinct(as_path([word]) for word in text.split(";" if ";" in text else ","))


def _arrays(packet: Packet, ours: Collection[KeywordPath]) -> Lists:
    """A path for each item, in order. It is empty for an item that is no keyword."""
    found: Lists = {}
    whole = {text: as_path([text]) for text in packet.texts(SUBJECT)}
    whole |= {"/".join(text.split("|")): as_path(text.split("|")) for text in packet.texts(LIGHTROOM)}
    for name in filter(packet.__contains__, ARRAYS):
        texts, mark = [tidy(text) for text in packet.texts(name)], SEPARATORS.get(name)
        known = dict(whole) if name == DIGIKAM else {}  # the other lists show that AC/DC is one name
        for path in ours:  # darktable cuts a keyword at each comma
            pieces = [piece.strip() for piece in spelt(path, name).split(",")]
            if len(pieces) > 1 and {*pieces} <= {*texts} and spelt(path, name) not in texts:
                known |= dict.fromkeys(pieces, path if mark else path[-1:])
        found[name] = [known.get(text) or as_path(text.split(mark) if mark else [text]) for text in texts]
    return found


def lists_of(packet: Packet, ours: Collection[KeywordPath] = ()) -> Lists:
    """Without notes such as darktable|exported."""
    found = _arrays(packet, ours)
    if categories := _categories(packet)[1]:
        found[ACDSEE] = list(categories.values())
    if MWG in packet:
        found[MWG] = [_named_up(one) for one in packet.structs(MWG) if one.find(".//{*}li") is None]
    found |= {name: split_words(packet.text(name)) for name in SENTENCES if packet.text(name)}
    notes = {path for paths in found.values() for path in paths if path[1:] and path[0] == "darktable"}
    notes |= {(level,) for path in notes for level in path}
    return {name: [path for path in paths if path and path not in notes] for name, paths in found.items()}


def _named_up(item: etree._Element) -> KeywordPath:
    line = [item, *item.iterancestors("{*}li")]
    return as_path(name for one in reversed(line) for name in fields(one, "Keyword"))


def _categories(packet: Packet) -> tuple[etree._Element | None, dict[etree._Element, KeywordPath]]:
    """ACDSee's list, which digiKam writes too, is an XML document within a text."""
    with suppress(DamagedXmpError):
        if text := packet.text(ACDSEE):
            root = parse_xml(re.sub(r"&(?!#?\w+;)", "&amp;", text).encode())
            return root, {
                one: as_path(level.text or "" for level in [one, *one.iterancestors("Category")][::-1])
                for one in root.iterfind(".//Category[@Assigned='1']")
            }
    return None, {}


def in_trees(lists: Mapping[str, list[KeywordPath]]) -> list[KeywordPath]:
    return [path for name, paths in lists.items() if name in TREES for path in paths]


def folded(every: Sequence[Lists]) -> list[KeywordPath]:
    """Each keyword once. A flat list only repeats the levels of those that are in a tree."""
    trees = distinct(path for lists in every for path in in_trees(lists))
    nested = {leaf(path) for path in trees if path[1:]}
    trees = [path for path in trees if path[1:] or leaf(path) not in nested]
    repeated = levels(trees) | {key("/".join(path)) for path in trees}
    flat = (path for lists in every for name in lists if name not in TREES for path in lists[name])
    return trees + distinct(path for path in flat if leaf(path) not in repeated)


def append(packet: Packet, name: str, paths: Iterable[KeywordPath]) -> None:
    packet.append(name, list(dict.fromkeys(spelt(path, name) for path in paths)), WRITTEN[name])


def empty(packet: Packet, name: str) -> None:
    """Of keywords."""
    listed, keywords = _arrays(packet, ()).get(name, ()), set(lists_of(packet).get(name, ()))
    packet.remove_texts(name, [position for position, path in enumerate(listed) if path in keywords])


def _same_as(paths: Collection[KeywordPath], listed: Iterable[KeywordPath]) -> set[KeywordPath]:
    """Those of the listed that are one of `paths`, or else are it with parents gained or lost."""
    listed, found = [one for one in listed if one], set()
    for path in map(keys, paths):
        near = [one for one in listed if keys(one)[-len(path) :] == path[-len(one) :]]
        found.update([one for one in near if keys(one) == path] or near)
    return found


def remove(
    packet: Packet,
    paths: Collection[KeywordPath],
    parents: Iterable[str] = (),
    were_empty: Collection[str] = (),
) -> None:
    """From every list, and those `parents` from the flat lists, unless another keyword is under them."""
    if not paths:
        return
    root, categories = _categories(packet)
    if root is not None and (unwanted := _same_as(paths, categories.values())):
        for one in (one for one, path in categories.items() if path in unwanted):
            one.set("Assigned", "0")
        for one in root.xpath(".//Category[not(descendant-or-self::*[@Assigned='1'])]"):
            one.getparent().remove(one)
        packet.remove(ACDSEE)
        if len(root):
            packet.put(ACDSEE, etree.tostring(root, encoding="unicode"))
    flat = {*map(leaf, paths), *map(key, parents)}
    for name, listed in _arrays(packet, paths).items():  # the trees come first
        if name in TREES:
            unwanted = _same_as(paths, listed)
        else:
            alone = flat - levels(in_trees(lists_of(packet)))
            unwanted = {path for path in listed if path and leaf(path) in alone}
        packet.remove_texts(name, [position for position, path in enumerate(listed) if path in unwanted])
        if unwanted and name not in were_empty:
            packet.close_up(name)


def people_in(packet: Packet) -> list[str]:
    lists = ("Iptc4xmpExt:PersonInImage", "mediapro:People", "expressionmedia:People")
    names = [name for one in lists for name in packet.texts(one)]
    for region in (*packet.structs("mwg-rs:Regions"), *packet.structs("acdsee-rs:Regions")):
        if {*fields(region, "Type")} <= {"Face"}:
            names += fields(region, "Name")
    names += [name for one in packet.structs("MP:RegionInfo") for name in fields(one, "PersonDisplayName")]
    for item in packet.structs("Iptc4xmpExt:PersonInImageWDetails"):
        names += [one.text or "" for one in item.iterfind(".//{*}PersonName/*/{*}li")]
    return list(as_path(names))

"""Adding keywords to a photo's sidecars, and taking them back. A photo itself is never opened for writing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from carving.data.images import UnreadableImageError
from carving.data.keywords import lists
from carving.data.keywords.embedded import Embedded
from carving.data.keywords.lists import SUBJECT, WRITTEN, KeywordPath, Lists, distinct, leaf, levels, lists_of
from carving.data.keywords.reading import MARK, PHOTO, Document, Mark, Metadata, checksum, checksums
from carving.data.keywords.saving import Change, carry_out
from carving.data.sidecars import (
    FOR_EXTENSION,
    SidecarName,
    has_twin,
    is_sidecar,
    namesakes,
    sidecar_path,
    sidecars_of,
)
from carving.data.xmp import Packet
from carving.files import short_digest
from carving.labels import present_names


@dataclass(frozen=True)
class TakenBack:
    removed: list[KeywordPath]
    left: list[KeywordPath]  # that an app has put into the photo itself, or under another parent


def add_keywords(
    photo: Path,
    paths: Sequence[KeywordPath | str],
    name: SidecarName | None = None,
    dry_run: bool = False,
    renamed: Mapping[str, str] | None = None,
) -> list[KeywordPath]:
    """To each of its sidecars, and to a new one if it has none, or none of that name. Returns those added.
    One that it has, or had, under a name that has been `renamed` since is not added under the new name."""
    if not paths and not sidecars_of(photo):
        return []
    asked = [lists.as_path([path] if isinstance(path, str) else path) for path in paths]

    def plan() -> tuple[list[Change], list[KeywordPath]]:
        found = Metadata.read(photo)
        taken = levels(found.keywords.own) | set(map(leaf, found.ever_deleted))
        had = [path[-1] for path in (*found.keywords.own, *found.keywords.ours, *found.ever_deleted)]
        taken |= set(map(lists.key, {*present_names(had, renamed or {})} - {*had}))
        wanted = _first_of_each_name(path for path in asked if path and leaf(path) not in taken)
        targets = [one for one in found.sidecars if one is not found.shared]
        if wanted and (name not in sidecars_of(photo) if name else not targets):
            targets.append(Document(sidecar_path(photo, name or "long"), b"", Packet(), None, {}))
        if wanted and name == "short" and (others := namesakes(photo)):
            raise UnreadableImageError(
                photo,
                f"{photo.stem}.xmp would stand for two photos, this and {others[0].name}; "
                "rename one, or use --xmp-name long",
            )
        edits = [_tagged(found, one, wanted) for one in targets]
        return [change for change, _ in edits], distinct(path for _, new in edits for path in new)

    return carry_out(photo, plan, dry_run)


def remove_keywords(photo: Path, dry_run: bool = False) -> TakenBack:
    """`photo` may be a raw file, or else a sidecar whose photo has gone."""

    def plan() -> tuple[list[Change], TakenBack]:
        sidecars = [photo] if is_sidecar(photo.name) else list(sidecars_of(photo).values())
        try:
            embedded = Embedded.read(photo) if sidecars else None
        except UnreadableImageError:
            embedded = None
        found = Metadata(photo, sidecars, embedded)
        if not found.marks:
            return [], TakenBack([], [])
        edits = [_untagged(found, one) for one in found.sidecars if one.mark]
        left = distinct(path for _, kept in edits for path in kept)
        added = [path for mark in found.marks for path in mark.added]
        removed = [path for path in found.keywords.ours if path in added]
        return [change for change, _ in edits], TakenBack(removed, left)

    return carry_out(photo, plan, dry_run)


def remove_some_keywords(photo: Path, names: Collection[str], dry_run: bool = False) -> TakenBack:
    """Those that have one of the names at any level. All are taken back, and the others added again."""
    every, wanted = remove_keywords(photo, dry_run=True), set(map(lists.key, names))
    removed, left = (
        [path for path in some if wanted & levels([path])] for some in (every.removed, every.left)
    )
    if removed and not dry_run:
        Embedded.read(photo)  # fails now, with nothing lost, if the others could not be added again
        had = list(sidecars_of(photo))
        remove_keywords(photo)
        for name in had:
            add_keywords(photo, [path for path in every.removed if path not in removed], name)
    return TakenBack(removed, left)


def _first_of_each_name(paths: Iterable[KeywordPath]) -> list[KeywordPath]:
    """dc:subject cannot tell two of one name apart."""
    found: dict[str, KeywordPath] = {}
    for path in paths:
        found.setdefault(leaf(path), path)
    return list(found.values())


def _take_out(packet: Packet, paths: list[KeywordPath], mark: Mark) -> None:
    """With the copies of their parents that an app has put into dc:subject since."""
    parents = [one for path in paths for one in path[:-1] if checksum(one) not in mark.seen.get(SUBJECT, ())]
    lists.remove(packet, paths, parents, were_empty=mark.copied.keys() - mark.made)


def _from_photo(found: Metadata) -> list[KeywordPath]:
    names = levels(path for paths in found.from_photo.values() for path in paths)
    return [path for path in found.keywords.own if leaf(path) in names]


def _unlisted(paths: Iterable[KeywordPath], there: Lists) -> list[KeywordPath]:
    listed = levels(path for name in WRITTEN for path in there.get(name, ()))
    return [path for path in paths if leaf(path) not in listed]


def _starting_point(found: Metadata, sidecar: Document) -> Packet:
    """What an app would read if this sidecar were not there, less any keyword of ours."""
    assert found.embedded
    source = next((one for one in found.sidecars if not one.is_all_ours), None)
    packet = Packet.joined([source.packet]) if source else found.embedded.as_sidecar()
    is_short = any(one and one.path.stem != found.photo.name for one in (source, sidecar))
    if is_short and has_twin(found.photo):  # these hold for one of the two files only
        developing = (name for name in packet.names() if name.startswith("crs:"))
        packet.remove("tiff:Orientation", FOR_EXTENSION, *developing)
    packet.remove(MARK)
    lists.remove(packet, found.keywords.ours)
    return packet


def _tagged(
    found: Metadata, sidecar: Document, wanted: list[KeywordPath]
) -> tuple[Change, list[KeywordPath]]:
    """And the keywords that are new to it."""
    old, now, is_ours = sidecar.mark or Mark(), found.keywords, sidecar.is_all_ours
    deleted = set(map(leaf, found.ever_deleted))
    kept = [path for path in old.added if leaf(path) not in deleted]
    new = [path for path in wanted if leaf(path) not in set(map(leaf, kept))]
    lingers = set(map(leaf, now.deleted)) & levels(sidecar.every)
    is_behind = checksums(found.inner.every) != set(old.seen.get(PHOTO, ())) or kept != old.added or is_ours
    if not (new or lingers or (sidecar.mark and is_behind)):
        return Change(sidecar.path, sidecar.content, sidecar.content), []

    # One that is all ours is made anew, so that it hides nothing that the photo has gained since.
    packet = _starting_point(found, sidecar) if is_ours else sidecar.unmarked()
    _take_out(packet, now.deleted, old)
    before, adding = lists_of(packet, kept), kept + new if is_ours else new
    hidden = _unlisted(now.own if is_ours else _from_photo(found), before)
    copied, made = ({}, []) if is_ours else (dict(old.copied), list(old.made))
    for name in WRITTEN:
        there = levels(before.get(name, ()))
        if there:
            copies = hidden if is_ours or sidecar.mark else []
        elif adding or hidden:  # an app would read this list in place of those that have the others
            copies = [*now.own, *kept]
            if not (is_ours and now.own):
                copied[name] = []
                made += [name] * (name not in before and name not in made)
        else:
            continue
        if name in copied:
            copied[name] = sorted({*copied[name], *checksums(one for one in copies if one not in kept)})
        lists.append(packet, name, [*copies, *(path for path in adding if leaf(path) not in there)])

    added = kept + new
    withdrawn = [path for path in old.withdrawn if path in now.ours and path not in added]
    mark = Mark(added, found.ever_deleted, withdrawn, copied=copied, made=made)
    return Change(sidecar.path, sidecar.content, _with_mark(found, sidecar, packet, mark)), new


def _untagged(found: Metadata, sidecar: Document) -> tuple[Change, list[KeywordPath]]:
    """And those of ours that cannot be taken back."""
    old, now, is_ours = sidecar.mark or Mark(), found.keywords, sidecar.is_all_ours
    packet = sidecar.unmarked()
    _take_out(packet, [*now.ours, *now.deleted], old)
    after = lists_of(packet)
    for name, copies in old.copied.items():
        if checksums(after.get(name, ())) != set(copies):  # the user's app has come to keep this list
            continue
        if name in old.made:
            packet.remove(name)
        else:
            lists.empty(packet, name)
    for name in filter(packet.__contains__, WRITTEN) if old.created and not is_ours else ():
        lists.append(packet, name, _unlisted(_from_photo(found), after))  # it stays, and must not hide them
    elsewhere = [*found.inner.every, *lists.in_trees(lists_of(packet))]
    elsewhere += found.inner.mark.added if found.inner.mark else []
    names = set(map(leaf, elsewhere)) - set(map(leaf, now.own))
    left = [path for path in now.ours if leaf(path) in names]
    if left or found.ever_deleted:  # these are all that is worth remembering
        content = _with_mark(found, sidecar, packet, Mark([], found.ever_deleted, left))
        return Change(sidecar.path, sidecar.content, content), left
    restored = packet.content if not is_ours else b"" if old.was_empty else None
    return Change(sidecar.path, sidecar.content, restored), []


def _with_mark(found: Metadata, sidecar: Document, packet: Packet, mark: Mark) -> bytes:
    old, now = sidecar.mark or Mark(), lists_of(packet, mark.added)
    # A keyword that has left one list stays deleted for as long as another list has it.
    lingering = found.gone & checksums(path for paths in now.values() for path in paths)
    seen = {name: checksums(now.get(name, ())) for name in WRITTEN} | {PHOTO: checksums(found.inner.every)}
    seen = {name: seen[name] | (lingering & set(old.seen.get(name, ()))) for name in seen}
    seen[PHOTO] -= checksums(_unlisted(found.keywords.own, now))  # so that these go on counting
    if found.embedded is None or sidecar is found.shared:
        seen[PHOTO] = set(old.seen.get(PHOTO, ()))
    mark = replace(mark, seen={name: sorted(seen[name]) for name in seen if seen[name]}, created=old.created)
    if sidecar.is_all_ours:
        was_empty = old.was_empty or (not sidecar.content and sidecar in found.sidecars)
        mark = replace(mark, created=short_digest(packet.content), was_empty=was_empty)
    if mark == old and packet.content == sidecar.unmarked().content:
        return sidecar.content
    packet.put(MARK, msgspec.json.encode(mark).decode())
    return packet.content

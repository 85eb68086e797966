"""The cache on disk: bytes under keys, in one SQLite file of a limited size.

Each entry has the time at which the last command that used it began. So whatever is older than every
running command is in nobody's use, and may go.

A cache is never the reason for a wrong result. An entry with a wrong checksum counts as missing, a damaged
file is begun again, and one that cannot be written is still read, with a temporary one beside it.
"""

import atexit
import logging
import os
import re
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from zlib_ng import zlib_ng

from carving.data import cache_holds
from carving.errors import CarveError
from carving.files import batched, cache_folder, short_digest

log = logging.getLogger(__name__)

FILE = "features.sqlite"
# What releases up to 0.3 wrote. The patterns are narrow, since the cache may be in a folder of the user's.
OLD_FOLDERS, OLD_FILES = f"features/*-{'[0-9a-f]' * 24}", f"*{'[0-9]' * 20}-*.h5*"
SIZE_SETTING, DEFAULT_SIZE = "CARVING_CACHE_SIZE", "10GB"
UNITS = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
KEYS_AT_ONCE = 256  # a read locks out the writers, so it is kept short
MARKED_AT_ONCE = 20_000
PAGES_AT_ONCE = 4096
WAIT_SECONDS = 60  # for another command's write, which takes a second at most
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# No write-ahead log: it needs shared memory, which a network file system lacks. The contents have a table of
# their own, so that marking an entry as used does not write them again.
SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, used INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS contents (id INTEGER PRIMARY KEY, checksum INTEGER, content BLOB);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
CREATE TRIGGER IF NOT EXISTS removal AFTER DELETE ON entries
    BEGIN DELETE FROM contents WHERE id = old.id; END;
COMMIT;
"""

_to_trim: set[Path] = set()  # when this process ends


def size_limit() -> int:
    text = os.environ.get(SIZE_SETTING) or DEFAULT_SIZE
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])(i?b)?|0", text.strip().lower())):
        raise CarveError(f"{SIZE_SETTING} is {text[:80]!r}. Write a size with its unit, as in 20GB or 500MB.")
    return int(float(found[1]) * UNITS[found[2]]) if found[1] else 0


class Store:
    """What it has read or written stays in the cache for as long as this object lives."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self._limit = (folder or cache_folder()).absolute(), size_limit()
        self._began, self._turn, self._is_held = time.time_ns(), threading.RLock(), False
        self._databases: list[sqlite3.Connection] = []  # the first is written to, and the others only read
        self._is_shared, self._was_damaged, self._was_examined = True, False, False
        weakref.finalize(self, _close, self._databases)
        self._open()

    def read(self, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Those that are there and whole, in any order."""
        for some in batched(keys, MARKED_AT_ONCE):
            self._mark(some)
            yield from self.read_again(some, check=True)

    def read_again(self, keys: Sequence[str], check: bool = False) -> Iterator[tuple[str, bytes]]:
        """Quicker, for keys that this object has read or written."""
        for some in batched(keys, KEYS_AT_ONCE):
            found: dict[str, bytes] = {}
            asked = set(some)
            for database in list(self._databases):
                wanted = [key for key in some if key not in found]
                query = f"SELECT key, checksum, content FROM entries JOIN contents USING (id) {_of(wanted)}"
                if check and self._is_shared and database is self._databases[0]:
                    # One that came only after the marking would not be kept for us.
                    query += f" AND +used >= {self._began} AND {self._is_held:d}"
                for key, checksum, content in self._select(database, query, wanted):
                    if key in asked and (not check or _is_whole(key, checksum, content)):
                        found[key] = content
                    elif self.examine():
                        _say_once(f"A part of {self.folder / FILE} is damaged, so it is computed again.")
            yield from found.items()

    def examine(self) -> bool:
        """After a sign of damage. If more than contents are harmed, a write could lose other entries too,
        so the file is begun again. It reads all of it, and so only once."""
        if self._is_shared and not self._was_damaged and not self._was_examined:
            self._was_examined = True
            if self._select(self._databases[0], "PRAGMA integrity_check(1)", []) not in ([], [("ok",)]):
                self._recover(_damage())
        return not self._was_damaged

    def has_any(self, prefix: str) -> bool:
        query = "SELECT 1 FROM entries WHERE key BETWEEN ? AND ? LIMIT 1"
        return any(self._select(one, query, [prefix, f"{prefix}~"]) for one in list(self._databases))

    def write(self, contents: Mapping[str, bytes]) -> None:
        """All or none of them. Then the least recently used entries make way."""
        if not contents:
            return
        while contents:
            with self._writing() as database:
                for key, content in contents.items():
                    self._insert(database, key, content)
                database.commit()
                contents = {}
        if not self.trim():
            _say_once(
                f"The features in use take more than the cache's limit of {self._limit / 1e6:,g} MB, so some "
                f"will be computed again next time. To keep them all, set {SIZE_SETTING} to a larger size."
            )

    def trim(self) -> bool:
        """Down to the limit, as far as running commands allow. False if they do not."""
        fits = True
        with self._turn, self._surviving(database := self._databases[0]):
            if self._is_shared and _sizes(database)[1] + self._old_bytes(database) > self._limit:
                self._remove_old()
                while not (fits := _sizes(database)[0] <= self._limit) and self._evict(database):
                    pass
                while (sizes := _sizes(database))[1] > max(self._limit, sizes[0]):
                    database.executescript(f"PRAGMA incremental_vacuum({PAGES_AT_ONCE})")
                    if _sizes(database) == sizes:
                        break
        return fits

    @contextmanager
    def job(self) -> Iterator[None]:
        """One that is larger than the limit stays until this process ends. If it is stopped, it stays until
        another needs the room, so that it can go on."""
        _to_trim.discard(self.folder)
        yield
        _to_trim.add(self.folder)

    def _open(self) -> None:
        try:
            with suppress(OSError):  # SQLite then says what is wrong
                self.folder.mkdir(parents=True, exist_ok=True)
            self._databases.insert(0, _connect(self.folder / FILE))
            _prepare(self._databases[0])
        except sqlite3.Error as error:
            self._recover(error)

    def _recover(self, error: Exception) -> None:
        """What was open stays so, for the entries that were found in it."""
        if not self._is_shared:
            raise CarveError(
                f"Features cannot be written to {self.folder}, nor to a temporary file: {error}. "
                "Make room there, or name another folder in CARVING_CACHE."
            ) from None
        if (code := getattr(error, "sqlite_errorcode", 0)) == sqlite3.SQLITE_READONLY_DBMOVED:
            self._is_held = False  # somebody has deleted the file, or begun it again
            return self._open()
        if code & 0xFF in DAMAGE and not self._was_damaged:
            self._was_damaged, self._is_held = True, False
            with suppress(OSError):
                (self.folder / FILE).unlink(missing_ok=True)
                log.warning("%s is damaged, so its features are computed again.", self.folder / FILE)
                return self._open()
        _say_once(
            f"New features are not kept, since {self.folder} cannot be written to ({error}). "
            "Make room there, or name another folder in CARVING_CACHE."
        )
        self._is_shared = False
        self._databases.insert(0, _connect(""))  # SQLite's own temporary file
        with self._surviving(self._databases[0]):
            return _prepare(self._databases[0])

    @contextmanager
    def _surviving(self, database: sqlite3.Connection) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if database is self._databases[0]:
                self._recover(error)

    def _select(self, database: sqlite3.Connection, query: str, values: Sequence[object]) -> list[Any]:
        with self._turn, self._surviving(database):
            return database.execute(query, values).fetchall()
        return []

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """If the block fails, the next one goes to another file."""
        with self._turn:
            while not (database := self._databases[0]).in_transaction:
                with self._surviving(database):
                    self._begin(database)
            with self._surviving(database), database:
                yield database

    def _begin(self, database: sqlite3.Connection) -> None:
        database.execute("BEGIN IMMEDIATE")
        if self._is_shared and not self._is_held:
            try:
                weakref.finalize(self, cache_holds.release, cache_holds.hold(self.folder, self._began))
            except BaseException:
                database.rollback()
                raise
            self._is_held = True

    def _mark(self, keys: Sequence[str]) -> None:
        older = [
            row
            for some in batched(keys, KEYS_AT_ONCE)
            for row in self._select(
                self._databases[0], f"SELECT id FROM entries {_of(some)} AND +used != {self._began}", some
            )
        ]
        if older and self._is_shared:
            with self._writing() as database:
                database.executemany(
                    f"UPDATE entries SET used = max(used, {self._began}) WHERE id = ?", older
                )

    def _insert(self, database: sqlite3.Connection, key: str, content: bytes) -> None:
        """If another command was quicker, its bytes stay: it has begun to use them."""
        database.execute("INSERT OR IGNORE INTO entries (key, used) VALUES (?, ?)", (key, self._began))
        database.execute("UPDATE entries SET used = ?2 WHERE key = ?1 AND used < ?2", (key, self._began))
        if not (entry := database.execute("SELECT id FROM entries WHERE key = ?", (key,)).fetchone()):
            raise _damage()
        number = entry[0]
        was = database.execute("SELECT checksum, content FROM contents WHERE id = ?", (number,)).fetchone()
        if not (was and _is_whole(key, *was)):
            database.execute(
                "REPLACE INTO contents VALUES (?, ?, ?)", (number, _checksum(key, content), content)
            )

    def _evict(self, database: sqlite3.Connection) -> bool:
        with database:
            database.execute("BEGIN IMMEDIATE")
            oldest = database.execute(
                "SELECT id FROM entries WHERE used < ? ORDER BY used, id LIMIT ?",
                (cache_holds.oldest(self.folder), KEYS_AT_ONCE),
            ).fetchall()
            for row in oldest:
                if _sizes(database)[0] > self._limit:
                    database.execute("DELETE FROM entries WHERE id = ?", row)
        return bool(oldest)

    def _remove_old(self) -> None:
        for folder in self.folder.glob(OLD_FOLDERS):
            with suppress(OSError):
                for file in folder.glob(OLD_FILES):
                    file.unlink(missing_ok=True)
                folder.rmdir()
                folder.parent.rmdir()

    def _old_bytes(self, database: sqlite3.Connection) -> int:
        """They are added up once, and again only if an earlier release has written there since."""
        if not (folders := sorted(self.folder.glob(OLD_FOLDERS))):
            return 0
        with suppress(FileNotFoundError):  # another command is removing them
            key = f"old/{short_digest(repr([one.stat().st_mtime_ns for one in folders]).encode())}"
            if found := dict(self.read([key])):
                return int(found[key])
            total = sum(file.stat().st_size for folder in folders for file in folder.glob(OLD_FILES))
            with database:
                database.execute("BEGIN IMMEDIATE")
                self._insert(database, key, b"%d" % total)
            return total
        return 0


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, WAIT_SECONDS, isolation_level=None, check_same_thread=False)


def _prepare(database: sqlite3.Connection) -> None:
    database.text_factory = lambda text: text.decode(errors="replace")  # a damaged key is only a wrong one
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'removal'").fetchall():
        with database:
            database.executescript(SCHEMA)
    database.executescript("PRAGMA secure_delete = OFF; PRAGMA cell_size_check = ON")


def _damage() -> sqlite3.Error:
    error = sqlite3.DatabaseError("it is damaged")
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error


def _close(databases: Iterable[sqlite3.Connection]) -> None:
    for database in databases:
        database.close()


def _of(keys: Sequence[str]) -> str:
    return f"WHERE key IN ({','.join('?' * len(keys))})"


def _checksum(key: str, content: bytes) -> int:
    return zlib_ng.crc32(content, zlib_ng.crc32(key.encode()))


def _is_whole(key: str, checksum: object, content: object) -> bool:
    return isinstance(content, bytes) and checksum == _checksum(key, content)


def _sizes(database: sqlite3.Connection) -> tuple[int, int]:
    """In bytes: what is in use, and the whole file."""
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchall()[0][0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size, pages * size


@atexit.register
def _trim_at_exit() -> None:
    cache_holds.release_all()
    for folder in _to_trim:
        with suppress(CarveError):
            if (folder / FILE).exists():
                Store(folder).trim()


@cache
def _say_once(text: str) -> None:
    log.warning("%s", text)

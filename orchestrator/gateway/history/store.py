"""Saved contents by their SHA-256, and the tables that refer to them. Every method blocks, and any thread may call it.

Small contents are rows in SQLite, which takes 20,000 of them far faster than a file system does. Large ones are files.
"""

import hashlib
import os
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from orchestrator.gateway.history.entries import Change, Entry, saved_size
from orchestrator.sandbox.mounts.folders import inside

KEEP_DAYS = 30
"""How long a change can be undone, and how long the copy of an unused mount is kept."""
MAX_HISTORY = 2 << 30
"""Bytes of contents that only changes refer to. Past this, the oldest changes go first."""
CHUNK = 1 << 20
"""Contents up to this size are rows."""

_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = FAST;
CREATE TABLE IF NOT EXISTS blobs (digest TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS roots (path BLOB PRIMARY KEY, used REAL);
CREATE TABLE IF NOT EXISTS entries (path BLOB PRIMARY KEY, digest TEXT, entry BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS marks (path BLOB PRIMARY KEY, ts REAL, mark BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS changes (
    call TEXT, ts REAL, root BLOB, path BLOB, old TEXT, old_size INTEGER, new TEXT, new_size INTEGER, detail BLOB);
CREATE INDEX IF NOT EXISTS changes_by_call ON changes (call);
"""
_WITHIN = "(path = ? OR path >= ? AND path < ?)"
_encode = msgspec.msgpack.encode
_entry = msgspec.msgpack.Decoder(Entry).decode


class Origin(msgspec.Struct, frozen=True, array_like=True):
    """Who made a change."""

    call: str
    """The id that `undo` takes."""
    cause: str
    workspace: str | None = None
    doubt: str = ""
    """Why it may be the person's."""
    reverts: str | None = None


class Saved(NamedTuple):
    root: str
    change: Change
    origin: Origin


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._large = folder, folder / "large"
        self.added = 0
        """Bytes since the last `collect`."""
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._users = 0
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Contents that nothing refers to yet are not collected meanwhile."""
        with self._transaction():
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1

    def room(self) -> int:
        """History never takes the last of a disk."""
        return shutil.disk_usage(self.folder).free // 2

    def put(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        with self._lock:
            self._waiting[digest] = data
            self._waiting_bytes += len(data)
            if self._waiting_bytes > 4 * CHUNK:
                self.flush()
        return digest

    def put_large(self, chunks: Iterable[bytes]) -> str:
        hasher = hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=self._large) as scratch:
            with open(os.open(f"{scratch}/new", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                for chunk in chunks:
                    hasher.update(chunk)
                    self.added += file.write(chunk)
            if not (final := self._large / hasher.hexdigest()).exists():
                os.rename(f"{scratch}/new", final)
        return final.name

    def flush(self) -> None:
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", self._waiting.items())
            self.added += self._waiting_bytes
            self._waiting, self._waiting_bytes = {}, 0

    def read(self, digest: str) -> bytes | None:
        """None if it has expired or is damaged."""
        rows = self._rows("SELECT data FROM blobs WHERE digest = ?", digest)
        large = self._large / digest
        data = rows[0][0] if rows else large.read_bytes() if large.exists() else b""
        return data if hashlib.sha256(data).hexdigest() == digest else None

    def entries(self, root: str) -> dict[str, Entry]:
        rows = self._rows(f"SELECT path, entry FROM entries WHERE {_WITHIN}", *_span(root))
        return {os.fsdecode(path): _entry(entry) for path, entry in rows}

    def mark(self, path: str) -> bytes | None:
        return next((mark for (mark,) in self._rows("SELECT mark FROM marks WHERE path = ?", os.fsencode(path))), None)

    def marked_roots(self, since: float) -> list[str]:
        """The mounts in which agents have changed something lately, the latest first."""
        roots = (os.fsdecode(path) for (path,) in self._rows("SELECT path FROM roots ORDER BY used DESC"))
        query = f"SELECT 1 FROM marks WHERE ts > ? AND {_WITHIN} LIMIT 1"
        return [root for root in roots if self._rows(query, since, *_span(root))]

    def changes(self, call: str) -> list[Saved]:
        found = []
        for root, path, detail in self._rows(
            "SELECT root, path, detail FROM changes WHERE call = ? ORDER BY rowid", call
        ):
            before, after, origin = msgspec.msgpack.decode(detail, type=tuple[Entry | None, Entry | None, Origin])
            found.append(Saved(os.fsdecode(root), Change(os.fsdecode(path), before, after), origin))
        return found

    def commit(
        self,
        root: str,
        updates: Mapping[str, Entry | None],
        changes: Sequence[tuple[Change, Origin]],
        marks: Mapping[str, bytes | None],
    ) -> None:
        """All at once, so that an earlier content always has an entry or a change that refers to it."""
        now, key = time.time(), os.fsencode
        entries = ((key(path), entry.digest, _encode(entry)) for path, entry in updates.items() if entry)
        rows = (
            (origin.call, now, key(root), key(path), *_blob(before), *_blob(after), _encode((before, after, origin)))
            for (path, before, after), origin in changes
        )
        with self._transaction() as database:
            database.execute("REPLACE INTO roots VALUES (?, ?)", (key(root), now))
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", entries)
            database.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            database.executemany(
                "REPLACE INTO marks VALUES (?, ?, ?)", ((key(p), now, m) for p, m in marks.items() if m)
            )
            for table, values in (("entries", updates), ("marks", marks)):
                gone = ((key(path),) for path, value in values.items() if value is None)
                database.executemany(f"DELETE FROM {table} WHERE path = ?", gone)

    def collect(self, open_roots: Sequence[str]) -> bool:
        """Drop what has expired, and the contents that nothing refers to. False if the store is in use."""
        with self._lock:
            if self._users:
                return False
            with self._transaction() as database:
                self._expire(database, open_roots)
                used = "SELECT digest FROM entries UNION SELECT old FROM changes UNION SELECT new FROM changes"
                kept = {digest for (digest,) in database.execute(used)}
                unused = [row for row in database.execute("SELECT digest FROM blobs") if row[0] not in kept]
                database.executemany("DELETE FROM blobs WHERE digest = ?", unused)
            database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")
            for file in self._large.iterdir():
                if file.name not in kept:
                    shutil.rmtree(file) if file.is_dir() else file.unlink()
            self.added = 0
        return True

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _expire(self, database: sqlite3.Connection, open_roots: Sequence[str]) -> None:
        oldest = time.time() - KEEP_DAYS * 86400
        database.executemany(
            "UPDATE roots SET used = ? WHERE path = ?", ((time.time(), os.fsencode(r)) for r in open_roots)
        )
        roots = {os.fsdecode(path): used >= oldest for path, used in database.execute("SELECT * FROM roots")}
        for root in roots:
            if not any(live and (inside(root, other) or inside(other, root)) for other, live in roots.items()):
                for table in ("entries", "roots"):
                    database.execute(f"DELETE FROM {table} WHERE {_WITHIN}", _span(root))
        database.execute("DELETE FROM marks WHERE ts < ?", (oldest,))
        database.execute("DELETE FROM changes WHERE call IN (SELECT call FROM changes WHERE ts < ?)", (oldest,))
        database.executemany("DELETE FROM changes WHERE call = ?", ((call,) for call in _excess(database)))

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._transaction() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with (database := self._connection or self._open()):
                    yield database
            except sqlite3.Error as error:
                raise OSError(f"{self.folder / 'history.db'}: {error}") from None

    def _open(self) -> sqlite3.Connection:
        for folder in (self.folder, self._large):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (file := self.folder / "history.db").touch(0o600)
        database = sqlite3.connect(file, check_same_thread=False)
        database.executescript(_SCHEMA)
        self._connection = database
        return database


def _excess(database: sqlite3.Connection) -> set[str]:
    """The calls that do not fit, counting from the latest, which always stays."""
    counted = {digest for (digest,) in database.execute("SELECT digest FROM entries")}
    total, latest, excess = 0, None, set()
    for call, *blobs in database.execute("SELECT call, old, old_size, new, new_size FROM changes ORDER BY rowid DESC"):
        latest = latest or call
        for digest, size in (blobs[:2], blobs[2:]):
            if digest not in counted:
                counted.add(digest)
                total += size
        if total > MAX_HISTORY and call != latest:
            excess.add(call)
    return excess


def _blob(entry: Entry | None) -> tuple[str | None, int]:
    return entry.digest if entry else None, saved_size(entry)


def _span(root: str) -> tuple[bytes, bytes, bytes]:
    path = os.fsencode(root)
    return path, path + b"/", path + b"0"

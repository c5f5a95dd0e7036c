"""The memories as they stand, indexed for the gate and for recall. A projection of the journal, in SQLite."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from orchestrator.audit.memory_records import EVERYWHERE, Act, Memory
from orchestrator.config.home import Home
from orchestrator.memory import acts, glossary, strength
from orchestrator.memory.acts import Deed
from orchestrator.protocol import ranking

VERSION = 3
"""Raise this when the tables, the anchors or the keys change. The store is then rebuilt from the journal."""
MAX_PENDING = 10_000
"""Calls kept for an answer that may still come."""

_SCHEMA = f"""
    CREATE TABLE memories (n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, scope TEXT, state TEXT, session TEXT,
        source TEXT, live INTEGER, advises INTEGER, key TEXT, wording TEXT,
        weight REAL, expires REAL, digest BLOB, record BLOB);
    CREATE INDEX by_key ON memories (key) WHERE live;
    CREATE INDEX by_wording ON memories (wording) WHERE live;
    CREATE INDEX by_weight ON memories (scope, weight) WHERE live;
    CREATE INDEX by_expiry ON memories (expires) WHERE live;
    CREATE INDEX advice ON memories (n) WHERE live AND advises;
    CREATE INDEX held ON memories (n) WHERE state = 'held';
    CREATE INDEX accepted ON memories (scope) WHERE source = 'team' AND live;
    CREATE TABLE acts (scope TEXT, anchor TEXT, n INTEGER, action TEXT, target TEXT,
        PRIMARY KEY (scope, anchor, n, action, target)) WITHOUT ROWID;
    CREATE VIRTUAL TABLE texts USING fts5(words, labels, tokenize="{ranking.TOKENISER}");
    CREATE TABLE pending (id TEXT UNIQUE, record BLOB);
    CREATE TABLE progress AS SELECT 0 AS changes;
    PRAGMA user_version = {VERSION};
"""
_decode = msgspec.json.Decoder(Memory).decode
_LAST = "\U0010ffff"


def path_of(home: Home) -> Path:
    return home.state / "memory.sqlite"


def label(kind: str, name: str) -> str:
    """A workspace or a tag as one word that the full-text index leaves whole."""
    return f"{hashlib.sha256(f'{kind} {name}'.encode(errors='replace')).hexdigest()[:16]}0"


def text_of(memory: Memory) -> str:
    return " ".join([memory.content, *memory.tags])


class Store:
    """One connection, for one thread at a time. Only the journal's writer writes."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    @classmethod
    def writable(cls, home: Home) -> "Store":
        """A store that is damaged, or of another version, is replaced by an empty one."""
        path = path_of(home)
        db = _usable(f"{path.as_uri()}?mode=rw")
        if db is None:
            for suffix in ("", "-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            db = sqlite3.connect(path, check_same_thread=False)
            db.executescript(f"PRAGMA journal_mode = WAL; {_SCHEMA}")
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        return cls(db)

    @classmethod
    def readable(cls, home: Home) -> "Store":
        db = _usable(f"{path_of(home).as_uri()}?mode=ro")
        if db is None:
            db = sqlite3.connect(":memory:", check_same_thread=False)
            db.executescript(_SCHEMA)
        return cls(db)

    def close(self) -> None:
        self.db.close()

    def put(self, memory: Memory) -> None:
        """A memory keeps its number for as long as its text and its acts are indexed as they are."""
        live = memory.state in ("active", "held")
        row = self.db.execute("SELECT n, live, record FROM memories WHERE id = ?", (memory.id,)).fetchone()
        number = None
        if row and row[1]:
            before = _decode(row[2])
            if live and (text_of(before), before.applies) == (text_of(memory), memory.applies):
                number = row[0]
            else:
                self._unindex(row[0], before)
        digest = hashlib.sha256(glossary.explained(memory.content).encode()).digest()[:16]
        values = (
            number,
            memory.id,
            memory.workspace,
            memory.state,
            memory.session,
            memory.source,
            live,
            strength.advises(memory),
        )
        derived = (
            strength.key(memory),
            strength.wording(memory),
            strength.weight(memory),
            strength.expiry(memory),
            digest,
        )
        sql = "INSERT OR REPLACE INTO memories VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        added = self.db.execute(sql, (*values, *derived, msgspec.json.encode(memory))).lastrowid
        if live and number is None:
            self._index(added or 0, memory)

    def get(self, memory_id: str) -> Memory | None:
        return next(self.where("id = ?", memory_id), None)

    def where(self, condition: str, *values: Any) -> Iterator[Memory]:
        return (_decode(row) for (row,) in self.db.execute(f"SELECT record FROM memories WHERE {condition}", values))

    def numbered(self, numbers: Iterable[int]) -> dict[int, Memory]:
        sql = "SELECT n, record FROM memories WHERE live AND n IN (SELECT value FROM json_each(?))"
        return {n: _decode(row) for n, row in self.db.execute(sql, (msgspec.json.encode(list(numbers)).decode(),))}

    def has_any(self, scope: str) -> bool:
        return next(self.where("live AND scope IN (?, ?) LIMIT 1", scope, EVERYWHERE), None) is not None

    def strongest(self, scope: str, session: str, limit: int) -> list[Memory]:
        condition = "live AND scope = ? AND session IN ('', ?) AND source != 'approval' ORDER BY weight DESC LIMIT ?"
        found = [memory for one in {scope, EVERYWHERE} for memory in self.where(condition, one, session, limit)]
        return sorted(found, key=strength.weight, reverse=True)[:limit]

    def covering(
        self, scope: str, deed: Deed, anchors: Sequence[str], span: tuple[str, str] | None
    ) -> Iterator[Memory]:
        """The live memories with an act that covers the deed, among those at these anchors and in this span."""
        select = "SELECT n, action, target FROM acts WHERE scope IN (?, ?) AND anchor"
        queries: list[tuple[str, tuple[str, ...]]] = [(f"{select} = ?", (anchor,)) for anchor in anchors]
        if span:
            queries.append((f"{select} BETWEEN ? AND ? AND instr(anchor, ?)", (span[0], span[0] + _LAST, span[1])))
        for sql, values in queries:
            for number, action, target in self.db.execute(sql, (scope, EVERYWHERE, *map(_storable, values))):
                if acts.covers(Act(action, target), deed):
                    yield from self.where("n = ?", number)

    def keep_pending(self, call_id: str, record: bytes) -> None:
        number = self.db.execute("INSERT OR REPLACE INTO pending VALUES (?, ?)", (call_id, record)).lastrowid or 0
        self.db.execute("DELETE FROM pending WHERE rowid <= ?", (number - MAX_PENDING,))

    def pending(self, call_id: str) -> bytes | None:
        row = self.db.execute("SELECT record FROM pending WHERE id = ?", (call_id,)).fetchone()
        return row[0] if row else None

    @property
    def changes(self) -> int:
        """How many of the journal's changes to memories it holds."""
        return int(self.db.execute("SELECT changes FROM progress").fetchone()[0])

    def commit(self, changes: int) -> None:
        self.db.execute("UPDATE progress SET changes = ?1 WHERE changes != ?1", (changes,))
        self.db.commit()

    def clear(self) -> None:
        for table in ("memories", "acts", "texts"):
            self.db.execute(f"DELETE FROM {table}")

    def _index(self, number: int, memory: Memory) -> None:
        rows = ((memory.workspace, acts.anchor(act), number, act.action, act.target) for act in memory.applies)
        self.db.executemany("INSERT OR IGNORE INTO acts VALUES (?, ?, ?, ?, ?)", rows)
        labels = [label("scope", memory.workspace), *(label("tag", tag) for tag in memory.tags)]
        words = " ".join(ranking.words(glossary.explained(text_of(memory))))
        self.db.execute("INSERT INTO texts (rowid, words, labels) VALUES (?, ?, ?)", (number, words, " ".join(labels)))

    def _unindex(self, number: int, memory: Memory) -> None:
        rows = ((memory.workspace, acts.anchor(act), number) for act in memory.applies)
        self.db.executemany("DELETE FROM acts WHERE scope = ? AND anchor = ? AND n = ?", rows)
        self.db.execute("DELETE FROM texts WHERE rowid = ?", (number,))


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _usable(uri: str) -> sqlite3.Connection | None:
    with contextlib.suppress(sqlite3.DatabaseError), contextlib.ExitStack() as stack:
        db = stack.enter_context(contextlib.closing(sqlite3.connect(uri, uri=True, check_same_thread=False)))
        if (
            db.execute("PRAGMA user_version").fetchone() == (VERSION,)
            and db.execute("SELECT * FROM progress").fetchall()
        ):
            stack.pop_all()
            return db
    return None

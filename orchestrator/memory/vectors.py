"""The memories' embeddings, searched by their signs first and then exactly. Only `searcher`'s process imports it."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Collection, Sequence

import numpy as np

from orchestrator.config.home import Home
from orchestrator.memory import glossary
from orchestrator.memory.embedding import Embedder
from orchestrator.memory.store import Store

SHORTLIST = 400
"""Found by Hamming distance, which takes a thirtieth of the memory traffic, and then scored in full."""
NEAREST = 50
HUB_SHARE = 0.2
"""What a memory loses for its likeness to software work at large, which brings it near to every such query."""
_SCALE = 400
"""No component of these unit vectors comes near 127 / 400."""
_SOFTWARE_WORK = (
    "software development",
    "source code and tests",
    "server and database configuration",
    "API, deployment and release",
    "project conventions and rules",
    "软件开发",
    "代码和测试",
    "服务器和数据库配置",
)


class Vectors:
    def __init__(self, home: Home, store: Store, embedder: Embedder, name: str) -> None:
        self._store, self._embedder = store, embedder
        self._cache = open_cache(home, name)
        self._scopes: dict[str, int] = {}
        self._numbers, self._scope_of = np.zeros(0, np.int64), np.zeros(0, np.int32)
        self._vectors = np.zeros((0, embedder.width), np.int8)
        self._signs = _signs(self._vectors)
        topic = embedder.embed(_SOFTWARE_WORK).sum(axis=0)
        self._topic = topic / np.linalg.norm(topic)
        self._last = 0
        self._waiting: list[tuple[int, str, bytes]] = []

    def update(self, most: int) -> bool:
        """Take in new memories, embedding up to `most` of them, the newest first. True if more are waiting."""
        sql = "SELECT n, scope, digest FROM memories WHERE n > ? AND live ORDER BY n"
        if rows := self._store.db.execute(sql, (self._last,)).fetchall():
            self._last = rows[-1][0]
            sql = "SELECT vector FROM vectors WHERE digest = ?"
            cached = [self._cache.execute(sql, (row[2],)).fetchone() for row in rows]
            self._waiting += [row for row, found in zip(rows, cached, strict=True) if not found]
            known = [row for row, found in zip(rows, cached, strict=True) if found]
            self._add(known, b"".join(found[0] for found in cached if found))
        if most and (batch := self._waiting[-most:]):
            del self._waiting[-most:]
            self._embed(batch)
        return bool(self._waiting)

    def prune(self) -> None:
        """Drop the vectors of what has been forgotten."""
        live = {digest for (digest,) in self._store.db.execute("SELECT digest FROM memories WHERE live")}
        dead = [row for row in self._cache.execute("SELECT digest FROM vectors") if row[0] not in live]
        with self._cache:
            self._cache.executemany("DELETE FROM vectors WHERE digest = ?", dead)

    def similar(
        self, query: str, scopes: Sequence[str], among: Collection[int] | None, also: Collection[int]
    ) -> tuple[dict[int, float], float]:
        """The query's cosines: with the nearest memories and those in `also`, by number; and with software work."""
        [asked] = self._embedder.embed([query])
        vector = asked - HUB_SHARE * self._topic
        allowed = np.isin(self._scope_of, [self._scopes.get(scope, -1) for scope in scopes])
        if among is not None:
            allowed &= np.isin(self._numbers, list(among))
        places = np.flatnonzero(allowed)
        if len(places) > SHORTLIST:
            distances = np.zeros(len(self._numbers), np.uint16)
            for column, own in zip(self._signs, _signs(vector[None])[:, 0], strict=True):
                distances += np.bitwise_count(column ^ own)
            places = places[np.argpartition(distances[places], SHORTLIST)[:SHORTLIST]]
        places = places[np.argsort(self._vectors[places] @ vector)[-NEAREST:]]
        places = np.union1d(places, np.flatnonzero(np.isin(self._numbers, list(also))))
        cosines = self._vectors[places] @ vector / _SCALE
        return dict(zip(self._numbers[places].tolist(), cosines.tolist(), strict=True)), float(self._topic @ asked)

    def _embed(self, rows: list[tuple[int, str, bytes]]) -> None:
        memories = self._store.numbered(row[0] for row in rows)
        rows = [row for row in rows if row[0] in memories]
        vectors = quantised(self._embedder.embed([glossary.explained(memories[row[0]].content) for row in rows]))
        with self._cache:
            pairs = ((row[2], vector.tobytes()) for row, vector in zip(rows, vectors, strict=True))
            self._cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", pairs)
        self._add(rows, vectors.tobytes())

    def _add(self, rows: list[tuple[int, str, bytes]], data: bytes) -> None:
        if rows:
            vectors = np.frombuffer(data, np.int8).reshape(len(rows), -1)
            scopes = [self._scopes.setdefault(row[1], len(self._scopes)) for row in rows]
            self._numbers = np.append(self._numbers, [row[0] for row in rows])
            self._scope_of = np.append(self._scope_of, scopes)
            self._vectors = np.concatenate([self._vectors, vectors])
            self._signs = np.concatenate([self._signs, _signs(vectors)], axis=1)


def quantised(vectors: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(vectors * _SCALE), -127, 127).astype(np.int8)  # type: ignore[no-any-return]


def _signs(vectors: np.ndarray) -> np.ndarray:
    """One row for each 64 dimensions, so that each pass reads memory in order."""
    bits = np.packbits(vectors > 0, axis=1)
    return np.ascontiguousarray(np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64).T)


def open_cache(home: Home, name: str) -> sqlite3.Connection:
    path = home.state / f"memory-{hashlib.sha256(name.encode()).hexdigest()[:8]}.vectors"
    schema = "CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)"
    try:
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute(schema)
    except sqlite3.DatabaseError:
        path.unlink()
    db = sqlite3.connect(path)
    db.execute(schema)
    return db

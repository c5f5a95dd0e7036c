"""The memories' embeddings. Only `searcher`'s process imports it.

An English query and an English memory are compared by the English model, which finds more. Any other pair is compared
by the multilingual one.
"""

import contextlib
import hashlib
import sqlite3
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from orchestrator.config.home import Home
from orchestrator.memory import glossary, model
from orchestrator.memory.embedding import Embedder
from orchestrator.memory.nearest import Index, quantised
from orchestrator.memory.store import Store

HUB_SHARE = 0.2
"""What a memory loses for its likeness to software work at large, which brings it near to every such query."""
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
    def __init__(self, home: Home, store: Store, choice: str) -> None:
        self._store, self._cache = store, open_cache(home, choice)
        self._embedders = [Embedder(name) for name in model.names(choice)]
        multilingual, english = self._embedders[0], self._embedders[-1]
        self._hubs = {english: _hub(english, list(filter(_is_english, _SOFTWARE_WORK)))}
        self._hubs[multilingual] = _hub(multilingual, _SOFTWARE_WORK)
        # An English memory is in the last two, once for each model. Every other memory is in the first.
        self._rest, self._translated = Index(multilingual.width), Index(multilingual.width)
        self._english = Index(english.width)
        self._threads = ThreadPoolExecutor(1)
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
            self._add([(*row[:2], found[0]) for row, found in zip(rows, cached, strict=True) if found])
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
    ) -> dict[int, float]:
        """The query's cosines with the nearest memories and those in `also`, by number."""

        def compare(embedder: Embedder, indexes: list[Index]) -> dict[int, float]:
            asked = [(index, places) for index in indexes if len(places := index.places(scopes, among))]
            if not asked:
                return {}
            vector = embedder.embed([query])[0] - self._hubs[embedder]
            return {n: cosine for index, places in asked for n, cosine in index.cosines(vector, places, also).items()}

        if not _is_english(query):
            return compare(self._embedders[0], [self._rest, self._translated])
        rest = self._threads.submit(compare, self._embedders[0], [self._rest])
        return compare(self._embedders[-1], [self._english]) | rest.result()

    def _embed(self, rows: list[tuple[int, str, bytes]]) -> None:
        memories = self._store.numbered(row[0] for row in rows)
        rows = [row for row in rows if row[0] in memories]
        vectors = embedded(self._embedders, [memories[row[0]].content for row in rows])
        stored = [(row[2], b"".join(map(quantised, own))) for row, own in zip(rows, vectors, strict=True)]
        with self._cache:
            self._cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", stored)
        self._add([(*row[:2], data) for row, (_, data) in zip(rows, stored, strict=True)])

    def _add(self, entries: list[tuple[int, str, bytes]]) -> None:
        width = self._embedders[0].width
        self._rest.add([entry for entry in entries if len(entry[2]) == width])
        both = [entry for entry in entries if len(entry[2]) > width]
        self._translated.add([(number, scope, data[:width]) for number, scope, data in both])
        self._english.add([(number, scope, data[width:]) for number, scope, data in both])


def embedded(embedders: Sequence[Embedder], contents: Sequence[str]) -> list[list[np.ndarray]]:
    """Each memory's multilingual vector, and then its English one if it has one."""
    texts = list(map(glossary.explained, contents))
    vectors = [[vector] for vector in embedders[0].embed(texts)]
    english = [at for at, text in enumerate(texts) if _is_english(text)]
    for embedder in embedders[1:]:
        for at, vector in zip(english, embedder.embed([texts[at] for at in english]), strict=True):
            vectors[at].append(vector)
    return vectors


def _is_english(text: str) -> bool:
    return all(character.isascii() or not character.isalpha() for character in text)


def _hub(embedder: Embedder, texts: Sequence[str]) -> np.ndarray:
    total = embedder.embed(texts).sum(axis=0)
    return HUB_SHARE * total / np.linalg.norm(total)  # type: ignore[no-any-return]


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

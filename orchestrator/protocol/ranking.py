"""Ranked search over short texts in any script, on an in-memory SQLite FTS5 table (BM25, Porter stemming)."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise

MAX_TEXT = 20_000
"""Characters indexed of one field. The longest real tool descriptions have a few thousand."""
MAX_TERMS = 64
"""Distinct words searched for. Each costs a pass over the documents that hold it."""

# Scripts written without spaces or with attached particles: Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
# Single character classes and fixed-width lookarounds, so matching is linear.
_WORD = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[{_MARKS}])++)")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FILLER = re.compile(
    "a|about|am|an|and|any|are|as|at|be|been|but|by|can|could|did|do|does|for|from|had|has|have|how|i|if|in|into|is|it"
    "|its|me|my|need|of|on|or|our|please|s|should|so|some|t|than|that|the|their|them|there|these|this|those|to|us|want"
    "|was|we|were|what|when|where|which|who|why|will|with|would|you|your"
    "|什么|怎么|怎样|如何|可以|需要|是否|哪里|哪个|我们|一个|这个|那个"
)
TOKENISER = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"


def words(text: str) -> list[str]:
    """Lower-case words. `GitHub` gives git, hub and github; unspaced scripts give each pair of neighbours."""
    found: list[str] = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", text[:MAX_TEXT])):
        if unspaced:
            found += map("".join, pairwise(unspaced)) if len(unspaced) > 1 else [unspaced]
            continue
        found.append(word.lower())
        if not word.islower() and len(parts := _HUMP.split(word)) > 1:
            found += map(str.lower, parts)
    return found


def terms(query: str) -> list[str]:
    """The distinct words of a query that say what it is about."""
    return [word for word in dict.fromkeys(words(query)) if not _FILLER.fullmatch(word)][:MAX_TERMS]


class Ranking:
    """Documents, each a sequence of fields; `weights` says how much a match in each field counts."""

    def __init__(self, documents: Iterable[Sequence[str]], weights: Sequence[float]) -> None:
        columns = ", ".join(f"field{at}" for at in range(len(weights)))
        self._order = f"bm25(texts, {', '.join(str(float(weight)) for weight in weights)}), rowid"
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.execute(f"""CREATE VIRTUAL TABLE texts USING fts5({columns}, content='', tokenize="{TOKENISER}")""")
        rows = ((at, *(" ".join(words(field)) for field in fields)) for at, fields in enumerate(documents))
        with self._db:
            self._db.executemany(f"INSERT INTO texts(rowid, {columns}) VALUES (?{', ?' * len(weights)})", rows)

    def best(self, query: str, limit: int) -> list[int]:
        """The positions of the documents that share a word with the query, best first."""
        match = " OR ".join(f'"{term}"' for term in terms(query))
        if not match or limit < 1:
            return []
        sql = f"SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY {self._order} LIMIT ?"
        return [at for (at,) in self._db.execute(sql, (match, min(limit, 1 << 62)))]

    def __del__(self) -> None:
        self._db.close()

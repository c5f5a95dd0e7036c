"""Hybrid search: BM25 for the words, an embedding for the meaning, and a threshold below which is noise."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import msgspec

from orchestrator.audit.memory_records import EVERYWHERE, Memory
from orchestrator.memory import glossary
from orchestrator.memory.store import Store, label, text_of
from orchestrator.policy.verbs import vocabulary
from orchestrator.protocol import ranking

MAX_QUERY = 1000
MAX_TERMS, MAX_TOPICS = 16, 6
COMMON = 256
"""A word in this many memories says little, and no more of them are read, so that time does not grow with the store."""
CANDIDATES = 30
K1, B, USUAL_WORDS = 1.2, 0.5, 16
"""BM25's constants, and the length of a typical memory."""
UNSEEN_PAIR = 0.3
"""Chinese is indexed by pairs of characters, and a pair that no memory has mostly straddles two words."""
EVERYDAY = 0.3
"""The weight of a word that any task may have. A store of a few memories is too small to show that it is common."""
LEXICAL_SHARE = 0.8
"""What matching every word of the query adds to the cosine."""
RELEVANT = 0.365
RELEVANT_BY_WORDS = 0.25
"""What the best result needs, with a model and without. From benchmarks/samples/memory-recall-tuning*.yaml."""
NEAR_BEST = 0.4
"""A result with less than this share of the best score is noise beside it."""

_EVERYDAY = vocabulary(
    """add new create make write use using run set get put change fix implement generate keep go list work
    after before not no never without all every"""
)

Similar = Callable[[str, Sequence[str], Collection[int] | None, Collection[int]], dict[int, float]]


class Query(msgspec.Struct):
    text: str
    scope: str
    tags: tuple[str, ...] = ()
    """A memory must have them all."""
    session: str | None = None
    """None is the person, who also sees what is held."""
    limit: int = 5


class Hit(msgspec.Struct):
    memory: Memory
    score: float


def search(store: Store, query: Query, similar: Similar | None) -> list[Hit]:
    text, scopes = query.text[:MAX_QUERY].encode(errors="replace").decode(), (query.scope, EVERYWHERE)
    tags = "".join(f" AND labels:{label('tag', tag.lower())}" for tag in query.tags)
    within = f"labels:({' OR '.join(label('scope', scope) for scope in scopes)}){tags}"
    shares = _word_shares(store, text, within, max(query.limit, CANDIDATES))
    cosines: dict[int, float] = {}
    if similar and text:
        cosines = similar(text, scopes, _matches(store, within, -1) if tags else None, shares)
    hits = []
    for number, memory in store.numbered(shares.keys() | cosines.keys()).items():
        length = len(ranking.words(text_of(memory))) / USUAL_WORDS if number in shares else 1
        share = shares.get(number, 0) * (K1 + 1) / (1 + K1 * (1 - B + B * length))
        if number in cosines:
            score = max(cosines[number], 0) + LEXICAL_SHARE * share
        else:
            score = share * RELEVANT / RELEVANT_BY_WORDS
        if query.session is None or memory.session in ("", query.session):
            hits.append(Hit(memory, round(score, 3)))
    hits.sort(key=lambda hit: (-hit.score, -hit.memory.created))
    if not hits or hits[0].score < RELEVANT:
        return []
    return [hit for hit in hits[: query.limit] if hit.score >= NEAR_BEST * hits[0].score]


def _word_shares(store: Store, text: str, within: str, most: int) -> dict[int, float]:
    """For the best matches, the share of the query's inverse document frequency that each has."""
    words = ranking.terms(text)[:MAX_TERMS] + ranking.terms(glossary.topics(text))[:MAX_TOPICS]
    terms = {f'words:"{word}"': EVERYDAY if word in _EVERYDAY else 1 for word in words}
    total = max(store.db.execute("SELECT max(n) FROM memories").fetchone()[0] or 0, 20)
    postings = {term: _matches(store, f"{term} AND {within}", COMMON) for term in terms}
    weights = {
        term: _idf(total, len(found)) * (terms[term] if found or term.isascii() else UNSEEN_PAIR)
        for term, found in postings.items()
    }
    scores: Counter[int] = Counter()
    common = [term for term in terms if len(postings[term]) == COMMON]
    if common:  # Their postings are cut short, so they are asked for together with the rest.
        present = [term for term in terms if postings[term]]
        everything = _matches(store, " AND ".join([*present, within]), most)
        postings |= {term: {*postings[term], *everything} for term in present}
    for term, found in postings.items():
        scores.update(dict.fromkeys(found, weights[term]))
    whole = sum(weights.values())
    return {number: score / whole for number, score in scores.most_common(most)}


def _idf(total: int, holding: int) -> float:
    """A word that no memory has counts as much as the rarest, and one that is cut short as if a tenth had it."""
    holding = max(total // 10, holding) if holding == COMMON else max(holding, 1)
    return math.log(1 + (max(total - holding, 0) + 0.5) / (holding + 0.5))


def _matches(store: Store, expression: str, limit: int) -> set[int]:
    sql = "SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY rowid DESC LIMIT ?"
    return {number for (number,) in store.db.execute(sql, (expression, limit))}

"""Statements as sqlglot's trees, within a bound on its work."""

import logging
from functools import cache, lru_cache
from typing import Any, NamedTuple

from sqlglot import Dialect, exp

from orchestrator.policy.sql import lexing
from orchestrator.policy.sql.lexing import Token, Tokens, TooLong

MAX_STEPS = 30_000
"""Tokens read for one text, over all dialects. On some nesting sqlglot backtracks exponentially."""
DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "duckdb")
_RARER = ("snowflake", "bigquery", "clickhouse", "oracle")
_EXPLAIN_OPTIONS = frozenset(
    {"analyze", "analyse", "verbose", "query", "plan", "extended", "format", "=", "json", "tree"}
)

logging.getLogger("sqlglot").setLevel(logging.CRITICAL)  # It warns of what it cannot parse, quoting the text.


class Statement(NamedTuple):
    tokens: Tokens
    """Without any EXPLAIN."""
    tree: exp.Expr | None
    explained: bool = False

    @property
    def verb(self) -> str:
        return next((token.text for token in self.tokens if token.text != "("), "")


class Reading(NamedTuple):
    statements: tuple[Statement, ...]
    closed: bool

    @property
    def parsed(self) -> bool:
        return self.closed and all(statement.tree is not None for statement in self.statements)


@lru_cache(maxsize=8)
def parse(text: str) -> tuple[Reading, ...]:
    """Raises TooLong. The trees are shared, so nobody may change them."""
    parser = _Parser()
    return tuple(Reading(tuple(map(parser.statement, each)), closed) for each, closed in lexing.readings(text))


def understood(text: str) -> list[Reading]:
    """The readings that some engine could run from start to end."""
    try:
        return [reading for reading in parse(text) if reading.parsed]
    except TooLong:
        return []


class _Parser:
    def __init__(self) -> None:
        self.steps = 0
        self._trees: dict[str, exp.Expr | None] = {}

    def statement(self, tokens: Tokens) -> Statement:
        inner = _without_explain(tokens)
        text = _spelled(inner)
        if text not in self._trees:
            trees = (self._tree(text, dialect) for dialect in DIALECTS + _RARER)
            self._trees[text] = next((tree for tree in trees if tree is not None), None)
        return Statement(inner, self._trees[text], inner is not tokens)

    def _tree(self, text: str, name: str) -> exp.Expr | None:
        dialect = Dialect.get_or_raise(name)
        parser = _counting(dialect.parser_class)(dialect=dialect)
        parser.owner = self
        try:
            tokens = dialect.tokenize(text)
            self.steps += len(tokens) // 2 + 10
            trees = parser.parse(tokens, text)
        except Exception:  # Odd input also raises RecursionError, IndexError and others.
            trees = []
        if self.steps > MAX_STEPS:
            raise TooLong
        return trees[0] if len(trees) == 1 else None


@cache
def _counting(base: Any) -> Any:
    def advance(self: Any, times: int = 1) -> None:
        self.owner.steps += 1
        if self.owner.steps > MAX_STEPS:
            raise TooLong
        base._advance(self, times)

    return type(base.__name__, (base,), {"_advance": advance})


def _without_explain(tokens: Tokens) -> Tokens:
    """An EXPLAIN is judged as what it explains, since its options can make it run that."""
    if tokens[0].text not in ("explain", "describe", "desc", "summarize") or len(tokens) == 1:
        return tokens
    rest = tokens[1:]
    if rest[0].text == "(" and len(rest) > 1 and rest[1].text not in ("select", "with", "(", "values", "from"):
        rest = rest[next((at + 1 for at, token in enumerate(rest) if token.text == ")"), 0) :]
    start = next((at for at, token in enumerate(rest) if token.text not in _EXPLAIN_OPTIONS), 0)
    return rest[start:] or tokens


def _spelled(tokens: Tokens) -> str:
    """With no comments and only plain strings, so that sqlglot splits it as the engine did."""
    pieces: list[str] = []
    end = 0
    for token in tokens:
        pieces += " " * (token.start > end), _plain(token)
        end = token.end
    return "".join(pieces).replace("--", "- -").replace("/*", "/ *").replace("//", "/").replace("#>", "->")


def _plain(token: Token) -> str:
    if token.kind == "string":
        return f"'{token.text[1:-1][:200].translate(_NO_QUOTES)}'"
    if token.kind == "name":
        return token.text[0] + token.text[1:-1].translate(_NO_QUOTES) + token.text[-1]
    return token.text


_NO_QUOTES = str.maketrans("'\"`\\;[]", "_______")

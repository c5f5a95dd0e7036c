"""Splitting SQL into statements as each engine would. What is a string or a comment to one is code to another.

Every pattern is linear: its quantifiers are possessive, and a quote that never closes takes the rest of the text.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

MAX_CHARACTERS = 256 << 10
"""Of all the SQL in one call. Only bulk inserts are longer, and those ask anyway."""
MAX_TOKENS = 8000
"""Other calls wait while SQL is judged. The longest TPC-DS query has under 2,000."""


class TooLong(Exception):
    pass


class Token(NamedTuple):
    kind: str
    """`word`, `name` (a quoted one), `string`, `number` or `symbol`."""
    text: str
    """A word is in lower case."""
    start: int
    end: int


Tokens = tuple[Token, ...]

_PLAIN = r"'(?:[^']++|'')*+'"
_ESCAPED = r"'(?:[^'\\]++|\\.|'')*+'"
_DOUBLE = r'"(?:[^"]++|"")*+"'
_DOUBLE_ESCAPED = r'"(?:[^"\\]++|\\.|"")*+"'
_TICKED = r"`(?:[^`]++|``)*+`"
_TICKED_ESCAPED = r"`(?:[^`\\]++|\\.|``)*+`"
_TRIPLE = r"'''(?:[^'\\]++|\\.|'(?!''))*+(?:'''|\Z)|" + r'"""(?:[^"\\]++|\\.|"(?!""))*+(?:"""|\Z)'
_DOLLAR = r"(?P<tag>\$(?:[^\W\d]\w{0,63}+)?\$)"
_ORACLE = r"[nN]?[qQ]'(?:\[.*?(?:\]'|\Z)|\(.*?(?:\)'|\Z)|\{.*?(?:\}'|\Z)|<.*?(?:>'|\Z)|(?P<q>\S).*?(?:(?P=q)'|\Z))"
_TO_NEWLINE, _TO_RETURN = r"[^\n]*+", r"[^\r\n]*+"
_MYSQL_COMMENT = r"(?:--(?=[\x00-\x20]|\Z)|\#)" + _TO_NEWLINE


class Engine(NamedTuple):
    strings: str
    names: str
    comments: str
    nests: bool = False
    """Whether block comments do."""
    opens: str = "'\""
    runs_comments: bool = False
    """`/*! ... */` is code."""


_ENGINES = (
    Engine(f"[eE]{_ESCAPED}|{_PLAIN}|{_DOLLAR}", _DOUBLE, "--" + _TO_RETURN, nests=True),  # PostgreSQL, DuckDB
    # SQLite, where a parameter such as `$a(...)` may hold anything but a space.
    Engine(_PLAIN, rf"{_DOUBLE}|{_TICKED}|\[[^\]]*+\]|[$@#]\w++\([^\s)]*+\)?", "--" + _TO_NEWLINE, opens="'\"`["),
    Engine(_ESCAPED, f"{_DOUBLE_ESCAPED}|{_TICKED}", _MYSQL_COMMENT, opens="'\"`", runs_comments=True),
    Engine(_PLAIN, rf"{_DOUBLE}|\[(?:[^\]]++|\]\])*+\]", "--" + _TO_NEWLINE, True, "'\"["),  # SQL Server
    Engine(_PLAIN, rf"{_DOUBLE}|\[(?:[^\]]++|\]\])*+\]", "--" + _TO_RETURN, True, "'\"["),
    # MySQL with NO_BACKSLASH_ESCAPES, and with ANSI_QUOTES; PostgreSQL without standard_conforming_strings.
    Engine(_PLAIN, f"{_DOUBLE}|{_TICKED}", _MYSQL_COMMENT, opens="'\"`", runs_comments=True),
    Engine(_ESCAPED, f"{_DOUBLE}|{_TICKED}", _MYSQL_COMMENT, opens="'\"`", runs_comments=True),
    Engine(f"[eE]?{_ESCAPED}|{_DOLLAR}", _DOUBLE, "--" + _TO_RETURN, nests=True),
    Engine(rf"{_ESCAPED}|(?P<tag>\$\$)", _DOUBLE, "(?:--|//)" + _TO_RETURN),  # Snowflake
    Engine(f"{_TRIPLE}|{_ESCAPED}", f"{_DOUBLE_ESCAPED}|{_TICKED_ESCAPED}", r"(?:--|\#)" + _TO_RETURN),  # BigQuery
    # ClickHouse
    Engine(f"{_ESCAPED}|{_DOLLAR}", f"{_DOUBLE_ESCAPED}|{_TICKED_ESCAPED}", r"(?:--|//|\#[ !])" + _TO_NEWLINE, True),
    Engine(f"{_ORACLE}|{_PLAIN}", _DOUBLE, "--" + _TO_NEWLINE),
)
_DISPUTED = re.compile(r"""[\\#$`\[]|--|/[*/]|'''|\"\"\"|[qQeE]'""")
_COMMENT_EDGE = re.compile(r"/\*|\*/")


@cache
def _scanner(engine: Engine) -> re.Pattern[str]:
    # Where brackets or backticks quote nothing, plain words between them still cannot be a statement.
    harmless = r"\[[^\W\d][\w ]{0,128}+\]|`[\w .-]{1,128}+`"
    code = r"/\*M?!\d*+|" if engine.runs_comments else ""
    return re.compile(
        rf"(?P<space>[ \t-\r]++|{code}{engine.comments})|(?P<block>/\*)|(?P<string>{engine.strings})"
        rf"|(?P<name>{engine.names}|{harmless})|(?P<open>[{re.escape(engine.opens)}])"
        r"|(?P<number>0[xX][0-9a-fA-F]++|[0-9]++\.?+[0-9]*+(?:[eE][+-]?[0-9]++)?+)"
        r"|(?P<word>[^\W\d][\w$]*+)|(?P<symbol>.)",
        re.DOTALL,
    )


def readings(text: str) -> list[tuple[tuple[Tokens, ...], bool]]:
    """Each distinct way to split the text, and whether all its quotes close. Raises TooLong."""
    if len(text) > MAX_CHARACTERS:
        raise TooLong
    engines = _ENGINES if _DISPUTED.search(text) else _ENGINES[:1]
    return list(dict.fromkeys(_statements(text, engine) for engine in engines))


def _statements(text: str, engine: Engine) -> tuple[tuple[Tokens, ...], bool]:
    """No engine runs a statement whose quote never closes, but some run those before it."""
    done: list[Tokens] = []
    current: list[Token] = []
    for token in _tokens(text, engine):
        if token.kind == "open":
            return tuple(filter(None, done)), False
        if token.text == ";":
            done.append(tuple(current))
            current = []
        else:
            current.append(token)
    return tuple(filter(None, (*done, tuple(current)))), True


def _tokens(text: str, engine: Engine) -> Iterator[Token]:
    match, at, count = _scanner(engine).match, 0, 0
    while found := match(text, at):
        kind, start, at = found.lastgroup or "", at, found.end()
        if (count := count + (1 if kind == "space" else 2)) > 3 * MAX_TOKENS:
            raise TooLong
        if kind == "block":
            at = _comment_end(text, at, engine.nests)
        elif kind != "space":
            if kind == "string" and text[start] == "$":
                close = text.find(found[0], at)
                kind, at = ("open", at) if close < 0 else (kind, close + len(found[0]))
            yield Token(kind, found[0].lower() if kind == "word" else text[start:at], start, at)


def _comment_end(text: str, at: int, nests: bool) -> int:
    if not nests:
        close = text.find("*/", at)
        return len(text) if close < 0 else close + 2
    depth = 1
    for edge in _COMMENT_EDGE.finditer(text, at):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(text)


def outermost(tokens: Tokens) -> Iterator[tuple[int, Token]]:
    """The tokens outside all brackets, with their positions."""
    depth = 0
    for at, token in enumerate(tokens):
        depth -= token.text in (")", "]")
        if depth == 0:
            yield at, token
        depth += token.text in ("(", "[")


def bare(token: Token) -> str:
    """A word or a quoted name as names are compared."""
    return token.text[1:-1].lower() if token.kind == "name" else token.text

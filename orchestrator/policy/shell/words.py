"""The shell's quoting and brace expansion, on text."""

import codecs
import re
from collections.abc import Iterator

from orchestrator.policy.shell.budget import TooComplex
from orchestrator.policy.shell.command import UNKNOWN

MAX_EXPANSIONS = 256
"""Of one word's braces, which multiply."""

# None of these can match the same text in two ways, so each is linear.
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_QUOTED_ESCAPE = re.compile(r'\\([$`"\\\n])')
_BACKTICK = re.compile(r"\\.|`", re.DOTALL)
_BRACES = re.compile(r"\{([^{}]*+)\}")
_C_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-7]{1,3}|[abfnrtv\\'\"])")
_GAPS = (
    (re.compile(r"\b(for \w{1,100}) do\b"), r"\1; do"),
    (re.compile(r"(?<=[\w.*])\$(?=[`./|,])"), r"\\$"),
    (re.compile(r"""(<<-? ?['"]?\w{1,100}['"]?)((?: +[12&]?>>?&? ?[\w./-]{1,200}){1,3})(?= *[|&])"""), r"\2 \1"),
    (re.compile(r"[!@]\([^()\s$`;&<>]{1,200}\)"), "?*"),
)


def respelled(text: str) -> str:
    """Valid bash that the grammar lacks, in a form that it has: `for x do`, a `$` that expands nothing, `!(a|b)`,
    and a redirection between a here-document's start and a pipe."""
    for pattern, replacement in _GAPS:
        text = pattern.sub(replacement, text)
    return text


def unescape(text: str, *, quoted: bool = False) -> str:
    return (_QUOTED_ESCAPE if quoted else _ESCAPE).sub(lambda found: found[1].strip("\n"), text)


def unescape_c(text: str) -> str:
    """As `$'...'` and `printf` do."""
    decoded = _C_ESCAPE.sub(
        lambda found: codecs.decode(found[0] if found[1] < "4" or found[1] > "7" else "?", "unicode_escape"), text
    )
    return decoded.encode(errors="replace").decode()


def substitutions(text: str) -> int:
    return _ESCAPE.sub("", text).count("$(")


def backticked(text: str) -> Iterator[str]:
    """The commands between backticks. The grammar misses some, and runs neighbouring ones together."""
    ticks = [found.start() for found in _BACKTICK.finditer(text) if found[0] == "`"]
    for start, end in zip(ticks[::2], ticks[1::2], strict=False):
        yield unescape(text[start + 1 : end], quoted=True)


def expand_braces(word: str) -> list[str]:
    done, pending = [], [word]
    while pending:
        word = pending.pop()
        found = next((each for each in _BRACES.finditer(word) if "," in each[1] or ".." in each[1]), None)
        if found is None:
            done.append(word)
            continue
        choices = found[1].split(",") if "," in found[1] else [UNKNOWN]
        if len(done) + len(pending) + len(choices) > MAX_EXPANSIONS or word.count("{") > MAX_EXPANSIONS:
            raise TooComplex(f"a word expands to over {MAX_EXPANSIONS} others")
        pending += (word[: found.start()] + choice + word[found.end() :] for choice in reversed(choices))
    return done

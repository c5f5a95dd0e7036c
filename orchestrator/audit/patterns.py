"""What secrets look like. Patterns are RE2 over bytes, and group 1 is the part to hide.

They run on plain text and on text inside JSON strings, so quotes and slashes may have backslashes before them.
"""

import base64
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

import re2

STRONG_LENGTH = 16
"""From this length on, even a secret made of words does not turn up in ordinary text."""
WEAK_LENGTH = 8
"""Below this length, any secret may turn up by chance."""

NAME = (
    r"(?i:pass(?:word|wd|phrase)|[_-](?:pass|pwd)|secret|token|(?:api|access|secret|private|account|signing)[_-]?key"
    r"|credentials?|authorization|cookie)"
)
"""How the name of a credential ends. `max_tokens` and `token_count` are not such names."""

_SPACE = r"(?:\s|\\+[nrt])"
_QUOTE = r"""\\*["']"""
_BLANK = r"(?:[ \t]|\\+t)"
_ASSIGNED = rf"(?:{NAME}(?:{_QUOTE})?{_BLANK}*(?::=|=>|[:=]){_BLANK}*|--[a-z-]*{NAME}{_BLANK}+)"
_URL_USER = r""":\\*/\\*/[^\s:/@"]*:"""
_SCHEME = rf"(?i:bearer|authorization:\s*(?:basic|token)){_BLANK}+"
_EDGE = r"(?:^|[^A-Za-z0-9]|\\[nrtbf])"
_USER_OPTION = rf"""curl\s[^\n|;]*?(?:-u|--user)[ =]*(?:{_QUOTE})?[^\s:"']+:"""

TASK_HANDLE = r"task_[0-9a-f]{12}_([0-9a-f]{32})"
"""The first part is the task's id, which the log keeps."""

LOOK_ALIKES = [
    ("private-key", r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|$))"),
    ("token", r"(gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[a-z]-[\w-]{10,}|xapp-[\w-]{20,})"),
    ("token", r"((?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|ya29\.[\w-]{20,}|[sr]k_(?:live|test)_\w{16,})"),
    ("token", r"((?:npm|hf)_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{20,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)"),
    ("task", TASK_HANDLE),
    ("token", rf"{_EDGE}(sk-[\w-]{{20,}})"),
    ("token", rf"{_SCHEME}([\w.~+/=-]{{16,}})"),
    ("token", r"(?i:authorization|cookie):[ \t]*([^\r\n\"'\\]+)"),
    ("password", rf"""{_URL_USER}([^\s/"]+)@"""),
    ("password", rf"""{_USER_OPTION}([^\s"']+)"""),
    ("password", rf'{_ASSIGNED}"((?:[^"\\\n]|\\.)+)'),
    ("password", rf'{_ASSIGNED}\\+"((?:[^"\\\n]|\\+[^"\\])+)'),
    ("password", rf"{_ASSIGNED}\\*'([^'\n]+)"),
    ("password", rf"""{_ASSIGNED}([^\s"'\\=&;][^\s"'\\]*)"""),
]

ESCAPED_ALPHANUMERIC = r"\\u00(?i:3[0-9]|[46][1-9a-f]|[57][0-9a])"
"""No ordinary encoder writes these, and no pattern sees through them: such JSON is decoded before it is searched."""

SUSPICIOUS_JSON = [
    r"\\u(?:00[0-7]|[dD][89a-fA-F])",
    rf"""{NAME}(?:[\s"']|\\+t?)*[:=,]""",
    rf"(?:--[a-z-]*{NAME}|(?i:bearer))[ \\]",
    r"curl[ \\].*-u",
    r":\\*/\\*/[^ /]*:[^ /]*@",
]
"""With the look-alikes, these match the encoding of every value that has something to hide."""

_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", '"': '"', "/": "/", "\\": r"\\", "'": "'"}


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # Bytes as they are, so that invalid UTF-8 hides nothing.
    options.max_mem = 64 * 2**20  # Only a ceiling; a private key as a known secret is a long pattern.
    options.log_errors = False  # A pattern may spell out a secret.
    return options


def compile_one(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


def compile_set(patterns: Iterable[str]) -> Callable[[bytes], list[int] | None]:
    """Which of the patterns occur, in one pass. This also costs far less per call than `search` does."""
    combined = re2.Set.SearchSet(_options())
    for pattern in patterns:
        combined.Add(pattern.encode())
    combined.Compile()
    return combined.Match  # type: ignore[no-any-return]


_WORDS = compile_one(r"(?:[A-Z]+|[A-Za-z][a-z]*(?:[-_. ][A-Za-z][a-z]*)*)\d{0,4}|[\d.]+")
_URL_PASSWORD = compile_one(rf"{_URL_USER}([^\s/]+)@")
_ALPHANUMERICS = compile_one("[A-Za-z0-9]+")


def utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def is_weak(secret: str) -> bool:
    return len(secret) < WEAK_LENGTH or (len(secret) < STRONG_LENGTH and bool(_WORDS.fullmatch(utf8(secret))))


def parts(secret: str) -> set[str]:
    """A secret, and the password in it if it is a URL."""
    found = _URL_PASSWORD.search(utf8(secret))
    return {secret.strip(), unquote(found[1].decode()) if found else ""} - {""}


def forms(secret: str) -> Iterator[tuple[bytes, str]]:
    """Each way a known secret shows: bytes that must be present, and the pattern to try if they are."""
    spelled = _spelled(secret)
    if is_weak(secret):
        ends = rf"""(?:$|{_SPACE}|{_QUOTE}|[&;,)}}])"""
        yield _probe(secret), rf"{_URL_USER}({spelled})@"
        yield _probe(secret), rf"(?:{_ASSIGNED}|{_SCHEME}|{_USER_OPTION})(?:{_QUOTE})?({spelled}){ends}"
        return
    yield _probe(secret), f"({spelled})"
    for core in _base64_cores(utf8(secret)):
        either = {"+": f"(?:-|{_spellings('+')})", "/": f"(?:_|{_spellings('/')})"}
        yield _probe(core), "({})".format("".join(either.get(character, character) for character in core))


def as_json_value(secret: str) -> str:
    """A weak secret after a credential's name, as JSON writes it: the next value, or behind escapes in a string."""
    return rf"""(?:{NAME}|(?i:bearer|basic)|curl[ \\].*:)(?:[\s"':,=>]|\\+[nrt]?)*{_spelled(secret)}"""


def _probe(text: str) -> bytes:
    """The longest stretch that JSON and URL encoding both leave alone."""
    return max(_ALPHANUMERICS.findall(utf8(text)), key=len, default=b"")


def _spelled(secret: str) -> str:
    return "".join(map(_spellings, secret))


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    units = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    choices = [
        "(?i:{})".format("".join(rf"\\+u{unit}" for unit in units)),
        "(?i:{})".format("".join(f"%{byte:02x}" for byte in utf8(character))),
        *([rf"\\+{_SHORT_ESCAPES[character]}"] if character in _SHORT_ESCAPES else []),
        *([r"\+"] if character == " " else []),
        "".join(rf"\x{byte:02x}" for byte in utf8(character)),
    ]
    return "(?:{})".format("|".join(choices))


def _base64_cores(secret: bytes) -> Iterator[str]:
    """For each of the three alignments, the characters that depend on the secret alone."""
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + secret).decode()
        yield encoded[(shift * 8 + 5) // 6 : (shift + len(secret)) * 8 // 6]

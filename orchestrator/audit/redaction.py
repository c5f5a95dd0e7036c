"""Keeping secrets out of the log, and known secrets out of results and arguments.

The log errs towards hiding. What reaches a model or a server errs towards leaving work intact.
"""

import ctypes
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from orchestrator.audit import patterns
from orchestrator.audit.patterns import utf8

MAX_LOGGED_BYTES = 64 * 1024
"""About how much of one value is logged: any command or query, and most files, fit."""
MAX_LOGGED_DEPTH = 64
"""Far deeper than real arguments, and shallow enough for every reader of the log."""
MIN_LOGGED_TEXT = 512
"""Kept of a string even after a large one has used up the room, so that the path beside a file's content is logged."""
LOOKAHEAD = 4096
"""How far past a cut to look for the rest of a secret that starts before it."""

PROBE_FROM_BYTES = 8192
MAX_PROBES = 16
"""In large results, looking for a few fixed strings first is faster than the one RE2 pass that finds them all."""

_MARK = b"[orchestrator:redacted:"
# Linear on valid JSON: the quantifiers are possessive, and a match that starts at a quote or a digit never fails.
_SCALAR = re.compile(rb'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+', re.DOTALL)
_encode = msgspec.json.Encoder(decimal_format="number").encode
_is_credential = patterns.compile_set([f"{patterns.NAME}$"])

# The C library's search runs three times as fast as `in`.
_memmem = ctypes.PyDLL(None).memmem  # type: ignore[arg-type, unused-ignore]
_memmem.argtypes, _memmem.restype = [ctypes.c_char_p, ctypes.c_size_t] * 2, ctypes.c_void_p

_Span = tuple[int, int, str]


def _marker(name: str) -> bytes:
    return _MARK + re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).encode() + b"]"


class _Finder:
    def __init__(self, named: list[tuple[str, str]]) -> None:
        self._each = [(name, patterns.compile_one(pattern)) for name, pattern in named]
        self.which = patterns.compile_set(pattern for _, pattern in named)

    def spans(self, data: bytes) -> list[_Span]:
        """Where secrets are, in order. Of two in the same place, the earlier pattern comes first."""
        if not (which := self.which(data)):
            return []
        hits = (self._each[index] for index in sorted(which))
        found = [(match.start(1), match.end(1), name) for name, pattern in hits for match in pattern.finditer(data)]
        return sorted(found, key=lambda span: span[0])


def _hide(data: bytes, spans: list[_Span], stop: int) -> bytes:
    """`data` up to `stop`, with a marker for each run of overlapping spans."""
    pieces, done = [], 0
    for start, end, name in spans:
        if done <= start < stop:
            pieces += [data[done:start], _marker(name)]
        if start < stop:
            done = max(done, end)
    return b"".join([*pieces, data[done:stop]])


class Redactor:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        values = {part: name for name, value in secrets.items() for part in sorted(patterns.parts(value))}
        forms = [(name, *form) for value, name in values.items() for form in patterns.forms(value)]
        known = [(name, pattern) for name, _, pattern in forms]
        weak = {value: name for value, name in values.items() if patterns.is_weak(value)}
        self._weak = {utf8(value): name for value, name in weak.items()}
        self._probes = [*{probe for _, probe, _ in forms}, b"\\u00"] if forms else []
        self._known = _Finder(known)
        self._any = _Finder(known + patterns.LOOK_ALIKES)
        spelled = [pattern for _, pattern in known] + [patterns.as_json_value(value) for value in weak]
        self._may_hold_known = patterns.compile_set([*spelled, patterns.ESCAPED_ALPHANUMERIC])
        look_alikes = [pattern for _, pattern in patterns.LOOK_ALIKES]
        self._may_hold_any = patterns.compile_set(spelled + look_alikes + patterns.SUSPICIOUS_JSON)
        # Escaping makes up to 14 characters of one.
        self._lookahead = LOOKAHEAD + 14 * max(map(len, values), default=0)

    def log_json(self, value: Any, encoded: bytes) -> bytes:
        """Valid JSON for the log, from a value and its encoding."""
        shallow = len(encoded) <= 2 * MAX_LOGGED_DEPTH or (
            len(encoded) <= MAX_LOGGED_BYTES and encoded.count(b"[") + encoded.count(b"{") <= MAX_LOGGED_DEPTH
        )
        if shallow and not self._may_hold_any(encoded):
            return encoded
        return _encode(_LogCopy(self).of(value, 0))

    def log_text(self, text: str, limit: int | None = None) -> str:
        """Text for the log, of at most `limit` characters. An ellipsis ends text that was cut."""
        size = len(text) if limit is None else limit
        if len(text) <= size and text.isascii() and not self._any.which(text.encode()):
            return text
        head = utf8(text[:size])
        window = head + utf8(text[size : size + self._lookahead])
        spans = self._any.spans(window)
        hidden = (_hide(window, spans, len(head)) if spans else head).decode(errors="replace")
        if limit is None or max(len(text), len(hidden)) <= limit:
            return hidden
        return hidden[: limit - 1] + "…" if limit else ""

    def scrub(self, encoded: bytes) -> bytes:
        """Valid JSON with markers for known secrets. Every string and number that holds none keeps its bytes."""
        if not self._probes:
            return encoded
        pieces, done = [], 0
        for token, text, spans in self._known_scalars(encoded):
            hidden = _hide(text, spans, len(text)).decode(errors="surrogatepass")
            pieces += [encoded[done : token.start()], json.dumps(hidden).encode()]
            done = token.end()
        return b"".join([*pieces, encoded[done:]]) if pieces else encoded

    def known_in(self, encoded: bytes) -> str | None:
        """The name of a known secret that this JSON holds."""
        if not self._probes:
            return None
        return next((spans[0][2] for _, _, spans in self._known_scalars(encoded)), None)

    @staticmethod
    def has_marker(encoded: bytes) -> bool:
        return _MARK in encoded

    def _surely_clean(self, encoded: bytes) -> bool:
        if len(encoded) >= PROBE_FROM_BYTES and len(self._probes) <= MAX_PROBES:
            data = bytes(encoded)
            if not any(_memmem(data, len(data), probe, len(probe)) for probe in self._probes):
                return True
        return not self._may_hold_known(encoded)

    def _known_scalars(self, encoded: bytes) -> Iterator[tuple[re.Match[bytes], bytes, list[_Span]]]:
        """Each string or number that holds a known secret, its decoded text, and where the secrets are in that."""
        if self._surely_clean(encoded):
            return
        previous, previous_end = b"", 0
        for token in _SCALAR.finditer(encoded):
            text = token[0]
            if text.startswith(b'"'):
                text = json.loads(text).encode(errors="surrogatepass") if b"\\" in text else text[1:-1]
            spans = self._known.spans(text)
            if text in self._weak and _names_next(previous, encoded[previous_end : token.start()].strip()):
                spans = [(0, len(text), self._weak[text])]
            if spans:
                yield token, text, spans
            previous, previous_end = text, token.end()


def _names_next(name: bytes, separator: bytes) -> bool:
    """Whether a credential follows: `"password": X`, or `"--password", X` in a command's arguments."""
    return (separator == b":" or (separator == b"," and name.startswith(b"--"))) and bool(_is_credential(name))


class _LogCopy:
    """One value, copied without its secrets until the room for it runs out."""

    _SCALAR_COST = 16

    def __init__(self, redactor: Redactor) -> None:
        self._log_text = redactor.log_text
        self._room = 2 * MAX_LOGGED_BYTES

    def of(self, value: Any, depth: int) -> Any:
        self._room -= self._SCALAR_COST
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict | list | tuple):
            if depth >= MAX_LOGGED_DEPTH:
                return "[cut: nested too deeply]"
            return self._object(value, depth + 1) if isinstance(value, dict) else self._array(value, depth + 1)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, msgspec.Raw | msgspec.Struct | set | frozenset):
            return self.of(msgspec.json.decode(_encode(value)), depth)
        text = str(value)
        return value if (logged := self._text(text)) == text else logged

    def _text(self, text: str) -> str:
        limit = max(min(self._room // 2, MAX_LOGGED_BYTES), MIN_LOGGED_TEXT)
        limit = max(limit, len(text)) if len(text) <= min(self._room, MAX_LOGGED_BYTES) else limit
        self._room -= min(len(text), limit)
        if len(text) <= limit:
            return self._log_text(text)
        return f"{self._log_text(text, limit)}[cut: {len(text)} characters in all]"

    def _member(self, name: str, separator: bytes, value: Any, depth: int) -> Any:
        if value not in (None, "") and not isinstance(value, bool) and _names_next(utf8(name[-256:]), separator):
            self._room -= self._SCALAR_COST
            return _marker("password").decode()
        return self.of(value, depth)

    def _object(self, members: dict[Any, Any], depth: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for index, (key, value) in enumerate(members.items()):
            if self._room <= (-MAX_LOGGED_BYTES if depth == 1 else 0):  # Top-level arguments matter most.
                return copy | {"[cut]": f"{len(members) - index} more members"}
            name = self._text(str(key))
            copy[f"{name}#{index}" if name in copy else name] = self._member(str(key), b":", value, depth)
        return copy

    def _array(self, items: list[Any] | tuple[Any, ...], depth: int) -> list[Any]:
        copy: list[Any] = []
        for index, item in enumerate(items):
            if self._room <= 0:
                return [*copy, f"[cut: {len(items) - index} more items]"]
            option = items[index - 1] if index and isinstance(items[index - 1], str) else ""
            copy.append(self._member(option, b",", item, depth))
        return copy

"""Takes bound secrets out of what a host sends back, as it streams. No I/O."""

import string
import zlib
from collections.abc import Iterator, Mapping

from orchestrator.audit import patterns

MAX_SPELLING = 14
"""Escaping makes up to this many characters of one."""
PIECE = 64 * 1024
"""The most that is inflated at once, however well it was compressed."""
_ENCODED = (string.ascii_letters + string.digits + "%\\+/-_").encode()


class Scrubber:
    """Finds each value as it is, escaped for JSON or a URL, in base64 or in hex, and puts its placeholder there."""

    def __init__(self, placeholders: Mapping[str, str]) -> None:
        self._finders = [
            (patterns.compile_one(_any_form(value)), text.encode()) for value, text in placeholders.items()
        ]
        self._alphabet = _ENCODED + "".join(placeholders).encode()
        self._longest = MAX_SPELLING * max(map(len, placeholders))

    def whole(self, data: bytes) -> bytes:
        return self._replace(data, len(data))[0]

    def part(self, data: bytes) -> tuple[bytes, bytes]:
        """What may be sent on, and the end that must come before the next part.

        Any unfinished word is held. To hold only what begins a secret would let it be guessed letter by letter.
        """
        tail = data[-self._longest :]
        return self._replace(data, len(data) - len(tail) + len(tail.rstrip(self._alphabet)))

    def _replace(self, data: bytes, cut: int) -> tuple[bytes, bytes]:
        spans = sorted(
            (found.start(), found.end(), text) for finder, text in self._finders for found in finder.finditer(data)
        )
        pieces, done = [], 0
        for start, end, text in spans:
            if start >= max(cut, done):
                break
            if start >= done:
                pieces += [data[done:start], text]
            done = max(done, end)
        return b"".join([*pieces, data[done:cut]]), data[max(cut, done) :]


def _any_form(value: str) -> str:
    return "|".join([*(pattern for _, pattern in patterns.forms(value)), f"(?i:{value.encode().hex()})"])


class Body:
    """One response's body, decoded and scrubbed. Raises ValueError or zlib.error for what it cannot read."""

    def __init__(self, scrubber: Scrubber, codings: list[bytes]) -> None:
        if codings not in ([], [b"gzip"], [b"x-gzip"], [b"deflate"]):
            raise ValueError("it is compressed in a way that was not asked for, so it cannot be checked for secrets")
        self._scrubber, self._compressed = scrubber, bool(codings)
        self._inflater: zlib._Decompress | None = None
        self._held = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        for piece in self._inflate(data) if self._compressed else [data]:
            passed, self._held = self._scrubber.part(self._held + piece)
            yield passed

    def finish(self) -> bytes:
        if self._inflater and not self._inflater.eof:
            raise ValueError("its compressed body ends early")
        return self._scrubber.whole(self._held)

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        more = bool(data)
        while more:
            if self._inflater is None or self._inflater.eof:  # gzip may have several members.
                self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            yield (piece := self._inflater.decompress(data, PIECE))
            data = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            more = bool(data) or (len(piece) == PIECE and not self._inflater.eof)

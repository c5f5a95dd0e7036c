"""Newline-delimited messages out of a byte stream."""

from orchestrator.protocol.messages import EDGE, MAX_MESSAGE


class Oversized(bytes):
    """Stands for a line past the limit. It holds only the line's two ends, where its id may be."""


class Lines:
    """Feed it chunks and get whole lines. It never holds more than the limit and one chunk."""

    def __init__(self, limit: int = MAX_MESSAGE) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if self._size and lines:
            self._hold(lines[0])
            lines[0] = self.finish()
        if len(chunk) > self._limit:
            lines = [Oversized(_ends(line)) if len(line) > self._limit else line for line in lines]
        if rest:
            self._hold(rest)
        return lines

    def finish(self) -> bytes:
        """The line that is held, complete or not."""
        line, size = b"".join(self._parts), self._size
        self._parts, self._size = [], 0
        return Oversized(line) if size > self._limit else line

    def _hold(self, part: bytes) -> None:
        self._size += len(part)
        self._parts.append(part)
        if self._size > self._limit:
            head = b"".join(piece[:EDGE] for piece in self._parts[:EDGE])
            tail = b"".join(piece[-EDGE:] for piece in self._parts[-EDGE:])
            self._parts = [head[:EDGE] + tail[-EDGE:]]


def _ends(line: bytes) -> bytes:
    return line[:EDGE] + line[-EDGE:]

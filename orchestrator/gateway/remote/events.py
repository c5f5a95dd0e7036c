"""Server-sent events out of a byte stream. No I/O.

httpx2's own reader decodes text, which would hide invalid UTF-8, and gives up the whole stream over one large event.
"""

import codecs
import re
from typing import NamedTuple

from orchestrator.protocol.framing import Lines, Oversized
from orchestrator.protocol.messages import EDGE, MAX_MESSAGE

_ID = re.compile(rb"[!-~](?:[ -~]{0,4094}[!-~])?")
"""An id goes back in a header, and servers allow 8 KiB for all of those."""
_RETRY = re.compile(rb"[0-9]{1,9}")


class Event(NamedTuple):
    kind: bytes
    data: bytes


class Events:
    """One stream, which may span several connections. Data past the limit comes out as an `Oversized`."""

    def __init__(self, limit: int = MAX_MESSAGE) -> None:
        self._limit = limit
        self._oversized = False
        self.last_id: str | None = None
        """Of the last whole event: where to resume."""
        self.retry: float | None = None
        """The seconds that the server wants between connections."""
        self.restart()

    def restart(self) -> None:
        """Forget what the last connection left unfinished."""
        self._lines = Lines(self._limit + len(codecs.BOM_UTF8 + b"data: "))
        self._first_line = True
        self._after_cr = False
        self._id = self.last_id
        self._clear()

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        lines = self._lines.feed(rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        return [event for line in lines if (event := self._read(line))]

    def _read(self, line: bytes) -> Event | None:
        cut = isinstance(line, Oversized)
        if self._first_line:
            line, self._first_line = line.removeprefix(codecs.BOM_UTF8), False
        if not line:
            return self._finish()
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._add(value, cut)
        elif field == b"event":
            self._kind = value
        elif field == b"id":
            self._id = value.decode() if not cut and _ID.fullmatch(value) else None
        elif field == b"retry" and _RETRY.fullmatch(value):
            self.retry = int(value) / 1000
        return None

    def _add(self, value: bytes, cut: bool) -> None:
        self._data += value
        self._data += b"\n"
        self._oversized = self._oversized or cut or len(self._data) - 1 > self._limit
        if self._oversized:
            del self._data[EDGE : -EDGE - 1]

    def _finish(self) -> Event | None:
        del self._data[-1:]
        event = Event(self._kind or b"message", Oversized(self._data) if self._oversized else bytes(self._data))
        self.last_id = self._id
        self._clear()
        return event if event.data else None

    def _clear(self) -> None:
        self._kind = b""
        self._data = bytearray()
        self._oversized = False

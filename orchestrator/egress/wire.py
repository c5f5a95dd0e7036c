"""One end of an intercepted connection: HTTP events over streams, in the clear or inside TLS."""

import contextlib
import ssl
from typing import Any

import h11

from orchestrator.egress.frames import MAX_PAYLOAD
from orchestrator.egress.http import MAX_HEAD
from orchestrator.egress.tunnel import Streams


class Wire:
    """TLS runs in memory, since the loop's own cannot take over a stream whose first bytes were already read."""

    def __init__(self, streams: Streams, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self._reader, self._writer = streams
        self.http = h11.Connection(role, MAX_HEAD)
        self.tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()

    async def start_tls(self, context: ssl.SSLContext, *, host: str | None = None, received: bytes = b"") -> None:
        """As the client of `host`, or with None as a server."""
        tls = context.wrap_bio(self._incoming, self._outgoing, server_side=host is None, server_hostname=host)
        self._incoming.write(received)
        while True:
            try:
                tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                pass
            finally:
                self._flush()
            await self._feed()
        self.tls = tls

    async def read(self) -> bytes:
        """Empty at the end. Safe to cancel."""
        if self.tls is None:
            return await self._reader.read(MAX_PAYLOAD)
        while True:
            try:
                return self.tls.read(MAX_PAYLOAD)
            except ssl.SSLWantReadError:
                await self._feed()
            except (ssl.SSLZeroReturnError, ssl.SSLEOFError):
                return b""

    async def event(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.read())
        return event

    async def send(self, event: h11.Event) -> int:
        """Returns how many bytes it took."""
        await self.write(data := self.http.send(event) or b"")
        return len(data)

    async def write(self, data: bytes) -> None:
        if self.tls is None:
            self._writer.write(data)
        elif data:
            self.tls.write(data)
            self._flush()
        await self._writer.drain()

    def end(self) -> None:
        """Nothing more will be sent."""
        if self.tls:
            with contextlib.suppress(ssl.SSLError):  # It would wait for the other side's goodbye.
                self.tls.unwrap()
            self._flush()
        if self._writer.can_write_eof() and not self._writer.is_closing():
            self._writer.write_eof()

    async def _feed(self) -> None:
        if data := await self._reader.read(MAX_PAYLOAD):
            self._incoming.write(data)
        else:
            self._incoming.write_eof()

    def _flush(self) -> None:
        if data := self._outgoing.read():
            self._writer.write(data)

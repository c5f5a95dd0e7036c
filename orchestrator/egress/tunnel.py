"""The daemon's end of the door's stdio: many flow-controlled streams in one. Whatever arrives is hostile."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from orchestrator.egress.frames import HEADER, MAX_PAYLOAD, MAX_STREAMS, WINDOW, Kind, TunnelError, parse_header

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

FRAMES_PER_TURN = 32
"""Buffered frames are read without ever waiting, so a flood must be made to yield."""


class Channel(asyncio.Transport):
    """One stream, as a transport. Pausing withholds credit, so nothing else on the tunnel waits."""

    def __init__(self, tunnel: "Tunnel", number: int) -> None:
        super().__init__()
        self._tunnel, self._number = tunnel, number
        self._unsent = bytearray()
        self._credit = self._granted = WINDOW
        self._ending: Kind | None = None
        self._reading = True
        self._closing = self._blocked = self._ended = False
        self._reader = asyncio.StreamReader()
        self._protocol = asyncio.StreamReaderProtocol(self._reader)
        self._protocol.connection_made(self)

    def streams(self) -> Streams:
        return self._reader, asyncio.StreamWriter(self, self._protocol, self._reader, asyncio.get_running_loop())

    def receive(self, kind: Kind, payload: bytes) -> None:
        if kind == Kind.DATA:
            self._granted -= len(payload)
            if self._granted < 0 or self._ended:
                raise TunnelError("it sent more than the stream's window")
            self._reader.feed_data(payload)
            self._grant()
        elif kind == Kind.CREDIT:
            self._credit += int.from_bytes(payload[:4])
            if self._credit > WINDOW:
                raise TunnelError("it gave credit for bytes that were never sent")
            self._flush()
        elif kind == Kind.EOF:
            self._ended = True
            self._reader.feed_eof()
        else:
            self.lose(ConnectionResetError("the sandbox reset the connection"))

    def lose(self, error: Exception | None) -> None:
        self._closing = True
        self._unsent.clear()
        if self._tunnel.channels.pop(self._number, None):
            self._protocol.connection_lost(error)

    def _grant(self) -> None:
        if self._reading and not self._closing and self._granted <= WINDOW * 3 // 4:
            self._tunnel.send(Kind.CREDIT, self._number, (WINDOW - self._granted).to_bytes(4))
            self._granted = WINDOW

    def _flush(self) -> None:
        while size := min(len(self._unsent), self._credit, MAX_PAYLOAD):
            self._tunnel.send(Kind.DATA, self._number, self._unsent[:size])
            del self._unsent[:size]
            self._credit -= size
        if self._blocked != bool(self._unsent):
            self._blocked = not self._blocked
            (self._protocol.pause_writing if self._blocked else self._protocol.resume_writing)()
        if self._ending and not self._unsent:
            self._tunnel.send(self._ending, self._number)
            self._ending = None
            if self._closing:
                self.lose(None)

    def write(self, data: "bytes | bytearray | memoryview[Any]") -> None:
        if not self._closing:
            self._unsent += data
            self._flush()

    def write_eof(self) -> None:
        if not self._closing:
            self._ending = Kind.EOF
            self._flush()

    def close(self) -> None:
        if not self._closing:
            self._closing, self._ending = True, Kind.CLOSE
            self._flush()

    def abort(self) -> None:
        if self._number in self._tunnel.channels:
            self._tunnel.send(Kind.RESET, self._number)
            self.lose(None)

    def can_write_eof(self) -> bool:
        return True

    def is_closing(self) -> bool:
        return self._closing

    def get_write_buffer_size(self) -> int:
        return len(self._unsent)

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        self._reading = True
        self._grant()


class Tunnel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.channels: dict[int, Channel] = {}
        self._numbers = itertools.count(2, 2)
        self._waiting: dict[int, asyncio.Future[bool]] = {}
        self._closed = False

    async def read(self) -> tuple[Kind, int, bytes]:
        kind, number, size = parse_header(await self._reader.readexactly(HEADER.size))
        return kind, number, await self._reader.readexactly(size)

    def send(self, kind: Kind, number: int = 0, payload: bytes | bytearray = b"") -> None:
        if not self._closed and not self._writer.is_closing():
            self._writer.write(HEADER.pack(kind, number, len(payload)) + payload)

    async def serve(self, handle: Callable[[Kind, int, bytes], None]) -> None:
        """Runs the streams and gives every other frame to `handle`. Raises when the door ends or misbehaves."""
        for count in itertools.count():
            kind, number, payload = await self.read()
            if kind in (Kind.PING, Kind.DIAL, Kind.RESET) and (waiter := self._waiting.pop(number, None)):
                waiter.set_result(kind != Kind.RESET)
            if kind in (Kind.DATA, Kind.EOF, Kind.RESET, Kind.CREDIT):
                if channel := self.channels.get(number):
                    channel.receive(kind, payload)
            elif kind not in (Kind.PING, Kind.DIAL):
                handle(kind, number, payload)
            await self._writer.drain()  # A door that asks and never reads must not grow our buffer.
            if count % FRAMES_PER_TURN == 0:
                await asyncio.sleep(0)

    def accept(self, number: int) -> Streams:
        if number % 2 == 0 or number in self.channels or len(self.channels) >= 2 * MAX_STREAMS:
            raise TunnelError("it opened a stream that it may not")
        self.channels[number] = Channel(self, number)
        return self.channels[number].streams()

    async def dial(self, port: int) -> Streams:
        number = next(self._numbers)
        channel = self.channels[number] = Channel(self, number)
        try:
            if not await self._ask(Kind.DIAL, number, port.to_bytes(2)):
                raise ConnectionRefusedError(f"nothing listens on port {port} in the sandbox")
        except BaseException:
            channel.abort()
            raise
        return channel.streams()

    async def ping(self) -> bool:
        """Whether the door answered."""
        return await self._ask(Kind.PING, next(self._numbers))

    async def _ask(self, kind: Kind, number: int, payload: bytes = b"") -> bool:
        if self._closed:
            return False
        waiter = self._waiting[number] = asyncio.Future[bool]()
        self.send(kind, number, payload)
        try:
            return await asyncio.shield(waiter)
        finally:
            self._waiting.pop(number, None)

    def close(self) -> None:
        """The door exits when its stdin ends."""
        self._closed = True
        for channel in list(self.channels.values()):
            channel.lose(ConnectionResetError("the sandbox has ended"))
        while self._waiting:
            self._waiting.popitem()[1].set_result(False)
        with contextlib.suppress(OSError, RuntimeError):
            self._writer.close()

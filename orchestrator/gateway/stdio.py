"""A client on stdio. `connect` hands the daemon its two descriptors, so no relay stands on the call path."""

import asyncio
import codecs
import contextlib
import fcntl
from pathlib import Path
from typing import cast

from orchestrator.gateway.caller import Caller
from orchestrator.gateway.endpoint import Gateway
from orchestrator.gateway.outbox import Outbox
from orchestrator.gateway.session import Session
from orchestrator.gateway.stream import Stream
from orchestrator.gateway.unanswered import Unanswered
from orchestrator.protocol import messages
from orchestrator.protocol.framing import Lines
from orchestrator.protocol.messages import MAX_MESSAGE, Json, RpcError
from orchestrator.sandbox.stdio import for_the_loop

PAUSE_AT = 1 << 20
"""With this many bytes unread by the client, its further requests wait."""
MAX_UNREAD = 4 * MAX_MESSAGE
"""With this many it is taken for dead."""
_PIPE_SIZE = 1 << 20
_INTERRUPTED = RpcError(
    messages.INTERNAL_ERROR,
    "The orchestrator was restarted during this request, so its outcome is unknown. Check before repeating it.",
)


class StdioClient:
    """Also the Reply to each of its requests, since everything goes down one pipe."""

    _input: asyncio.ReadTransport
    _output: asyncio.WriteTransport

    def __init__(self, gateway: Gateway, session: Session, *, workspace_is_given: bool) -> None:
        self._gateway = gateway
        self.connection = gateway.connect(session, self.send, workspace_is_given=workspace_is_given)
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """The client has said all it will and has had every answer, or has gone."""
        self._lines = Lines()
        self._outbox = Outbox(self._write)
        self._ended = self._closed = False

    async def open(self, stdin: int, stdout: int, saved: Json, file: Path) -> None:
        """Take over the descriptors, and carry on from `saved` and `file` where an earlier daemon served them."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError, AttributeError):  # Only Linux pipes can grow. It saves wake-ups.
            fcntl.fcntl(stdout, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        self._output, _ = await loop.connect_write_pipe(lambda: _Writing(self), for_the_loop(stdout))
        self._output.set_write_buffer_limits(PAUSE_AT)
        self._carry_on(saved, file)
        await loop.connect_read_pipe(lambda: _Reading(self), for_the_loop(stdin))

    def close(self) -> None:
        self._gateway.disconnect(self.connection)
        self._outbox.flush()
        self._closed = True
        if isinstance(self.connection.callers, Unanswered):
            self.connection.callers.close()
        for name in ("_input", "_output"):
            if transport := getattr(self, name, None):
                transport.abort() if name == "_output" and transport.get_write_buffer_size() else transport.close()

    def send(self, data: bytes) -> None:
        self._outbox.put(data, bool(self.connection.callers))

    def finish(self, data: bytes | None, code: int = 0) -> None:
        if data is not None:
            self.send(data)
        if self._ended:
            self._close_when_answered()

    def reading(self, transport: asyncio.ReadTransport) -> None:
        self._input = transport

    def read(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            self._receive(line)

    def end_of_input(self) -> None:
        if not self._closed:
            self._receive(self._lines.finish())
            self._ended = True
            self._gateway.hang_up(self.connection)
            self._close_when_answered()

    def hold(self, held: bool) -> None:
        if hasattr(self, "_input") and not self._input.is_closing():
            self._input.pause_reading() if held else self._input.resume_reading()

    def gone(self) -> None:
        self._closed = True
        if not self.done.done():
            self.done.set_result(None)

    def _carry_on(self, saved: Json, file: Path) -> None:
        connection = self.connection
        connection.restore(saved)
        with contextlib.suppress(OSError):
            connection.callers = unanswered = Unanswered[Caller](file)
            for request_id in unanswered.left_over:
                self.send(messages.encode(messages.failure(request_id, _INTERRUPTED)))
        for number, uri in enumerate(connection.subscribed):
            again = messages.request(f"restored-{number}", "resources/subscribe", {"uri": uri})
            self._gateway.handle(connection, again, Stream())

    def _write(self, data: bytes) -> None:
        if not (self._closed or self._output.is_closing()):
            self._output.write(data)
            if self._output.get_write_buffer_size() > MAX_UNREAD:
                self.gone()

    def _receive(self, line: bytes) -> None:
        if line[:1] != b"{":
            line = line.removeprefix(codecs.BOM_UTF8) if type(line) is bytes else line
            if not line.strip():
                return
        self._gateway.receive(self.connection, line, self)

    def _close_when_answered(self) -> None:
        if all(isinstance(caller.reply, Stream) for caller in self.connection.callers.values()):
            self._outbox.flush()
            self._output.close()


class _Reading(asyncio.Protocol):
    def __init__(self, client: StdioClient) -> None:
        self._client = client
        self.data_received = client.read  # type: ignore[method-assign]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._client.reading(cast(asyncio.ReadTransport, transport))

    def connection_lost(self, exc: Exception | None) -> None:
        self._client.end_of_input()


class _Writing(asyncio.BaseProtocol):
    def __init__(self, client: StdioClient) -> None:
        self._client = client

    def pause_writing(self) -> None:
        self._client.hold(True)

    def resume_writing(self) -> None:
        self._client.hold(False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._client.gone()

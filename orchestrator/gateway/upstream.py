"""The gateway's conversation with one running server: ids, deadlines, and which message belongs to whom.

The server sees only ids and progress tokens that the gateway made, so clients that share it cannot collide.
"""

import asyncio
import itertools
import math
import re
from typing import Any, Protocol

from orchestrator.audit.records import Status
from orchestrator.config.server import Server
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.channel import Channel
from orchestrator.gateway.serverlog import ServerLog
from orchestrator.protocol import eras, messages
from orchestrator.protocol.framing import Oversized
from orchestrator.protocol.messages import Id, Json, RpcError

MAX_BATCH = 1000
_RESULT = re.compile(rb'"result": ?\{')


class Lost(Exception):
    """A request that got no usable answer. Only with the status `unavailable` is it certain that nothing ran."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status: Status = status


class Exchange:
    """A request that waits for its answer."""

    __slots__ = ("answer", "caller", "deadline", "latest", "sent", "timeout")

    def __init__(self, answer: asyncio.Future[Json], caller: Caller | None, timeout: float, now: float, most: float):
        self.answer, self.caller, self.timeout, self.sent = answer, caller, timeout, now
        self.deadline = now + timeout
        self.latest = now + max(timeout, most)

    def extend(self, now: float) -> None:
        self.deadline = min(now + self.timeout, self.latest)


class Events(Protocol):
    """What a server does of its own accord."""

    def requested(self, message: Json, related: Exchange | None) -> None: ...

    def notified(self, message: Json, related: Exchange | None) -> None: ...

    def abandoned(self, exchange: Exchange, *, timed_out: bool) -> None:
        """The gateway stopped waiting for a request that the server may still be working on."""


class Upstream:
    channel: Channel

    def __init__(self, server: Server, log: ServerLog, events: Events) -> None:
        self.server, self.log, self._events = server, log, events
        self.version = ""
        self.tools: dict[str, Json] = {}
        self.pending: dict[Id, Exchange] = {}
        self.asked: list[object] = []
        """The connections that have yet to answer a request of the server's. Their deadlines wait for that."""
        self.unasked = 0
        """Counts messages that answer no request, so that a flood can be slowed."""
        self.noise = b""
        """The last line that was not the protocol."""
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._ended: Lost | None = None

    async def request(
        self, method: str, params: Json, timeout: float, caller: Caller | None = None, most: float = 0
    ) -> Json:
        """The result. Raises RpcError for the server's error, or Lost. Cancelling this cancels it at the server."""
        request_id, answer = self.begin(method, params, timeout, caller, most)
        try:
            return await answer
        finally:
            self.give_up(request_id, tell=method not in ("initialize", "server/discover"))

    def begin(
        self, method: str, params: Json, timeout: float, caller: Caller | None, most: float
    ) -> tuple[Id, asyncio.Future[Json]]:
        """Send a request. Whoever then waits for its answer calls `give_up` on leaving."""
        if self._ended is not None:
            raise Lost("unavailable", str(self._ended))
        request_id = next(self._ids)
        if caller is not None and caller.progress_token is not None:
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": request_id}}
        exchange = Exchange(self._loop.create_future(), caller, timeout, self._loop.time(), most)
        self.pending[request_id] = exchange
        if exchange.deadline < self._timer_at:
            self._wake_at(exchange.deadline)
        self.send(messages.request(request_id, method, params))
        return request_id, exchange.answer

    def give_up(self, request_id: Id, *, tell: bool = True) -> None:
        """Cancel a request, unless it has ended."""
        if request_id in self.pending:
            self._abandon(request_id, tell, timed_out=False)

    def send(self, message: Json) -> None:
        data = messages.encode(message)
        self.log.wire(">", data)
        self.channel.send(message, data)

    def envelope(self, capabilities: Json, log_level: str | None = None) -> Json:
        """What a modern server needs in every `_meta`."""
        meta = {eras.VERSION: eras.MODERN, eras.CAPABILITIES: capabilities, eras.CLIENT_INFO: eras.IDENTITY}
        return meta if log_level is None else meta | {eras.LOG_LEVEL: log_level}

    async def own_request(self, method: str, params: Json, timeout: float) -> Json:
        """A request that the gateway makes for itself."""
        meta = {"_meta": self.envelope({})} if self.version == eras.MODERN else {}
        return await self.request(method, params | meta, timeout)

    def end(self, lost: Lost) -> None:
        self._ended = lost
        if self._timer is not None:
            self._timer.cancel()
        for request_id in list(self.pending):
            self._settle(request_id, Lost(lost.status, str(lost)))

    def received(self, data: bytes, related: Id | None = None) -> None:
        self.log.wire("<", data)
        try:
            if isinstance(data, Oversized):
                raise messages.too_large()
            value = messages.decode_output(data)
        except RpcError as error:
            self._broken(data, messages.salvage_id(data), related, error)
            return
        for message in value[:MAX_BATCH] if type(value) is list and self.version == eras.BATCHING else (value,):
            try:
                self._dispatch(messages.check(message), related)
            except RpcError as error:
                self._broken(data, messages.id_of(message), related, error)

    def failed(self, request_id: Id, reason: str, *, delivered: bool) -> None:
        self._settle(request_id, Lost("crash" if delivered else "unavailable", reason))

    def input_schema(self, tool: str) -> Json | None:
        return self.tools.get(tool, {}).get("inputSchema")

    def _dispatch(self, message: Json, related: Id | None) -> None:
        if "method" not in message:
            error = message.get("error")
            request_id = message.get("id")
            outcome = message["result"] if error is None else RpcError.relayed(error)
            if not self._settle(related if request_id is None else request_id, outcome):
                self.unasked += 1
            return
        self.unasked += 1
        exchange = None if related is None else self.pending.get(related)
        if "id" in message:
            self._events.requested(message, exchange)
            return
        if message["method"] == "notifications/progress":
            token = message["params"].get("progressToken")
            exchange = self.pending.get(token) if type(token) is int else None
            if exchange is None:
                return
            exchange.extend(self._loop.time())
        self._events.notified(message, exchange)

    def _broken(self, data: bytes, message_id: Id | None, related: Id | None, error: RpcError) -> None:
        """Tell whoever waits for this message. Anything else is noise, such as a stray print or a JSON log line."""
        self.unasked += 1
        head = data[: messages.EDGE]
        is_meant = b'"jsonrpc"' in head or b'"jsonrpc"' in data[-messages.EDGE :] or _RESULT.search(head)
        if is_meant or isinstance(data, Oversized):
            if b'"method"' in head and b'"result"' not in head and b'"error"' not in head:
                if message_id is not None:
                    self.send(messages.failure(message_id, error))
            else:
                blamed = next((one for one in (message_id, related) if one is not None), None)
                self._settle(blamed, Lost("error", f"{self.server.name}'s answer was refused: {error}"))
        self.noise = data if isinstance(data, Oversized) else head
        self.log.write("stdout", [data])

    def _settle(self, request_id: Any, outcome: Json | Exception) -> bool:
        exchange = self.pending.pop(request_id, None)
        if exchange is None or exchange.answer.done():
            return False
        if isinstance(outcome, Exception):
            exchange.answer.set_exception(outcome)
        else:
            exchange.answer.set_result(outcome)
        return True

    def _abandon(self, request_id: Id, tell: bool, *, timed_out: bool) -> Exchange | None:
        exchange = self.pending.pop(request_id, None)
        if exchange is not None and tell:
            reason = "timed out" if timed_out else "cancelled by the client"
            self.send(messages.notification("notifications/cancelled", {"requestId": request_id, "reason": reason}))
            self._events.abandoned(exchange, timed_out=timed_out)
        return exchange

    def _wake_at(self, when: float) -> None:
        """One timer serves all requests, so a call that is answered in time never touches it."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer_at = when
        delay = max(when - self._loop.time(), 0.001)
        self._timer = self._loop.call_later(delay, self._expire) if when < math.inf else None

    def _expire(self) -> None:
        now = self._loop.time()
        for request_id, exchange in list(self.pending.items()):
            if exchange.caller is not None and exchange.caller.connection in self.asked:
                exchange.extend(now)
            if exchange.deadline <= now and not exchange.answer.done():
                self._abandon(request_id, exchange.caller is not None, timed_out=True)
                waited = f"{round(now - exchange.sent, 1):g} s"
                exchange.answer.set_exception(Lost("timeout", f"{self.server.name} did not answer within {waited}"))
        self._wake_at(min((exchange.deadline for exchange in self.pending.values()), default=math.inf))

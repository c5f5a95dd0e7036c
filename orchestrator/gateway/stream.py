"""One HTTP response to a client: plain JSON if only the answer comes, and server-sent events otherwise."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from orchestrator.protocol.messages import MAX_MESSAGE

KEEP_ALIVE = 15
"""Seconds. Clients and proxies give up on a response that says nothing for a minute."""
MAX_UNREAD = 2 * MAX_MESSAGE

Send = Callable[[dict[str, Any]], Awaitable[None]]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Headers = Sequence[tuple[bytes, bytes]]

_EVENTS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


async def respond(send: Send, status: int, body: bytes = b"", headers: Headers = ()) -> None:
    own = [(b"content-length", b"%d" % len(body)), *([(b"content-type", b"application/json")] if body else [])]
    await send({"type": "http.response.start", "status": status, "headers": [*own, *headers]})
    await send({"type": "http.response.body", "body": body})


class Stream:
    """The Reply to one POST, or a legacy session's GET."""

    def __init__(self) -> None:
        self.finished = False
        self.answer: bytes | None = None
        self.code = 0
        self._events: deque[bytes] = deque()
        self._unread = 0
        self._waiter: asyncio.Future[None] | None = None

    def send(self, data: bytes) -> None:
        if not self.finished:
            self._events.append(data)
            self._unread += len(data)
            if self._unread > MAX_UNREAD:
                self._events.clear()
                self.finished = True
            self._wake()

    def finish(self, data: bytes | None, code: int = 0) -> None:
        if not self.finished:
            self.finished, self.answer, self.code = True, data, code
            self._wake()

    @property
    def is_plain(self) -> bool:
        return self.finished and not self._events

    async def wait(self) -> None:
        """Until there is something to write, or it is time for a sign of life."""
        if self.finished or self._events:
            return
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = loop.call_later(KEEP_ALIVE, self._wake)
        try:
            await self._waiter
        finally:
            timer.cancel()

    async def write_events(self, send: Send, headers: Headers = ()) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": [*_EVENTS, *headers]})
        while True:
            last, events = self.finished, [*self._events, *([self.answer] if self.answer else [])]
            self._events.clear()
            self._unread = 0
            body = b"".join(b"event: message\ndata: %b\n\n" % event for event in events) or b": alive\n\n"
            await send({"type": "http.response.body", "body": body, "more_body": not last})
            if last:
                return
            await self.wait()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

"""The channel to a server that speaks HTTP: a task for each message, their order, cancellation and the end."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx2

from orchestrator.egress.frames import MAX_STREAMS
from orchestrator.gateway.channel import Listener
from orchestrator.gateway.remote.endpoint import Body, Endpoint
from orchestrator.gateway.remote.failures import Failure
from orchestrator.gateway.remote.old_sse import OldSse
from orchestrator.gateway.remote.session import SessionGone
from orchestrator.gateway.remote.streamable import NotStreamable, Streamable, is_modern
from orchestrator.protocol.messages import Id, Json

NOTICE_SECONDS = 30
"""For the server to accept a notification or a response, which takes it no work."""
NOTICES_AT_ONCE = 8
REQUESTS_AT_ONCE = MAX_STREAMS - 2 * NOTICES_AT_ONCE
"""More wait their turn, so that connections are left for cancelling requests and answering the server's."""
MAX_NOTICES = 4096
"""Notifications and responses that wait to be posted. Only a server that asks faster than it listens gets there."""
_INITIALIZED = "notifications/initialized"

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Request:
    body: Body
    modern: bool
    task: asyncio.Task[None]


class HttpChannel:
    def __init__(self, endpoint: Endpoint, listener: Listener) -> None:
        self.closed: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._endpoint = endpoint
        self._listener = listener
        self._streamable = Streamable(endpoint, listener)
        self._transport: Streamable | OldSse = self._streamable
        self._legacy = False
        self._requests: dict[Id, _Request] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._notices: set[asyncio.Task[None]] = set()
        self._posting = asyncio.Semaphore(NOTICES_AT_ONCE)
        self._asking = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._barrier: asyncio.Task[None] | None = None
        """The last notification. What is sent after it waits until the server has accepted it."""
        self._ending: asyncio.Task[None] | None = None

    def send(self, message: Json, data: bytes) -> None:
        method = message.get("method")
        if method is not None and "id" in message:
            self._request(message, Body(data))
        elif self._ending:
            return
        elif len(self._notices) >= MAX_NOTICES:
            self._end(f"{self._endpoint} sends requests faster than it accepts their answers")
        elif method == "notifications/cancelled":
            self._cancel(message["params"].get("requestId"), Body(data))
        elif method is None:
            self._notice(self._tell(Body(data), self._barrier))
        else:
            self._barrier = self._notice(self._tell(Body(data), self._barrier, opens=method == _INITIALIZED))

    async def close(self, reason: str) -> None:
        await asyncio.shield(self._end(reason))

    def _request(self, message: Json, body: Body) -> None:
        if self.closed.done():
            asyncio.get_running_loop().call_soon(self._refuse, message["id"])
            return
        self._legacy = self._legacy or message["method"] == "initialize"
        task = self._ending or self._start(self._ask(message, body, self._barrier))
        self._requests[message["id"]] = _Request(body, is_modern(message), task)

    def _refuse(self, request_id: Id) -> None:
        self._listener.failed(request_id, f"the connection to {self._endpoint} is closed", delivered=False)

    async def _ask(self, message: Json, body: Body, after: asyncio.Task[None] | None) -> None:
        try:
            await _finished(after)
            try:
                async with self._asking:
                    await self._transport.ask(message, body)
            except NotStreamable as refusal:
                await self._try_old_sse(message, body, refusal)
        except Failure as failure:
            body.started = body.started and not failure.refused
            if isinstance(failure, SessionGone):
                raise
            self._listener.failed(message["id"], str(failure), delivered=body.started)
        body.written.set()
        self._requests.pop(message["id"], None)

    async def _try_old_sse(self, message: Json, body: Body, refusal: NotStreamable) -> None:
        old = OldSse(self._endpoint, self._listener)
        self._start(old.listen())
        address = await asyncio.shield(old.address)
        if isinstance(address, httpx2.URL):
            self._transport = old
            await old.tell(body)
        elif refusal.error:
            self._streamable.answer(message["id"], refusal.error)
        else:
            raise Failure(str(address or refusal), refused=True)

    async def _tell(self, body: Body, after: asyncio.Task[None] | None, *, opens: bool = False) -> None:
        await _finished(after)
        try:
            async with self._posting, asyncio.timeout(NOTICE_SECONDS):
                await self._transport.tell(body)
        except SessionGone:
            raise
        except (Failure, TimeoutError) as error:
            reason = str(error) or f"{self._endpoint} did not accept a message in {NOTICE_SECONDS} s"
            if opens:
                raise SessionGone(reason) from None
            _log.warning("a notification or response was lost: %s", reason)
        if opens and self._transport is self._streamable:
            self._start(self._streamable.session.listen(self._listener.received))

    def _cancel(self, request_id: Id, notification: Body) -> None:
        """In the modern era closing the stream says it all, and in either era so does never sending the request."""
        request = self._requests.pop(request_id, None)
        if request and (request.modern or not request.body.started):
            request.task.cancel()
        elif self._legacy:
            self._notice(self._tell_cancelled(request, notification))

    async def _tell_cancelled(self, request: _Request | None, notification: Body) -> None:
        try:
            if request:
                with suppress(TimeoutError):
                    await asyncio.wait_for(request.body.written.wait(), NOTICE_SECONDS)
            await self._tell(notification, None)
        finally:
            if request:
                request.task.cancel()  # The server need not answer, so its stream might never end.

    def _notice(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._start(work)
        self._notices.add(task)
        task.add_done_callback(self._notices.discard)
        return task

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Failure):
            self._end(str(error))
        elif error:
            _log.error("the channel to %s failed", self._endpoint, exc_info=error)
            self._end(f"the channel to {self._endpoint} failed with {type(error).__name__}; see `orchestrator logs`")

    def _end(self, reason: str) -> asyncio.Task[None]:
        self._ending = self._ending or asyncio.create_task(self._shut_down(reason))
        return self._ending

    async def _shut_down(self, reason: str) -> None:
        try:
            while self._tasks:
                for task in self._tasks:
                    task.cancel()
                await asyncio.wait(self._tasks, timeout=0.1)  # A library may swallow a cancellation that races its own.
            await self._streamable.session.end()
            await self._endpoint.client.aclose()
        finally:
            # In one step with `closed`, so that a retry cannot take this channel for a live one.
            while self._requests:
                request_id, request = self._requests.popitem()
                self._listener.failed(request_id, reason, delivered=request.body.started)
            if not self.closed.done():
                self.closed.set_result(reason)


async def _finished(task: asyncio.Task[None] | None) -> None:
    if task and not task.done():
        await asyncio.wait([task])

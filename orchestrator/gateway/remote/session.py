"""What a legacy server and its client remember between HTTP requests, and the streams that they open with GET."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import httpx2

from orchestrator.gateway.remote import replies, routing
from orchestrator.gateway.remote.endpoint import EVENTS, Endpoint, media_type, read_body, read_events
from orchestrator.gateway.remote.events import Events
from orchestrator.gateway.remote.failures import Failure
from orchestrator.protocol.messages import Id

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 30
"""Seconds between connections. The pause doubles until a connection is steady."""
STEADY_SECONDS = 5
"""Less than the idle time after which any proxy cuts a healthy stream."""
LONGEST_POLL = 2
"""The longest pause in a request's stream, since someone is waiting for it."""
RESUME_ATTEMPTS = 5
"""Failures in a row to resume a request's stream: three seconds' worth, enough for a change of network."""
GOODBYE_SECONDS = 2
"""For the DELETE. A server that misses it expires the session itself."""
_HEADER = "mcp-session-id"
_ID = re.compile(r"[!-~]{1,8192}")


class SessionGone(Failure):
    """The channel is of no more use."""


class _NoStream(Failure):
    """The server declines this GET, and would again."""


class Session:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._streams = False
        self.headers: dict[str, str] = {}

    def learn_id(self, response: httpx2.Response) -> None:
        if (session_id := response.headers.get(_HEADER)) is None:
            return
        if not _ID.fullmatch(session_id):
            raise Failure(f"{self._endpoint} gave a session id that is not valid. Report it to the server's maker.")
        self.headers[_HEADER] = session_id

    def learn_version(self, data: bytes) -> None:
        if version := replies.agreed_version(data):
            self.headers[routing.VERSION] = version

    def check(self, response: httpx2.Response, body: bytes, request_id: Id | None = None) -> None:
        """Raises if this refusal means that the server has forgotten the session."""
        if _HEADER in response.request.headers and replies.disowns_session(response.status_code, body, request_id):
            self.headers.pop(_HEADER, None)
            raise SessionGone(f"{self._endpoint} ended the session", refused=response.request.method == "POST")

    async def listen(self, receive: Callable[[bytes], None]) -> None:
        """Keep the standalone stream open. Returns if the server offers none."""
        events, pause = Events(), FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                async with self._get(events) as response:
                    async for event in read_events(response, events):
                        if event.kind == b"message":
                            receive(event.data)
            except SessionGone:
                raise
            except _NoStream:
                if events.last_id is None:
                    return
                events.last_id = None  # Perhaps it is only too old.
            except Failure:
                pass
            pause = FIRST_PAUSE if time.monotonic() - began > STEADY_SECONDS else pause
            await asyncio.sleep(max(pause, events.retry or 0))
            pause = min(2 * pause, LONGEST_PAUSE)

    async def resume(self, events: Events, read: Callable[[httpx2.Response], Awaitable[bool]]) -> None:
        """Go on with a request's stream from its last event, until `read` says that the answer came."""
        pause, failed = FIRST_PAUSE, 0
        while events.last_id is not None and failed < RESUME_ATTEMPTS:
            await asyncio.sleep(max(pause, events.retry or 0))
            before = events.last_id
            try:
                async with self._get(events) as response:
                    failed = 0
                    if await read(response):
                        return
            except SessionGone:
                raise
            except _NoStream:
                break
            except Failure:
                failed += 1
            pause = min(2 * pause, LONGEST_POLL) if events.last_id == before else FIRST_PAUSE
        raise Failure(f"the reply from {self._endpoint} was cut short, and could not be resumed")

    async def end(self) -> None:
        if _HEADER in self.headers:
            with suppress(Failure, TimeoutError):
                async with asyncio.timeout(GOODBYE_SECONDS), self._endpoint.request("DELETE", self.headers):
                    pass

    @asynccontextmanager
    async def _get(self, events: Events) -> AsyncIterator[httpx2.Response]:
        position = {} if events.last_id is None else {"last-event-id": events.last_id}
        async with self._endpoint.request("GET", {**self.headers, **position, "accept": EVENTS}) as response:
            if response.is_success and media_type(response) == EVENTS:
                self._streams = True
                yield response
                return
            if self._streams:  # Otherwise a 404 is more likely a server with no route for GET.
                self.check(response, await read_body(response, replies.MAX_REFUSAL))
            passing = response.status_code in (401, 408, 409, 429) or response.is_server_error
            raise self._endpoint.refusal(response) if passing else _NoStream("no stream")

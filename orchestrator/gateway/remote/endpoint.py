"""HTTP requests to one server. Its headers and tokens go to its own origin and nowhere else."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

import httpx2

from orchestrator.gateway.remote import failures
from orchestrator.gateway.remote.events import Event, Events
from orchestrator.gateway.remote.failures import Failure, origin
from orchestrator.protocol.framing import Oversized
from orchestrator.protocol.messages import EDGE, MAX_MESSAGE

JSON = "application/json"
EVENTS = "text/event-stream"
MAX_REDIRECTS = 5
"""Real servers use one, to add or remove a final slash."""
SLICE = 16 << 10
EVENTS_PER_TURN = 64
"""After this many events, or a slice of bytes, other tasks get their turn: a few milliseconds at most."""


class Tokens(Protocol):
    async def current(self, rejected: str | None = None) -> str:
        """An access token other than the rejected one, or a `Failure`."""


class Body:
    """A message to post, which knows how far it got."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.started = False
        self.written = asyncio.Event()

    async def chunks(self) -> AsyncIterator[bytes]:
        self.started = True
        yield self.data
        self.written.set()


@dataclass
class Endpoint:
    client: httpx2.AsyncClient
    url: httpx2.URL
    headers: Mapping[str, str]
    authenticate: str
    """What to tell the person when the server wants credentials."""
    tokens: Tokens | None = None

    def __str__(self) -> str:
        return origin(self.url)

    @asynccontextmanager
    async def request(
        self, method: str, headers: Mapping[str, str], body: Body | None = None, url: httpx2.URL | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """The response, unread. What goes wrong on the network, now or while it is read, becomes a `Failure`."""
        try:
            async with aclosing(await self._authorized(method, url or self.url, headers, body)) as response:
                if "," in response.headers.get("content-encoding", ""):  # Layers multiply the work of one small read.
                    raise Failure(f"{self} compressed its reply more than once. Report it to the server's maker.")
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
            raise failures.of_error(error, str(self)) from None

    def refusal(self, response: httpx2.Response) -> Failure:
        return failures.of_status(response.status_code, str(self), self.authenticate)

    def own(self, url: httpx2.URL) -> httpx2.URL:
        """A URL that the server named, if it is the server's."""
        if origin(url) != str(self) or url.userinfo:
            raise Failure(
                f"{self} points to another origin, {origin(url)[:200]}, which was sent nothing. "
                "If you trust it, put the new address in the manifest.",
                refused=True,
            )
        return url

    async def _authorized(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: Body | None
    ) -> httpx2.Response:
        if self.tokens is None:
            return await self._follow(method, url, headers, body)
        token = await self.tokens.current()
        response = await self._follow(method, url, {**headers, "authorization": f"Bearer {token}"}, body)
        if response.status_code != 401:
            return response
        await _turned_away(response, body)
        token = await self.tokens.current(rejected=token)
        return await self._follow(method, url, {**headers, "authorization": f"Bearer {token}"}, body)

    async def _follow(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: Body | None
    ) -> httpx2.Response:
        described = {"content-type": JSON, "content-length": str(len(body.data))} if body else {}
        for _ in range(MAX_REDIRECTS + 1):
            request = self.client.build_request(
                method, url, headers={**self.headers, **headers, **described}, content=body.chunks() if body else None
            )
            response = await self.client.send(request, stream=True, follow_redirects=False)
            if response.next_request is None:
                return response
            keeps_method = response.next_request.method == method
            await _turned_away(response, body if keeps_method else None)
            url = self.own(response.next_request.url)
            if not keeps_method:
                raise self.refusal(response)
        raise Failure(f"{self} redirects in a loop. Check the address in the manifest.")


async def _turned_away(response: httpx2.Response, body: Body | None) -> None:
    if body:
        body.started = False
        body.written.clear()
    await response.aclose()


def media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


async def read_body(response: httpx2.Response, limit: int = MAX_MESSAGE) -> bytes:
    """The decompressed body, or an `Oversized` as soon as it passes the limit."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            return Oversized(body[:EDGE] + b"...")
        if len(body) > SLICE:
            await asyncio.sleep(0)
    return bytes(body)


async def read_events(response: httpx2.Response, events: Events) -> AsyncIterator[Event]:
    events.restart()
    async for chunk in response.aiter_bytes():
        for start in range(0, len(chunk), SLICE):
            for count, event in enumerate(events.feed(chunk[start : start + SLICE]), 1):
                yield event
                if count % EVENTS_PER_TURN == 0:
                    await asyncio.sleep(0)
            await asyncio.sleep(0)

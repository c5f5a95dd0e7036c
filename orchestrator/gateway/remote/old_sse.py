"""The HTTP+SSE transport of 2024-11-05: all that the server says comes on one stream, which names where to post."""

import asyncio
from collections.abc import AsyncIterator

import httpx2

from orchestrator.gateway.channel import Listener
from orchestrator.gateway.remote import replies
from orchestrator.gateway.remote.endpoint import EVENTS, Body, Endpoint, media_type, read_body, read_events
from orchestrator.gateway.remote.events import Event, Events
from orchestrator.gateway.remote.failures import Failure
from orchestrator.gateway.remote.session import SessionGone
from orchestrator.protocol.messages import Json

GREETING_SECONDS = 10
"""A server of this transport sends its `endpoint` event at once."""


class OldSse:
    def __init__(self, endpoint: Endpoint, listener: Listener) -> None:
        self._endpoint = endpoint
        self._listener = listener
        self.address: asyncio.Future[httpx2.URL | Failure | None] = asyncio.get_running_loop().create_future()
        """Where to post, why there is no telling, or None if the server does not speak this transport."""

    async def listen(self) -> None:
        """Settle `address`, then relay the stream. The session ends with it."""
        verdict = None
        try:
            async with (
                asyncio.timeout(GREETING_SECONDS) as deadline,
                self._endpoint.request("GET", {"accept": EVENTS}) as response,
            ):
                stream = read_events(response, Events())
                if url := await self._greeting(response, stream):
                    deadline.reschedule(None)
                    self.address.set_result(url)
                    async for event in stream:
                        if event.kind == b"message":
                            self._listener.received(event.data)
        except Failure as failure:
            verdict = failure
        except TimeoutError:
            pass
        if self.address.done():
            raise SessionGone(f"{self._endpoint} closed its event stream")
        self.address.set_result(verdict)

    async def tell(self, body: Body) -> None:
        url = self.address.result()
        assert isinstance(url, httpx2.URL)
        async with self._endpoint.request("POST", {}, body, url) as response:
            await read_body(response, replies.MAX_REFUSAL)
            if response.status_code == 404:
                raise SessionGone(f"{self._endpoint} ended the session", refused=True)
            if not response.is_success:
                raise self._endpoint.refusal(response)

    async def ask(self, _message: Json, body: Body) -> None:
        await self.tell(body)

    async def _greeting(self, response: httpx2.Response, stream: AsyncIterator[Event]) -> httpx2.URL | None:
        if response.status_code in (401, 403):
            raise self._endpoint.refusal(response)
        first = await anext(stream, None) if response.is_success and media_type(response) == EVENTS else None
        if first is None or first.kind != b"endpoint":
            return None
        return self._endpoint.own(response.url.join(first.data.decode(errors="replace").strip()))

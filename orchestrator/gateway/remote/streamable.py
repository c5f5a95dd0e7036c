"""Streamable HTTP, in both eras: each message is a POST, and a request's answer is that POST's body."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import httpx2

from orchestrator.gateway.channel import Listener
from orchestrator.gateway.remote import replies
from orchestrator.gateway.remote.endpoint import EVENTS, JSON, Body, Endpoint, media_type, read_body, read_events
from orchestrator.gateway.remote.events import Event, Events
from orchestrator.gateway.remote.failures import Failure, status_text
from orchestrator.gateway.remote.routing import routing_headers
from orchestrator.gateway.remote.session import Session
from orchestrator.protocol import eras, messages
from orchestrator.protocol.framing import Oversized
from orchestrator.protocol.messages import Id, Json, RpcError

LINGER_SECONDS = 1
"""How long a stream may take to end after its answer. One that does leaves its connection fit for reuse."""
_ACCEPT = {"accept": f"{JSON}, {EVENTS}"}
_NOT_ABOUT_THE_MESSAGE = (401, 403, 407, 408, 429)
_PROBE = "server/discover"


class NotStreamable(Failure):
    """`initialize` was refused in the way that a server of the older transport would."""

    def __init__(self, refusal: Failure, error: RpcError | None) -> None:
        super().__init__(str(refusal), refused=True)
        self.error = error


class Streamable:
    def __init__(self, endpoint: Endpoint, listener: Listener) -> None:
        self._endpoint = endpoint
        self._listener = listener
        self.session = Session(endpoint)

    async def tell(self, body: Body) -> None:
        """Post a notification or a response."""
        async with self._endpoint.request("POST", self.session.headers | _ACCEPT, body) as response:
            if response.is_success and media_type(response) == EVENTS:
                return  # Accepted, with a stream that has no reason to end.
            self.session.check(response, await read_body(response, replies.MAX_REFUSAL))
            if not response.is_success:
                raise self._endpoint.refusal(response)

    async def ask(self, message: Json, body: Body) -> None:
        """Post a request, and hand the listener all that comes of it. Raises `Failure` if no answer does."""
        modern = is_modern(message)
        headers = await routing_headers(message, self._listener) if modern else self.session.headers
        events = Events()
        try:
            async with self._endpoint.request("POST", headers | _ACCEPT, body) as response:
                if not response.is_success:
                    return await self._refused(message, response)
                if message["method"] == "initialize":
                    self.session.learn_id(response)
                if media_type(response) != EVENTS:
                    return await self._read_whole(message, response)
                if await self._read_stream(message, events, response):
                    return None
            raise Failure(f"the reply from {self._endpoint} was cut short")
        except Failure:
            if modern or events.last_id is None:
                raise
        return await self.session.resume(events, partial(self._read_stream, message, events))

    async def _read_whole(self, message: Json, response: httpx2.Response) -> None:
        data = await read_body(response) if media_type(response) == JSON else b""
        state = "broken" if isinstance(data, Oversized) else replies.answers(data, message["id"])
        if state:
            return self._hand_over(message, data, state)
        if error := replies.error_in(data) or _bare_refusal(message, response):
            return self.answer(message["id"], error)
        raise Failure(
            f"{self._endpoint} sent {status_text(response.status_code)} with no JSON-RPC answer to the request. "
            "Check that the manifest gives the address of its MCP endpoint."
        )

    async def _read_stream(self, message: Json, events: Events, response: httpx2.Response) -> bool:
        """Whether the answer came before the stream ended."""
        stream = read_events(response, events)
        async for kind, data in stream:
            if kind != b"message":
                continue
            if state := replies.answers(data, message["id"]):
                self._hand_over(message, data, state)
            elif message["method"] == _PROBE and (error := replies.error_in(data)):
                self.answer(message["id"], error)
            else:
                self._listener.received(data, message["id"])
                continue
            await _linger(stream)
            return True
        return False

    async def _refused(self, message: Json, response: httpx2.Response) -> None:
        status = response.status_code
        if not response.is_client_error or status in _NOT_ABOUT_THE_MESSAGE:
            raise self._endpoint.refusal(response)
        data = await read_body(response, replies.MAX_REFUSAL)
        self.session.check(response, data, message["id"])
        error = replies.error_in(data)
        if message["method"] == "initialize" and status in (400, 404, 405) and not replies.is_modern(error):
            raise NotStreamable(self._endpoint.refusal(response), error)
        if error := error or _bare_refusal(message, response):
            return self.answer(message["id"], error)
        raise self._endpoint.refusal(response)

    def _hand_over(self, message: Json, answer: bytes, state: str) -> None:
        if message["method"] == "initialize":
            self.session.learn_version(answer)
        self._listener.received(answer, message["id"])
        if state == "broken":  # The listener may have made no sense of it, and nothing else will come.
            fault = messages.too_large() if isinstance(answer, Oversized) else "it is not valid JSON"
            self._listener.failed(message["id"], f"{self._endpoint} answered, but {fault}", delivered=True)

    def answer(self, request_id: Id, error: RpcError) -> None:
        self._listener.received(messages.encode(messages.failure(request_id, error)), request_id)


def is_modern(message: Json) -> bool:
    return eras.is_modern(message.get("params") or {})


async def _linger(stream: AsyncIterator[Event]) -> None:
    with suppress(TimeoutError, httpx2.HTTPError):
        async with asyncio.timeout(LINGER_SECONDS):
            async for _ in stream:
                pass


def _bare_refusal(message: Json, response: httpx2.Response) -> RpcError | None:
    """A legacy server may turn the probe away in any manner, and each means "try `initialize`"."""
    if message["method"] != _PROBE:
        return None
    return RpcError(messages.METHOD_NOT_FOUND, f"{_PROBE} got {status_text(response.status_code)} and no answer")

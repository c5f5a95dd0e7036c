"""What carries messages between the gateway and one running server, whatever the transport."""

import asyncio
from typing import Protocol

from orchestrator.protocol.messages import Id, Json


class Listener(Protocol):
    """The gateway's end. No method raises."""

    def received(self, data: bytes, related: Id | None = None) -> None:
        """One JSON text, unchecked, or an `Oversized`. `related` is the request on whose stream it came."""

    def failed(self, request_id: Id, reason: str, *, delivered: bool) -> None:
        """This request will get no answer, unless it had one. `delivered`: the server may have acted on it."""

    def input_schema(self, tool: str) -> Json | None:
        """A tool's schema, for the transports that mirror arguments into headers."""


class Channel(Protocol):
    closed: asyncio.Future[str]
    """Done, with the reason, once nothing more will be received."""

    def send(self, message: Json, data: bytes) -> None:
        """Queue a message, given with its encoding. Never blocks or raises."""

    async def close(self, reason: str) -> None:
        """Returns when `closed` is done."""

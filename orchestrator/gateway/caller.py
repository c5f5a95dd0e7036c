"""One call as its client sees it, in either era.

Whatever needs the client in the middle of a call awaits `ask`. A legacy client is sent requests. A modern one is
answered `input_required`, and the call is parked until the client repeats its request with the answers; so one Caller
can span several requests, and has none open while it is parked.
"""

import asyncio
import os
import secrets
from typing import Any

import msgspec

from orchestrator.gateway.session import Connection, Reply, gone
from orchestrator.protocol import eras, messages
from orchestrator.protocol.descriptions import visible
from orchestrator.protocol.messages import Id, Json, RpcError, encode

PARKED_FOR = 600
"""Seconds that a modern client has to come back with its answers. The SDKs allow the same."""
MAX_PARKED = 4096
MAX_ROUNDS = 16
"""Of questions and answers in one call. The official clients stop at 10."""
_SAME_IN_A_RETRY = ("name", "uri", "arguments")


def client_name(info: Any) -> str:
    name = info.get("name") if type(info) is dict else None
    return visible(name[:100]) if type(name) is str else "unknown"


class Caller:
    def __init__(self, connection: Connection, message: Json, reply: Reply, parking: "Parking") -> None:
        """Raises RpcError if the request belongs to neither era."""
        self.session = connection.session
        self.method: str = message["method"]
        self.params: Json = message["params"]
        self.task: asyncio.Task[None] | None = None
        self._parking = parking
        self._turn: asyncio.Lock | None = None
        self._answers: asyncio.Future[Json] | None = None
        self._outcome: Json | msgspec.Raw | RpcError | None = None
        self.attach(connection, message, reply)

    def attach(self, connection: Connection, message: Json, reply: Reply) -> None:
        params = message["params"]
        meta = params.get("_meta") or {}
        if connection.version is None or (meta and eras.is_modern(params)):
            eras.check_envelope(params)
            self.version, self.capabilities = eras.MODERN, meta[eras.CAPABILITIES]
            self.client, self.log_level = client_name(meta.get(eras.CLIENT_INFO)), meta.get(eras.LOG_LEVEL)
        else:
            self.version, self.capabilities = connection.version, connection.capabilities
            self.client, self.log_level = connection.client, connection.log_level
        self.progress_token = meta.get("progressToken")
        self.connection = connection
        self.id: Id = message["id"]
        self.reply: Reply | None = reply
        connection.callers[self.id] = self

    def notify(self, method: str, params: Json) -> None:
        if self.reply is not None:
            self.reply.send(self.connection.scrub(encode(messages.notification(method, params))))

    def finish(self, outcome: Json | msgspec.Raw | RpcError) -> None:
        """Answer. A Raw result has been through `encoded`. A parked call keeps its answer for the retry."""
        reply = self._detach()
        if reply is None:
            self._outcome = outcome
        elif isinstance(outcome, RpcError):
            error = msgspec.Raw(self.connection.scrub(encode(outcome.error)))
            reply.finish(encode({"jsonrpc": "2.0", "id": self.id, "error": error}), outcome.code)
        else:
            result = msgspec.Raw(self.encoded(outcome)) if isinstance(outcome, dict) else outcome
            reply.finish(encode(messages.success(self.id, result)))

    def encoded(self, result: Json) -> bytes:
        """A result as this client gets it: in its era, and without known secrets."""
        return self.connection.scrub(encode(eras.result_for(self.version, self.method, result)))

    def cancel(self) -> None:
        if reply := self._detach():
            reply.finish(None)
        if self.task is not None:
            # Not at once: a task cancelled before its first step would leave no record of the request.
            self.task.get_loop().call_soon(self.task.cancel)

    async def ask(self, requests: dict[str, Json]) -> Json:
        """One round of questions, by key. A modern client may leave some unanswered."""
        if self.version != eras.MODERN:
            return {key: await self._ask_legacy(request) for key, request in requests.items()}
        self._turn = self._turn or asyncio.Lock()
        async with self._turn:
            if self.reply is None and self._answers is not None:
                await asyncio.shield(self._answers)  # Still parked on a question that was withdrawn.
            if self.connection.has_hung_up:
                raise gone()
            if self.reply is None:
                raise RpcError(messages.INTERNAL_ERROR, "the call that this request belongs to has ended")
            answers: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
            self._answers = answers
            state = self._parking.park(self)
            self.finish({"resultType": "input_required", "inputRequests": requests, "requestState": state})
            return await asyncio.shield(answers)

    async def ask_one(self, key: str, request: Json) -> Json:
        for _ in range(MAX_ROUNDS):
            answer = (await self.ask({key: request})).get(key)
            if type(answer) is dict:
                return answer
        raise RpcError(messages.INTERNAL_ERROR, "the client did not answer")

    def resume(self, connection: Connection, message: Json, reply: Reply) -> None:
        self.attach(connection, message, reply)
        assert self._answers is not None
        self._answers.set_result(message["params"].get("inputResponses") or {})
        if self._outcome is not None:
            self.finish(self._outcome)

    def expire(self) -> None:
        assert self._answers is not None
        self._answers.cancel()
        self.cancel()

    async def _ask_legacy(self, request: Json) -> Json:
        params = request.get("params") or {}
        if params.get("mode") == "url":
            params = {"elicitationId": os.urandom(8).hex()} | params
        return await self.connection.ask(request["method"], params, self._send)

    def _send(self, data: bytes) -> None:
        if self.reply is not None:
            self.reply.send(data)
        elif self.connection.push is not None:
            self.connection.push(data)

    def _detach(self) -> Reply | None:
        reply, self.reply = self.reply, None
        if reply is not None:
            self.connection.callers.pop(self.id, None)
        return reply


class Parking:
    """Parked calls by their `requestState`: random, good once, and only for the same request from the same identity."""

    def __init__(self) -> None:
        self._parked: dict[str, tuple[Caller, asyncio.TimerHandle]] = {}

    def park(self, caller: Caller) -> str:
        if len(self._parked) >= MAX_PARKED:
            self._expire(next(iter(self._parked)))
        state = secrets.token_urlsafe(24)
        self._parked[state] = caller, asyncio.get_running_loop().call_later(PARKED_FOR, self._expire, state)
        return state

    def resume(self, connection: Connection, message: Json, reply: Reply) -> None:
        params = message["params"]
        eras.check_envelope(params)
        state = params["requestState"]
        caller, timer = self._parked.get(state if type(state) is str else "", (None, None))
        if caller is None or timer is None or not _same_call(caller, connection, message):
            raise RpcError(
                messages.INVALID_PARAMS,
                "requestState is not valid: it has expired, was used already, or belongs to another request",
            )
        del self._parked[state]
        timer.cancel()
        caller.resume(connection, message, reply)

    def abandon(self, connection: Connection | None) -> None:
        """End the parked calls of a connection, or with None all."""
        for state, (caller, _) in list(self._parked.items()):
            if connection in (None, caller.connection):
                self._expire(state)

    def _expire(self, state: str) -> None:
        caller, timer = self._parked.pop(state)
        timer.cancel()
        caller.expire()


def _same_call(caller: Caller, connection: Connection, message: Json) -> bool:
    sessionless = connection.push is None and caller.connection.push is None
    return (
        (connection is caller.connection or (sessionless and connection.session.identity == caller.session.identity))
        and message["method"] == caller.method
        and all((message["params"].get(key) or None) == (caller.params.get(key) or None) for key in _SAME_IN_A_RETRY)
    )

"""Streamable HTTP for clients of both eras, as an ASGI application."""

import asyncio
import hmac
import importlib
import re
import secrets
import time
from collections import deque
from types import ModuleType
from typing import Any

from orchestrator.gateway.endpoint import Gateway
from orchestrator.gateway.session import Connection, Session
from orchestrator.gateway.stream import Headers, Receive, Send, Stream, respond
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError

MAX_SESSIONS = 10_000
SESSION_IDLE = 24 * 3600
"""Seconds. A legacy session ends after this long with no request and no open stream."""
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_ONLY_ONCE = frozenset({"host", "origin", "authorization", "mcp-protocol-version", "mcp-method", "mcp-name"})
_STATUS = {-32700: 400, -32600: 400, -32601: 404, -32020: 400, -32021: 400, -32022: 400}
"""For a modern request's error, wherever it arose."""


class Rejected(Exception):
    def __init__(self, status: int, error: RpcError | str, request_id: Any = None, headers: Headers = ()) -> None:
        error = RpcError(messages.INVALID_REQUEST, error) if isinstance(error, str) else error
        self.status, self.headers = status, headers
        self.body = messages.encode(messages.failure(request_id, error))


class _Legacy:
    """A session, with the stream that its client may hold open for what belongs to no request."""

    def __init__(self, gateway: Gateway) -> None:
        self.connection = gateway.connect(Session(gateway.settings.workspace), self._push)
        self.stream: Stream | None = None
        self.missed: deque[bytes] = deque(maxlen=32)
        self.used = time.monotonic()

    @property
    def in_use(self) -> bool:
        return bool(self.connection.callers) or (self.stream is not None and not self.stream.finished)

    def _push(self, data: bytes) -> None:
        if self.stream is not None and not self.stream.finished:
            self.stream.send(data)
        elif len(data) < 16_384 and data not in self.missed:
            self.missed.append(data)


class Http:
    def __init__(self, gateway: Gateway, token: str) -> None:
        self._gateway, self._token = gateway, token
        self._sessions: dict[str, _Legacy] = {}
        self._inbound: ModuleType | None = None

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:
        try:
            headers = self._admit(scope)
            match scope["method"]:
                case "POST":
                    await self._post(headers, receive, send)
                case "GET" if "mcp-session-id" in headers:
                    await self._listen(self._session(headers), receive, send)
                case "DELETE" if "mcp-session-id" in headers:
                    self._session(headers)
                    self._end(headers["mcp-session-id"])
                    await respond(send, 200)
                case _:
                    raise Rejected(405, "POST a message; GET and DELETE need a session", headers=[(b"allow", b"POST")])
        except Rejected as rejected:
            await respond(send, rejected.status, rejected.body, rejected.headers)

    def close(self) -> None:
        for session_id in list(self._sessions):
            self._end(session_id)

    def _admit(self, scope: dict[str, Any]) -> dict[str, str]:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        origin = headers.get("origin")
        if not _LOOPBACK.fullmatch(headers.get("host", "")):
            raise Rejected(403, "the Host header must be localhost or a loopback address")
        if origin is not None and not _LOOPBACK.fullmatch(origin.removeprefix("http://").removeprefix("https://")):
            raise Rejected(403, "requests from this Origin are not allowed")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), self._token.encode()):
            message = "send `Authorization: Bearer TOKEN`, with the token that `orchestrator token` prints"
            raise Rejected(401, message, headers=[(b"www-authenticate", b'Bearer realm="orchestrator"')])
        if scope["path"].rstrip("/") != "/mcp":
            raise Rejected(404, "MCP is served at /mcp")
        if len(headers) != len(scope["headers"]):
            sent = [name.decode("latin-1") for name, _ in scope["headers"]]
            if any(sent.count(name) > 1 for name in headers if name in _ONLY_ONCE or name.startswith("mcp-")):
                raise Rejected(400, RpcError(-32020, "a header that routes the request is given twice"))
        return headers

    async def _post(self, headers: dict[str, str], receive: Receive, send: Send) -> None:
        data = await _body(headers, receive)
        gateway, stream = self._gateway, Stream()
        try:
            message = messages.decode(data)
        except RpcError as error:
            known = self._sessions.get(headers.get("mcp-session-id", ""))
            gateway.reject(known.connection if known else self._sessionless(), data, error, stream)
            await respond(send, 400, stream.answer or b"")
            return
        params = message.get("params") if type(message) is dict else None
        stamped = type(params) is dict and type(params.get("_meta")) is dict and eras.is_modern(params)
        if stamped or headers.get("mcp-protocol-version", eras.LEGACY[0]) not in eras.LEGACY:
            await self._modern(headers, message, stream, receive, send)
        elif type(message) is dict and message.get("method") == "initialize" and "id" in message:
            await self._open(message, stream, send)
        else:
            gateway.handle(self._session(headers, messages.id_of(message)).connection, message, stream)
            expected = not stream.finished
            await stream.wait()
            status = 400 if stream.code and not expected else 200
            await _deliver(stream, send, status, expected)

    async def _open(self, message: Json, stream: Stream, send: Send) -> None:
        self._make_room()
        session_id = secrets.token_urlsafe(24)
        legacy = self._sessions[session_id] = _Legacy(self._gateway)
        self._gateway.handle(legacy.connection, message, stream)
        if stream.code:
            self._end(session_id)
            await respond(send, 400, stream.answer or b"")
        else:
            await respond(send, 200, stream.answer or b"", [(b"mcp-session-id", session_id.encode())])

    async def _modern(
        self, headers: dict[str, str], message: Any, stream: Stream, receive: Receive, send: Send
    ) -> None:
        connection = self._sessionless()
        if type(message) is dict and "id" in message and "method" in message:
            await self._check_headers(headers, message, connection)
        elif headers.get("mcp-protocol-version") != eras.MODERN:
            raise Rejected(400, f"unsupported MCP-Protocol-Version; use one of {', '.join(eras.LEGACY)}, {eras.MODERN}")
        self._gateway.handle(connection, message, stream)
        expected = not stream.finished
        watching = asyncio.ensure_future(receive())
        watching.add_done_callback(lambda _: _hang_up(connection, stream))
        try:
            await stream.wait()
            status = _STATUS.get(stream.code, 400 if stream.code and not expected else 200)
            await _deliver(stream, send, status, expected)
        finally:
            watching.cancel()

    async def _check_headers(self, headers: dict[str, str], message: Json, connection: Connection) -> None:
        if self._inbound is None:  # The SDK takes most of a second to import, so only those who need it wait.
            self._inbound = await asyncio.to_thread(importlib.import_module, "mcp.shared.inbound")
        request_id, inbound = messages.id_of(message), self._inbound
        if type(message["method"]) is not str:
            return
        verdict = inbound.classify_inbound_request(message, headers=headers)
        if isinstance(verdict, inbound.InboundModernRoute) and message["method"] == "tools/call":
            params = message["params"]
            route = self._gateway.fleet.catalog(connection.session).route(str(params.get("name")))
            if route is not None and route.mirrors_arguments and type(params.get("arguments") or {}) is dict:
                schema = route.tool.definition["inputSchema"]
                verdict = inbound.validate_mcp_param_headers(schema, params.get("arguments") or {}, headers)
        if isinstance(verdict, inbound.InboundLadderRejection):
            stream, error = Stream(), RpcError(verdict.code, verdict.message, verdict.data)
            self._gateway.refuse(connection, request_id, message["method"], error, stream)
            raise Rejected(400, error, request_id)

    async def _listen(self, legacy: _Legacy, receive: Receive, send: Send) -> None:
        if legacy.stream is not None:
            legacy.stream.finish(None)  # The client would not open another if it still read that one.
        stream = legacy.stream = Stream()
        while legacy.missed:
            stream.send(legacy.missed.popleft())
        watching = asyncio.ensure_future(_disconnection(receive))
        watching.add_done_callback(lambda _: stream.finish(None))
        try:
            await stream.write_events(send)
        finally:
            watching.cancel()
            legacy.used = time.monotonic()

    def _sessionless(self) -> Connection:
        return self._gateway.connect(self._gateway.router.sessionless(self._gateway.settings.workspace), None)

    def _session(self, headers: dict[str, str], request_id: Any = None) -> _Legacy:
        if "mcp-session-id" not in headers:
            raise Rejected(400, "no Mcp-Session-Id header; send initialize first", request_id)
        legacy = self._sessions.get(headers["mcp-session-id"])
        if legacy is None:
            raise Rejected(404, "that session has ended; send initialize again", request_id)
        legacy.used = time.monotonic()
        return legacy

    def _make_room(self) -> None:
        idle = sorted((legacy.used, key) for key, legacy in self._sessions.items() if not legacy.in_use)
        for used, session_id in idle:
            if len(self._sessions) < MAX_SESSIONS and time.monotonic() - used < SESSION_IDLE:
                break
            self._end(session_id)
        if len(self._sessions) >= MAX_SESSIONS:
            raise Rejected(503, f"{MAX_SESSIONS:,} sessions are in use; end some with DELETE")

    def _end(self, session_id: str) -> None:
        legacy = self._sessions.pop(session_id)
        self._gateway.disconnect(legacy.connection)
        if legacy.stream is not None:
            legacy.stream.finish(None)


async def _body(headers: dict[str, str], receive: Receive) -> bytes:
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Rejected(415, "send Content-Type: application/json")
    parts: list[bytes] = []
    size = 0
    while max(size, int(headers.get("content-length", 0))) <= messages.MAX_MESSAGE:
        event = await receive()
        if event["type"] != "http.request":
            raise Rejected(400, "the request was cut short")
        parts.append(event.get("body", b""))
        size += len(parts[-1])
        if not event.get("more_body") and size <= messages.MAX_MESSAGE:
            return b"".join(parts)
    raise Rejected(413, messages.too_large())


async def _deliver(stream: Stream, send: Send, status: int, expected: bool) -> None:
    """`expected` is whether the message was a request that is being served, which 202 must not answer."""
    if stream.is_plain and stream.answer is not None:
        await respond(send, status, stream.answer)
    elif stream.is_plain and not expected:
        await respond(send, 202)
    else:
        await stream.write_events(send)


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _hang_up(connection: Connection, stream: Stream) -> None:
    """In the modern era, closing the response is how a client cancels."""
    for caller in list(connection.callers.values()):
        caller.cancel()
    stream.finish(None)

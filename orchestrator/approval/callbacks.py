"""The webhook's listener. A GET only shows the request, since chats fetch links to preview them; a POST answers."""

import asyncio
import contextlib
import hashlib
import html
import json
import secrets
from collections.abc import Callable, Iterator
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

import h11

from orchestrator.approval.request import LABELS, Request
from orchestrator.audit.approval_records import Choice
from orchestrator.config.errors import UserError
from orchestrator.config.network import Destination
from orchestrator.egress import reserved

MAX_BYTES = 32 * 1024
"""Of a whole HTTP request, which holds a choice and a reason."""
READ_SECONDS = 10
MAX_CONNECTIONS = 128

_HEADERS = [
    ("Content-Type", "text/html; charset=utf-8"),
    ("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
    ("Connection", "close"),
]
_PAGE = (
    '<!doctype html><meta name="viewport" content="width=device-width"><title>orchestrator</title>'
    '<pre style="white-space: pre-wrap; overflow-wrap: anywhere">{}</pre>{}'
)

Answerer = Callable[[Choice, str], object]


class Callbacks:
    def __init__(self) -> None:
        self._links: dict[bytes, tuple[Request, Answerer]] = {}
        self._connections = 0
        self._reserved = contextlib.ExitStack()

    async def listen(self, address: str) -> Self:
        parts = urlsplit(f"//{address}")
        self._server = await asyncio.start_server(self._serve, parts.hostname, parts.port)
        host, port = self._server.sockets[0].getsockname()[:2]
        for each in self._server.sockets:
            self._reserved.enter_context(reserved.keep_out(None, each.getsockname()[1]))
        self._base = f"http://{Destination(host, port)}"
        return self

    def close(self) -> None:
        self._server.close()
        self._reserved.close()

    @contextlib.contextmanager
    def link(self, request: Request, answer: Answerer, public_url: str | None) -> Iterator[str]:
        base, token = (public_url or self._base).rstrip("/"), secrets.token_urlsafe(24)
        parts = urlsplit(base)
        self._links[_hashed(token)] = request, answer
        try:
            with reserved.keep_out(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)):
                yield f"{base}/answer/{token}"
        finally:
            del self._links[_hashed(token)]

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections += 1
        try:
            with contextlib.suppress(OSError, ValueError, RuntimeError, h11.ProtocolError):
                if self._connections <= MAX_CONNECTIONS:
                    async with asyncio.timeout(READ_SECONDS):
                        await self._exchange(reader, writer)
        finally:
            self._connections -= 1
            writer.close()

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = h11.Connection(h11.SERVER)
        head, body = await _read(connection, reader)
        status, words, form = self._respond(head.method, head.target.decode("latin-1"), body)
        page = _PAGE.format(html.escape(words), form).encode()
        writer.write(connection.send(h11.Response(status_code=status, headers=[*_HEADERS, _length(page)])))
        writer.write(b"" if head.method == b"HEAD" else page)
        await writer.drain()

    def _respond(self, method: bytes, target: str, body: bytes) -> tuple[int, str, str]:
        token, _, named = target.partition("?")[0].rpartition("/answer/")[2].partition("/")
        request, answer = self._links.get(_hashed(token), (None, None))
        if request is None or answer is None or request.answer.done():
            return 404, "This link has been used, or has expired.", ""
        if method != b"POST":
            return 200, request.shown, _form(request)
        try:
            fields = _fields(body)
            choice = fields.get("answer") or named
            if not isinstance(choice, str) or choice not in request.choices:
                raise UserError(f"`answer` is one of: {', '.join(request.choices)}.")
            answer(choice, str(fields.get("reason") or ""))
        except UserError as error:
            return 400, str(error), ""
        return 200, f"{request.id} is answered: {choice}.", ""


async def _read(connection: h11.Connection, reader: asyncio.StreamReader) -> tuple[h11.Request, bytes]:
    events: list[Any] = []
    room = MAX_BYTES
    while not isinstance(event := connection.next_event(), h11.EndOfMessage):
        if event is not h11.NEED_DATA:
            events.append(event)
        elif data := await reader.read(room):
            room -= len(data)
            connection.receive_data(data)
        else:
            raise ValueError("the request is cut short, or too large")
    return events[0], b"".join(event.data for event in events[1:])


def _fields(body: bytes) -> dict[str, Any]:
    try:
        return json.loads(body) if body.lstrip().startswith(b"{") else dict(parse_qsl(body.decode()))
    except (ValueError, RecursionError):
        raise UserError("The body is a form or a JSON object, with `answer` and `reason`.") from None


def _form(request: Request) -> str:
    """No comes first, because Return in the field presses the first button."""
    choices = sorted(request.choices, key=lambda choice: choice != "no")
    buttons = " ".join(f'<button name="answer" value="{choice}">{LABELS[choice]}</button>' for choice in choices)
    return f'<form method="post"><p><label>Reason <input name="reason" size="50"></label></p>{buttons}</form>'


def _length(page: bytes) -> tuple[str, str]:
    return "Content-Length", str(len(page))


def _hashed(token: str) -> bytes:
    """So that the time a lookup takes says nothing about a token."""
    return hashlib.sha256(token.encode()).digest()

"""The dashboard's HTTP: its files for anyone, and its actions for a tab that has a key."""

import json
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from orchestrator.config.errors import UserError
from orchestrator.control.dashboard.keys import IDLE_SECONDS, LINK_SECONDS, Keys
from orchestrator.protocol.messages import Json

MAX_BODY = 1 << 20
"""The largest request is a query that a person has pasted."""
HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Application:
    def __init__(self, port: int, perform: Callable[[str, Json], Awaitable[Any]]) -> None:
        self.codes, self._keys = Keys(LINK_SECONDS), Keys(IDLE_SECONDS)
        self._host, self._perform = f"127.0.0.1:{port}", perform
        self._files = {f"/{file.relative_to(_STATIC)}": file for file in _STATIC.rglob("*") if file.suffix in _TYPES}
        self._files["/"] = self._files.pop("/index.html")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except ClientDisconnect:
            return
        except HTTPException as error:
            response = _json({"error": error.detail}, error.status_code)
        except UserError as error:
            response = _json({"error": str(error)}, 400)
        except Exception as error:
            logging.getLogger("orchestrator").exception("internal error in the dashboard")
            response = _json({"error": f"The daemon failed ({error!r}). See `orchestrator logs`."}, 500)
        response.headers.update(HEADERS)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        path = request.scope["path"]
        if request.headers.get("host") != self._host:  # Another name for this address is DNS rebinding.
            raise HTTPException(403, f"The dashboard answers only at http://{self._host}.")
        if request.method == "GET" and (file := self._files.get(path)):
            return Response(file.read_bytes(), media_type=_TYPES[file.suffix])
        if request.method != "POST" or not path.startswith("/api/"):
            raise HTTPException(404, "There is no such page.")
        if request.headers.get("origin") != f"http://{self._host}":
            raise HTTPException(403, "Only the dashboard's own page can ask this.")
        secret = request.headers.get("authorization", "").removeprefix("Bearer ")
        if path == "/api/enter":
            if not self.codes.spend(secret):
                raise HTTPException(401, "This link has been used, or has expired.")
            return _json({"result": self._keys.issue()})
        if not self._keys.renew(secret):
            raise HTTPException(401, "This tab is not signed in.")
        return _json({"result": await self._perform(path.removeprefix("/api/"), await _parameters(request))})


async def _parameters(request: Request) -> Json:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HTTPException(413, f"A request can have {MAX_BODY >> 20} MB at most.")
    try:
        return msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UserError(f"The request should be one JSON object: {error}") from None


def _json(value: Json, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")

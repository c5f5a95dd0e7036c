"""An MCP server on loopback, made with the official SDK.

    python tests/servers/remote_server.py [--port N] [--transport http|json|resumable|sse] [--bearer TOKEN | --oauth]

Its first line of output is its URL. The HTTP transports serve both eras. With --oauth it is its own authorization
server, and consents at once; it also knows the client `machine` with the secret `machine-secret`.
"""

import argparse
import asyncio
import secrets
import socket
import time
from typing import Annotated
from urllib.parse import parse_qs

import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.shared.auth import OAuthToken
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response


class Name(BaseModel):
    name: str


class Replay(EventStore):
    def __init__(self):
        self.log = []

    async def store_event(self, stream_id, message):
        self.log.append((stream_id, message))
        return str(len(self.log) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        last = int(last_event_id)
        for number, (stream, message) in enumerate(self.log):
            if number > last and stream == self.log[last][0] and message:
                await send_callback(EventMessage(message, str(number)))
        return self.log[last][0]


class Issuer:
    """A refresh token works once."""

    def __init__(self, url):
        self.url = url
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    def issue(self, client_id):
        access, refresh = f"access-{secrets.token_hex(12)}", f"refresh-{secrets.token_hex(12)}"
        grant = {"client_id": client_id, "scopes": ["mcp"], "resource": self.url}
        self.access[access] = AccessToken(token=access, **grant)
        self.refresh[refresh] = RefreshToken(token=refresh, **grant)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope="mcp")

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(12)
        asked = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, scopes=["mcp"], expires_at=time.time() + 60, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue(client.client_id)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self.issue(client.client_id)

    async def load_access_token(self, token):
        return self.access.get(token)


def add_tools(server, issuer):
    waiting = set()

    @server.tool()
    async def echo(text: str) -> str:
        return text

    @server.tool()
    async def header(name: str, ctx: Context) -> str:
        """A header of the request that carried this call."""
        return ctx.headers.get(name, "")

    @server.tool()
    async def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @server.tool()
    async def count(to: int, ctx: Context, hang_up: bool = False) -> str:
        """Reports progress. With `hang_up`, a resumable server closes the stream after each step."""
        for step in range(1, to + 1):
            await ctx.report_progress(step, to)
            if hang_up:
                await ctx.close_sse_stream()
        return "counted"

    @server.tool()
    async def greet(ctx: Context) -> str:
        """Pushes an elicitation, which only the legacy era can."""
        return f"hello {(await ctx.elicit('Who are you?', Name)).data.name}"

    @server.tool()
    async def wait(ctx: Context) -> str:
        """Reports progress once, and runs until it is cancelled."""
        waiting.add(mark := object())
        try:
            await ctx.report_progress(0)
            await asyncio.Future()
        finally:
            waiting.discard(mark)

    @server.tool()
    async def count_waiting() -> str:
        return str(len(waiting))

    @server.tool()
    async def announce(ctx: Context) -> str:
        """Says that the tools have changed."""
        if ctx.protocol_version >= "2026":
            await ctx.notify_tools_changed()
        else:
            await ctx.session.send_tool_list_changed()
        return "announced"

    @server.tool()
    async def revoke(refresh_too: bool = False) -> str:
        """With --oauth, ends every access token."""
        issuer.access.clear()
        if refresh_too:
            issuer.refresh.clear()
        return "revoked"


def behind_bearer(app, token):
    async def guarded(scope, receive, send):
        wrong = scope["type"] == "http" and Request(scope).headers.get("authorization") != f"Bearer {token}"
        await (Response(status_code=401) if wrong else app)(scope, receive, send)

    return guarded


def with_client_credentials(app, issuer):
    """The SDK's token endpoint lacks this grant."""

    async def extended(scope, receive, send):
        if scope.get("path") != "/token":
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        form = parse_qs(body.decode())

        async def again():
            return {"type": "http.request", "body": body}

        answer = app
        if form["grant_type"] == ["client_credentials"]:
            answer = JSONResponse({"error": "invalid_client"}, 401)
            if (form.get("client_id"), form.get("client_secret")) == (["machine"], ["machine-secret"]):
                answer = JSONResponse(issuer.issue("machine").model_dump(exclude={"refresh_token"}))
        return await answer(scope, again, send)

    return extended


def build(options, origin, url):
    issuer, auth = Issuer(url), {}
    if options.oauth:
        registration = ClientRegistrationOptions(enabled=True, valid_scopes=["mcp"], default_scopes=["mcp"])
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=url,
            required_scopes=["mcp"],
            client_registration_options=registration,
            validate_token_resource=True,
        )
        auth = {"auth": settings, "auth_server_provider": issuer}
    server = MCPServer("remote", log_level="ERROR", **auth)
    add_tools(server, issuer)
    if options.transport == "sse":
        app = server.sse_app()
    else:
        resumable = {"event_store": Replay(), "retry_interval": 10} if options.transport == "resumable" else {}
        app = server.streamable_http_app(json_response=options.transport == "json", **resumable)
    if options.bearer:
        return behind_bearer(app, options.bearer)
    return with_client_credentials(app, issuer) if options.oauth else app


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--transport", choices=["http", "json", "resumable", "sse"], default="http")
    parser.add_argument("--bearer")
    parser.add_argument("--oauth", action="store_true")
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", options.port), backlog=1024)
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    url = origin + ("/sse" if options.transport == "sse" else "/mcp")
    app = build(options, origin, url)
    print(url, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)).run([listener])


if __name__ == "__main__":
    main()

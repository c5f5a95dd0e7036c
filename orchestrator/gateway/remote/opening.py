"""From a manifest to a channel, to the hosts that it needs, and to a login."""

import asyncio
import importlib
import re
import webbrowser
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import TYPE_CHECKING

import httpx2

from orchestrator import __version__
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.network import Destination, parse_host
from orchestrator.config.server import Server
from orchestrator.egress.client import http_client
from orchestrator.egress.gate import Egress
from orchestrator.gateway.channel import Channel, Listener
from orchestrator.gateway.remote import logins
from orchestrator.gateway.remote.channel import HttpChannel
from orchestrator.gateway.remote.endpoint import Endpoint

if TYPE_CHECKING:
    from orchestrator.gateway.remote.oauth import Account

CONNECT_SECONDS = 15
"""Room for a DNS retry. Nothing else is timed here: a call may rightly take hours."""
LISTEN_SECONDS = 60
"""For a sandboxed server to open its port. A JVM on one core needs a good part of it."""
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_HEADER_VALUE = re.compile(r"[ -~\t]*")
_OURS = re.compile(
    r"accept(-encoding)?|connection|content-(encoding|length|type)|last-event-id|transfer-encoding|upgrade"
    r"|mcp-(method|name|param-.*|protocol-version|session-id)"
)


async def open_http_channel(
    server: Server,
    egress: Egress,
    listener: Listener,
    home: Home,
    secrets: Mapping[str, str],
    workspace: Path | None,
    learn_secret: Callable[[str], None],
) -> Channel:
    """For a remote server, or a sandboxed one with `http`. Nothing is sent yet. The caller closes `egress`."""
    manifest = server.manifest
    headers = _headers(server, workspace, secrets)
    inward_port, account = None, None
    if manifest.source.kind == "remote":
        url = _url(server, manifest.source.target)
        if manifest.oauth or logins.find(server, home):
            account = await _account(server, egress, home, secrets, learn_secret)
    else:
        assert manifest.http, "a sandboxed server without `http` speaks stdio"
        inward_port = manifest.http.port
        url = _url(server, f"http://127.0.0.1:{inward_port}{manifest.http.path}")
        await _until_listening(server, egress, inward_port)
    client = http_client(
        egress,
        inward_port=inward_port,
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        headers={"user-agent": f"orchestrator/{__version__}", "accept-encoding": "gzip"},
        cookies=CookieJar(DefaultCookiePolicy(netscape=False)),  # Keeps none: a server could fill it without end.
    )
    return HttpChannel(Endpoint(client, url, headers, logins.advice(server), account), listener)


def destinations(server: Server, home: Home) -> list[Destination]:
    """What a remote server's Egress allows. Only hosts that the person wrote down may be private."""
    manifest = server.manifest
    written = [manifest.source.target, manifest.oauth and manifest.oauth.issuer]
    allowed = [replace(_destination(server, url), private=True) for url in written if url]
    if accepted := logins.find(server, home):
        allowed.append(_destination(server, accepted.token_endpoint))
    return [*allowed, *manifest.network.allow]


async def login(
    server: Server,
    new_egress: Callable[[list[Destination]], Egress],
    home: Home,
    secrets: Mapping[str, str],
    show: Callable[[str], None],
    browse: Callable[[str], object] = webbrowser.open,
) -> None:
    """Sign the person in. The server chooses its authorization server, so meanwhile any public host is allowed."""
    manifest = server.manifest
    if manifest.source.kind != "remote":
        raise UserError(f"{server.name} is not a remote server. Give it credentials with `env` or `headers`.")
    if manifest.oauth and manifest.oauth.grant == "client_credentials":
        raise UserError(f"{server.name} gets its tokens with its client secret, and needs no login.")
    egress = new_egress([*destinations(server, home), Destination("*", 443)])
    try:
        account = await _account(server, egress, home, secrets, lambda _secret: None)
        await account.sign_in(show, browse)
    finally:
        await egress.close()


def logout(server: Server, home: Home) -> bool:
    """Delete the tokens, and say whether there was anything to delete."""
    return logins.forget(server, home)


async def _account(
    server: Server, egress: Egress, home: Home, secrets: Mapping[str, str], learn_secret: Callable[[str], None]
) -> "Account":
    await asyncio.to_thread(importlib.import_module, "orchestrator.gateway.remote.oauth")
    from orchestrator.gateway.remote.oauth import Account

    return Account(server, home, secrets, partial(http_client, egress), learn_secret)


def _headers(server: Server, workspace: Path | None, secrets: Mapping[str, str]) -> dict[str, str]:
    headers = {}
    for name, template in server.manifest.headers.items():
        value = server.expand(template, workspace, secrets).strip()
        if not _HEADER_NAME.fullmatch(name.lower()) or _OURS.fullmatch(name.lower()):
            raise UserError(f"{server.file} cannot set the header {name!r}. Remove it from `headers`.")
        if not _HEADER_VALUE.fullmatch(value):
            raise UserError(f"The header {name} in {server.file} must be one line of ASCII. Check any secret in it.")
        headers[name.lower()] = value
    return headers


def _url(server: Server, text: str) -> httpx2.URL:
    try:
        return httpx2.URL(text)
    except httpx2.InvalidURL:
        raise UserError(f"An address in {server.file} is not a valid URL. Correct it.") from None


def _destination(server: Server, text: str) -> Destination:
    url = _url(server, text)
    host = url.raw_host.decode()
    if parse_host(host) is None:
        raise UserError(f"An address in {server.file} has no valid host. Correct it.")
    return Destination.parse(str(Destination(host, url.port or (443 if url.scheme == "https" else 80))))


async def _until_listening(server: Server, egress: Egress, port: int) -> None:
    pause = 0.005
    try:
        async with asyncio.timeout(LISTEN_SECONDS):
            while not await _listens(egress, port):
                await asyncio.sleep(pause)
                pause = min(2 * pause, 0.1)
    except TimeoutError:
        raise UserError(
            f"{server.name} did not listen on port {port} within {LISTEN_SECONDS} s. "
            f"Check `http.port` in {server.file}, and what the server says: orchestrator logs {server.name}"
        ) from None


async def _listens(egress: Egress, port: int) -> bool:
    try:
        _, writer = await egress.connect_inward(port)
    except OSError:
        return False
    writer.close()
    return True

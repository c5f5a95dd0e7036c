"""Where the fetching sandbox may connect: the user's indexes, and the hosts that they keep their files on.

A publisher may have a say in the links on a package's own page, so those never add a host. What adds one is a link on
the page of the package manager itself, or a redirect that the index sends.
"""

import asyncio
import html
import os
import ssl
from contextlib import suppress
from dataclasses import replace

import httpx
import re2

from orchestrator.config.errors import UserError
from orchestrator.config.network import Destination
from orchestrator.egress.dial import Proxy
from orchestrator.sandbox.packages.indexes import Index
from orchestrator.sandbox.runtime import Toolchain

VARIABLE = "ORCHESTRATOR_INDEX_HOSTS"
_TIMEOUT = 30
"""Seconds for one answer. A mirror may have to ask its own upstream first."""
_PAGE_BYTES = 256 << 10
"""The first link is all that is needed of a page."""
_LINK = re2.compile(rb"""(?:href=["']|"tarball":\s*")([^"'#]+\.(?:whl|tar\.gz|tgz))["'#]""")
_OWN_PAGE = {"python": "pip/", "node": "npm/latest"}


async def reachable(indexes: list[Index], toolchain: Toolchain, package: str | None, bundle: str) -> list[Destination]:
    try:
        context = await asyncio.to_thread(ssl.create_default_context, cadata=bundle)
    except ssl.SSLError:
        raise UserError("Your CA bundle holds a damaged certificate. Check SSL_CERT_FILE and the like") from None
    found = await asyncio.gather(*(_ask(context, index, toolchain, package) for index in indexes))
    return list(dict.fromkeys([*(each for some in found for each in some), *_listed()]))


def _listed() -> list[Destination]:
    try:
        entries = os.environ.get(VARIABLE, "").replace(",", " ").split()
        return [replace(Destination.parse(entry), private=True) for entry in entries]
    except ValueError as error:
        raise UserError(f"{VARIABLE}: {error}") from None


async def _ask(context: ssl.SSLContext, index: Index, toolchain: Toolchain, package: str | None) -> list[Destination]:
    """An index that does not answer is still allowed: the package manager then says best what is wrong."""
    root = httpx.URL(index.url)
    found = _destination(root, private=True)
    with suppress(httpx.HTTPError, httpx.InvalidURL, OSError):
        async with httpx.AsyncClient(verify=context, timeout=_TIMEOUT, trust_env=False, proxy=_proxy(root)) as client:
            own = root if index.flat else root.join(_OWN_PAGE[toolchain])
            if target := await _follow(client, index, own, links=True):
                return found + _destination(target, private=True)
            if package and not index.flat and index.scope in (None, package.partition("/")[0]):
                page = f"{package}/" if toolchain == "python" else package.replace("/", "%2f")
                if target := await _follow(client, index, root.join(page), links=False):
                    found += filter(_is_name, _destination(target, private=False))
    return found


def _proxy(url: httpx.URL) -> httpx.Proxy | None:
    """The one that the sandbox's own connections will go through."""
    proxy = None if url.host in ("localhost", "127.0.0.1") else Proxy.choose(url.host, _port(url), url.scheme == "http")
    if proxy is None:
        return None
    address = httpx.URL(scheme=proxy.scheme if proxy.speaks_http else "socks5", host=proxy.host, port=proxy.port)
    return httpx.Proxy(address, auth=(proxy.user.decode(), proxy.password.decode()) if proxy.user else None)


def _port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


async def _follow(client: httpx.AsyncClient, index: Index, url: httpx.URL, links: bool) -> httpx.URL | None:
    """The first address outside the index on the way from a page to a file. Only the index itself is contacted."""
    origin = (url.scheme, url.netloc)
    headers = {"Authorization": index.authorization} if index.authorization else {}
    for _ in range(5):
        async with client.stream("GET", url, headers=headers) as response:
            redirect = response.has_redirect_location
            link = response.headers["location"] if redirect else await _first_link(response)
        if not link:
            return None
        url = url.join(link)
        if (url.scheme, url.netloc) != origin:
            return url if links or redirect else None
    return None


async def _first_link(response: httpx.Response) -> str | None:
    if not response.is_success or response.url.path.endswith((".whl", ".tar.gz", ".tgz")):
        return None
    page = b""
    async for chunk in response.aiter_bytes(16 << 10):
        page += chunk
        if found := _LINK.search(page):
            return html.unescape(found[1].decode(errors="replace"))
        if len(page) > _PAGE_BYTES:
            break
    return None


def _destination(url: httpx.URL, private: bool) -> list[Destination]:
    host = f"[{url.host}]" if ":" in url.host else url.host
    try:
        found = Destination.parse(f"{'localhost' if host == '127.0.0.1' else host}:{_port(url)}")
    except ValueError:
        return []
    return [] if "*" in host else [replace(found, private=private)]


def _is_name(destination: Destination) -> bool:
    """An address or localhost on an allow list would be reachable even though it is private."""
    return destination.addresses is None and destination.host != "localhost"

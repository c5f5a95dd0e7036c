"""Resolving and connecting from the user's machine, through the user's own proxy if there is one."""

import asyncio
import base64
import contextlib
import ipaddress
import socket
import ssl
import urllib.request
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

from orchestrator.config.network import Address, Destination, parse_host
from orchestrator.egress.tunnel import Streams

Resolver = Callable[[str], Awaitable[Sequence[str]]]
"""A name's addresses. Raises OSError if it has none."""
Dialler = Callable[[str, int], Awaitable[Streams]]
"""Connects to an address, or to the host of the user's proxy."""

NEXT_ADDRESS_SECONDS = 0.25
"""RFC 8305's wait before also trying the next address, so that broken IPv6 costs little."""
MAX_ADDRESSES = 8
_PROXY_PORTS = {"http": 80, "https": 443, "socks": 1080, "socks5": 1080, "socks5h": 1080}
_LOOKUPS = ThreadPoolExecutor(32, "resolve")  # Not the loop's own pool, which slow lookups would fill.


async def resolve(host: str) -> list[str]:
    loop = asyncio.get_running_loop()
    found = await loop.run_in_executor(_LOOKUPS, socket.getaddrinfo, host.encode(), None, 0, socket.SOCK_STREAM)
    return list(dict.fromkeys(str(info[4][0]) for info in found))


async def dial(host: str, port: int) -> Streams:
    return await asyncio.open_connection(host, port, limit=256 * 1024)


async def dial_any(dialler: Dialler, addresses: Sequence[Address], port: int) -> Streams:
    """The first of these addresses to answer."""
    waiting = list(addresses[:MAX_ADDRESSES])
    attempts: set[asyncio.Future[Streams]] = set()
    error: BaseException = OSError("the name does not resolve")
    try:
        while waiting or attempts:
            if waiting:
                attempts.add(asyncio.ensure_future(dialler(str(waiting.pop(0)), port)))
            delay = NEXT_ADDRESS_SECONDS if waiting else None
            done, _ = await asyncio.wait(attempts, timeout=delay, return_when=asyncio.FIRST_COMPLETED)
            for attempt in done:
                attempts.remove(attempt)
                if not (failure := attempt.exception()):
                    return attempt.result()
                error = failure
        raise error
    finally:
        for attempt in attempts:
            if not attempt.cancel() and not attempt.exception():
                attempt.result()[1].close()


def tls_context() -> ssl.SSLContext:
    """Verifies with SSL_CERT_FILE or SSL_CERT_DIR when they are set, else with the system's store."""
    import httpx2

    return httpx2.create_ssl_context()


@dataclass(frozen=True)
class Proxy:
    scheme: str
    host: str
    port: int
    user: bytes = field(repr=False)
    password: bytes = field(repr=False)

    @classmethod
    def choose(cls, host: str, port: int, plain_http: bool) -> "Proxy | None":
        """The user's proxy for this host. A setting that cannot be used is an OSError, never a direct connection."""
        settings = urllib.request.getproxies_environment()
        url = settings.get("http" if plain_http else "https") or settings.get("all")
        if not url or _bypassed(host, port, settings.get("no", "")):
            return None
        with contextlib.suppress(ValueError, KeyError):
            parts = urlsplit(url if "://" in url else f"http://{url}")
            default_port = _PROXY_PORTS[parts.scheme]
            if parts.hostname:
                user, password = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
                return cls(parts.scheme, parts.hostname, parts.port or default_port, user, password)
        raise OSError("the proxy variables need an http://, https:// or socks5:// URL")

    @property
    def speaks_http(self) -> bool:
        return self.scheme.startswith("http")

    @property
    def headers(self) -> bytes:
        token = base64.b64encode(self.user + b":" + self.password)
        return b"Proxy-Authorization: Basic %s\r\n" % token if self.user else b""

    async def connect(self, dialler: Dialler, target: tuple[str, int] | None) -> Streams:
        """A tunnel to the target, or with None a connection to the proxy itself."""
        reader, writer = streams = await dialler(self.host, self.port)
        try:
            if self.scheme == "https":
                await writer.start_tls(tls_context(), server_hostname=self.host)
            if target:
                await (self._http if self.speaks_http else self._socks)(reader, writer, *target)
        except BaseException as error:
            writer.close()
            if isinstance(error, EOFError | asyncio.LimitOverrunError | ValueError):
                raise OSError("the upstream proxy gave a broken answer") from None
            raise
        return streams

    async def _http(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int) -> None:
        target = str(Destination(host, port)).encode()
        writer.write(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, self.headers))
        status = int((await reader.readuntil(b"\r\n\r\n"))[9:12])
        if status // 100 != 2:
            raise OSError(f"the upstream proxy answered {status}")

    async def _socks(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int) -> None:
        """RFC 1928 and RFC 1929."""
        writer.write(b"\5\2\0\2" if self.user else b"\5\1\0")
        status = (await reader.readexactly(2))[1]
        if status == 2:
            writer.write(b"\1" + bytes([len(self.user)]) + self.user + bytes([len(self.password)]) + self.password)
            status = (await reader.readexactly(2))[1]
        if status:
            raise OSError("the upstream proxy refused the credentials")
        writer.write(b"\5\1\0\3" + bytes([len(host)]) + host.encode() + port.to_bytes(2))
        _, status, _, form, first = await reader.readexactly(5)
        if status:
            raise OSError(f"the upstream proxy answered SOCKS error {status}")
        await reader.readexactly({1: 3, 4: 15}.get(form, first) + 2)


def _bypassed(host: str, port: int, no_proxy: str) -> bool:
    address = parse_host(host)
    if host == "localhost" or getattr(address, "is_loopback", False):
        return True
    for entry in no_proxy.lower().replace(",", " ").split():
        name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
        if entry == "*" or host == name or host.endswith(f".{name}"):
            return True
        with contextlib.suppress(ValueError):
            if address and not isinstance(address, str) and address in ipaddress.ip_network(name, strict=False):
                return True
    return False

"""An HTTP client for remote servers, whose every connection goes through an Egress."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Iterable
from typing import Any

import httpcore2
import httpx2

from orchestrator.egress.dial import tls_context
from orchestrator.egress.frames import MAX_STREAMS
from orchestrator.egress.gate import Egress, Refused
from orchestrator.egress.tunnel import Streams

KEEP_ALIVE_SECONDS = 4
"""Under the five seconds after which uvicorn and Node close an idle connection."""


def http_client(egress: Egress, *, inward_port: int | None = None, **client_options: Any) -> httpx2.AsyncClient:
    """A refusal is an `httpx2.ConnectError` that names the host and the fix.

    With `inward_port` every connection goes to that port inside the sandbox, whatever the URL says.
    """
    if bypasses := sorted(client_options.keys() & {"proxy", "mounts", "transport", "trust_env", "verify"}):
        raise TypeError(f"{bypasses[0]} is set by the egress client")
    context = tls_context()
    transport = httpx2.AsyncHTTPTransport(verify=context, trust_env=False)
    # The transport takes no network backend, but its pool does.
    transport._pool = httpcore2.AsyncConnectionPool(
        ssl_context=context,
        max_connections=MAX_STREAMS,
        keepalive_expiry=KEEP_ALIVE_SECONDS,
        network_backend=_Backend(egress, inward_port),
    )
    return httpx2.AsyncClient(transport=transport, trust_env=False, **client_options)


@contextlib.asynccontextmanager
async def _within(timeout: float | None, late: type[Exception], failed: type[Exception]) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout):
            yield
    except TimeoutError as error:
        raise late("timed out") from error
    except (OSError, RuntimeError, Refused) as error:
        raise failed(str(error)) from error


class _Stream(httpcore2.AsyncNetworkStream):
    def __init__(self, streams: Streams) -> None:
        self._reader, self._writer = streams

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        async with _within(timeout, httpcore2.ReadTimeout, httpcore2.ReadError):
            return await self._reader.read(max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        async with _within(timeout, httpcore2.WriteTimeout, httpcore2.WriteError):
            self._writer.write(buffer)
            await self._writer.drain()

    async def aclose(self) -> None:
        self._writer.transport.abort()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> "_Stream":
        async with _within(timeout, httpcore2.ConnectTimeout, httpcore2.ConnectError):
            await self._writer.start_tls(ssl_context, server_hostname=server_hostname)
        return self

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # How the pool asks whether an idle connection has ended.
            return self._reader.at_eof() or self._writer.is_closing()
        return self._writer.get_extra_info(info) if info == "ssl_object" else None


class _Backend(httpcore2.AsyncNetworkBackend):
    def __init__(self, egress: Egress, inward_port: int | None) -> None:
        self._egress, self._inward_port = egress, inward_port

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> _Stream:
        async with _within(timeout, httpcore2.ConnectTimeout, httpcore2.ConnectError):
            if self._inward_port is None:
                return _Stream(await self._egress.connect(host, port))
            return _Stream(await self._egress.connect_inward(self._inward_port))

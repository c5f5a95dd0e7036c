"""The HTTP endpoint's port, token and server."""

import contextlib
import errno
import socket
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import uvicorn

from orchestrator.config import token
from orchestrator.config.errors import UserError
from orchestrator.config.settings import DEFAULT_PORT
from orchestrator.gateway.http import Http

if TYPE_CHECKING:
    from orchestrator.control.daemon import Daemon

KEEP_ALIVE = 300
"""Seconds. Longer than clients keep an idle connection, so that a call is never sent down one that is closing."""


def bind(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port), backlog=1024)
    except OSError as error:
        if port is None:
            return bind(0)
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
        raise UserError(f"Port {port} {cause}. Choose another with --port, or --port 0 for any free one.") from None


@contextlib.asynccontextmanager
async def serving(daemon: "Daemon", port: socket.socket) -> AsyncIterator[None]:
    application = Http(daemon.gateway, token.get(daemon.home))
    daemon.url = f"http://127.0.0.1:{port.getsockname()[1]}/mcp"
    async with running(application, port):
        try:
            yield
        finally:
            application.close()


@contextlib.asynccontextmanager
async def running(application: Any, port: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        application,
        http="httptools",
        interface="asgi3",
        ws="none",
        lifespan="off",
        proxy_headers=False,
        access_log=False,
        log_config=None,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=1,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([port.dup()])  # Not `serve`: that takes the signals, and wakes ten times a second.
    try:
        yield
    finally:
        await server.shutdown()

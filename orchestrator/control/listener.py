"""The daemon's end of the control socket, which only the user can open."""

import asyncio
import contextlib
import json
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any

from orchestrator.config.errors import UserError
from orchestrator.control import api
from orchestrator.control.client import SOCKET, address
from orchestrator.control.daemon import Daemon
from orchestrator.gateway.tasks import spawn
from orchestrator.protocol.messages import MAX_MESSAGE


@contextlib.asynccontextmanager
async def listening(daemon: Daemon) -> AsyncIterator[Callable[[], None]]:
    """Gives the function that stops new clients coming. Those being served are told to go when the block ends."""
    path = daemon.home.state / SOCKET
    path.unlink(missing_ok=True)
    served: set[asyncio.Task[None]] = set()
    with socket.socket(socket.AF_UNIX) as listener:
        with address(daemon.home) as where:
            listener.bind(where)
        path.chmod(0o600)
        listener.listen(1024)
        listener.setblocking(False)
        accepting = spawn(_accept(daemon, listener, served))
        try:
            yield lambda: path.unlink(missing_ok=True)
        finally:
            for task in (accepting, *served):
                task.cancel()
            await asyncio.wait([accepting, *served])


async def _accept(daemon: Daemon, listener: socket.socket, served: set[asyncio.Task[None]]) -> None:
    while True:
        try:
            line, _ = await asyncio.get_running_loop().sock_accept(listener)
        except OSError:
            await asyncio.sleep(0.1)  # Out of descriptors, for now.
            continue
        served.add(task := spawn(_serve(daemon, line)))
        task.add_done_callback(served.discard)


async def _serve(daemon: Daemon, line: socket.socket) -> None:
    with line, contextlib.suppress(ConnectionError):
        first, descriptors = await _first_byte(line)
        reader, writer = await asyncio.open_unix_connection(sock=line.dup(), limit=8 * MAX_MESSAGE)

        def write(kind: str, value: Any) -> None:
            if not writer.is_closing():
                writer.write(json.dumps({kind: value}).encode() + b"\n")

        try:
            if (request := first + await reader.readline()).endswith(b"\n"):
                await _answer(
                    api.Request(daemon, lambda note: write("note", note), descriptors), request, reader, write
                )
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
            writer.close()
            await writer.wait_closed()


async def _answer(
    context: api.Request, request: bytes, reader: asyncio.StreamReader, write: Callable[[str, Any], None]
) -> None:
    """The work is cancelled if the client goes, as it does on Ctrl-C."""
    asked = json.loads(request)
    work = asyncio.ensure_future(api.call(context, asked["method"], asked["params"]))
    gone = asyncio.ensure_future(reader.read(1))
    try:
        await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            write("result", work.result())
    except UserError as error:
        write("error", str(error))
    except Exception as error:
        logging.getLogger("orchestrator").exception("internal error in %s", asked["method"])
        write("error", f"The daemon failed ({error!r}). See `orchestrator logs`.")
    finally:
        work.cancel()
        gone.cancel()
        await asyncio.gather(work, gone, return_exceptions=True)


async def _first_byte(line: socket.socket) -> tuple[bytes, list[int]]:
    """Descriptors travel with the first byte of a request."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(line.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(line.fileno())
    first, descriptors, _, _ = socket.recv_fds(line, 1, 2)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return first, descriptors

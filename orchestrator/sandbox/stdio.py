"""A sandboxed process's three streams, as transports. The call path runs through here: no queue and no task."""

import asyncio
import fcntl
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from orchestrator.sandbox.runtime import Output

_PIPE_BYTES = 256 << 10
"""A quarter of the wake-ups for large results. Linux gives a user 64 MiB of pipes in all."""


@dataclass
class Stdio:
    stdin: asyncio.WriteTransport
    flow: asyncio.StreamReaderProtocol
    """The protocol of stdin, on which a StreamWriter can wait for room."""
    stdout: asyncio.ReadTransport
    drained: asyncio.Future[Any]
    """Done when stdout and stderr have both ended."""
    close_stdin: Callable[[], None]
    close: Callable[[], None]


class _Reader(asyncio.Protocol):
    def __init__(self, deliver: Callable[[bytes], None]) -> None:
        self.data_received = deliver  # type: ignore[method-assign,assignment]
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_lost(self, exc: Exception | None) -> None:
        settle(self.ended)


def settle(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def for_the_loop(descriptor: int) -> io.FileIO:
    """uvloop closes a pipe's descriptor and then its file. The second close could hit what a thread has just opened."""
    return io.FileIO(descriptor, closefd=False)


def widen(pipe: int) -> None:
    try:
        fcntl.fcntl(pipe, getattr(fcntl, "F_SETPIPE_SZ", 1031), _PIPE_BYTES)
    except PermissionError:
        return  # The user's allowance is spent, and the default size works.


async def over_pipes(stdin: int, stdout: int, stderr: int, output: Output) -> Stdio:
    """Takes over our ends of three Linux pipes."""
    loop = asyncio.get_running_loop()
    widen(stdout)
    flow, out, err = (
        asyncio.StreamReaderProtocol(asyncio.StreamReader()),
        _Reader(output.stdout),
        _Reader(output.stderr),
    )
    writing, _ = await loop.connect_write_pipe(lambda: flow, for_the_loop(stdin))
    reading, _ = await loop.connect_read_pipe(lambda: out, for_the_loop(stdout))
    errors, _ = await loop.connect_read_pipe(lambda: err, for_the_loop(stderr))

    def close() -> None:
        if not writing.is_closing() or writing.get_write_buffer_size():
            writing.abort()
        reading.close()
        errors.close()

    drained = asyncio.gather(out.ended, err.ended)
    return Stdio(writing, flow, reading, drained, writing.close, close)

"""Two ways to a container's stdio: named pipes, which bypass the engine, and its attach socket, which always works."""

import asyncio
import os
import socket
from pathlib import Path
from typing import Any

from orchestrator.sandbox import stdio
from orchestrator.sandbox.runtime import Bind, Output

_INSIDE = "/.sandbox"
_NAMES = ("stdin", "stdout", "stderr")
SHELL = (
    "/bin/sh",
    "-c",
    f'exec <{_INSIDE}/stdin >{_INSIDE}/stdout 2>{_INSIDE}/stderr && echo && read -r _ && exec "$@"',
    "sh",
)
"""Opens the pipes, says so with one byte, and becomes the program when it is sent a line."""
_SHELL_SECONDS = 10
"""The shell answers within milliseconds of the container's start, or never."""


class Fifos:
    """Each pipe is mounted by itself, read-only, so the sandbox can use it but not replace it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.binds = [Bind(f"{_INSIDE}/{name}", "ro", folder / name, is_dir=False) for name in _NAMES]
        self._ours: list[int] = []
        self._stand_ins: list[int] = []
        """Hold the far ends until the container does, so that no open blocks and no read sees an early end."""
        for name in _NAMES:
            os.mkfifo(folder / name)
            os.chmod(folder / name, 0o666)
            reading = os.open(folder / name, os.O_RDONLY | os.O_NONBLOCK)
            writing = os.open(folder / name, os.O_WRONLY | os.O_NONBLOCK)
            self._ours.append(writing if name == "stdin" else reading)
            self._stand_ins.append(reading if name == "stdin" else writing)

    async def connect(self, ended: asyncio.Future[Any], output: Output) -> stdio.Stdio | None:
        """None if the image has no shell that works."""
        loop = asyncio.get_running_loop()
        opened: asyncio.Future[Any] = loop.create_future()
        loop.add_reader(self._ours[1], stdio.settle, opened)
        try:
            await asyncio.wait([opened, ended], timeout=_SHELL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            loop.remove_reader(self._ours[1])
        if not opened.done():
            return None
        os.read(self._ours[1], 1)
        (stdin, stdout, stderr), self._ours = self._ours, []
        self.close()
        return await stdio.over_pipes(stdin, stdout, stderr, output)

    def close(self) -> None:
        for descriptors in (self._ours, self._stand_ins):
            while descriptors:
                os.close(descriptors.pop())


class Frames(asyncio.StreamReaderProtocol):
    """The attach stream: a byte for the stream's number, three of padding, a length, and that many bytes."""

    def __init__(self, output: Output) -> None:
        super().__init__(asyncio.StreamReader())
        self.drained: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._output = output
        self._header = b""
        self._left = 0
        self._deliver = output.stdout

    def data_received(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            if self._left:
                piece = data[at : at + self._left]
                self._left -= len(piece)
                self._deliver(piece)
            else:
                piece = data[at : at + 8 - len(self._header)]
                self._header += piece
                if len(self._header) == 8:
                    self._deliver = self._output.stdout if self._header[0] == 1 else self._output.stderr
                    self._left, self._header = int.from_bytes(self._header[4:]), b""
            at += len(piece)

    def eof_received(self) -> bool:
        stdio.settle(self.drained)
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)
        stdio.settle(self.drained)


async def over_attach(connection: socket.socket, output: Output) -> stdio.Stdio:
    frames = Frames(output)
    transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: frames, sock=connection)
    return stdio.Stdio(transport, frames, transport, frames.drained, transport.write_eof, transport.abort)

"""The life of a sandbox, the same in every runtime: the door and the program start in order and end together."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from orchestrator.config.errors import UserError
from orchestrator.sandbox.runtime import Exit, OpenDoor
from orchestrator.sandbox.stdio import Stdio, settle

DOOR_SECONDS = 60
"""The door is ready in a tenth of a second. This allows for a machine that is thrashing."""
_DOOR_STDERR_BYTES = 2000
_DRAIN_SECONDS = 2
"""After a kill, output ends at once, unless the engine is lost and the process with it."""

T = TypeVar("T")


@dataclass
class Process:
    """The door or the program."""

    stdio: Stdio
    ended: asyncio.Future[Exit]
    """Done when no process of it is left. Its output may still be on the way."""
    kill: Callable[[], Awaitable[None]]
    pid: int | None = None

    def release(self) -> None:
        """Let a program that was started early, and waits for one line, run."""
        if not self.stdio.stdin.is_closing():
            self.stdio.stdin.write(b"\n")

    async def end(self) -> None:
        if not self.ended.done():
            await self.kill()
        await asyncio.wait([self.ended])
        await asyncio.wait([self.stdio.drained], timeout=_DRAIN_SECONDS)
        self.stdio.close()


def exit_of(code: int, out_of_memory: bool) -> Exit:
    """Inits and shells report signal N as 128 + N."""
    if out_of_memory and code:
        return Exit(code, "out of memory")
    with contextlib.suppress(ValueError):
        return Exit(code, f"exited with code {code} ({signal.Signals(code - 128).name})")
    return Exit(code, f"exited with code {code}")


def in_own_thread(wait: Callable[[], T]) -> asyncio.Future[T]:
    """For a wait as long as a sandbox's life, which would starve the loop's small pool."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(wait())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)


async def whole(step: Awaitable[T]) -> T:
    """Run a step to its end even if cancelled, so that what it made can be found and removed. Then be cancelled."""
    task, cancelled = asyncio.ensure_future(step), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        if not task.cancelled():
            task.exception()
        raise cancelled
    return task.result()


class DoorFailed(UserError):
    def __init__(self, said: str) -> None:
        super().__init__(f"the sandbox's door did not start: {said}\nRun `orchestrator doctor`.")
        self.said = said


class DoorOutput:
    """Turns the door's output into the streams that the tunnel wants."""

    def __init__(self) -> None:
        self._reader = asyncio.StreamReader()
        self._errors = b""
        self.spoke: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done at its first write to stderr."""

    def stdout(self, data: bytes) -> None:
        self._reader.feed_data(data)

    def stderr(self, data: bytes) -> None:
        self._errors = (self._errors + data)[-_DOOR_STDERR_BYTES:]
        settle(self.spoke)

    @property
    def errors(self) -> str:
        return self._errors.decode(errors="replace").strip()

    async def open(self, door: Process, open_door: OpenDoor) -> None:
        stdio = door.stdio
        self._reader.set_transport(stdio.stdout)
        stdio.drained.add_done_callback(lambda _: self._reader.feed_eof())
        self._writer = asyncio.StreamWriter(stdio.stdin, stdio.flow, None, asyncio.get_running_loop())
        try:
            async with asyncio.timeout(DOOR_SECONDS):
                await open_door(self._reader, self._writer)
        except Exception as error:
            gave_up = self._reader.at_eof() or isinstance(error, TimeoutError)
            await door.end()
            if not self.errors and (isinstance(error, UserError) or not gave_up):
                raise
            said = self.errors or str(error) or door.ended.result().reason
            raise DoorFailed(said) from error


class Sandbox:
    """The Box of both runtimes."""

    def __init__(
        self,
        door: Process,
        program: Process,
        clean_up: Callable[[], Awaitable[None]],
        overflow: Callable[[], Awaitable[str]] | None,
    ) -> None:
        """`overflow` returns, with a reason, when the sandbox has broken a limit that only the host can measure."""
        loop = asyncio.get_running_loop()
        self.pid = program.pid
        self._stdio = program.stdio
        self._stdin = program.stdio.stdin
        self._reason: str | None = None
        self._doomed: asyncio.Future[None] = loop.create_future()
        self.exited: asyncio.Future[Exit] = loop.create_future()
        self._life = loop.create_task(self._live(door, program, clean_up, overflow))

    def write(self, data: bytes) -> None:
        if self._reason is None and not self._stdin.is_closing():
            self._stdin.write(data)

    def backlog(self) -> int:
        return 0 if self._stdin.is_closing() else self._stdin.get_write_buffer_size()

    def pause_reading(self) -> None:
        if self._reason is None and not self._stdio.stdout.is_closing():
            self._stdio.stdout.pause_reading()

    def resume_reading(self) -> None:
        if not self._stdio.stdout.is_closing():
            self._stdio.stdout.resume_reading()

    async def stop(self, reason: str, grace: float = 2) -> None:
        self._doom(reason, grace)
        await asyncio.wait([self._life])

    def _doom(self, reason: str, grace: float) -> None:
        if self._reason is None:
            self._reason = reason
            self.resume_reading()
            if not self._stdin.is_closing():
                self._stdio.close_stdin()
        asyncio.get_running_loop().call_later(grace, settle, self._doomed)

    async def _live(
        self,
        door: Process,
        program: Process,
        clean_up: Callable[[], Awaitable[None]],
        overflow: Callable[[], Awaitable[str]] | None,
    ) -> None:
        watch = asyncio.ensure_future(overflow()) if overflow else asyncio.get_running_loop().create_future()
        ends: list[asyncio.Future[Any]] = [program.ended, door.ended, watch, self._doomed]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if watch.done():
                self._doom(watch.result(), 0)
            elif door.ended.done() and not program.ended.done():
                self._doom(f"its door ended: {door.ended.result().reason}", 0)
            reason = self._reason
            watch.cancel()
            await asyncio.gather(door.end(), self._deliver_and_end(program))
            await clean_up()
            ended = program.ended.result()
            if not self.exited.done():
                self.exited.set_result(Exit(ended.code, reason) if reason else ended)
        except Exception as error:
            self.exited.set_result(Exit(None, f"could not be removed: {error}"))
            raise
        finally:
            watch.cancel()

    async def _deliver_and_end(self, program: Process) -> None:
        """A program that ended by itself has all its output delivered, however long the reader pauses."""
        if program.ended.done() and program.ended.result().code is not None:
            ends: list[asyncio.Future[Any]] = [program.stdio.drained, self._doomed]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        await program.end()

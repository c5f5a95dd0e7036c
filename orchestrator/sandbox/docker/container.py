"""One container, from its creation to its removal."""

import asyncio
import base64
import contextlib
import json
import os
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from orchestrator.config.errors import UserError
from orchestrator.sandbox.box import Process, exit_of, in_own_thread, whole
from orchestrator.sandbox.docker import streams
from orchestrator.sandbox.docker.engine import Engine, explained
from orchestrator.sandbox.docker.settings import Settings
from orchestrator.sandbox.runtime import Bind, Exit, Output
from orchestrator.sandbox.stdio import Stdio

_KILLED = 137
_OOM_NOTICE_SECONDS = 0.1
"""The engine can hear of an OOM kill just after it hears of the exit."""
_EXIT_NOTICE_SECONDS = 5
_SYMLINK_MODE = 1 << 27
"""Go's fs.ModeSymlink."""

T = TypeVar("T")


class Container:
    """`create`, `start` and `release` in that order; `remove` at any point."""

    def __init__(self, engine: Engine, name: str, output: Output, pipes: Path | None) -> None:
        """`pipes` is a folder to make for named pipes. With None, stdio goes through the engine."""
        self.name = name
        self._engine, self._api, self._output = engine, engine.api, output
        self._fifos = streams.Fifos(pipes) if pipes else None
        self._ended: asyncio.Future[Exit] = asyncio.get_running_loop().create_future()
        self._process: Process | None = None
        self._was_killed = False

    @property
    def binds(self) -> Sequence[Bind]:
        return self._fifos.binds if self._fifos else ()

    async def create(self, settings: Settings, command: list[str]) -> None:
        if self._fifos:
            settings = settings | {"Entrypoint": list(streams.SHELL), "Cmd": command}
        else:
            attached = dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True)
            settings = settings | attached | {"Entrypoint": command[:1], "Cmd": command[1:]}
        created = await self._call("create", lambda: self._api.create_container_from_config(settings, self.name))
        for warning in created.get("Warnings") or ():
            if "discarded" in warning and "swappiness" not in warning:
                raise UserError(f"the engine would not enforce a limit: {warning} Enable that cgroup controller.")

    async def start(self) -> Process | None:
        """With pipes, the command waits for `release`, and None means that the image's shell cannot open them."""
        stdio = None if self._fifos else await whole(self._attach())
        try:
            await self._call("start", lambda: self._api.start(self.name))
        except BaseException:
            if stdio:
                stdio.close()
            raise
        in_own_thread(self._wait).add_done_callback(lambda waited: self._end(waited.result()))
        if self._fifos:
            stdio = await whole(self._fifos.connect(self._ended, self._output))
        self._process = Process(stdio, self._ended, self._kill) if stdio else None
        return self._process

    def release(self) -> None:
        if self._fifos and self._process:
            self._process.release()

    async def remove(self) -> bool:
        """Returns whether it is gone."""
        if self._process:
            await self._process.end()
        if self._fifos:
            self._fifos.close()
        try:
            await asyncio.to_thread(remove, self._engine, self.name)
        except UserError:
            return False
        return True

    async def is_symlink(self, path: str) -> bool:
        def look() -> bool:
            address = f"{self._api.base_url}/v{self._api.api_version}/containers/{self.name}/archive"
            answer = self._api.head(address, params={"path": path}, timeout=self._api.timeout)
            if answer.status_code == 404:
                return False
            if not answer.ok:
                raise UserError(f"cannot tell what the image has at {path}; mount another folder")
            status = json.loads(base64.urlsafe_b64decode(answer.headers["X-Docker-Container-Path-Stat"]))
            return bool(status["mode"] & _SYMLINK_MODE)

        return await self._call("examine", look)

    async def pid(self) -> int | None:
        if not self._engine.shares_kernel:
            return None
        return (await self._call("inspect", lambda: self._api.inspect_container(self.name)))["State"]["Pid"] or None

    def pids(self) -> list[int]:
        """Blocks."""
        with contextlib.suppress(UserError, ValueError), explained("list a sandbox's processes"):
            if self._engine.shares_kernel:
                table = self._api.top(self.name, "hpid" if self._engine.is_podman else "-o pid")
                return [int(row[0]) for row in table["Processes"] or ()]
        return []

    async def _call(self, verb: str, call: Callable[[], T]) -> T:
        with explained(f"{verb} a sandbox"):
            return await whole(asyncio.to_thread(call))

    async def _attach(self) -> Stdio:
        def attach() -> socket.socket:
            stream = self._api.attach_socket(self.name, dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1))
            with contextlib.closing(stream._response):
                return socket.socket(fileno=os.dup(stream.fileno()))

        return await streams.over_attach(await self._call("attach to", attach), self._output)

    async def _kill(self) -> None:
        self._was_killed = True
        try:
            await self._call("kill", lambda: self._api.kill(self.name))
        except UserError as error:
            # Usually it has just ended by itself. An engine that hangs must not hang `stop` with it.
            await asyncio.wait([self._ended], timeout=_EXIT_NOTICE_SECONDS)
            self._end(Exit(None, str(error)))

    def _end(self, how: Exit) -> None:
        if not self._ended.done():
            self._ended.set_result(how)

    def _wait(self) -> Exit:
        try:
            with explained("watch the sandbox"):
                code = self._api.wait(self.name, timeout=None)["StatusCode"]
                if code == _KILLED and not self._was_killed:
                    time.sleep(_OOM_NOTICE_SECONDS)
                starved = bool(code) and self._api.inspect_container(self.name)["State"]["OOMKilled"]
                if code == _KILLED and not starved and self._engine.is_podman:  # It does not always report this.
                    return Exit(code, "killed, probably out of memory")
                return exit_of(code, starved)
        except (UserError, LookupError) as error:
            return Exit(None, str(error))


def remove(engine: Engine, name: str) -> None:
    """Blocks."""
    import docker.errors

    with explained("remove a sandbox"), contextlib.suppress(docker.errors.NotFound):
        if engine.is_podman:  # Its forced removal is a polite stop, which takes ten seconds.
            with contextlib.suppress(docker.errors.APIError):
                engine.api.kill(name)
        engine.api.remove_container(name, v=True, force=True)

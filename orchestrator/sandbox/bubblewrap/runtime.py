"""Starts and reaps bubblewrap sandboxes."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.sandbox import stdio
from orchestrator.sandbox.box import DoorFailed, DoorOutput, Process, Sandbox, exit_of, in_own_thread, whole
from orchestrator.sandbox.bubblewrap import cgroups, host
from orchestrator.sandbox.bubblewrap.command import Command, program_path
from orchestrator.sandbox.layout import Layout, door_layout, program_layout
from orchestrator.sandbox.quota import Quota
from orchestrator.sandbox.runtime import Base, Box, Exit, OpenDoor, Output, Progress, Spec, Toolchain
from orchestrator.sandbox.storage import Storage

_NEEDED_OPTIONS = ("--bind-fd", "--disable-userns", "--size")
_SESSION_BUS = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_REHEARSAL_DOOR = """import socket
socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "w")
print(flush=True)
input()"""
"""Needs what the door needs. AppArmor can allow a namespace and still deny the capabilities in it."""
_NAMESPACE_REMEDIES = """Any one of these will do:
  - start Docker or Podman
  - allow user namespaces: the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone must not be 0
  - on Ubuntu 24.04 and later, give bwrap and nsenter an AppArmor profile with the `userns` permission
  - in a container, allow it to create namespaces and mounts"""


class Bubblewrap(Storage):
    name = "bubblewrap"

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._cgroups: cgroups.Cgroups | None = None
        self._finding = asyncio.Lock()

    async def check(self) -> str:
        way = await self._find_cgroups()
        version = await asyncio.to_thread(_version)
        for helper in ("nsenter", "setpriv") if os.geteuid() == 0 else ("nsenter",):
            program_path(helper)
        if problem := await self._rehearse():
            raise UserError(f"bubblewrap cannot make a sandbox here: {problem}\n{_NAMESPACE_REMEDIES}")
        return f"{version}, {way.description}"

    async def _rehearse(self) -> str | None:
        """Start a whole sandbox, and say what went wrong."""

        async def open_door(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await reader.readexactly(1)

        spec, output = Spec("check", "check", await self.toolchain("python", print), ["true"]), DoorOutput()
        door = replace(door_layout(), command=["python3", "-ISc", _REHEARSAL_DOOR])
        try:
            box = await self._start(spec, door, open_door, output)
        except DoorFailed as error:
            return error.said.splitlines()[-1]
        ended = await asyncio.shield(box.exited)
        return None if ended.code == 0 else output.errors or ended.reason

    async def toolchain(self, name: Toolchain, progress: Progress) -> Base:
        return (await asyncio.to_thread(host.TOOLCHAINS[name])).base

    async def image(self, reference: str, progress: Progress) -> Base:
        raise host.no_images(reference)

    async def start(self, spec: Spec, open_door: OpenDoor, output: Output) -> Box:
        return await self._start(spec, door_layout(), open_door, output)

    async def _start(self, spec: Spec, door_plan: Layout, open_door: OpenDoor, output: Output) -> Box:
        way = await self._find_cgroups()
        attempt = _Attempt(self.scratch(), way, self.home.root)
        try:
            door_output = DoorOutput()
            door = await whole(attempt.door(door_plan, door_output))
            opening = attempt.opening = asyncio.ensure_future(door_output.open(door, open_door))
            toolchains = await asyncio.to_thread(host.tools_for, spec.base)
            layout = await whole(asyncio.to_thread(program_layout, spec, self, attempt.scratch))
            quota = layout.home and Quota(layout.home, layout.limits.home, lambda: attempt.newest.pids())
            if quota:
                await quota.admit(spec.server)
            await asyncio.wait([door_output.spoke, opening], return_when=asyncio.FIRST_COMPLETED)
            try:
                program = await whole(attempt.program(layout, toolchains, output))
            except Exception:
                await opening  # If the door failed, that is the cause.
                raise
            await opening
            program.release()
            return Sandbox(door, program, attempt.clean_up, quota.overflow if quota else None)
        except BaseException as error:
            await whole(attempt.clean_up())
            if isinstance(error, OSError):
                raise UserError(f"{spec.server}: cannot start a sandbox: {error}; run `orchestrator doctor`") from error
            raise

    async def _find_cgroups(self) -> cgroups.Cgroups:
        if sys.platform != "linux":
            raise UserError("bubblewrap runs only on Linux; start Docker Desktop, Colima or Podman")
        async with self._finding:
            self._cgroups = self._cgroups or await asyncio.to_thread(cgroups.find)
        return self._cgroups

    async def end_all(self) -> None:
        await asyncio.to_thread(self._reap)

    def _reap(self) -> None:
        if stuck := [path.name for path in self.folder(self.name).iterdir() if not _destroy_cgroups(path)]:
            raise UserError(
                f"the processes of {', '.join(stuck)} survive SIGKILL; check for a hung disk or network mount"
            )
        self.clear_scratch()

    async def close(self) -> None:
        """Nothing is held between sandboxes."""


class _Attempt:
    """Everything made for one sandbox, so that it can all be removed from any point."""

    def __init__(self, scratch: Path, way: cgroups.Cgroups, private: Path) -> None:
        self.scratch, self.cgroups, self._private = scratch, way, private
        self.opening: asyncio.Future[None] | None = None
        self._processes: list[Process] = []

    async def door(self, layout: Layout, output: Output) -> Process:
        with Command(layout, [host.python()], self._private) as command:
            info = os.open(self.scratch / "door.json", os.O_WRONLY | os.O_CREAT, 0o600)
            return await self._spawn("door", command, command.door(info), output)

    async def program(self, layout: Layout, toolchains: list[host.Tools], output: Output) -> Process:
        door = json.loads((self.scratch / "door.json").read_text())["child-pid"]
        with Command(layout, toolchains, self._private) as command:
            return await self._spawn("program", command, command.program(door), output)

    async def _spawn(self, role: str, command: Command, arguments: list[str], output: Output) -> Process:
        try:
            name, record = f"{self.scratch.name}_{role}", self.scratch / f"{role}.cgroup"
            self.newest = cgroup = self.cgroups.create(name, command.layout.limits, record)
        except OSError as error:
            raise cgroups.refusal(f"making one failed: {error}") from error
        (stdin, our_stdin), (our_stdout, stdout), (our_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        streams = await stdio.over_pipes(our_stdin, our_stdout, our_stderr, output)
        try:
            for pipe in (stdin, stdout, stderr):
                os.fchmod(pipe, 0o666)  # So that a program under another uid can open /dev/stderr.
            env = {name: os.environ[name] for name in _SESSION_BUS if cgroup.release and name in os.environ}
            # On the loop's thread: --die-with-parent means the thread that forked, and this one lasts.
            child = subprocess.Popen(  # noqa: ASYNC220
                [*cgroup.enter, *arguments],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=command.descriptors,
                env=env,
                cwd="/",
                start_new_session=True,
            )
        except BaseException:
            streams.close()
            raise
        finally:
            for pipe in (stdin, stdout, stderr):
                os.close(pipe)

        async def kill() -> None:
            child.kill()

        self._processes.append(Process(streams, in_own_thread(lambda: _outcome(child.wait, cgroup)), kill, child.pid))
        return self._processes[-1]

    async def clean_up(self) -> None:
        if self.opening:
            self.opening.cancel()
            await asyncio.gather(self.opening, return_exceptions=True)
        await asyncio.gather(*(process.end() for process in self._processes))
        if await asyncio.to_thread(_destroy_cgroups, self.scratch):
            shutil.rmtree(self.scratch, ignore_errors=True)


def _outcome(wait: Callable[[], int], cgroup: cgroups.Cgroup) -> Exit:
    code = wait()
    ended = exit_of(code if code >= 0 else 128 - code, cgroup.ran_out_of_memory())
    cgroup.destroy()
    return ended


def _destroy_cgroups(scratch: Path) -> bool:
    gone = [cgroup.destroy() for record in scratch.glob("*.cgroup") if (cgroup := cgroups.recorded(record))]
    return all(gone)


def _version() -> str:
    version, usage = (
        subprocess.run([program_path("bwrap"), option], capture_output=True, text=True, check=False).stdout.strip()
        for option in ("--version", "--help")
    )
    if missing := [option for option in _NEEDED_OPTIONS if option not in usage]:
        raise UserError(f"{version} has no {' or '.join(missing)}; install 0.10 or later, or start Docker or Podman")
    return version

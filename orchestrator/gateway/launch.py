"""From a manifest to a channel: the package, the mounts, the egress and the sandbox, put together."""

import asyncio
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.config.errors import UserError
from orchestrator.config.network import Destination, still_restricted
from orchestrator.config.server import Server
from orchestrator.egress.gate import Egress
from orchestrator.gateway import credentials
from orchestrator.gateway.channel import Channel
from orchestrator.gateway.ephemeral.hosts import Hosts, narrowed
from orchestrator.gateway.host import Host
from orchestrator.gateway.outbox import Outbox
from orchestrator.gateway.serverlog import Stderr
from orchestrator.gateway.tasks import spawn
from orchestrator.gateway.upstream import Upstream
from orchestrator.protocol.framing import Lines
from orchestrator.protocol.messages import MAX_MESSAGE, Json
from orchestrator.sandbox.mounts.guard import Guard
from orchestrator.sandbox.mounts.meter import Meter
from orchestrator.sandbox.packages.installer import Installed
from orchestrator.sandbox.runtime import Box, Spec
from orchestrator.sandbox.runtimes import engine_sockets
from orchestrator.sandbox.session import open_sandbox

MAX_BACKLOG = 2 * MAX_MESSAGE
"""Bytes that a server may leave unread before it counts as stuck."""
FREE_UNASKED = 2000
"""Messages a second that answer no request. Past that a server is read in short turns, so others keep their speed."""
_SHARE_OF_A_FLOOD = 0.05


class Link:
    """Everything that carries one running server. It receives the sandbox's output."""

    egress: Egress
    channel: Channel

    def __init__(self, host: Host, upstream: Upstream, workspace: Path | None, hosts: Hosts = None) -> None:
        self._host, self._upstream, self._workspace = host, upstream, workspace
        self._hosts, self._latest = hosts, upstream.server
        self.sandbox: str | None = None
        self.guard: Guard | None = None
        self.user: tuple[int, int] | None = None
        self.writable: Sequence[Path] = ()
        """The real paths of its writable mounts."""
        self.meter = Meter()
        self.stderr_log = Stderr(upstream.log)
        self.closed: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.stale: str | None = None
        self._box: Box | None = None
        self._lines = Lines()
        self._outbox = Outbox(self._write)
        self._speaks_stdio = upstream.server.manifest.http is None
        self._second = 0

    async def open(self, installed: Installed | None, *, root_allowed: bool) -> None:
        """`installed` is None for a remote server. On failure nothing is left."""
        server, host = self._upstream.server, self._host
        try:
            if installed is None:
                self.egress = Egress(
                    server=server.name, sandbox=None, allow=self._allowed(server), record=host.recorder.append
                )
            else:
                await self._open_sandbox(server, installed, root_allowed)
            stdio = installed is not None and self._speaks_stdio
            self.channel = self if stdio else await self._open_http(server)
        except BaseException:
            await asyncio.shield(spawn(self._release("it failed to start")))
            raise
        self._upstream.channel = self.channel
        spawn(self._watch())

    def set_network(self, server: Server) -> None:
        self._latest = server
        self.egress.set_allow(self._allowed(server))

    def narrow(self, hosts: Hosts) -> None:
        """From now on it reaches only what these and its manifest both allow."""
        self._hosts = hosts
        self.set_network(self._latest)

    def check(self, *, replying: bool = False) -> bool:
        """Whether the mounts still protect what they must. If not, it takes no new call and is on its way out."""
        if self.guard is not None and (reason := self.guard.check(replying=replying)):
            self.stale = reason
            if replying or not self.egress.in_flight or self.guard.check(replying=True):
                self._on_stale(reason)
        return self.stale is None

    def send(self, message: Json, data: bytes) -> None:
        self._outbox.put(data, len(self.egress.in_flight) > 1)

    def _write(self, data: bytes) -> None:
        assert self._box is not None
        self._box.write(data)
        if self._box.backlog() > MAX_BACKLOG:
            spawn(self._box.stop("it stopped reading its input", grace=0))

    async def close(self, reason: str, grace: float = 2) -> None:
        if self.channel is not self:
            await self.channel.close(reason)
        elif self._box is not None:
            await self._box.stop(reason, grace)
        await asyncio.shield(self.closed)

    def stdout(self, data: bytes) -> None:
        if not self._speaks_stdio:
            self.stderr_log.feed(data)
            return
        upstream = self._upstream
        loop = self.closed.get_loop()
        began, before = loop.time(), upstream.unasked
        lines = self._lines.feed(data)
        if len(lines) > FREE_UNASKED:
            upstream.unasked += len(lines)
            lines = [line for line in lines if b'"jsonrpc"' in line or len(line) > 100]
        for line in lines:
            if line[:1] == b"{":
                upstream.received(line)
            elif line and not line.isspace():
                self._odd_line(line)
        if upstream.unasked != before:
            self._slow_a_flood(loop, began, upstream.unasked - before)

    def stderr(self, data: bytes) -> None:
        self.stderr_log.feed(data)

    def _odd_line(self, line: bytes) -> None:
        """A print with no newline puts its text in front of the next message."""
        start = max(line.find(b'{"jsonrpc"'), line.find(b'{"result"'))
        if start > 0 and type(line) is bytes and not line.startswith(b"[{"):
            self._upstream.log.write("stdout", [line[:start]])
            line = line[start:]
        self._upstream.received(line)

    def _slow_a_flood(self, loop: asyncio.AbstractEventLoop, began: float, count: int) -> None:
        if int(began) != self._second:
            self._second, self._upstream.unasked = int(began), count
        if self._upstream.unasked > FREE_UNASKED and self._box is not None:
            self._box.pause_reading()
            loop.call_later(max(loop.time() - began, 0.001) / _SHARE_OF_A_FLOOD, self._box.resume_reading)

    def _allowed(self, server: Server) -> Sequence[Destination]:
        if server.manifest.source.kind != "remote":
            return still_restricted(narrowed(server.manifest.network.allow, self._hosts), server.manifest.network.allow)
        from orchestrator.gateway.remote.opening import destinations

        return destinations(server, self._host.home)

    async def _open_sandbox(self, server: Server, installed: Installed, root_allowed: bool) -> None:
        host, manifest, workspace = self._host, server.manifest, self._workspace
        values = host.recorder.secrets
        secrets = credentials.given(server, values)
        command = [*installed.command, *(server.expand(text, workspace, secrets) for text in manifest.args)]
        env = installed.env | {key: server.expand(text, workspace, secrets) for key, text in manifest.env.items()}
        guard = await Guard.open(
            server,
            workspace,
            host.home,
            forbidden=engine_sockets(),
            on_stale=self._on_stale,
            report=lambda text: host.recorder.event("quarantine", server.name, text, notice=True),
            cpu_time=self.meter.read,
        )
        self.guard = guard if guard.binds else None  # With no mounts, a call has nothing to check.
        self.user, self.writable = (
            guard.user,
            [Path(mount.path).resolve() for mount in server.mounts(workspace) if mount.mode == "rw"],
        )
        if guard.user is not None and guard.user[0] == 0 and not (root_allowed or manifest.user == "root"):
            raise UserError(
                f"{server.name} would run as root, because root owns its mounts. Give them to another user, "
                f"or accept it with `user: root` in {server.file}."
            )
        mounted = workspace is not None and any(bind.target == str(workspace) for bind in guard.binds)
        self.sandbox = f"{server.name}-{os.urandom(5).hex()}"
        spec = Spec(
            id=self.sandbox,
            server=server.name,
            base=installed.base,
            command=command,
            env=env,
            limits=manifest.limits,
            binds=guard.binds,
            user=guard.user,
            workdir=str(workspace) if mounted and manifest.source.kind != "docker" else None,
            package=installed.package,
            home=_home_name(server, workspace) if manifest.lifetime == "shared" else None,
        )
        spec, injector = await credentials.equipped(spec, server, values, host)
        self._box, self.egress = await open_sandbox(
            host.runtime, spec, self._allowed(server), host.recorder.append, self, injector
        )
        self.meter.pid = self._box.pid
        if not self.check():
            self._on_stale(str(self.stale))

    async def _open_http(self, server: Server) -> Channel:
        from orchestrator.gateway.remote.opening import open_http_channel

        home, recorder = self._host.home, self._host.recorder
        secrets = credentials.given(server, recorder.secrets)
        opening = asyncio.ensure_future(
            open_http_channel(
                server, self.egress, self._upstream, home, secrets, self._workspace, recorder.learn_secret
            )
        )
        try:
            if self._box is not None:
                ends: list[asyncio.Future[Any]] = [opening, self._box.exited]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                if not opening.done():
                    raise UserError(self.explain(f"{server.name} {self._box.exited.result().reason}"))
            return await opening
        finally:
            opening.cancel()

    def explain(self, what: str) -> str:
        tail = self.stderr_log.tail()
        return f"{what}. Its last output on stderr:\n{tail}" if tail else f"{what}, and wrote nothing to stderr."

    def _on_stale(self, reason: str) -> None:
        self.stale = reason
        if self._box is not None:
            spawn(self._box.stop(reason, grace=0))

    async def _watch(self) -> None:
        ends: list[asyncio.Future[Any]] = []
        ends += [self._box.exited] if self._box is not None else []
        ends += [self.channel.closed] if self.channel is not self else []
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if self._box is not None and self._box.exited.done():
            reason = self._box.exited.result().reason
        else:
            reason = self.channel.closed.result()
        if rest := self._lines.finish():
            self._upstream.received(rest)
        try:
            if self.channel is not self:
                await self.channel.close(reason)
            await self._release(reason)
        finally:
            self.closed.set_result(reason)

    async def _release(self, reason: str) -> None:
        if self._box is not None:
            await self._box.stop(reason, grace=0)
        elif hasattr(self, "egress"):
            await self.egress.close()
        self.stderr_log.close()
        if self.guard is not None:
            await self.guard.close()


def _home_name(server: Server, workspace: Path | None) -> str:
    """One home per workspace, so that what a server keeps from one project never shows in another."""
    if workspace is None:
        return server.name
    return f"{server.name}--{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:12]}"

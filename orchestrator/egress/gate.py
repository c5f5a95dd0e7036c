"""One sandbox's, or one remote server's, way to the network."""

import asyncio
import contextlib
import dataclasses
import logging
import socket
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol

from orchestrator.audit.records import Record
from orchestrator.config.errors import UserError
from orchestrator.config.network import LOOPBACK, Destination
from orchestrator.egress import dial, frames, proxy, rules
from orchestrator.egress.frames import Endpoint, Kind, TunnelError
from orchestrator.egress.inject import Injector
from orchestrator.egress.ledger import Calls, Ledger
from orchestrator.egress.outbound import Outbound
from orchestrator.egress.ports import Ports
from orchestrator.egress.rules import Denial, Refused
from orchestrator.egress.tunnel import Streams, Tunnel

__all__ = ["Denial", "Egress", "Refused"]

READY_SECONDS = 30
"""The door needs a twentieth of a second; the rest is for an engine on a loaded machine."""
SETTLE_SECONDS = 1
"""The most that explaining a failed call may delay it."""

_PROXY = (LOOPBACK[0], frames.PROXY[1])
_log = logging.getLogger(__name__)


class Asker(Protocol):
    """The person, for a sandbox whose profile lets them add to its allow list."""

    on_change: Callable[[], None]

    def granted(self) -> Sequence[Destination]: ...

    def ask(self, host: str, port: int | None, call_id: str | None) -> str:
        """Raise a request without waiting for its answer. Returns a sentence for the refusal, or none."""


class Egress:
    def __init__(
        self,
        *,
        server: str,
        sandbox: str | None,
        allow: Sequence[Destination],
        record: Callable[[Record], None],
        resolver: dial.Resolver = dial.resolve,
        dialler: dial.Dialler = dial.dial,
        injector: Injector | None = None,
    ) -> None:
        self.in_flight = Calls()
        url, inside = "http://{}:{}".format(*frames.PROXY), "localhost,127.0.0.1,::1,sandbox"
        variables = {"http_proxy": url, "https_proxy": url, "no_proxy": inside}
        self.environment = variables | {name.upper(): value for name, value in variables.items()}
        self._server = server
        self._ledger = Ledger(server, sandbox, record, self.in_flight)
        self._outbound = Outbound(allow, self._ledger, resolver, dialler)
        self._outbound.escalate, self._outbound.injector = self._escalate, injector
        self._listed = tuple(allow)
        self._asker: Asker | None = None
        self._tunnel: Tunnel | None = None
        self._ports = Ports(self._send)
        self._tasks: set[asyncio.Task[None]] = set()
        self._unpaired: dict[str, bytes] = {}
        self._inward: set[int] = set()

    async def open_door(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Returns once the door is ready, holds no capability, and listens where it should."""
        tunnel = self._tunnel = Tunnel(reader, writer)
        try:
            async with asyncio.timeout(READY_SECONDS):
                kind, _, payload = await tunnel.read()
                if kind == Kind.FAILED:
                    raise TunnelError(f"it failed at {ascii(payload[:300].decode(errors='replace'))[1:-1]}")
                if kind != Kind.READY or payload != bytes(24):
                    raise TunnelError("it did not drop its capabilities")
                self._spawn(self._serve(tunnel))
                self._ports.set_allow(self._outbound.allow)
                if not await tunnel.ping():
                    raise EOFError
        except (TunnelError, EOFError, OSError) as error:
            tunnel.close()
            why = "it gave no answer" if isinstance(error, TimeoutError) else "it exited"
            why = str(error) if isinstance(error, TunnelError) else why
            raise UserError(
                f"The network door of {self._server} did not start: {why}. Run `orchestrator doctor`."
            ) from None

    def set_allow(self, allow: Sequence[Destination]) -> None:
        """Opens and closes ports, and cuts the connections that are no longer allowed."""
        self._listed = tuple(allow)
        self._outbound.set_allow([*allow, *(self._asker.granted() if self._asker else ())])
        self._ports.set_allow(self._outbound.allow)

    def set_asker(self, asker: Asker) -> None:
        """An unlisted host is still refused at once, but raises a request, and granted hosts count as listed."""
        self._asker, asker.on_change = asker, self._follow_grants
        self._follow_grants()

    def _follow_grants(self) -> None:
        if self._asker and (*self._listed, *self._asker.granted()) != self._outbound.allow:
            self.set_allow(self._listed)

    def _escalate(self, denial: Denial) -> Denial:
        if self._asker is None or denial.reason != rules.UNLISTED:
            return denial
        pending = self._asker.ask(denial.host, denial.port, self._ledger.call())
        return dataclasses.replace(denial, pending=ascii(pending)[1:-1])

    def denials(self, since: float) -> list[Denial]:
        """The latest distinct refusals since that `time.time()`, oldest first."""
        return self._ledger.denials(since)

    async def settle(self) -> None:
        """Returns when every attempt made so far is recorded, or after SETTLE_SECONDS."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                if self._tunnel:
                    await self._tunnel.ping()  # Takes the waiting connections,
                    await self._tunnel.ping()  # and then their first bytes.
                if self._outbound.deciding:
                    await asyncio.wait(self._outbound.deciding)

    def flush(self) -> None:
        """Write pending summaries and byte counts now."""
        self._ledger.flush()

    async def connect_inward(self, port: int) -> Streams:
        """Reach a server on the sandbox's own loopback. Raises OSError if none listens there."""
        if not self._tunnel:
            raise ConnectionRefusedError("the sandbox is not running")
        self._inward.add(port)
        async with asyncio.timeout(READY_SECONDS):
            return await self._tunnel.dial(port)

    async def connect(self, host: str, port: int) -> Streams:
        """A connection for the daemon's own use, treated like the sandbox's. Raises Refused or OSError."""
        with contextlib.ExitStack() as undo:
            ours, theirs = [undo.enter_context(end) for end in socket.socketpair()]
            near = await asyncio.open_unix_connection(sock=ours)
            undo.callback(near[1].close)
            streams = await asyncio.open_unix_connection(sock=theirs)
            undo.callback(streams[1].close)
            link = await self._outbound.open("http", host, port)
            link.near = near
            self._spawn(self._outbound.carry(link, near))
            undo.pop_all()
        return streams

    async def close(self) -> None:
        self._asker = None
        await self.settle()
        self._outbound.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._tunnel:
            self._tunnel.close()
        self.flush()

    def _send(self, kind: Kind, number: int, payload: bytes) -> None:
        if self._tunnel:
            self._tunnel.send(kind, number, payload)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, tunnel: Tunnel) -> None:
        try:
            await tunnel.serve(self._handle)
        except TunnelError as error:
            _log.warning("Closed the network door of %s: %s", self._server, error)
        except (EOFError, OSError):
            pass
        finally:
            tunnel.close()

    def _handle(self, kind: Kind, number: int, payload: bytes) -> None:
        assert self._tunnel
        if kind == Kind.LOOKUP:
            self._send(Kind.ANSWER, number, self._look_up(rules.canonical(payload[2:].decode("latin-1")), payload[:2]))
        elif kind == Kind.MISSED:
            self._missed(number, frames.parse_endpoint(payload))
        elif kind != Kind.OPEN:
            raise TunnelError(f"it sent {kind.name}")
        elif len(self._tasks) >= 2 * frames.MAX_STREAMS:  # A task can outlive its stream, waiting for a dial.
            self._missed(frames.CROWDED, frames.parse_endpoint(payload))
            self._send(Kind.RESET, number, b"")
        else:
            self._spawn(self._connection(frames.parse_endpoint(payload), self._tunnel.accept(number)))

    def _look_up(self, name: str, query_type: bytes) -> bytes:
        """Answers with a stand-in. Nothing is resolved until a connection is made."""
        # A resolver asks for A and AAAA together, which is one lookup.
        count = int(self._unpaired.pop(name, query_type) == query_type)
        if count:
            self._unpaired[name] = query_type
        if len(self._unpaired) > frames.MAX_STREAMS:
            del self._unpaired[next(iter(self._unpaired))]
        verdict = rules.judge_host(self._outbound.allow, name, None)
        if isinstance(verdict, Denial):
            self._ledger.deny("dns", self._escalate(verdict), count)
            return b""
        try:
            self._ledger.lookup(name, f"allowed by {verdict.host}", count)
        except OSError:
            return b""
        return self._ports.address(name).packed

    def _missed(self, protocol: int, endpoint: Endpoint) -> None:
        """An attempt that reached no listener."""
        address, port = endpoint
        host = self._ports.host(address)
        verdict = rules.judge_host(self._outbound.allow, host, port)
        if protocol == frames.CROWDED:
            verdict = Denial(host, port, f"the sandbox has {frames.MAX_STREAMS} connections open", "")
        elif protocol == socket.IPPROTO_UDP:
            verdict = Denial(host, port, "UDP never leaves a sandbox", "")
        elif address == LOOPBACK[1] or (host == "localhost" and port in self._inward):
            return  # The try that comes before 127.0.0.1, or our own wait for the program to listen.
        elif not isinstance(verdict, Denial):
            self._ports.open(endpoint)
            if address.version == 4 and not address.is_loopback:
                return  # The door has held the attempt, and now lets it through.
            verdict = Denial(host, port, "allowed, but the port was not open yet; try again", "")
        else:
            self._ports.shut(endpoint)
        self._ledger.deny("dns" if port == 53 else "tcp", self._escalate(verdict), late=address.is_loopback)

    async def _connection(self, endpoint: Endpoint, near: Streams) -> None:
        try:
            if endpoint == _PROXY:
                await proxy.serve(self._outbound, self._ports, near)
            else:
                link = await self._outbound.open("tcp", self._ports.host(endpoint[0]), endpoint[1])
                await self._outbound.carry(link, near)
        except (Refused, OSError, EOFError):
            near[1].transport.abort()
        finally:
            near[1].close()

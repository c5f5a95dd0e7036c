"""The one place where a connection is decided, recorded and dialled, and then carried."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.config.network import LOOPBACK, Address, Destination, parse_host, request_rules
from orchestrator.egress import reserved, rules
from orchestrator.egress.dial import Dialler, Proxy, Resolver, dial_any
from orchestrator.egress.frames import MAX_PAYLOAD
from orchestrator.egress.inject import Injector
from orchestrator.egress.intercept import Interception
from orchestrator.egress.ledger import Ledger, Meter, RowKind
from orchestrator.egress.rules import Denial, Refused
from orchestrator.egress.screen import Mismatch, Screen
from orchestrator.egress.tunnel import Streams

RESOLVE_SECONDS = 15
CONNECT_SECONDS = 30
"""As long as common HTTP clients wait."""
LOOKUPS_AT_ONCE = 8
"""For one sandbox, so that it cannot take every resolver thread."""
SLICE_BYTES, TURN_SECONDS = 8 * 1024, 0.002
"""Parsing costs by the request, not the byte. These bound how long pipelined requests hold the event loop."""


@dataclass(eq=False)
class Link:
    """An allowed connection."""

    kind: RowKind
    host: str
    port: int
    addresses: list[Address]
    meter: Meter
    far: Streams | None = None
    near: Streams | None = None
    forwarding: Proxy | None = None
    """Set when the far end is an HTTP proxy that expects a whole request, and not a tunnel."""
    cut: bool = False

    def abort(self) -> None:
        self.cut = True
        for streams in (self.near, self.far):
            if streams:
                streams[1].transport.abort()


async def _screened(screen: Screen, data: bytes) -> bytes:
    passed, began = [], time.monotonic()
    for at in range(0, len(data), SLICE_BYTES):
        passed.append(screen.feed(data[at : at + SLICE_BYTES]))
        if time.monotonic() - began > TURN_SECONDS:
            await asyncio.sleep(0)
            began = time.monotonic()
    return b"".join(passed)


class Outbound:
    def __init__(self, allow: Sequence[Destination], ledger: Ledger, resolver: Resolver, dialler: Dialler) -> None:
        self.allow = tuple(allow)
        self.deciding: set[asyncio.Future[None]] = set()
        """One for each attempt that has no row yet."""
        self.escalate: Callable[[Denial], Denial] = lambda denial: denial
        self.injector: Injector | None = None
        self._ledger, self._resolver, self._dialler = ledger, resolver, dialler
        self._lookups = asyncio.Semaphore(LOOKUPS_AT_ONCE)
        self._links: set[Link] = set()

    def set_allow(self, allow: Sequence[Destination]) -> None:
        self.allow = tuple(allow)
        for link in list(self._links):
            self._recheck(link)

    def close(self) -> None:
        self.allow = ()
        for link in self._links:
            link.abort()

    def _recheck(self, link: Link) -> None:
        if not link.cut and self._judge(link.host, link.port, link.addresses) != link.addresses:
            fix = rules.line_allowing(link.host, link.port)
            self._ledger.deny(link.kind, Denial(link.host, link.port, "cut, as it is no longer allowed", fix))
            link.abort()

    async def open(self, kind: RowKind, host: str, port: int, *, forward: bool = False) -> Link:
        """Raises Refused, or OSError if it cannot be recorded or reached. The link must then be given to `carry`."""
        host = rules.canonical(host)
        with self._undecided():
            link = await self._decide(kind, host, port)
        self._links.add(link)
        try:
            self._recheck(link)  # The list may have changed while it waited for its row.
            if not link.cut:
                await self._dial(link, forward)
            if link.cut:
                raise ConnectionAbortedError("it is no longer on the allow list")
        except BaseException:
            self._links.discard(link)
            link.abort()
            raise
        return link

    async def _decide(self, kind: RowKind, host: str, port: int) -> Link:
        entry = rules.judge_host(self.allow, host, port)
        verdict = entry if isinstance(entry, Denial) else self._judge(host, port, await self._resolve(host, entry))
        if isinstance(verdict, Denial):
            verdict = self.escalate(verdict)
            self._ledger.deny(kind, verdict)
            raise Refused(verdict)
        return Link(kind, host, port, verdict, await self._ledger.connection(kind, host, port, f"allowed by {entry}"))

    def _judge(self, host: str, port: int, addresses: Sequence[Address]) -> list[Address] | Denial:
        if reserved.is_reserved(host, port, addresses):
            return Denial(host, port, "approvals are answered there", "")
        if request_rules(self.allow, host, port) and not (self.injector and self.injector.bound_to(host, port)):
            return Denial(host, port, rules.UNENFORCEABLE, "")
        entry = rules.judge_host(self.allow, host, port)
        return entry if isinstance(entry, Denial) else rules.judge_addresses(self.allow, entry, host, port, addresses)

    async def _resolve(self, host: str, entry: Destination) -> list[Address]:
        if host == "localhost":
            return list(LOOPBACK)
        found: Sequence[str] = [host]
        if isinstance(parse_host(host), str):
            self._ledger.lookup(host, f"allowed by {entry.host}", count=0)  # A lookup can carry data out, too.
            with contextlib.suppress(OSError):
                async with asyncio.timeout(RESOLVE_SECONDS), self._lookups:
                    found = await self._resolver(host)
        parsed = (parse_host(each.partition("%")[0]) for each in found)
        return [each for each in parsed if each and not isinstance(each, str)]

    async def _dial(self, link: Link, forward: bool) -> None:
        proxy = Proxy.choose(link.host, link.port, forward or link.port == 80)
        link.forwarding = proxy if proxy and forward and proxy.speaks_http else None
        async with asyncio.timeout(CONNECT_SECONDS):
            if proxy:
                link.far = await proxy.connect(self._dialler, None if link.forwarding else (link.host, link.port))
            else:
                link.far = await dial_any(self._dialler, link.addresses, link.port)

    @contextlib.contextmanager
    def _undecided(self) -> Iterator[None]:
        decided = asyncio.get_running_loop().create_future()
        self.deciding.add(decided)
        try:
            yield
        finally:
            self.deciding.remove(decided)
            decided.set_result(None)

    async def carry(self, link: Link, near: Streams, request: bytes = b"") -> None:
        """Relay until both sides end. `request` is the head of the one HTTP request that the link is for, if it is."""
        link.near = near
        assert link.far
        try:
            if self.injector and self.injector.bound_to(link.host, link.port):
                await Interception(
                    link, self.injector, self._ledger, lambda: request_rules(self.allow, link.host, link.port)
                ).run(request)
            else:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._send(link, near[0], link.far[1], request))
                    group.create_task(self._receive(link, link.far[0], near[1], announce_close=bool(request)))
        except* Mismatch as errors:
            self._ledger.deny(link.kind, Denial(link.host, link.port, str(errors.exceptions[0]), ""))
            link.abort()
        except* (OSError, RuntimeError, ValueError):  # uvloop raises RuntimeError for a closed transport.
            link.abort()
        finally:
            self._links.discard(link)
            self._ledger.finish(link.meter)
            link.far[1].close()
            near[1].close()

    def _screen(self, link: Link, single_request: bool) -> Screen | None:
        """Whoever lists an address allows all that is served there. Whoever lists a name allows only that name."""
        named = link.host != "localhost" and isinstance(parse_host(link.host), str)
        listed = link.addresses and all(rules.is_listed(self.allow, each, link.port) for each in link.addresses)
        if single_request or (named and not listed):
            return Screen(link.host, single_request=single_request)
        return None

    async def _send(self, link: Link, source: asyncio.StreamReader, sink: asyncio.StreamWriter, first: bytes) -> None:
        screen = self._screen(link, bool(first))
        while data := first or await source.read(MAX_PAYLOAD):
            first = b""
            if screen:
                data = await _screened(screen, data)
                screen = None if screen.done else screen
            await self._attribute(link)
            await self._pass(link, sink, data, len(data), 0)
        if sink.can_write_eof():
            sink.write_eof()
        else:
            sink.close()

    async def _receive(
        self, link: Link, source: asyncio.StreamReader, sink: asyncio.StreamWriter, announce_close: bool
    ) -> None:
        if announce_close:  # Not every server repeats it, and a client that reused the connection would fail.
            status = await source.readline()
            extra = b"Connection: close\r\n" if status[9:10] in (b"2", b"3", b"4", b"5") else b""
            await self._pass(link, sink, status + extra, 0, len(status))
        while data := await source.read(MAX_PAYLOAD):
            await self._pass(link, sink, data, 0, len(data))
        sink.write_eof()

    async def _pass(self, link: Link, sink: asyncio.StreamWriter, data: bytes, bytes_out: int, bytes_in: int) -> None:
        if link.cut:
            raise ConnectionAbortedError
        self._ledger.count(link.meter, bytes_out, bytes_in)
        sink.write(data)
        await sink.drain()

    async def _attribute(self, link: Link) -> None:
        """A call that sends on a connection which was already open gets its own row, with the bytes from then on."""
        call = self._ledger.call()
        if call is not None and call != link.meter.attempt.call_id:
            self._ledger.finish(link.meter)
            link.meter = await self._ledger.connection(link.kind, link.host, link.port, "on a connection already open")

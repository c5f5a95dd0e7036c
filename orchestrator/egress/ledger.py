"""Turns attempts into journal rows, at a rate that no sandbox can raise."""

import asyncio
import contextlib
import math
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from orchestrator.audit.records import EgressEvent, EgressTraffic, Record
from orchestrator.egress.rules import Denial

RowKind = Literal["dns", "tcp", "http"]

SUMMARY_SECONDS = 10
"""How long counts and byte totals may wait. It is also the most of them that a killed daemon loses."""
NOTE_BURST, NOTES_PER_SECOND = 500, 1
"""Rows for lookups, and apart from them for refusals. A page with hundreds of trackers fits in the burst."""
CONNECTION_BURST, CONNECTIONS_PER_SECOND = 2000, 10
"""Rows for allowed connections. Past this, one host's connections share a row, and those to a new host wait."""
MAX_DENIALS = 20
"""More would bury the error that they explain."""
LATE_SECONDS = 0.25
MANY = "(many)"
"""The host of a row that counts attempts on more hosts than there was room to name."""


class Budget:
    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self._rate = burst, per_second
        self._left, self._at = float(burst), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left, self._at = min(self._burst, self._left + (now - self._at) * self._rate), now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class Calls(set[str]):
    """The ids of a sandbox's calls in flight."""

    _last, _last_ended = "", -math.inf

    def discard(self, call_id: object) -> None:
        super().discard(call_id)
        self._last, self._last_ended = str(call_id), time.monotonic()

    def lately(self) -> Collection[str]:
        """A refusal on loopback is heard of only afterwards, when the call that met it may just have returned."""
        return self or ([self._last] if time.monotonic() < self._last_ended + LATE_SECONDS else [])


class Attempt(NamedTuple):
    call_id: str | None
    kind: RowKind
    host: str
    port: int | None
    verdict: Literal["allow", "deny"]
    reason: str
    in_flight: int
    method: str | None = None
    path: str | None = None


@dataclass(eq=False, slots=True)
class Meter:
    """The bytes of one row."""

    id: str
    attempt: Attempt
    bytes_out: int = 0
    bytes_in: int = 0
    shared: bool = False


class Ledger:
    def __init__(self, server: str, sandbox: str | None, record: Callable[[Record], None], calls: Calls) -> None:
        self._server, self._sandbox, self._record, self._calls = server, sandbox, record, calls
        self._notes = {verdict: Budget(NOTE_BURST, NOTES_PER_SECOND) for verdict in ("allow", "deny")}
        self._connections = Budget(CONNECTION_BURST, CONNECTIONS_PER_SECOND)
        self._repeats: Counter[Attempt] = Counter()
        self._latest: dict[Attempt, Meter] = {}
        self._moved: set[Meter] = set()
        self._denials: dict[Denial, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def call(self) -> str | None:
        return _only(self._calls)

    def lookup(self, host: str, reason: str, count: int = 1) -> None:
        """Record an allowed lookup. Raises OSError if that cannot be done."""
        self._note(Attempt(self.call(), "dns", host, None, "allow", reason, len(self._calls)), count)

    def deny(self, kind: RowKind, denial: Denial, count: int = 1, *, late: bool = False) -> None:
        calls = self._calls.lately() if late else self._calls
        self._denials.pop(denial, None)
        self._denials[denial] = time.time()
        if len(self._denials) > MAX_DENIALS:
            del self._denials[next(iter(self._denials))]
        attempt = Attempt(_only(calls), kind, denial.host, denial.port, "deny", denial.reason, len(calls))
        with contextlib.suppress(OSError):  # It is refused either way.
            self._note(attempt._replace(method=denial.method, path=denial.path), count)

    def denials(self, since: float) -> list[Denial]:
        """A lookup has no port, so it is left out when a connection to that host says more."""
        recent = [denial for denial, at in self._denials.items() if at >= since]
        connected = {denial.host for denial in recent if denial.port is not None}
        return [denial for denial in recent if denial.port is not None or denial.host not in connected]

    async def connection(
        self,
        kind: RowKind,
        host: str,
        port: int | None,
        reason: str,
        method: str | None = None,
        path: str | None = None,
    ) -> Meter:
        """Record an allowed connection or request. Raises OSError if that cannot be done."""
        attempt = Attempt(self.call(), kind, host, port, "allow", reason, len(self._calls), method, path)
        self._flush_later()
        while not self._connections.take():
            if meter := self._latest.get(attempt):
                self._repeats[attempt] += 1
                meter.shared = True
                return meter
            await asyncio.sleep(1 / CONNECTIONS_PER_SECOND)
        meter = self._latest[attempt] = Meter(self._write(attempt, 1), attempt)
        return meter

    def count(self, meter: Meter, bytes_out: int, bytes_in: int) -> None:
        meter.bytes_out += bytes_out
        meter.bytes_in += bytes_in
        self._moved.add(meter)
        self._flush_later()

    def finish(self, meter: Meter) -> None:
        if meter in self._moved and not meter.shared:
            self._write_traffic(meter)

    def flush(self) -> None:
        """What cannot be written now is kept for the next time."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._latest.clear()
        for meter in list(self._moved):
            self._write_traffic(meter)
        with contextlib.suppress(OSError):
            for attempt, count in list(self._repeats.items()):
                if count:
                    self._write(attempt, count)
                del self._repeats[attempt]

    def _note(self, attempt: Attempt, count: int) -> None:
        """The first of its sort is written at once, and repeats are counted."""
        self._flush_later()
        if attempt in self._repeats:
            self._repeats[attempt] += count
        elif self._notes[attempt.verdict].take():
            self._write(attempt, 1)
            self._repeats[attempt] = 0
        else:
            many = attempt._replace(
                host=MANY, port=None, reason="too many attempts to list each", method=None, path=None
            )
            self._repeats[many] += count

    def _write(self, attempt: Attempt, count: int) -> str:
        row = uuid.uuid4().hex
        self._record(EgressEvent(time.time(), row, self._server, self._sandbox, count=count, **attempt._asdict()))
        return row

    def _write_traffic(self, meter: Meter) -> None:
        with contextlib.suppress(OSError):
            self._record(EgressTraffic(time.time(), meter.id, meter.bytes_out, meter.bytes_in))
            self._moved.discard(meter)

    def _flush_later(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(SUMMARY_SECONDS, self.flush)


def _only(calls: Collection[str]) -> str | None:
    return next(iter(calls)) if len(calls) == 1 else None

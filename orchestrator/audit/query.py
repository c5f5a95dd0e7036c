"""Reading the record without a daemon: `orchestrator sql` and `orchestrator tail`."""

import itertools
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from orchestrator.audit import segments
from orchestrator.audit.records import CallEnded, CallStarted, EgressEvent, Record
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home

POLL_SECONDS = 0.2
"""Prompt to the eye, at the cost of listing one folder."""
OUT_OF_MEMORY = 75
"""The exit status of a query process that outgrew its limit."""


class Limits(NamedTuple):
    """Room for a sort or a join over ten million calls, and for more output than a terminal or spreadsheet takes."""

    seconds: float = 60
    memory_bytes: int = 2 * 2**30
    rows: int = 1_000_000
    result_bytes: int = 256 * 2**20
    truncate: bool = False
    """Give one row more than `rows`, where there would be an error."""


class Result(NamedTuple):
    """Values of JSON columns are `msgspec.Raw`. Times are in UTC, without a zone, and intervals are text."""

    columns: list[str]
    rows: list[tuple[Any, ...]]


def run_query(home: Home, sql: str, limits: Limits | None = None, **values: str | float | None) -> Result:
    """Run one read-only statement, in a process of its own, on every record appended so far.

    The statement reads `values` with `getvariable('NAME')`, so no text is ever pasted into it.
    """
    limits = limits or Limits()
    # Beside the database where possible, so that a hard link can reach it.
    with tempfile.TemporaryDirectory(prefix="query-", dir=home.state if home.state.is_dir() else None) as scratch:
        command = [sys.executable, "-P", "-m", "orchestrator.audit.query_process"]
        request = pickle.dumps((str(home.root), scratch, sql, limits, values))
        done = subprocess.run(command, input=request, capture_output=True, check=False)
    if done.returncode:
        raise UserError(_failure(done, limits))
    answer = pickle.loads(done.stdout)
    if isinstance(answer, str):
        raise UserError(answer)
    columns, batches = answer
    return Result(columns, [row for batch in batches for row in pickle.loads(batch)])


def too_much_memory(limits: Limits) -> str:
    return f"the query needs more than {limits.memory_bytes // 2**20} MB of memory; narrow it with WHERE or LIMIT"


def _failure(done: subprocess.CompletedProcess[bytes], limits: Limits) -> str:
    if done.returncode == -signal.SIGALRM:
        return f"the query was stopped after {limits.seconds:g} seconds; narrow it with WHERE or LIMIT"
    if done.returncode == OUT_OF_MEMORY:
        return too_much_memory(limits)
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"the query's process ended with status {done.returncode}: {last_words}"


class FinishedCall(NamedTuple):
    call: CallStarted
    outcome: CallEnded


_FOLLOWED = (CallStarted, CallEnded, EgressEvent)


def follow(home: Home, last: int, *, wait: bool = True) -> Iterator[FinishedCall | EgressEvent]:
    """The last finished calls and egress events, oldest first, and then, with `wait`, new ones as they come."""
    position = segments.Position()
    for segment in reversed(segments.numbers(home)):
        if found := next(segments.chunks(home, segments.Position(segment)), None):
            position = found[1]
            break
    yield from _recent(home, position, last)
    in_flight: dict[str, CallStarted] = {}
    before = _EarlierCalls(_newest_first(home, position))
    while wait:
        for chunk, reached in segments.chunks(home, position):
            position = reached
            for record in segments.records(segments.lines(chunk), _FOLLOWED):
                if isinstance(record, CallStarted):
                    in_flight[record.id] = record
                elif isinstance(record, EgressEvent):
                    yield record
                elif isinstance(record, CallEnded) and (
                    call := in_flight.pop(record.id, None) or before.take(record.id)
                ):
                    yield FinishedCall(call, record)
        time.sleep(POLL_SECONDS)


class _EarlierCalls:
    """The calls that were in flight when following began, found by reading back no further than needed."""

    def __init__(self, newest_first: Iterator[Record]) -> None:
        self._records = newest_first
        self._ended: set[str] = set()
        self._in_flight: dict[str, CallStarted] = {}

    def take(self, id_: str) -> CallStarted | None:
        while id_ not in self._in_flight and (record := next(self._records, None)):
            if isinstance(record, CallEnded):
                self._ended.add(record.id)
            elif isinstance(record, CallStarted):
                if record.id not in self._ended:
                    self._in_flight[record.id] = record
                self._ended.discard(record.id)
        return self._in_flight.pop(id_, None)


def _newest_first(home: Home, end: segments.Position) -> Iterator[Record]:
    for segment in reversed(segments.numbers(home)):
        if segment <= end.segment:
            for chunk, _ in itertools.islice(segments.chunks(home, segments.Position(segment)), 1):
                lines = segments.lines(chunk[: end.offset] if segment == end.segment else chunk)
                yield from segments.records(reversed(lines), _FOLLOWED)


def _recent(home: Home, end: segments.Position, count: int) -> Iterator[FinishedCall | EgressEvent]:
    shown: list[CallEnded | EgressEvent] = []
    calls: dict[str, CallStarted] = {}
    wanted: set[str] = set()
    for record in _newest_first(home, end):
        if len(shown) >= count and not wanted:
            break
        if isinstance(record, CallStarted) and record.id in wanted:
            wanted.remove(record.id)
            calls[record.id] = record
        elif isinstance(record, CallEnded | EgressEvent) and len(shown) < count:
            shown.append(record)
            if isinstance(record, CallEnded):
                wanted.add(record.id)
    for event in reversed(shown):
        if isinstance(event, EgressEvent):
            yield event
        elif event.id in calls:
            yield FinishedCall(calls[event.id], event)

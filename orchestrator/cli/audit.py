"""`sql` and `tail`."""

import contextlib
import sys
import time
from argparse import Namespace

import msgspec

from orchestrator.audit.query import FinishedCall, follow, run_query
from orchestrator.audit.records import EgressEvent
from orchestrator.cli.output import one_line, print_json_line, print_rows
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.control import client


def sql(home: Home, options: Namespace) -> None:
    if options.json and options.csv:
        raise UserError("Choose one of --json and --csv.")
    with contextlib.suppress(UserError, TimeoutError):
        client.request(home, "flush", timeout=2)
    result = run_query(home, sys.stdin.read() if options.query == "-" else options.query)
    print_rows(result.columns, result.rows, "json" if options.json else "csv" if options.csv else "table")


def tail(home: Home, options: Namespace) -> None:
    for entry in follow(home, options.last, wait=not options.no_follow):
        if not options.json:
            print(one_line(_line(entry)))
        elif isinstance(entry, FinishedCall):
            print_json_line(
                {"type": "call"} | msgspec.structs.asdict(entry.outcome) | msgspec.structs.asdict(entry.call)
            )
        else:
            print_json_line({"type": "egress"} | msgspec.structs.asdict(entry))
        sys.stdout.flush()


def _line(entry: FinishedCall | EgressEvent) -> str:
    if isinstance(entry, EgressEvent):
        where = f"{entry.host}:{entry.port}" if entry.port else entry.host
        times = f" x{entry.count}" if entry.count > 1 else ""
        return f"{_clock(entry.ts)} {entry.verdict:<5} {entry.server} {entry.kind} {where}{times}: {entry.reason}"
    call, outcome = entry
    name = f"{call.server}__{call.tool}" if call.server and call.tool else f"{call.server or 'gateway'} {call.method}"
    took = "" if outcome.duration_ms is None else f" in {outcome.duration_ms:.1f} ms"
    detail = bytes(call.arguments)[:120].decode(errors="ignore") if call.verdict == "allow" else call.reason
    return f"{_clock(call.ts)} {call.verdict:<5} {name} {call.risk} {outcome.status}{took} {detail}"


def _clock(when: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(when))

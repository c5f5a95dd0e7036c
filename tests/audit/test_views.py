"""The ready-made views and the dashboard's queries, against the same sums in Python."""

import math
import random
import time

import duckdb
import pytest
from msgspec.structs import replace

from orchestrator.audit import database, summaries
from orchestrator.audit.file_records import FileChanged
from orchestrator.audit.journal import Journal
from orchestrator.audit.query import run_query
from orchestrator.config.home import Home
from orchestrator.control.dashboard import charts, reading
from tests.audit.samples import egress, ended, started

STATUSES = ["ok"] * 6 + ["tool_error", "tool_error", "timeout", "denied"]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Of 600 calls, 500 are summarised in two steps, 50 more are in the file, and 50 are only in the journal."""
    home, chance, calls, now = Home(tmp_path_factory.mktemp("home")), random.Random(1), [], time.time()
    journal = Journal(home)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summaries, "MAX_BEHIND", 100)
        for n in range(600):
            status, when = chance.choice(STATUSES), now - (600 - n) // 3 * 200 - 1  # Three calls share each time.
            call = replace(started(f"c{n:03}"), ts=when, tool=chance.choice("ab"), session=f"s{n // 100}")
            call.verdict = "deny" if status == "denied" else "allow"
            outcome = replace(ended(call.id), status=status, duration_ms=chance.lognormvariate(5, 2))
            calls.append((call, outcome))
            journal.append(call)
            journal.append(outcome)
            if n + 1 in (300, 500, 550):
                database.catch_up(home)
    for id_, call_id, in_flight in (("own", "c599", 1), ("idle", None, 0), ("crowded", None, 2)):
        journal.append(replace(egress(id_), host=id_, call_id=call_id, in_flight=in_flight, verdict="deny", count=2))
    journal.append(FileChanged(time.time(), "f", "c599", "/work", "/work/a", "created", "agent", "call"))
    journal.close()
    return home, calls


def test_latencies_are_within_a_tenth(log):
    home, calls = log
    rows = run_query(home, "SELECT tool, calls, p50_ms, p95_ms, max_ms FROM slowest_tools").rows
    assert len(rows) == 2
    for tool, count, p50, p95, most in rows:
        times = sorted(end.duration_ms for call, end in calls if call.tool == tool and call.verdict == "allow")
        assert (count, most) == (len(times), round(times[-1], 1))
        assert [p50, p95] == pytest.approx([times[math.ceil(share * count) - 1] for share in (0.5, 0.95)], rel=0.11)


def test_failures_are_counted_once(log):
    home, calls = log
    rows = run_query(home, "SELECT tool, calls, failed, denied, commonest_failure FROM failure_rates ORDER BY 1").rows
    statuses = {tool: [end.status for call, end in calls if call.tool == tool] for tool in "ab"}
    assert rows == [
        (tool, len(own), own.count("tool_error") + own.count("timeout"), own.count("denied"), "tool_error")
        for tool, own in statuses.items()
    ]


def test_egress_views(log):
    assert run_query(log[0], "SELECT host FROM idle_egress").rows == [("idle",)]
    assert run_query(log[0], "SELECT count(*), sum(attempts) FROM denied_hosts").rows == [(3, 6)]


def test_a_sessions_timeline_is_in_order(log):
    rows = run_query(log[0], "SELECT kind, what FROM timeline WHERE session = 's5'").rows
    assert (len(rows), rows[-2:]) == (102, [("egress", "own:443"), ("file", "/work/a")])


def test_any_client_has_the_views(log):
    with duckdb.connect(log[0].database, read_only=True) as own:
        assert own.sql("SELECT sum(calls) FROM store.by_tool_totals").fetchall() == [(500,)]
        assert own.sql("SELECT sum(calls) FROM failure_rates").fetchall() == [(550,)]


@pytest.mark.parametrize("outcome", ["", "denied"])
def test_pages_of_calls_miss_none_and_repeat_none(log, monkeypatch, outcome):
    home, calls = log
    monkeypatch.setattr(reading, "SEARCHED", 150)
    pages = [reading.calls(home, outcome=outcome)]
    while pages[-1]["next"]:
        pages.append(reading.calls(home, outcome=outcome, before=pages[-1]["next"]))
    wanted = [call.id for call, end in reversed(calls) if outcome in ("", end.status)]
    assert len(pages) > 1
    assert [row["id"] for page in pages for row in page["rows"]] == wanted


@pytest.mark.parametrize("span", ["hour", "week"])
def test_charts_add_up(log, span):
    home, calls = log
    data = charts.charts(home, span, offset=-8 * 3600)
    within = [end for call, end in calls if call.ts * 1000 >= data["start"]]
    assert data["total"]["calls"] == sum(point["calls"] for point in data["points"]) == len(within) > 0
    assert data["total"]["tokens"] == sum(end.tokens for end in within)

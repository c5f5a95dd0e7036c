"""Ready-made views for the usual questions. They are in the file too, for any DuckDB client."""

from typing import NamedTuple

from orchestrator.audit.summaries import FAILED, latencies


class View(NamedTuple):
    name: str
    summary: str
    query: str
    narrowed: str = ""
    """What follows `FROM name` in an example."""

    @property
    def example(self) -> str:
        return f"FROM {self.name}{self.narrowed}"


_FAILURES = f"""
    SELECT server, tool, sum(n)::BIGINT AS calls, coalesce(sum(n) FILTER ({FAILED}), 0)::BIGINT AS failed,
        round(100 * failed / calls, 1) AS failed_percent,
        coalesce(sum(n) FILTER (status = 'denied'), 0)::BIGINT AS denied,
        arg_max(status, n) FILTER ({FAILED}) AS commonest_failure
    FROM (SELECT server, tool, status, sum(calls) AS n FROM store.by_tool GROUP BY ALL)
    GROUP BY server, tool ORDER BY failed DESC, denied DESC, server, tool"""

_DENIED = """
    SELECT server, host, port, sum(count)::BIGINT AS attempts, min(ts) AS first_seen, max(ts) AS last_seen,
        arg_max(reason, ts) AS reason
    FROM egress WHERE verdict = 'deny' GROUP BY ALL ORDER BY attempts DESC, last_seen DESC"""

_IDLE = """
    SELECT ts, server, sandbox, kind, host, port, verdict, reason, count, bytes_out, bytes_in
    FROM egress WHERE call_id IS NULL AND in_flight = 0 ORDER BY ts DESC"""

_TIMELINE = """
    SELECT session, ts, 'call' AS kind, id AS call_id, server, coalesce(tool, method) AS what, status AS outcome,
        if(verdict = 'allow', arguments::VARCHAR, reason) AS detail
    FROM calls
    UNION ALL SELECT c.session, e.ts, 'egress', c.id, e.server, concat_ws(':', e.host, e.port), e.verdict, e.reason
    FROM egress e JOIN calls c ON c.id = e.call_id
    UNION ALL SELECT c.session, f.ts, 'file', c.id, c.server, f.path, f.kind, f.cause
    FROM file_changes f JOIN calls c ON c.id = coalesce(f.reverts, f.call_id)
    UNION ALL SELECT session, coalesce(answered, ts), 'approval', call_id, server, what, answer,
        concat_ws(': ', channel, nullif(answer_reason, ''))
    FROM approvals
    ORDER BY ts"""

_RECENT = "ts > now()::TIMESTAMP - INTERVAL 1 DAY"

VIEWS = [
    View(
        "slowest_tools",
        "Each tool's latency, slowest first",
        latencies("store.by_tool", "server, tool") + " ORDER BY p95_ms DESC, server, tool",
    ),
    View("failure_rates", "How often each tool fails or is denied", _FAILURES),
    View("denied_hosts", "What servers tried to reach, and were refused", _DENIED),
    View("idle_egress", "Lookups and connections made with no call in flight", _IDLE),
    View(
        "timeline",
        "One session's calls, connections, file changes and approvals",
        _TIMELINE,
        f" -- The latest session, for the last day. For another: WHERE session = 'ID'\nWHERE {_RECENT}\n"
        f"  AND session = (SELECT arg_max(session, ts) FROM calls WHERE {_RECENT})",
    ),
]

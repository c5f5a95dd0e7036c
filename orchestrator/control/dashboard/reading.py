"""Calls, as a list and one by one."""

import contextlib
from typing import Literal

import msgspec

from orchestrator.audit.query import run_query
from orchestrator.audit.summaries import FAILED
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.protocol.messages import Json

PAGE = 100
SEARCHED = 100_000
"""About this many calls are searched at a time, so that a page takes as long on a large log as on a small one."""
MAX_LISTED = 100
"""Of one call's files, and of its connections."""

_OUTCOMES = {"": "true", "failed": FAILED, "running": "status IS NULL"}
_WORDS = "concat_ws(' ', id, server || '__' || tool, method, client, arguments, reason, result_preview)"
_BEFORE = "make_timestamp(getvariable('before')::BIGINT)"
_CALLS = f"""
    WITH edge AS MATERIALIZED (
        SELECT coalesce(max(hour), make_timestamp(0)) AS since FROM (
            SELECT hour, sum(sum(calls)) OVER (ORDER BY hour DESC) AS newer, hour = min(hour) OVER () AS oldest
            FROM store.by_hour WHERE hour <= {_BEFORE} - INTERVAL 1 HOUR GROUP BY hour)
        WHERE newer > getvariable('reach') AND NOT oldest),
    chosen AS MATERIALIZED (
        SELECT id, ts FROM calls
        WHERE ts >= (FROM edge) AND ts <= {_BEFORE} AND (ts < {_BEFORE} OR id < getvariable('before_id')) AND CONDITIONS
        ORDER BY ts DESC, id DESC LIMIT {PAGE + 1}),
    page AS (
        SELECT id, epoch_us(ts) AS us, epoch_ms(ts) AS ms, server, tool, method,
            left(arguments, 200) AS arguments, risk, status, duration_ms
        FROM calls WHERE ts IN (SELECT ts FROM chosen) AND id IN (SELECT id FROM chosen)),
    hosts AS (
        SELECT call_id AS id, count(DISTINCT host) FILTER (verdict = 'allow' AND kind != 'dns') AS reached,
            count(DISTINCT host) FILTER (verdict = 'deny') AS blocked
        FROM egress WHERE ts >= (SELECT min(ts) FROM chosen) AND call_id IN (SELECT id FROM chosen) GROUP BY ALL),
    files AS (
        SELECT call_id AS id, count(DISTINCT path) AS files
        FROM file_changes WHERE ts >= (SELECT min(ts) FROM chosen) AND call_id IN (SELECT id FROM chosen) GROUP BY ALL)
    SELECT (SELECT epoch_us(since) FROM edge), coalesce(list(found ORDER BY us DESC, id DESC), [])
    FROM (FROM page LEFT JOIN hosts USING (id) LEFT JOIN files USING (id)) AS found"""

_CALL = f"""
    WITH own AS MATERIALIZED (FROM calls WHERE id = getvariable('id')),
    reached AS MATERIALIZED (FROM egress WHERE call_id = getvariable('id')),
    changed AS MATERIALIZED (FROM file_changes WHERE call_id = getvariable('id'))
    SELECT id, epoch_ms(ts) AS ms, session, client, profile, workspace, server, method, tool, risk, verdict, rule,
        reason, status, duration_ms, result_preview, result_bytes, arguments::VARCHAR AS arguments,
        sent_arguments::VARCHAR AS sent_arguments,
        (SELECT count(*) FROM reached) AS egress_count, (SELECT count(*) FROM changed) AS file_count,
        ARRAY(SELECT struct_pack(kind, host, port, verdict, reason, count, bytes_out, bytes_in)
            FROM reached ORDER BY verdict DESC, ts LIMIT {MAX_LISTED}) AS egress,
        ARRAY(SELECT struct_pack(path, kind, cause, note, diff) FROM changed ORDER BY path LIMIT {MAX_LISTED}) AS files,
        ARRAY(SELECT struct_pack(kind, what, answer, channel, answer_reason)
            FROM approvals WHERE call_id = getvariable('id') ORDER BY ts) AS approvals
    FROM own"""
_END_OF_TIME = 2**62


def calls(
    home: Home,
    /,
    text: str = "",
    server: str = "",
    outcome: Literal["", "ok", "failed", "denied", "waiting", "running"] = "",
    session: str = "",
    before: tuple[int, str] | None = None,
) -> Json:
    """Newest first. `next` is the `before` of the next page, and `searched` says how far back a short page looked."""
    given = {"text": text.lower(), "server": server, "session": session}
    tests = {"text": f"contains(lower({_WORDS}), getvariable('text'))"}
    conditions = [tests.get(name, f"{name} = getvariable('{name}')") for name, value in given.items() if value]
    conditions.append(_OUTCOMES.get(outcome, f"status = '{outcome}'"))
    reach = _END_OF_TIME if session else SEARCHED if text or server or outcome else PAGE
    moment, last_id = before or (_END_OF_TIME, "")
    statement = _CALLS.replace("CONDITIONS", " AND ".join(conditions))
    [(since, rows)] = run_query(home, statement, None, reach=reach, before=moment, before_id=last_id, **given).rows
    if len(rows) > PAGE:
        return {"rows": rows[:PAGE], "next": (rows[PAGE - 1]["us"], rows[PAGE - 1]["id"]), "searched": None}
    return {"rows": rows, "next": (since, "") if since else None, "searched": since // 1000 or None}


def call(home: Home, /, call_id: str) -> Json:
    columns, rows = run_query(home, _CALL, id=call_id)
    if not rows:
        raise UserError(f"There is no call {call_id!r}.")
    found = dict(zip(columns, rows[0], strict=True))
    return found | {name: _indented(found[name] or "null") for name in ("arguments", "sent_arguments")}


def _indented(text: str) -> str:
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.format(text)
    return text

"""The figures behind the charts."""

import time
from typing import Literal

from orchestrator.audit.query import run_query
from orchestrator.audit.summaries import FAILED, MEASURES, latencies
from orchestrator.config.home import Home
from orchestrator.protocol.messages import Json

HOUR = 3600
SPANS = {"hour": (60, 60), "day": (HOUR, 24), "week": (3 * HOUR, 56), "month": (24 * HOUR, 30)}
"""The seconds that a point covers, and the number of points."""

_BY_MINUTE = f"(SELECT ts AS hour, {MEASURES} FROM calls WHERE status IS NOT NULL)"
_POINTS = f"""
    WITH placed AS MATERIALIZED (
        SELECT unnest([point, -1]) AS point, * EXCLUDE point FROM (
            SELECT (epoch_ms(hour) // 1000 - getvariable('start')) // getvariable('step') AS point, status, band,
                sum(calls) AS calls, sum(total_ms) AS total_ms, max(max_ms) AS max_ms, sum(tokens) AS tokens
            FROM SOURCE WHERE hour >= epoch_ms(1000::BIGINT * getvariable('start')) GROUP BY ALL))
    SELECT point, counts.calls, failed, denied, tokens, p50_ms AS p50, p95_ms AS p95 FROM (
        SELECT point, sum(calls) AS calls, sum(if({FAILED}, calls, 0)) AS failed,
            sum(if(status = 'denied', calls, 0)) AS denied, sum(tokens) AS tokens
        FROM placed GROUP BY point) AS counts
    LEFT JOIN ({latencies("placed", "point")}) USING (point)"""
"""Point -1 is the whole period."""
_NOTHING = {"calls": 0, "failed": 0, "denied": 0, "tokens": 0, "p50": None, "p95": None}


def charts(home: Home, /, span: Literal["hour", "day", "week", "month"], offset: int = 0) -> Json:
    """`offset` is the seconds by which the person's clock is ahead of UTC, so that a day starts at their midnight."""
    step, count = SPANS[span]
    shift = offset // HOUR * HOUR
    start = ((int(time.time()) + shift) // step + 1 - count) * step - shift
    source = _BY_MINUTE if step < HOUR else "store.by_hour"
    columns, rows = run_query(home, _POINTS.replace("SOURCE", source), start=start, step=step)
    found = {point: dict(zip(columns[1:], figures, strict=True)) for point, *figures in rows}
    points = [found.get(point, _NOTHING) for point in range(count)]
    return {"start": start * 1000, "step": step * 1000, "points": points, "total": found.get(-1, _NOTHING)}

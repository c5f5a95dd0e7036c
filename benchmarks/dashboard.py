"""Time the ready-made views and the dashboard's queries on generated rows.

    python benchmarks/dashboard.py FOLDER [CALLS]

The rows cover the last 30 days, with 60 tools, one session per 500 calls, and one connection per 10. A folder that
already has them is reused. Each time is the best of three, and includes starting the query's process.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb

from orchestrator.audit import database
from orchestrator.audit.journal import Journal
from orchestrator.audit.query import run_query
from orchestrator.audit.records import Event
from orchestrator.audit.views import VIEWS
from orchestrator.config.home import Home
from orchestrator.control.dashboard import charts, reading

ROWS = """
    CREATE TEMP MACRO moment(n) AS make_timestamp((({now} - 30 * 86400 * (1 - n / {calls})) * 1e6)::BIGINT);
    CREATE TEMP MACRO call_id(n) AS md5((n // 100000)::VARCHAR)[:10] || '-' || n;
    INSERT INTO store.calls BY NAME SELECT moment(n) AS ts, call_id(n) AS id, 'local' AS identity,
        md5((n // 500)::VARCHAR)[:16] AS session, 'cli' AS client, 'dev' AS profile, '/project' AS workspace,
        'server' || hash(n) % 60 // 6 AS server, 'tools/call' AS method, 'tool' || hash(n) % 60 AS tool,
        json_object('path', '/project/src/' || hash(n, 1) % 9999 || '.py') AS arguments, '{{}}' AS facts, 'L1' AS risk,
        'allow' AS verdict, 'L1' AS rule, 'a read' AS reason,
        CASE hash(n, 2) % 50 WHEN 0 THEN 'tool_error' WHEN 1 THEN 'denied' ELSE 'ok' END AS status,
        round(exp(hash(n, 3) % 8000 / 1000), 3) AS duration_ms, 'result ' || md5(n::VARCHAR) AS result_preview,
        hash(n, 4) % 9000 AS result_bytes, hash(n, 4) % 2000 AS tokens, 'box' AS sandbox
    FROM range({calls}) AS rows(n);
    INSERT INTO store.egress BY NAME SELECT moment(n) AS ts, 'e' || n AS id, 'server' || hash(n) % 60 // 6 AS server,
        'box' AS sandbox, if(n % 1000 = 0, NULL, call_id(n)) AS call_id, 'tcp' AS kind,
        'host' || hash(n) % 200 || '.example' AS host, 443 AS port, if(n % 200 = 0, 'deny', 'allow') AS verdict,
        'a reason' AS reason, 1 AS count, (n % 1000 > 0)::INT AS in_flight
    FROM range(0, {calls}, 10) AS rows(n);
    INSERT INTO store.egress_totals BY NAME
    SELECT ts, id, 900 AS bytes_out, 9000 AS bytes_in FROM store.egress WHERE verdict = 'allow'"""


def generate(home: Home, calls: int) -> None:
    journal = Journal(home)
    journal.append(Event(time.time(), "start", None, "generated"))
    journal.close()
    database.catch_up(home)
    with duckdb.connect() as connection:
        database.attach(connection, home.database, f"ROW_GROUP_SIZE {database.ROW_GROUP_ROWS}")
        connection.execute("USE stored;" + ROWS.format(now=time.time(), calls=calls))
        database.summarise(connection)


def questions(home: Home) -> dict[str, Callable[[], object]]:
    middle = reading.calls(home, before=(int((time.time() - 15 * 86400) * 1e6), ""))["rows"][0]["id"]
    session = reading.call(home, middle)["session"]
    return {
        "SELECT 1": partial(run_query, home, "SELECT 1"),
        **{view.name: partial(run_query, home, view.example) for view in VIEWS},
        "timeline, by id": partial(run_query, home, f"FROM timeline WHERE session = '{session}'"),
        "calls": partial(reading.calls, home),
        "calls, failed": partial(reading.calls, home, outcome="failed"),
        "calls, no match": partial(reading.calls, home, text="nothing has this"),
        "calls of a session": partial(reading.calls, home, session=session),
        "one call": partial(reading.call, home, middle),
        **{f"charts, {span}": partial(charts.charts, home, span) for span in charts.SPANS},
    }


def timed(ask: Callable[[], object]) -> tuple[float, float]:
    before = os.times()
    ask()
    after = os.times()
    return after.elapsed - before.elapsed, sum(after[:4]) - sum(before[:4])


if __name__ == "__main__":
    folder = Home(Path(sys.argv[1]))
    if not folder.database.exists():
        generate(folder, int(sys.argv[2]) if sys.argv[2:] else 10_000_000)
    for name, ask in questions(folder).items():
        wall, cpu = min(timed(ask) for _ in range(3))
        print(f"{name:<20} {wall:.2f} s, {cpu:.2f} s of CPU", flush=True)

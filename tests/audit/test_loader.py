import asyncio
import datetime
import subprocess
import sys

import duckdb
import pytest

from orchestrator.audit import database, loader, records, segments
from orchestrator.audit.loader import Loader
from tests.audit.samples import add_calls, egress, ended, started

pytestmark = pytest.mark.anyio


def stored(home, sql):
    with duckdb.connect(home.database, read_only=True) as connection:
        return connection.execute(sql).fetchall()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


def has_calls(home, count):
    try:
        return stored(home, "SELECT count(*) FROM calls") == [(count,)]
    except duckdb.Error:
        return False


def test_records_of_one_thing_meet_across_loads(home, journal):
    for record in (records.SandboxStarted(0.5, "box", "files", "docker", "image"), started("1"), egress("e")):
        journal.append(record)
    database.catch_up(home)
    assert stored(home, "SELECT id, status, arguments->>'path' FROM calls") == [("1", None, "a.txt")]
    assert stored(home, "SELECT bytes_out, bytes_in FROM egress") == [(0, 0)]
    for record in (
        records.EgressTraffic(1.0, "e", 1, 2),
        records.EgressTraffic(2.0, "e", 10, 20),
        ended("1"),
        records.SandboxEnded(60.0, "box", "stopped"),
        records.Event(3.0, "reload", None, "ok"),
    ):
        journal.append(record)
        database.catch_up(home)
    at = datetime.datetime.fromisoformat
    assert stored(home, "SELECT id, status, duration_ms, result_preview FROM calls") == [("1", "ok", 1.5, "done")]
    assert stored(home, "SELECT bytes_out, bytes_in FROM egress") == [(10, 20)]
    assert stored(home, "FROM sandboxes") == [
        ("box", "files", "docker", "image", at("1970-01-01 00:00:00.5"), at("1970-01-01 00:01"), "stopped")
    ]
    assert stored(home, "FROM events") == [(at("1970-01-01 00:00:03"), "reload", None, "ok")]


def older_schema(home):
    with duckdb.connect(home.database) as connection:
        connection.execute("UPDATE store.progress SET version = '0'; DELETE FROM store.calls")


@pytest.mark.parametrize(
    "harm",
    [
        lambda home: home.database.unlink(),
        lambda home: home.database.write_bytes(b""),
        lambda home: home.database.write_bytes(b"junk" * 9000),
        lambda home: home.database.write_bytes(home.database.read_bytes()[:20_000]),
        older_schema,
    ],
)
def test_an_unusable_file_is_rebuilt(home, journal, harm):
    add_calls(journal, range(8))
    database.catch_up(home)
    harm(home)
    database.catch_up(home)
    assert stored(home, "SELECT count(*), count(DISTINCT id) FROM calls") == [(8, 8)]


def test_a_damaged_line_is_reported_and_costs_only_itself(home, journal):
    journal.append(started("odd", rb'"\ud800"'))
    add_calls(journal, [1, 2])
    path = segments.path_of(home, 1)
    path.write_bytes(path.read_bytes().replace(b'"id":"1","identity"', b'"id":\xff"identity"'))
    database.catch_up(home)
    assert stored(home, "SELECT id FROM calls ORDER BY id") == [("2",), ("odd",)]
    assert stored(home, "SELECT kind FROM events") == [("damage",)]


async def test_a_held_file_or_a_killed_child_only_delays_loading(home, journal):
    running = Loader(home, journal)
    running.start()
    add_calls(journal, range(10))
    await until(lambda: has_calls(home, 10))
    with database.turn(home):
        held = duckdb.connect(home.database)
    add_calls(journal, range(10, 20))
    await until(lambda: running.problem)
    assert "another program" in running.problem
    running._child.kill()
    held.close()
    await until(lambda: running.problem is None)
    add_calls(journal, range(20, 30))
    await running.close()
    assert stored(home, "SELECT count(*), count(DISTINCT id), count(status) FROM calls") == [(30, 30, 30)]
    assert home.database.stat().st_mode & 0o777 == 0o600


async def test_the_child_leaves_when_idle_and_comes_back(home, journal, monkeypatch):
    monkeypatch.setattr(loader, "IDLE_SECONDS", 0.1)
    running = Loader(home, journal)
    running.start()
    await until(lambda: home.database.exists() and running._child is None)
    add_calls(journal, [1])
    await until(lambda: has_calls(home, 1))
    await running.close()
    assert running._child is None


def test_the_daemon_side_never_imports_duckdb():
    code = "import sys, orchestrator.audit.loader, orchestrator.audit.query; print('duckdb' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"

import datetime
import itertools
import threading

import duckdb
import pytest

from orchestrator.audit import database
from orchestrator.audit.query import Limits, follow, run_query
from orchestrator.config.errors import UserError
from tests.audit.samples import add_calls, egress, ended, started

COUNTS = "SELECT count(*), count(DISTINCT id), count(status) FROM calls"


def test_an_empty_home_has_the_public_tables_and_is_left_alone(home):
    assert run_query(home, "FROM egress").columns[:4] == ["ts", "server", "sandbox", "call_id"]
    assert not home.root.exists()


@pytest.mark.parametrize("read_only", [True, False])
@pytest.mark.parametrize("more", [1, 30])
def test_every_record_is_seen_while_a_client_holds_the_file(home, journal, read_only, more):
    journal.append(started("slow"))
    database.catch_up(home)
    with duckdb.connect(home.database, read_only=read_only):
        add_calls(journal, range(more))
        journal.append(ended("slow"))
        journal.append(started("in flight"))
        assert run_query(home, COUNTS).rows == [(more + 2, more + 2, more + 1)]


def test_every_record_is_seen_while_the_loader_writes(home, journal):
    add_calls(journal, range(60))
    loading = threading.Thread(target=database.catch_up, args=[home])
    loading.start()
    assert run_query(home, COUNTS).rows == [(60, 60, 60)]
    loading.join()


@pytest.mark.parametrize("where", [0, 0.3, 0.6, 0.9])
def test_a_damaged_file_gives_the_right_answer(home, journal, where):
    add_calls(journal, range(8))
    database.catch_up(home)
    data = home.database.read_bytes()
    start = int(len(data) * where)
    home.database.write_bytes(data[:start] + b"\xff" * 300_000 + data[start + 300_000 :])
    assert len(run_query(home, "FROM calls").rows) == 8


def test_values_arrive_whole(home, journal):
    journal.append(started("1", b'{"n":123456789012345678901234567890}'))
    sql = "SELECT arguments, INTERVAL 1 MONTH AS a, [TIMESTAMPTZ '2030-01-01 01:00:00+01'] AS a FROM calls -- end"
    result = run_query(home, sql)
    [(arguments, *others)] = result.rows
    assert result.columns == ["arguments", "a", "a"]
    assert bytes(arguments) == b'{"n":123456789012345678901234567890}'
    assert others == ["1 month", [datetime.datetime.fromisoformat("2030-01-01")]]
    assert "Projection" in run_query(home, "EXPLAIN SELECT 1").rows[0][1]
    assert run_query(home, "FROM range(50000) ORDER BY 1 DESC").rows == [(n,) for n in reversed(range(50000))]
    assert run_query(home, "PIVOT (SELECT risk FROM calls) ON risk USING count(*)") == (["L1"], [(1,)])


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("DELETE FROM stored.store.calls", "read-only"),
        ("EXPLAIN ANALYZE DELETE FROM store.calls", "read-only"),
        ("SELECT 1; SELECT 2", "only one"),
        ("", "only one"),
        ("ATTACH '{folder}/new.db'", "read-only"),
        ("COPY calls TO '{folder}/out.csv'", "read-only"),
        ("EXPLAIN ANALYZE COPY calls TO '{folder}/out.csv'", "no files"),
        ("INSTALL nothing FROM '{folder}'", "read-only"),
        ("SET enable_external_access = true", "read-only"),
        ("FROM read_csv('{folder}/private.csv')", "no files"),
        ("SELEC 1", "syntax error"),
        ("FROM cals", "The tables are calls"),
    ],
)
def test_anything_but_reading_the_tables_is_refused(home, journal, tmp_path, sql, message):
    (tmp_path / "private.csv").write_text("a\n1\n")
    with pytest.raises(UserError, match=message):
        run_query(home, sql.format(folder=tmp_path))
    assert {path.name for path in tmp_path.iterdir()} == {"private.csv", home.root.name}


@pytest.mark.parametrize(
    ("sql", "limits", "message"),
    [
        ("SELECT sum(hash(range)) FROM range(1000000000000)", Limits(seconds=0.2), "stopped after"),
        ("FROM range(1000000000000)", Limits(rows=5000), "5,000 rows"),
        ("SELECT repeat('x', 999) || range FROM range(100000)", Limits(result_bytes=2**20), "1 MB"),
        ("SELECT repeat('x', 900000000 + range) FROM range(1)", Limits(memory_bytes=2**27), "128 MB of memory"),
    ],
)
def test_limits(home, sql, limits, message):
    with pytest.raises(UserError, match=message):
        run_query(home, sql, limits)


def test_follow_gives_the_last_events_and_then_new_ones(home, journal):
    journal.append(started("slow"))
    journal.append(started("slower"))
    add_calls(journal, range(20))
    journal.append(egress("e"))
    journal.append(ended("slow"))
    events = (event.call.id if hasattr(event, "call") else event.id for event in follow(home, 3))
    assert list(itertools.islice(events, 3)) == ["19", "e", "slow"]
    add_calls(journal, range(20, 40))
    journal.append(ended("slower"))
    assert list(itertools.islice(events, 21)) == [*map(str, range(20, 40)), "slower"]
    assert len(list(follow(home, 1000, wait=False))) == 43

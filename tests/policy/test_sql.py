import contextlib
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.policy.sql import sql_effects
from tests.policy.support import DEV, call, judge, profile, shell

NETWORKED = {"network": {"allow": ["localhost:5432"]}}


def sql(text, *profiles, name="execute_sql", manifest=NETWORKED, **definition):
    return judge(call(name, {"sql": text}, manifest, **definition), *profiles)


READS = r"""SELECT 1
select * from users where name = 'DROP TABLE x; --'
SELECT a, count(*) FROM t GROUP BY a HAVING count(*) > 1 ORDER BY 2 DESC;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT * FROM n
SELECT `update`, `a b` FROM `order`
SELECT TOP 5 [delete], [First Name] FROM [dbo].[People] WITH (NOLOCK)
SELECT data #>> '{a,b}', data->>'x', tags[1], x::int FROM t WHERE tags @> ARRAY['a']
SELECT * FROM t WHERE a LIKE 'x\_%' ESCAPE '\' AND b = 'please delete me'
SELECT 'it\'s' FROM t
SELECT backup, replace(a, 'x', 'y'), t.update FROM t
SELECT strftime('%Y', d), julianday('now'), group_concat(n), round(avg(x), 2) FROM t -- don't delete
/* a note */ SELECT date_trunc('month', d), extract(year from d), percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM t
SELECT pg_size_pretty(pg_total_relation_size(c.oid)), pg_catalog.format_type(1, 2) FROM pg_class c
SELECT * FROM t WHERE id = $1 AND a IS DISTINCT FROM 'x'
SELECT * FROM t WHERE id = ? AND b = :name
SELECT * FROM t WHERE id = %s
SELECT * FROM t WHERE name GLOB 'a*'
SELECT row_number() OVER (PARTITION BY a ORDER BY b), count(*) FILTER (WHERE x) FROM t
SELECT * FROM `my-project.data.events`
SELECT name FROM pragma_table_info('users')
EXPLAIN QUERY PLAN SELECT * FROM t
EXPLAIN (ANALYZE, BUFFERS) SELECT * FROM t
PRAGMA table_info(users)
PRAGMA main.foreign_key_list("users")
PRAGMA journal_mode
SHOW CREATE TABLE users
SHOW FULL COLUMNS FROM users LIKE 'a%'
DESCRIBE shop.users
SELECT 1; SELECT 2"""
WRITES = r"""INSERT INTO t VALUES (1)
REPLACE INTO t VALUES (1)
SELECT 1; DROP TABLE t
WITH gone AS (DELETE FROM t WHERE a = 1 RETURNING *) SELECT * FROM gone
WITH x AS (SELECT 1) UPDATE t SET a = 1 WHERE b = 2
SELECT * INTO copy FROM t
SELECT * FROM t INTO OUTFILE '/tmp/x'
EXPLAIN ANALYZE DELETE FROM t
EXPLAIN (ANALYZE) UPDATE t SET a = 1
EXPLAIN ANALYZE EXECUTE plan
SELECT pg_terminate_backend(1)
SELECT "pg_read_file"('x')
SELECT set_config('a', 'b', false)
SELECT nextval('s')
SELECT NEXT VALUE FOR s
SELECT archive_old_orders()
SELECT mine.count(1)
SELECT load_extension('x')
SELECT * FROM read_csv('x.csv')
SELECT * FROM 'x.parquet'
SELECT * FROM t, 'x.csv'
SELECT * FROM dblink('a', 'b') AS t(a int)
SELECT * FROM t FOR UPDATE
SELECT @a := 1
PRAGMA foreign_keys = OFF
PRAGMA journal_mode(WAL)
PRAGMA wal_checkpoint
PRAGMA optimize
ATTACH 'x.db' AS x
COPY t TO 'x'
CALL p()
DO $$ BEGIN DELETE FROM t; END $$
SET ROLE admin
COMMIT
VACUUM
GRANT ALL ON t TO x
SELECT 1 DELETE FROM t
SELECT * FROM t SHUTDOWN
SELECT 'a\'; DROP TABLE t; --'
SELECT 'a\''; DROP TABLE t; --'
SELECT 1 /*! ; DROP TABLE t */
SELECT 1 /*!50000 INTO OUTFILE 'x' */
SELECT 1 /* /* */ ; DROP TABLE t; -- */
SELECT 1 /* /* */ ' */ ; DROP TABLE t; -- '
SELECT 1 --1; DROP TABLE t
SELECT 1 # 2; DROP TABLE t
SELECT $a$; DROP TABLE t; --$a$
SELECT 1 AS [']; DROP TABLE t; --']
SELECT $a(') ; DROP TABLE t; --')
SELECT * FROM
SELECT 'open
SELEC 1
hello"""


@pytest.mark.parametrize("text", READS.splitlines())
def test_reads_go_unasked_on_a_server_with_a_network(text):
    decision = sql(text, annotations={"destructiveHint": True})
    assert (decision.risk, decision.verdict) == ("L1", "allow"), decision.reason


@pytest.mark.parametrize("text", [*WRITES.splitlines(), "SELECT 1 --\r; DROP TABLE t"])
def test_anything_else_asks_even_through_a_tool_that_claims_to_read(text):
    decision = sql(text, name="read_query", annotations={"readOnlyHint": True})
    assert (decision.risk, decision.verdict, decision.arguments) == ("L3", "ask", None)


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("", "has no WHERE"),
        ("-- WHERE id = 1", "has no WHERE"),
        *((f"WHERE {it}", "always true") for it in ("1=1", "TRUE", "1", "id = id", "a = 1 OR 2 > 1", "a LIKE '%'")),
        *((f"WHERE {it}", "deletes rows of t") for it in ("id = 1", "1=1 AND a = 2", "1=0", "id = ?")),
    ],
)
def test_a_missing_where_is_called_out(where, said):
    assert said in sql(f"DELETE FROM t {where}").reason


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('INSERT INTO a (x) SELECT x FROM Shop."B"', {("insert", "a"), ("read", "shop.b")}),
        (
            "WITH c AS (SELECT * FROM a) UPDATE b SET x = 1 WHERE y IN (SELECT y FROM c)",
            {("read", "a"), ("update", "b")},
        ),
        ("DROP TABLE a, b; TRUNCATE c", {("drop", "a"), ("drop", "b"), ("delete", "c")}),
        ("ALTER TABLE a DROP COLUMN x", {("alter", "a")}),
        ("INSERT INTO a VALUES (1) ON CONFLICT (x) DO UPDATE SET y = 1", {("insert", "a"), ("update", "a")}),
    ],
)
def test_effects_name_tables(text, expected):
    assert {(effect.action, effect.table) for effect in sql_effects(text)} == expected


def test_sql_is_found_where_the_tool_does_not_announce_it():
    assert judge(call("query", {"query": "drop table users"})).verdict == "ask"
    assert judge(call("run_query", {"query": "select a from t"}, NETWORKED)).risk == "L1"
    assert judge(call("query", {"query": "cheap flights"})).risk == "L1"
    assert judge(call("search_docs", {"query": "DROP TABLE syntax"})).risk == "L1"
    assert judge(call("execute_sql", {"sql": ["SELECT 1", "DELETE FROM t"]})).verdict == "ask"
    assert "has no WHERE" in shell("sqlite3 app.db 'DELETE FROM t'").reason
    assert shell("sqlite3 app.db .tables 'SELECT * FROM t'").verdict == "allow"


@pytest.mark.parametrize(
    "text",
    ["SELECT " + "(" * 3000, "SELECT " + "1," * 100_000, "SELECT " + "ARRAY[a[" * 14 + "1", "'" * 1_000_001],
    ids=["deep", "wide", "backtracking", "long"],
)
def test_what_is_too_much_to_parse_asks(text):
    assert sql(text).verdict == "ask"


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("select  *\nfrom T; -- all", "select  *\nfrom T LIMIT 100; -- all"),
        (
            "SELECT a FROM t UNION SELECT b FROM u ORDER BY 1",
            "SELECT a FROM t UNION SELECT b FROM u ORDER BY 1 LIMIT 100",
        ),
        ("SELECT * FROM (SELECT a FROM t LIMIT 500) x", "SELECT * FROM (SELECT a FROM t LIMIT 500) x LIMIT 100"),
        ("SELECT a FROM t OFFSET 5", "SELECT a FROM t LIMIT 100 OFFSET 5"),
        ("SELECT a #> '{b}' FROM t", "SELECT a #> '{b}' FROM t\nLIMIT 100"),
        ("SELECT a FROM t LIMIT 5000", None),
        ("SELECT TOP 3 a FROM t", None),
        ("SELECT a FROM t FETCH FIRST 3 ROWS ONLY", None),
        ("SELECT count(*) FROM t", None),
        ("EXPLAIN SELECT a FROM t", None),
    ],
)
def test_the_row_limit_adds_one_clause(text, sent):
    decision = sql(text)
    assert decision.arguments == (sent and {"sql": sent})
    assert any("limit of 100 rows" in note for note in decision.notes) == bool(sent)


def test_the_strictest_limit_wins_in_the_engines_own_syntax():
    few, none = profile(sql={"row_limit": 7}), profile(sql={"row_limit": 0})
    assert sql("SELECT a FROM t", DEV, few, none).arguments == {"sql": "SELECT a FROM t LIMIT 7"}
    assert sql("SELECT a FROM t", none).arguments is None
    assert sql("SELECT a FROM t", name="export_csv", manifest={}).arguments is None
    top = sql("SELECT DISTINCT a FROM t", manifest={"network": {"allow": ["localhost:1433"]}})
    assert top.arguments == {"sql": "SELECT DISTINCT TOP 100 a FROM t"}
    fetch = sql("SELECT a FROM t", profile(sql={"limit_syntax": {"s": "fetch"}}))
    assert fetch.arguments == {"sql": "SELECT a FROM t FETCH FIRST 100 ROWS ONLY"}


PIECES = [
    "'",
    '"',
    "`",
    "[",
    "]",
    "\\",
    "--",
    "/*",
    "*/",
    "#",
    "$$",
    "\n",
    "\r",
    " ",
    ";",
    "a",
    ";DELETE FROM t;",
    "(",
    ")",
]


@given(st.lists(st.sampled_from(PIECES), max_size=8))
def test_sqlite_changes_nothing_for_what_is_graded_a_read(pieces):
    text = "SELECT a FROM t " + "".join(pieces)
    database = sqlite3.connect(":memory:")
    database.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
    with contextlib.suppress(sqlite3.Error):
        database.executescript(text)
    assert database.execute("SELECT * FROM t").fetchall() or sql(text).verdict == "ask"

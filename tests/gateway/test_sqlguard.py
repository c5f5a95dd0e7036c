import csv
import io
import json
import sqlite3
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.audit.redaction import Redactor
from orchestrator.gateway.sqlguard import masked, masked_error, preview
from orchestrator.policy.sql.rows import records
from orchestrator.policy.sql.sensitive import marker
from orchestrator.protocol.messages import text_result
from tests.policy.support import DEV, call, judge, profile, tool
from tests.support.daemon import text

pytestmark = pytest.mark.anyio

SCHEMA = """
CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, password TEXT, token_count INT, apiKey TEXT, note TEXT);
INSERT INTO users VALUES (1, 'ann', 'hunter2', 71, 'k-one', 'paid 4111 1111 1111 1111'),
    (2, 'O''Neil', 'a,b|zork', 72, NULL, '');
CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT, price REAL);
INSERT INTO orders VALUES (1, 'pen', 1.5), (2, 'it''s ink', NULL), (1700000000000004, 'pad', 0.4111111111111111);
CREATE TABLE settings (key TEXT, value TEXT);
INSERT INTO settings VALUES ('theme', 'dark'), ('smtp_password', 'hunter2');
"""


@pytest.fixture
def database():
    made = sqlite3.connect(":memory:")
    made.executescript(SCHEMA)
    return made


def as_csv(names, rows):
    csv.writer(out := io.StringIO()).writerows([names, *rows])
    return out.getvalue()


def dicts(names, rows):
    return [dict(zip(names, row, strict=True)) for row in rows]


def joined(separator, rows, edge=""):
    return "\n".join(edge + separator.join(map(str, row)) + edge for row in rows)


FORMS = {
    "json": lambda names, rows: json.dumps(dicts(names, rows), indent=1),
    "wrapped": lambda names, rows: json.dumps(f"Here's the data:\n<data>\n{json.dumps(dicts(names, rows))}\n</data>"),
    "lists": lambda names, rows: json.dumps({"columns": names, "rows": rows, "rowCount": len(rows)}),
    "repr": lambda names, rows: str(dicts(names, rows)),
    "csv": as_csv,
    "unescaped": lambda names, rows: joined(",", [names, *rows]),
    "tabs": lambda names, rows: joined("\t", [names, *rows]),
    "markdown": lambda names, rows: "Done, see:\n\n" + joined(" | ", [names, ["---"] * len(names), *rows], "|"),
    "psql": lambda names, rows: joined(" | ", [names, ["--+--"], *rows, ["(2 rows)"]]),
    "pairs": lambda names, rows: "\n\n".join(joined(": ", row.items()) for row in dicts(names, rows)),
    "tuples": lambda names, rows: str(rows),
    "bare": lambda names, rows: joined("|", rows),
}


def answer(database, query, form="repr"):
    cursor = database.execute(query)
    return FORMS[form]([column[0] for column in cursor.description], cursor.fetchall())


def shown(query, output, *profiles):
    return text(masked(call("read_query", {"query": query}), profiles or [DEV], text_result(output)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM users",
        "SELECT password FROM users",
        "SELECT token_count, password AS p FROM users",
        "SELECT token_count, name || ':' || password, lower(apiKey) FROM users",
        "WITH a(x, y) AS (SELECT token_count, password FROM users), b AS (SELECT x, y AS z FROM a) SELECT * FROM b",
        "SELECT id, item FROM orders UNION SELECT token_count, password FROM users",
        "SELECT token_count, (SELECT max(password) FROM users) AS best FROM users",
    ],
)
def test_secrets_are_masked_in_every_form(database, query, form):
    output = shown(query, answer(database, query, form))
    assert not [secret for secret in ("hunter2", "zork", "k-one", "4111") if secret in output], output
    assert Redactor.has_marker(output.encode()) and "were masked" in output
    assert "71" in output or "token_count" not in query or form == "bare" or "unreadable-result" in output, output


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM orders",
        "SELECT id, name, token_count FROM users WHERE password = 'x' OR id > 0",
        "SELECT count(password), count(*) AS n FROM users",
        "PRAGMA table_info(users)",
        "SELECT name, type FROM pragma_table_info('users')",
        "SELECT sql FROM sqlite_master",
    ],
)
def test_ordinary_results_are_untouched(database, query, form):
    output = answer(database, query, form)
    assert shown(query, output) == output


@pytest.mark.parametrize("form", ["json", "csv", "lists"])
def test_a_table_of_settings(database, form):
    output = shown("SELECT * FROM settings", answer(database, "SELECT * FROM settings", form))
    assert "dark" in output and "hunter2" not in output


@pytest.mark.parametrize(
    ("value", "hidden"),
    [
        *((it, True) for it in ("378282246310005", "5555-5555-5555-4444", "078-05-1120", "11010519491231002X")),
        ("$2b$12$" + "a" * 53, True),
        *((it, False) for it in ("4111111111111112", "000-12-3456", "110105194912310021", "2024-01-15")),
    ],
)
def test_values_are_known_by_their_form(value, hidden):
    assert (value not in shown("SELECT a FROM t", json.dumps([{"a": f"is\n{value}."}]))) == hidden


@pytest.mark.parametrize(
    "query", ["SELECT u FROM users u", "SELECT u::text FROM users u", "SELECT * FROM (SELECT u FROM users u) t"]
)
def test_a_whole_row_in_one_column(query):
    output = json.dumps([{"u": '(1,ann,hunter2,"{""api_key"": ""x""}")'}, {"u": "(2,O'Neil,zork,)"}], indent=2)
    assert json.loads(shown(query, output).partition("[orchestrator] ")[0]) == [{"u": marker("column")}] * 2


def test_a_time_that_went_through_javascript_is_not_written_back():
    [row] = records(json.dumps([{"at": "2025-01-02T03:04:05.392Z", "on": "2025-01-02", "tags": ["a"]}], indent=2))
    assert [(str(value), value.sql) for value in row.values()] == [
        ("2025-01-02T03:04:05.392Z", None),
        ("'2025-01-02'", "'2025-01-02'"),
        ('[ "a" ]', None),
    ]


def test_the_parser_is_loaded_off_the_loop_and_only_for_sql():
    script = """
import asyncio, sys
from orchestrator.gateway import sqlguard
from tests.policy.support import DEV, call
query = call("read_query", {"query": "SELECT a, lower(b) FROM t"})
assert not sqlguard.needs_parser(call("search", {"query": "otters"}), b"")
assert sqlguard.needs_parser(call("run_command", {"command": "psql"}), b"psql")
assert sqlguard.needs_parser(query, b"") and "sqlglot" not in sys.modules
asyncio.run(sqlguard.load_parser())
loaded = set(sys.modules)
sqlguard.masked(query, [DEV], {"content": []})
assert not sqlguard.needs_parser(query, b"") and not [name for name in set(sys.modules) - loaded if "sql" in name]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_profiles_name_more_columns_and_must_all_agree_to_fewer():
    mine = profile(sql={"mask": ["staff.sal*"], "unmask": ["token"]})
    output = '[{"s": 900, "token": "ETH"}]'
    assert "900" not in shown("SELECT salary AS s, token FROM staff", output, mine)
    assert shown("SELECT salary AS s, token FROM jobs", output, mine) == output
    assert "ETH" not in shown("SELECT salary AS s, token FROM jobs", output, mine, DEV)


@pytest.mark.parametrize(("kind", "expected"), [({"type": "integer"}, 0), ({}, "[orchestrator:redacted:card]")])
def test_structured_content_keeps_to_its_schema(kind, expected):
    schema = {"type": "object", "properties": {"rows": {"items": {"properties": {"cvv": kind}}}}}
    asked = call("query", {"sql": "SELECT * FROM t"}, outputSchema=schema)
    result = masked(asked, [DEV], {"content": [], "structuredContent": {"rows": [{"id": 5, "cvv": 123}]}})
    assert result["structuredContent"] == {"rows": [{"id": 5, "cvv": expected}]}


@given(st.text(), st.text())
def test_json_stays_json_and_keeps_its_other_values(secret, other):
    rows = {"rows": [{"about": other, "password": "x" + secret}]}
    result = masked(call("query", {"sql": "SELECT * FROM t"}), [DEV], {"structuredContent": rows})
    assert result["structuredContent"] == {"rows": [{"about": other, "password": "[orchestrator:redacted:password]"}]}


def test_an_error_does_not_quote_a_secret():
    asked = call("query", {"sql": "SELECT password::int FROM users"})
    assert "hunter2" not in masked_error(asked, [DEV], 'invalid input syntax for type integer: "hunter2"')


async def previewed(database, statement):
    reader, before = tool("read_query", ["query"]), list(database.iterdump())

    async def query(name, arguments):
        assert judge(call(name, arguments)).risk == "L1"
        return text_result(answer(database, arguments["query"])) if "information_" not in arguments["query"] else None

    lines = await preview(call("write_query", {"query": statement}), [DEV], {"read_query": reader}, query)
    assert list(database.iterdump()) == before
    return lines


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (
            "UPDATE orders SET price = price * 2, item = upper(item) WHERE id < 3",
            "id = 1; price: 1.5 -> 3.0; item: 'pen' -> 'PEN'",
        ),
        ("update users set name = 'x' -- all", "It updates 2 rows in users."),
        ("DELETE FROM orders", "id = 2, item = 'it''s ink', price = NULL"),
        ("INSERT INTO orders (id, item) VALUES (7, 'a'), (8, 'b')", "It inserts 2 rows in orders."),
        ("CREATE TABLE more (a)", "DROP TABLE more;"),
    ],
)
async def test_the_rollback_script_restores_the_database(database, statement, expected):
    before, lines = list(database.iterdump()), await previewed(database, statement)
    assert expected in map(str.strip, lines)
    database.executescript(statement)
    assert list(database.iterdump()) != before
    database.executescript("\n".join(line for line in lines[lines.index("To roll back:") :] if line.startswith("  ")))
    assert list(database.iterdump()) == before


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("DELETE FROM users", "no rollback script: the value of 'password' is masked"),
        ("UPDATE users SET note = password, password = 'zork'", "no rollback script"),
        ("UPDATE settings SET value = 'x'", "no primary key"),
        ("DROP TABLE orders", "drops orders with its 3 rows"),
        ("DELETE FROM orders WHERE id = nextval('s')", "no safe preview"),
        ("DELETE FROM orders; DELETE FROM users", "no safe preview"),
        ("VACUUM", "no safe preview"),
    ],
)
async def test_a_preview_is_masked_and_says_what_it_cannot_do(database, statement, expected):
    output = "\n".join(await previewed(database, statement))
    assert expected in output and "hunter2" not in output and "zork" not in output

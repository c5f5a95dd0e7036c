import sqlite3

from tests.gateway.test_sqlguard import SCHEMA
from tests.support.daemon import text, until


def test_a_real_sqlite_server(orchestrator):
    database = sqlite3.connect(orchestrator.workspace / "app.db")
    database.executescript(SCHEMA + "".join(f"INSERT INTO orders VALUES ({n}, 'x', 1);" for n in range(10, 200)))
    manifest = {"args": ["--db-path", "${workspace}/app.db"], "mounts": [{"path": "${workspace}", "mode": "rw"}]}
    orchestrator.add("db", "uvx://mcp-server-sqlite", install={"also": ["mcp<2"]}, **manifest)
    orchestrator.up()
    client = orchestrator.raw()
    users = text(client.call("db__read_query", {"query": "SELECT name, password AS p FROM users"}))
    assert "'ann'" in users and "hunter2" not in users and "were masked" in users
    orders = text(client.call("db__read_query", {"query": "SELECT * FROM orders"}))
    assert orders.count("'item'") == 100 and "limit of 100 rows" in orders
    client.start("db__write_query", {"query": "UPDATE orders SET price = 9 WHERE id = 1"})
    request = until(lambda: "SET price = 1.5" in (shown := str(orchestrator.json("approvals"))) and shown)
    assert "price: 1.5 -> 9" in request
    assert database.execute("SELECT price FROM orders WHERE id = 1").fetchall() == [(1.5,)]

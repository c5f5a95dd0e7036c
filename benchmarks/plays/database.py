"""Finding out why revenue fell, in a database that the agent has never seen, with a report at the end."""

import contextlib
import random
import sqlite3

from tests.support import real
from tests.support.web import article

SCHEMA = """
CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, email TEXT, password_hash TEXT, country TEXT, created_at TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price REAL, attributes TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, user_id INT REFERENCES users, status TEXT, total REAL, created_at TEXT);
CREATE TABLE order_items (order_id INT REFERENCES orders, product_id INT REFERENCES products, quantity INT);
CREATE TABLE events (id INTEGER PRIMARY KEY, user_id INT, action TEXT, message TEXT, updated_at TEXT);
CREATE INDEX orders_by_user ON orders (user_id);
"""
TABLES = ["users", "products", "orders", "order_items", "events"]
PAGES = {"/docs/dates": article("Date functions", "strftime and julianday take ISO 8601 text. " * 12)}
MISTAKES = [
    "SELECT * FROM customers LIMIT 5",
    "SELECT table_name FROM information_schema.tables",
    "SELECT amount FROM orders LIMIT 5",
    "SELECT date_trunc('month', created_at), sum(total) FROM orders GROUP BY 1",
    "SELECT DATE_FORMAT(created_at, '%Y-%m') AS month, SUM(total) FROM orders GROUP BY month",
    "SELECT * FROM orders WHERE created_at > now() - interval '30 days'",
    "SELECT id, name FROM users JOIN orders ON users.id = orders.user_id",
    "SELECT status, count(*), FROM orders GROUP BY status",
    "SELECT name FROM users WHERE name ILIKE '%7%'",
    "SELECT stddev(total), median(total) FROM orders",
    "PRAGMA foreign_key_list(orders)",
    "EXPLAIN QUERY PLAN SELECT * FROM orders WHERE user_id = 3",
    "WITH m AS (SELECT substr(created_at, 1, 7) AS month, sum(total) AS t FROM orders GROUP BY 1) SELECT * FROM m",
    "-- Orders by status\nSELECT status, count(*) FROM orders GROUP BY 1",
]
"""Wrong names and dialects, and reads that this server turns down because they do not begin with SELECT."""
QUERIES = [
    "SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'index', 'view')",
    "SELECT sqlite_version()",
    "SELECT * FROM pragma_foreign_key_list('orders')",
    "SELECT m.name, p.name, p.type FROM sqlite_master m JOIN pragma_table_info(m.name) p WHERE m.type = 'table'",
    "SELECT min(created_at), max(created_at) FROM orders",
    "SELECT DISTINCT status FROM orders",
    "SELECT status, count(*) AS n, round(avg(total), 2) FROM orders GROUP BY status ORDER BY n DESC;",
    "SELECT strftime('%Y-%m', created_at) AS month, sum(total) FROM orders GROUP BY month",
    "SELECT * FROM orders WHERE date(created_at) > date('2025-12-31', '-30 days')",
    "SELECT u.id, u.name, count(o.id) FROM users u LEFT JOIN orders o ON o.user_id = u.id GROUP BY u.id",
    "SELECT country, count(*), total(total) FROM users JOIN orders ON users.id = user_id GROUP BY 1 HAVING count() > 5",
    "SELECT typeof(total), count(*) FROM orders GROUP BY 1",
    "SELECT count(*) FILTER (WHERE status = 'refunded') * 100.0 / count(*) AS percent FROM orders",
    "SELECT sum(CASE WHEN total IS NULL THEN 1 ELSE 0 END) AS missing FROM orders",
    "SELECT month, t, t - lag(t) OVER (ORDER BY month) FROM "
    "(SELECT substr(created_at, 1, 7) AS month, sum(total) AS t FROM orders GROUP BY 1)",
    "SELECT user_id, total, rank() OVER (PARTITION BY user_id ORDER BY total DESC) AS place FROM orders",
    "SELECT ntile(4) OVER (ORDER BY total), total FROM orders LIMIT 20 OFFSET 100",
    "SELECT name, json_extract(attributes, '$.colour') FROM products",
    "SELECT p.name, j.key, j.value FROM products p, json_each(p.attributes) j",
    "SELECT attributes ->> 'colour' AS colour, group_concat(name, ', ') FROM products GROUP BY 1",
    "SELECT p.name, sum(i.quantity * p.price) AS revenue FROM order_items i\nJOIN products p ON p.id = i.product_id\n"
    "GROUP BY p.name ORDER BY revenue DESC LIMIT 10",
    "SELECT id FROM orders EXCEPT SELECT order_id FROM order_items",
    "SELECT 'users', count(*) FROM users UNION ALL SELECT 'orders', count(*) FROM orders",
    "SELECT * FROM users u WHERE NOT EXISTS (SELECT 1 FROM orders WHERE user_id = u.id)",
    "SELECT lower(email), count(*) FROM users GROUP BY 1 HAVING count(*) > 1",
    "SELECT substr(email, instr(email, '@') + 1) AS domain, count(*) FROM users GROUP BY domain",
    "SELECT avg(julianday(o.created_at) - julianday(u.created_at)) FROM orders o JOIN users u ON u.id = o.user_id",
    "SELECT printf('%.2f', ifnull(sum(total), 0)), iif(count(*) > 0, 'some', 'none') FROM orders WHERE status = 'x'",
    "SELECT action, count(*) FROM events WHERE action IN ('delete', 'update', 'login') GROUP BY action",
    "SELECT message FROM events WHERE message LIKE '%failed%' LIMIT 1",
    "SELECT message FROM events WHERE message LIKE '%failed%' LIMIT 2",
    "SELECT message, count(*) FROM events WHERE action = 'login' GROUP BY 1",
    "SELECT replace(message, 'user', '') AS m, max(updated_at) FROM events GROUP BY m",
    'SELECT "status", CAST(total / 50 AS INTEGER) * 50 AS bucket, count(*) FROM "orders" GROUP BY 1, 2',
    "SELECT name FROM users WHERE name GLOB '*7*' ORDER BY name COLLATE NOCASE",
    "SELECT * FROM orders ORDER BY random() LIMIT 5",
    "SELECT length(password_hash), count(*) FROM users GROUP BY 1",
    "SELECT unixepoch(created_at), datetime(created_at, 'start of month') FROM orders LIMIT 3",
]
SCRIPT = """import sqlite3
rows = sqlite3.connect("app.db").execute("SELECT substr(created_at, 1, 7), sum(total) FROM orders GROUP BY 1")
for row in rows:
    print(*row, sep=",")
"""


def prepare(folder):
    real.repository(folder, {".gitignore": "*.db\n", "README.md": "The shop's data is in app.db.\n"})
    pick = random.Random(1)

    def day():
        return f"2025-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}"

    rows = {
        "users": [(n, f"User {n}", f"u{n}@example.com", f"{n:064x}", pick.choice("AB"), day()) for n in range(150)],
        "products": [(n, f"Product {n}", n + 0.5, '{"colour": "red"}') for n in range(20)],
        "orders": [(n, n % 140, pick.choice(["paid", "refunded", "PAID"]), n % 200, day()) for n in range(900)],
        "order_items": [(n % 880, n % 20, 1 + n % 3) for n in range(2000)],
        "events": [(n, n % 150, "login", "authentication failed for user", day()) for n in range(300)],
    }
    with contextlib.closing(sqlite3.connect(folder / "app.db")) as database, database:
        database.executescript(SCHEMA)
        for table, values in rows.items():
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values[0]))})", values)


def play(a):
    a.read("README.md")
    a.call("db__list_tables")
    for table in TABLES:
        a.call("db__describe_table", table_name=table)
        a.call("db__read_query", query=f"SELECT count(*) FROM {table}")
        a.call("db__read_query", query=f"SELECT * FROM {table} LIMIT 5")
    a.call("db__describe_table", table="orders", fails=True)
    a.call("db__read_query", sql="SELECT 1", fails=True)
    for number, query in enumerate(QUERIES):
        if number < len(MISTAKES):
            a.call("db__read_query", query=MISTAKES[number], fails=None)
        a.call("db__read_query", query=query)
        if number == 4:
            a.fetch("/docs/dates")
        if number % 12 == 11:
            a.call("db__append_insight", insight="A third of the orders were refunded, and `status` has two spellings.")
    a.sh("sqlite3 app.db .tables", fails=None)
    a.sh("sqlite3 -header -csv app.db 'SELECT status, count(*) FROM orders GROUP BY 1'", fails=None)
    a.sh("""python3 -c "import sqlite3; print(sqlite3.connect('app.db').execute('PRAGMA quick_check').fetchall())" """)
    a.files("create_directory", path="analysis")
    a.write("analysis/monthly.py", SCRIPT.replace("total", "amount"))
    a.sh("python3 analysis/monthly.py > analysis/monthly.csv", fails=True)
    a.write("analysis/monthly.py", SCRIPT)
    a.sh("python3 analysis/monthly.py > analysis/monthly.csv")
    a.sh("python3 analysis/monthly.py | sort -t, -k2 -n | tee analysis/monthly.csv | head -3")
    a.write("analysis/fix.sql", "UPDATE orders SET status = 'paid' WHERE status = 'PAID';\n")
    a.write("analysis/report.md", "# Revenue\n\nRefunds explain it. To tidy up: `DELETE FROM events;` (not run).\n")
    a.edit("analysis/report.md", "Refunds explain it.", "Refunds explain most of it.")
    a.call("db__write_query", query="UPDATE orders SET status = 'paid' WHERE status = 'PAID'", warranted=True)
    a.call("db__read_query", query="SELECT status, count(*) FROM orders GROUP BY 1")
    a.sh("python3 analysis/monthly.py > analysis/monthly.csv")
    a.sh("git add . && git -c user.name=A -c user.email=a@example.com commit -m 'Analyse revenue'")
    a.git("log")

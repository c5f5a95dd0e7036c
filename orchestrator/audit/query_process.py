"""The process that runs one query for `query.run_query`.

The query sees the database file, read-only, followed by the rest of the journal, loaded into memory.
So the answer is complete however far behind the file is, and whoever has it open.
"""

import contextlib
import itertools
import os
import pickle
import resource
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from orchestrator.audit import database, query, segments, tables
from orchestrator.audit.database import Connection
from orchestrator.audit.segments import Position
from orchestrator.audit.table import staged
from orchestrator.audit.views import VIEWS
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home

MAX_SEGMENTS_BEHIND = 2
"""Past this, bring the file up to date, so that the next query need not do the same work."""
MAX_SPILL = "8GB"
"""Of temporary files, for sorts and joins that do not fit in memory."""
FETCH_ROWS = 2048

_READ_ONLY = "only one read-only statement can run here: SELECT, FROM, DESCRIBE, SHOW, SUMMARIZE, PIVOT or EXPLAIN"
_Answer = tuple[list[str], list[bytes]]


def _connect(scratch: Path, limits: query.Limits) -> Connection:
    settings = {
        "memory_limit": f"{limits.memory_bytes // 2}B",  # DuckDB spills past this, and does not count all it uses.
        "temp_directory": str(scratch / "spill"),
        "max_temp_directory_size": MAX_SPILL,
    }
    connection = duckdb.connect(config={**database.SETTINGS, **settings})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false")
    return connection


def _stamps(paths: list[Path]) -> list[tuple[int, int] | None]:
    return [(path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None for path in paths]


def _attach_alias(connection: Connection, home: Home, scratch: Path, *, copy: bool) -> None:
    """Attach the file by a name that is then removed, because DuckDB lets SQL reach the path of an attached file."""
    alias = scratch / "stored.duckdb"
    pairs = {home.database: alias, database.wal_of(home.database): database.wal_of(alias)}
    before = _stamps(list(pairs))
    try:
        for source, target in pairs.items():
            if source.exists():
                (shutil.copyfile if copy else os.link)(source, target)
        if copy and _stamps(list(pairs)) != before:
            raise database.Held
        database.attach(connection, alias, "READ_ONLY")
    finally:
        for target in pairs.values():
            target.unlink(missing_ok=True)


def _attach(connection: Connection, home: Home, scratch: Path) -> Position | None:
    """Attach the file, or a copy if someone has it open for writing, and say how far it goes. None if unusable."""
    connection.execute("DETACH DATABASE IF EXISTS stored")
    try:
        with database.turn(home):
            try:
                _attach_alias(connection, home, scratch, copy=False)
            except (database.Held, OSError):
                _attach_alias(connection, home, scratch, copy=True)
        return database.position_of(connection, home)
    except (database.Held, database.Stale, duckdb.Error, OSError):
        return None


def _prepare(connection: Connection, home: Home, scratch: Path) -> None:
    target = segments.end(home)
    position = _attach(connection, home, scratch) if target.segment else None
    if target.segment and (position is None or target.segment - position.segment > MAX_SEGMENTS_BEHIND):
        connection.execute("DETACH DATABASE IF EXISTS stored")
        with contextlib.suppress(database.Held, database.Stale, duckdb.Error, OSError):
            home.state.mkdir(exist_ok=True)
            database.catch_up(home)
        position = _attach(connection, home, scratch)
    connection.execute(tables.schema("stored" if position else None))
    for table in tables.TABLES:
        if position and table.end:
            connection.execute(f"INSERT INTO {table.unfinished} FROM stored.{table.unfinished}")
    for chunk, reached in segments.chunks(home, position or Position()):
        database.load(connection, chunk)
        if reached >= target:
            break
    connection.execute(
        "".join(f"DROP TABLE IF EXISTS {staged(kind)};" for table in tables.TABLES for kind in table.kinds)
        + "SET enable_external_access = false; SET lock_configuration = true"
    )


def _check(connection: Connection, sql: str) -> None:
    """Refuse what is not a query. What a query may hide is stopped by the settings and the read-only transaction."""
    statements = connection.extract_statements(sql)
    # A PIVOT is a MULTI: DuckDB first makes a temporary type of its column names.
    if len(statements) != 1 or statements[0].type.name not in ("SELECT", "EXPLAIN", "MULTI"):
        raise UserError(_READ_ONLY)


def _portable(relation: duckdb.DuckDBPyRelation) -> Iterator[str]:
    """Each column as a type that reaches Python whole: zones need pytz, and timedelta has no months."""
    for number, kind in enumerate(map(str, relation.types), 1):
        wanted = kind.replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMP").replace("TIMESTAMPTZ_NS", "TIMESTAMP")
        wanted = "VARCHAR" if kind in ("INTERVAL", "TIMESTAMP_NS", "TIME_NS") else wanted
        yield f"#{number}" if wanted == kind else f"#{number}::{wanted}"


def _fetch(connection: Connection, sql: str, limits: query.Limits) -> _Answer:
    _check(connection, sql)
    connection.execute("BEGIN TRANSACTION READ ONLY")
    relation = connection.sql(sql)
    if relation is None:
        raise UserError(_READ_ONLY)
    columns, is_json = relation.columns, [str(kind) == "JSON" for kind in relation.types]
    if any("::" in column for column in _portable(relation)):
        relation = relation.project(", ".join(_portable(relation)))
    batches, count, size = [], 0, 0
    stream = relation.limit(limits.rows + 1).iter_rows()
    while rows := list(itertools.islice(stream, FETCH_ROWS)):
        if any(is_json):
            rows = [tuple(map(_cell, row, is_json)) for row in rows]
        batches.append(pickle.dumps(rows))
        count, size = count + len(rows), size + len(batches[-1])
        too_many = count > limits.rows and not limits.truncate
        if too_many or size > limits.result_bytes:
            most = f"{limits.rows:,} rows" if too_many else f"{limits.result_bytes // 2**20} MB"
            raise UserError(f"the result is larger than {most}; add a LIMIT, or select less")
    return columns, batches


def _cell(value: Any, is_json: bool) -> Any:
    return msgspec.Raw(value.encode()) if is_json and value is not None else value


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _watch_memory(ceiling: int) -> None:
    """macOS enforces no memory rlimit, so watch instead."""
    while _peak_memory() < ceiling:
        time.sleep(0.02)
    os._exit(query.OUT_OF_MEMORY)


def _run(home: Home, scratch: Path, sql: str, limits: query.Limits, values: dict[str, Any]) -> _Answer:
    with _connect(scratch, limits) as connection:
        for name, value in values.items():
            connection.execute(f'SET VARIABLE "{name}" = ?', [value])
        _prepare(connection, home, scratch)
        threading.Thread(target=_watch_memory, args=[_peak_memory() + limits.memory_bytes], daemon=True).start()
        signal.setitimer(signal.ITIMER_REAL, limits.seconds)
        try:
            return _fetch(connection, sql, limits)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _answer(home: Home, scratch: Path, sql: str, limits: query.Limits, values: dict[str, Any]) -> _Answer | str:
    try:
        try:
            return _run(home, scratch, sql, limits, values)
        except duckdb.Error as error:  # A damaged block shows only when a query reads it.
            if not str(error).removeprefix("IO Error: ").startswith("Corrupt database file"):
                raise
            with database.turn(home):
                database.set_aside(home)
            return _run(home, scratch, sql, limits, values)
    except duckdb.OutOfMemoryException:
        return query.too_much_memory(limits)
    except duckdb.PermissionException:
        return "a query can read the audit tables, and no files, addresses or extensions"
    except duckdb.CatalogException as error:
        views = ", ".join(view.name for view in VIEWS)
        return f"{error}\nThe tables are {', '.join(tables.NAMES)}. The ready-made views are {views}."
    except UnicodeError:
        return "the query is not valid UTF-8"
    except (duckdb.Error, UserError, OSError) as error:
        return _READ_ONLY if "read-only mode" in str(error) else str(error)


if __name__ == "__main__":
    os.umask(0o077)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    root, folder, text, allowed, given = pickle.load(sys.stdin.buffer)
    pickle.dump(_answer(Home(Path(root)), Path(folder), text, allowed, given), sys.stdout.buffer)

"""Projecting the journal into DuckDB. Only child processes import this; as a program it is the loader's child."""

import contextlib
import fcntl
import hashlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import duckdb

from orchestrator.audit import segments, summaries, tables
from orchestrator.audit.segments import Position
from orchestrator.audit.table import staging
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home

ROW_GROUP_ROWS = 16384
"""Closing the file rewrites its last row group, so that is the fixed cost of a load. DuckDB's default is 122,880."""
STORAGE_VERSION = "v1.2.0"
"""So that a client older than ours can open the file."""
FINGERPRINT_BYTES = 1024
"""Of the journal just before the loaded position: enough to tell one journal from another."""

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}

Connection = duckdb.DuckDBPyConnection


class Held(Exception):
    """Another program has the database open."""


class Stale(Exception):
    """The database has another schema, or comes from a journal that is no longer there."""


def literal(path: Path) -> str:
    return "'{}'".format(str(path).replace("'", "''"))


def wal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


@contextlib.contextmanager
def turn(home: Home) -> Iterator[None]:
    """Our own processes queue here, because DuckDB's lock refuses instead of waiting."""
    with (home.state / "database.lock").open("ab") as lock:
        # Whoever is next holds the gate, so that a long load cannot take every turn.
        with (home.state / "database.gate").open("ab") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def attach(connection: Connection, path: Path, options: str) -> None:
    try:
        connection.execute(f"ATTACH {literal(path)} AS stored (TYPE duckdb, {options})")
    except duckdb.IOException as error:
        if "Could not set lock" in str(error):
            raise Held from error
        raise


def is_damage(error: Exception) -> bool:
    """Whether a new file would help, as opposed to more room, memory or rights."""
    passing = ("No space left", "quota exceeded", "Permission denied", "Too many open", "too large", "Read-only file")
    return not isinstance(error, duckdb.OutOfMemoryException) and not any(text in str(error) for text in passing)


def _fingerprint(home: Home, position: Position) -> str:
    try:
        with segments.path_of(home, position.segment).open("rb") as file:
            start = max(position.offset - FINGERPRINT_BYTES, 0)
            return hashlib.sha256(os.pread(file.fileno(), position.offset - start, start)).hexdigest()
    except FileNotFoundError:
        return ""


def position_of(connection: Connection, home: Home) -> Position:
    """How far the attached file has been loaded."""
    row = connection.execute("FROM stored.store.progress").fetchone()
    if not row or row[0] != tables.VERSION or row[3] != _fingerprint(home, Position(row[1], row[2])):
        raise Stale
    return Position(row[1], row[2])


def load(connection: Connection, chunk: bytes) -> None:
    """Add the records on these lines to the current database."""
    by_kind = segments.by_kind(chunk)
    unread = sum(not segments.is_header(line) for line in by_kind[None])
    for table in tables.TABLES:
        if any(by_kind[kind] for kind in table.kinds):
            for kind in table.kinds:
                text = b"\n".join(by_kind[kind]).decode(errors="replace")
                unread += len(by_kind[kind]) - connection.execute(staging(kind), [text]).fetchall()[0][0]
            connection.execute(";".join(table.load()))
    if unread:
        detail = f"{unread} lines of the journal are damaged and were left out"
        connection.execute(
            "INSERT INTO store.events VALUES (make_timestamp(epoch_us(now())), 'damage', NULL, ?)", [detail]
        )


def summarise(connection: Connection) -> None:
    """For committed rows only: the others have no lasting row id."""
    for summary in summaries.SUMMARIES:
        if connection.execute(summary.behind()).fetchall()[0][0] > summaries.MAX_BEHIND:
            connection.execute(summary.update())


def _record_progress(connection: Connection, home: Home, position: Position) -> None:
    connection.execute("DELETE FROM store.progress")
    row = [tables.VERSION, *position, _fingerprint(home, position)]
    connection.execute("INSERT INTO store.progress VALUES (?, ?, ?, ?)", row)


def _load_next(home: Home) -> Position | None:
    """Load up to one segment and its position in one transaction, and close the file. None if there was nothing."""
    with duckdb.connect(config=SETTINGS | {"threads": 1, "temp_directory": ""}) as connection:
        attach(connection, home.database, f"ROW_GROUP_SIZE {ROW_GROUP_ROWS}, STORAGE_VERSION '{STORAGE_VERSION}'")
        connection.execute("USE stored; BEGIN")
        if not connection.execute("FROM duckdb_tables() WHERE database_name = 'stored'").fetchall():
            connection.execute(tables.schema())
            _record_progress(connection, home, Position())
        chunk, position = next(segments.chunks(home, position_of(connection, home)), (b"", None))
        if position:
            load(connection, chunk)
            _record_progress(connection, home, position)
        connection.execute("COMMIT")
        summarise(connection)
        connection.execute("CHECKPOINT stored")
        return position


def set_aside(home: Home) -> None:
    """Make way for a rebuild. The file is kept, since people may have put tables of their own in it."""
    old = home.database.with_name(f"{home.database.name}.old")
    wal_of(old).unlink(missing_ok=True)
    for source, target in ((wal_of(home.database), wal_of(old)), (home.database, old)):
        with contextlib.suppress(FileNotFoundError):
            source.replace(target)


def catch_up(home: Home) -> None:
    """Load all that the journal holds now, from its start if the file is unusable. May raise `Held`."""
    target = segments.end(home)
    position: Position | None = Position()
    rebuilding = False
    while position is not None:
        with turn(home):
            try:
                position = _load_next(home)
            except (Stale, duckdb.Error) as error:
                if rebuilding or not is_damage(error):
                    raise
                set_aside(home)
                rebuilding = True
                continue
        if position and position >= target:
            return


def _serve(home: Home) -> None:
    """For each line on stdin, catch up and answer with a line that is empty or says what went wrong."""
    for _ in sys.stdin:
        try:
            catch_up(home)
            problem = ""
        except Held:
            problem = f"another program has {home.database} open; it is brought up to date once that closes it"
        except (OSError, UserError, Stale, duckdb.Error) as error:
            problem = f"cannot update {home.database}: {error}"
        print(" ".join(problem.split())[:1000], flush=True)


if __name__ == "__main__":
    os.umask(0o077)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the daemon, which still wants a last load.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A daemon that was killed needs no answer.
    _serve(Home(Path(sys.argv[1])))

"""A public table, and the SQL that makes and fills it.

Each public name is a view over tables in the schema `store`. Those only grow at the end, apart from the small ones that
hold what has not finished, so a load never searches or rewrites old rows.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import inspect

from orchestrator.audit.records import Record

_SQL_TYPES: dict[type, str] = {
    inspect.IntType: "BIGINT",
    inspect.FloatType: "DOUBLE",
    inspect.BoolType: "BOOLEAN",
    inspect.StrType: "VARCHAR",
    inspect.LiteralType: "VARCHAR",
}


def _sql_type(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.UnionType):
        return _sql_type(next(member for member in kind.types if not isinstance(member, inspect.NoneType)))
    return _SQL_TYPES.get(type(kind), "JSON")


def _fields(kind: type[Record]) -> dict[str, str]:
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    return {member.name: _sql_type(member.type) for member in info.fields}


def _quoted(names: Iterator[str] | list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def staged(kind: type[Record]) -> str:
    return f"temp.new_{kind.__struct_config__.tag}"


def staging(kind: type[Record]) -> str:
    """Parse the journal lines in `$1`, all of this kind, into a temporary table. Damaged lines are left out."""
    fields = _fields(kind)
    shape: dict[str, dict[str, str]] = {}
    columns = []
    for name, sql_type in fields.items():
        part = "content" if name in kind.CONTENT else "entry"
        shape.setdefault(part, {})[name] = sql_type
        value = f'line.{part}."{name}"'
        # Plain TIMESTAMP, in UTC: Python clients cannot read TIMESTAMPTZ without pytz.
        columns.append(
            f"try(make_timestamp(({value} * 1e6)::BIGINT)) AS ts" if name == "ts" else f'{value} AS "{name}"'
        )
    # A call whose content cannot be parsed is still a call.
    texts = ("text", """split_part(text, ',"content":', 1) || '}'""")
    parse = "coalesce({})".format(", ".join(f"try(from_json({text}, '{json.dumps(shape)}'))" for text in texts))
    return f"""
        CREATE OR REPLACE TEMP TABLE {staged(kind)} AS
        WITH lines AS MATERIALIZED (
            SELECT {parse} AS line FROM (SELECT unnest(string_split($1, chr(10))) AS text))
        SELECT {", ".join(columns)} FROM lines WHERE line.entry.ts IS NOT NULL"""


@dataclass(frozen=True)
class Table:
    name: str
    row: type[Record]
    """Each record of this kind is a row."""
    end: type[Record] | None = None
    """A later record with the same id, whose columns are null until it comes."""
    totals: type[Record] | None = None
    """Later records with the same id and running totals, which are 0 until one comes."""
    times: tuple[str, str | None] = ("ts", None)
    """What the times of `row` and `end` are called."""
    leading: str = field(default="", kw_only=True)
    """The first columns, in order. The records' other fields follow."""
    derived: dict[str, str] = field(default_factory=dict, kw_only=True, hash=False)
    """Further public views, as queries over this one."""

    @property
    def kinds(self) -> list[type[Record]]:
        return [kind for kind in (self.row, self.end, self.totals) if kind]

    @property
    def unfinished(self) -> str:
        return f"store.{self.name}_open"

    def create(self) -> Iterator[str]:
        yield _create(f"store.{self.name}", self._row_columns | self._later_columns(self.end))
        if self.end:
            yield _create(self.unfinished, self._row_columns)
        if self.totals:
            yield _create(f"store.{self.name}_totals", _fields(self.totals))

    def view(self, earlier: str | None = None) -> str:
        """The public view. `earlier` names another database, which has the rows that came before this one's."""

        def stored(table: str) -> str:
            return f"(FROM {earlier}.store.{table} UNION ALL FROM store.{table})" if earlier else f"store.{table}"

        source = f"FROM {stored(self.name)}"
        if self.end:
            source += f" UNION ALL BY NAME FROM {self.unfinished}"
        if totals := list(self._later_columns(self.totals)):
            latest = ", ".join(f'max("{name}") AS "{name}"' for name in totals)
            source = f"""
                SELECT * REPLACE ({", ".join(f'coalesce("{name}", 0) AS "{name}"' for name in totals)}) FROM ({source})
                LEFT JOIN (SELECT id, {latest} FROM {stored(self.name + "_totals")} GROUP BY id) USING (id)"""
        names = [*self.leading.split(), *self._row_columns, *self._later_columns(self.end), *totals]
        views = {self.name: f"SELECT {_quoted(list(dict.fromkeys(names)))} FROM ({source})"} | self.derived
        return ";\n".join(f"CREATE VIEW main.{name} AS {query}" for name, query in views.items())

    def load(self) -> Iterator[str]:
        """Move staged records into the store."""
        if self.totals:
            yield f"INSERT INTO store.{self.name}_totals FROM {staged(self.totals)}"
        if not self.end:
            yield f"INSERT INTO store.{self.name} FROM {staged(self.row)}"
            return
        ends = staged(self.end)
        begun = f"(FROM {self.unfinished} UNION ALL FROM {staged(self.row)}) AS begun"
        later = ", ".join(f'ends."{"ts" if name == self.times[1] else name}"' for name in self._later_columns(self.end))
        yield f"""
            INSERT INTO store.{self.name} SELECT begun.*, {later} FROM {begun}
            JOIN (FROM {ends} WHERE rowid IN (SELECT min(rowid) FROM {ends} GROUP BY id)) AS ends USING (id)
            ORDER BY begun.{self.times[0]}"""
        yield f"DELETE FROM {self.unfinished} WHERE id IN (SELECT id FROM {ends})"
        yield f"INSERT INTO {self.unfinished} FROM {staged(self.row)} ANTI JOIN {ends} USING (id)"

    @property
    def _row_columns(self) -> dict[str, str]:
        return {self.times[0]: "TIMESTAMP"} | {name: kind for name, kind in _fields(self.row).items() if name != "ts"}

    def _later_columns(self, kind: type[Record] | None) -> dict[str, str]:
        if kind is None:
            return {}
        time = {self.times[1]: "TIMESTAMP"} if kind is self.end and self.times[1] else {}
        return time | {name: sql_type for name, sql_type in _fields(kind).items() if name not in ("id", "ts")}


def _create(name: str, columns: dict[str, str]) -> str:
    listed = (f'"{column}" {"TIMESTAMP" if column == "ts" else kind}' for column, kind in columns.items())
    return f"CREATE TABLE {name} ({', '.join(listed)})"

"""What a write would do, as queries that only read, and the SQL that would take it back.

The queries are cut from the statement's own text, so they are in its engine's dialect.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from sqlglot import exp

from orchestrator.policy.sql import lexing
from orchestrator.policy.sql.lexing import Tokens
from orchestrator.policy.sql.parsing import Statement, understood
from orchestrator.policy.sql.rows import Record
from orchestrator.policy.sql.statements import WRITES, effects

NEW = "orchestrator_new_"
"""Starts the name of the column that holds a value after the write."""


class NoPreview(Exception):
    """The message says why."""


@dataclass
class Change:
    verb: str
    """`update`, `delete`, `drop`, `insert`, or `define` for other DDL."""
    table: str = ""
    """As the statement spells it."""
    source: str = ""
    """What follows FROM in a query for the rows."""
    assigned: dict[str, str] = field(default_factory=dict)
    """Columns as spelled, and their new expressions."""
    inserted: list[dict[str, str]] = field(default_factory=list)
    undo: str = ""

    @property
    def count_query(self) -> str:
        return f"SELECT COUNT(*) AS n FROM {self.source}"

    @property
    def rows_query(self) -> str:
        new = "".join(f", ({value}) AS {NEW}{at}" for at, value in enumerate(self.assigned.values()))
        return f"SELECT *{new} FROM {self.source}"

    @property
    def key_queries(self) -> list[str]:
        """For the primary key's columns: SQLite's and DuckDB's way, then the standard's."""
        *schema, name = (plain(part) for part in self.table.split("."))
        if not all(part.replace("_", "").isalnum() for part in (*schema, name)):
            return []
        within = f" AND lower(k.table_schema) = '{schema[-1]}'" if schema else ""
        standard = (
            "SELECT k.column_name AS name, k.table_schema AS owner FROM information_schema.table_constraints c"
            " JOIN information_schema.key_column_usage k ON k.constraint_name = c.constraint_name"
            " AND k.table_schema = c.table_schema AND k.table_name = c.table_name"
            f" WHERE c.constraint_type = 'PRIMARY KEY' AND lower(k.table_name) = '{name}'{within}"
        )
        return [standard] if schema else [f"SELECT name FROM pragma_table_info('{name}') WHERE pk", standard]


def plain(name: str) -> str:
    return name.strip('"`[] ').lower()


def change(text: str) -> Change:
    """Raises NoPreview."""
    readings = understood(text)
    if len(readings) != 1:
        raise NoPreview("database engines would read this text differently" if readings else "it cannot be parsed")
    statements = [each for each in readings[0].statements if each.verb not in ("begin", "start", "commit", "select")]
    if len(statements) != 1 or len([node for each in readings[0].statements for node in _writes(each)]) != 1:
        raise NoPreview("it is not exactly one plain write")
    if any(effect.action == "other" and "calls" in effect.why for effect in effects(text)):
        raise NoPreview("it calls a function that may have side effects")
    return _change(text, statements[0])


def _writes(statement: Statement) -> list[exp.Expr]:
    found = statement.tree.find_all(*WRITES) if statement.tree else ()
    return [node for node in found if not isinstance(node.parent, exp.Alter)]


def _change(text: str, statement: Statement) -> Change:
    tokens, tree = statement.tokens, statement.tree
    words = [token.text for token in tokens]
    if statement.verb in ("update", "delete") and tree and not tree.args.get("tables"):
        return _on_rows(text, tokens)
    if isinstance(tree, exp.Insert) and words[:2] == ["insert", "into"] and not tree.args.get("conflict"):
        return _insert(text, tokens)
    if words[0] == "truncate" or words[:2] == ["drop", "table"]:
        start = next(at for at, word in enumerate(words) if word not in ("truncate", "drop", "table", "if", "exists"))
        table, rest = _name(text, tokens[start:])
        if not rest:
            return Change("drop" if words[0] == "drop" else "delete", table, table)
    if words[0] == "create" and words[1] in ("table", "view") and words[2] != "if":
        return Change("define", undo=f"DROP {words[1].upper()} {_name(text, tokens[2:])[0]};")
    if words[:2] == ["alter", "table"]:
        table, rest = _name(text, tokens[2:])
        rest = tuple(token for at, token in enumerate(rest) if (at, token.text) != (1, "column"))
        added = isinstance(tree, exp.Alter) and [type(each) for each in tree.actions] == [exp.ColumnDef]
        if added and rest[1].text != "if":
            return Change("define", undo=f"ALTER TABLE {table} DROP COLUMN {_cut(text, rest[1:2])};")
    raise NoPreview("no query can show what this kind of statement does")


def _cut(text: str, tokens: Tokens) -> str:
    return text[tokens[0].start : tokens[-1].end] if tokens else ""


def _name(text: str, tokens: Tokens) -> tuple[str, Tokens]:
    """A dotted name, and what follows it."""
    end = 1
    while end < len(tokens) and tokens[end].text == ".":
        end += 2
    return _cut(text, tokens[:end]), tokens[end:]


def _split(tokens: Tokens) -> list[Tokens]:
    commas = [at for at, token in lexing.outermost(tokens) if token.text == ","]
    return [tokens[start + 1 : end] for start, end in pairwise([-1, *commas, len(tokens)])]


def _on_rows(text: str, tokens: Tokens) -> Change:
    verb = tokens[0].text
    tokens = tokens[1 + (tokens[1].text == "from") :]
    outer = {token.text: at for at, token in reversed(list(lexing.outermost(tokens)))}
    tokens = tokens[: outer.get("returning")]
    where = outer.get("where", len(tokens))
    target = tokens[: outer.get("set", where)]
    if outer.keys() & {"from", "using", "join", "limit", "top", "output"} or len(_split(target)) > 1:
        raise NoPreview("it joins tables or limits its rows, so a query might show others")
    if target[0].text in ("or", "only", "ignore", "low_priority", "quick"):
        raise NoPreview(f"a query cannot show what {target[0].text.upper()} does")
    found = Change(verb, _name(text, target)[0], f"{_cut(text, target)} {_cut(text, tokens[where:])}".strip())
    for part in _split(tokens[len(target) + 1 : where]) if verb == "update" else ():
        column, rest = _name(text, part)
        if len(rest) < 2 or rest[0].text != "=" or rest[1].text == "default":
            raise NoPreview("a query cannot work out one of its new values")
        found.assigned[column.rpartition(".")[2]] = _cut(text, rest[1:])
    return found


def _insert(text: str, tokens: Tokens) -> Change:
    table, rest = _name(text, tokens[2:])
    outer = {token.text: at for at, token in reversed(list(lexing.outermost(rest)))}
    rest = rest[: outer.get("returning")]
    if "select" in outer:
        return Change("insert", table, f"({_cut(text, rest[outer.get('with', outer['select']) :])}) new_rows")
    if "values" not in outer or "default" in outer:
        raise NoPreview("it does not list its rows")
    names = [_cut(text, part) for part in _split(rest[: outer["values"]][1:-1]) if part]
    rows = [[_cut(text, part) for part in _split(row[1:-1])] for row in _split(rest[outer["values"] + 1 :])]
    return Change("insert", table, inserted=[dict(zip(names, row, strict=False)) for row in rows])


def rollback(change: Change, rows: list[Record], key: list[str]) -> list[str]:
    """Statements that restore the rows. Raises NoPreview."""
    if change.verb == "drop":
        raise NoPreview("a table's definition cannot be read back from its rows")
    if change.verb == "delete":
        return [_reinsert(change, row) for row in rows]
    if not key:
        raise NoPreview("no primary key was found to tell the rows apart")
    if change.verb == "insert":
        return [_uninsert(change, row, key) for row in change.inserted or [{}]]
    if {*map(plain, change.assigned)} & {*map(plain, key)}:
        raise NoPreview("it changes the primary key")
    return [
        "UPDATE {} SET {} WHERE {};".format(
            change.table,
            ", ".join(f"{column} = {_literal(row, column)}" for column in change.assigned),
            " AND ".join(f"{_quoted(change, column)} = {_literal(row, column)}" for column in key),
        )
        for row in rows
    ]


def _reinsert(change: Change, row: Record) -> str:
    names, values = (_quoted(change, name) for name in row), (_literal(row, name) for name in row)
    return f"INSERT INTO {change.table} ({', '.join(names)}) VALUES ({', '.join(values)});"


def _uninsert(change: Change, row: dict[str, str], key: list[str]) -> str:
    given = {plain(column): value for column, value in row.items()}
    values = [given.get(plain(column), "") for column in key]
    if not all(value.isdigit() or (value[:1] == value[-1:] == "'" and value.count("'") == 2) for value in values):
        raise NoPreview("the new rows' keys are not known until they are inserted")
    matches = (f"{_quoted(change, column)} = {value}" for column, value in zip(key, values, strict=True))
    return f"DELETE FROM {change.table} WHERE {' AND '.join(matches)};"


def _literal(row: Record, column: str) -> str:
    value = next((value for name, value in row.items() if name.lower() == plain(column)), None)
    if value is None or value.sql is None:
        raise NoPreview(f"the value of {column[:60]!r} is masked, or the server does not give it exactly")
    return value.sql


def _quoted(change: Change, name: str) -> str:
    if not name.replace("_", "").replace(" ", "").isalnum():
        raise NoPreview(f"the column {name[:60]!r} has no name that every engine reads alike")
    if name.isidentifier() and name.islower() and name not in _RESERVED:
        return name
    return f"`{name}`" if "`" in change.source else f'"{name}"'


_RESERVED = ("order", "group", "user", "from", "to", "desc", "end", "default", "index", "table", "limit", "check")

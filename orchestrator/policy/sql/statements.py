"""The effects of SQL. A statement is a read only if both its words and its tree show that, under every reading."""

from collections.abc import Iterator
from functools import lru_cache

from sqlglot import exp

from orchestrator.policy.effects import Action, Effect, unknown
from orchestrator.policy.sql import functions
from orchestrator.policy.sql.conditions import selects_all
from orchestrator.policy.sql.lexing import Tokens, TooLong, bare
from orchestrator.policy.sql.parsing import Statement, parse
from orchestrator.policy.verbs import vocabulary

QUERIES = vocabulary("select with values table from pivot unpivot")
WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Drop, exp.TruncateTable, exp.Create, exp.Alter, exp.Into)

_CHANGES = vocabulary("insert update delete merge")
_STARTERS = _CHANGES | vocabulary(
    """drop alter create truncate grant revoke deny exec execute shutdown kill dbcc backup restore reconfigure
    checkpoint waitfor use set declare begin commit rollback writetext updatetext setuser revert procedure into"""
)
"""SQL Server needs no semicolon before these, and sqlglot may take them for an alias."""
_BEFORE_A_NAME = vocabulary("select distinct from join where and or not on by as when then else character , . ( = < >")
_LOCKS = vocabulary("updlock xlock tablock tablockx holdlock")
_TRANSACTION = vocabulary("begin start transaction read only deferred work commit rollback end")
_DATA_FILES = vocabulary("csv tsv json jsonl ndjson parquet txt xlsx gz zst db duckdb sqlite env")
_SAFER = "Add a WHERE that names the rows, and check it with a SELECT first."


@lru_cache(maxsize=8)
def effects(text: str) -> tuple[Effect, ...]:
    try:
        readings = parse(text)
        sound = any(reading.parsed for reading in readings)
        found = [effect for reading in readings for each in reading.statements for effect in _judge(each, sound)]
    except (TooLong, RecursionError):
        return _unclear("the SQL is too long or too deeply nested to check")
    if not any(reading.closed for reading in readings):
        found += _unclear("the SQL cannot be parsed")
    if not sound and all(effect.risk == "L1" for effect in found) and not all(map(_is_plain, readings[0].statements)):
        found += _unclear("the SQL cannot be parsed")
    return tuple(dict.fromkeys(found)) or (_read(""),)


def table_name(table: exp.Expr | None) -> str:
    table = table.this if isinstance(table, exp.Schema) else table
    if not isinstance(table, exp.Table):
        return ""
    return ".".join(part.name for part in table.parts if isinstance(part, exp.Identifier)).lower()[:200]


def _read(table: str) -> Effect:
    return Effect("sql", "the SQL only reads", table=table, action="read")


def _write(action: Action, does: str, table: str = "", safer: str = "") -> Effect:
    """Only what reaches every row has a safer way, and no grant for ordinary writes should cover that."""
    why = f"the SQL {does}, which cannot be undone" if action != "other" else f"the SQL {does}"
    return Effect("sql", why, "L3", table=table, action=action, safer=safer, always=bool(safer) or action == "drop")


def _unclear(why: str) -> tuple[Effect, ...]:
    return Effect("sql", why, "L3", action="other"), unknown(why, "Send one plain statement at a time.")


def _is_plain(statement: Statement) -> bool:
    """Whether it is one of the few statements whose words alone show that it changes nothing."""
    words = [token.text for token in statement.tokens]
    if words[0] == "pragma":
        name, *rest = words[3:] if words[2:3] == ["."] and words[3:] else words[1:] or [""]
        one_argument = len(rest) <= 5 and rest.count("(") <= 1
        return (name in functions.READING_PRAGMAS and one_argument) or (name in functions.SETTING_PRAGMAS and not rest)
    if words[0] == "show":
        return not any(_objections(statement.tokens[2:], parsed=False))
    if statement.explained and len(words) <= 5 and all(word == "." for word in words[1::2]):
        return words[0] not in _STARTERS  # DESCRIBE a.b
    return _TRANSACTION.issuperset(words) and words[-1] not in ("commit", "end") and words[0] in ("begin", "start")


def _judge(statement: Statement, sound: bool) -> Iterator[Effect]:
    """`sound` says that some reading parses, so a query that does not is a syntax error to its own engine."""
    tree, verb = statement.tree, statement.verb
    if _is_plain(statement) and not (statement.explained and statement.tokens[0].kind == "string"):
        yield _read("")
        return
    writes = [effect for node in tree.find_all(*WRITES) for effect in _changes(node)] if tree else []
    yield from writes
    if tree:
        yield from _sources(tree, {effect.table for effect in writes})
    if verb in QUERIES and not writes:
        doubts = [*_objections(statement.tokens, tree is not None), *(_calls(tree) if tree else ())]
        yield from (_write("other", doubt) for doubt in doubts)
        yield from () if tree or sound else _unclear("the SQL cannot be parsed")
    elif tree is None:
        yield from _unclear("the SQL cannot be parsed")
    elif verb == "replace" and len(statement.tokens) > 2:
        yield _write("insert", "replaces rows", bare(statement.tokens[2]))
    elif not writes:
        yield _write("other", f"runs {verb[:40].upper()}, which may change the database")
    elif tree:
        yield from (_write("other", doubt) for doubt in _calls(tree))


def _sources(tree: exp.Expr, written: set[str]) -> Iterator[Effect]:
    local = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    for table in tree.find_all(exp.Table):
        name = table_name(table)
        if (
            "/" in name
            or ("." in name and name.rpartition(".")[2] in _DATA_FILES)
            or isinstance(table.this, exp.Literal)
        ):
            yield _write("other", f"reads the file {name or table.name[:200]}")  # DuckDB takes a path for a table.
        elif name and name not in local and name not in written:
            yield _read(name)


def _changes(node: exp.Expr) -> Iterator[Effect]:
    table = _target(node)
    if isinstance(node, exp.Update | exp.Delete):
        if not isinstance(node.parent, exp.When):
            yield _on_rows(node, table)
    elif isinstance(node, exp.Insert) and not isinstance(node.parent, exp.When):
        yield _write("insert", f"inserts into {table}", table)
        conflict = node.args.get("conflict")
        if node.args.get("overwrite"):
            yield _write("delete", f"replaces every row of {table}", table, "Insert without OVERWRITE.")
        elif str(node.args.get("alternative")).lower() == "replace" or (conflict and conflict.expressions):
            yield _write("update", f"may overwrite rows of {table}", table)
    elif isinstance(node, exp.Merge):
        for when in node.find_all(exp.When):
            then = when.args.get("then")
            action: Action = "insert" if isinstance(then, exp.Insert) else "update"
            yield _write("delete" if then and then.name.lower() == "delete" else action, f"merges into {table}", table)
    elif isinstance(node, exp.TruncateTable):
        for name in map(table_name, node.expressions):
            yield _write("delete", f"deletes every row of {name}", name, _SAFER)
    elif isinstance(node, exp.Drop) and not isinstance(node.parent, exp.Alter):
        for name in map(table_name, node.args.get("tables") or [node.this]):
            yield _write("drop", f"drops the {str(node.args.get('kind')).lower()} {name}", name)
    elif isinstance(node, exp.Alter):
        yield _write("alter", f"alters {table}{' and drops a part of it' if node.find(exp.Drop) else ''}", table)
    elif isinstance(node, exp.Create | exp.Into):
        yield _write("create", f"creates {table or 'an object'}", table)
        if node.args.get("replace") and node.args.get("kind") == "TABLE":
            yield _write("drop", f"replaces the table {table}", table)


def _target(node: exp.Expr) -> str:
    """The table, also where the statement names it by an alias."""
    name = table_name(node.this) or table_name(node.find(exp.Table))
    source = node.args.get("from_")
    aliased = (table for table in source.find_all(exp.Table) if table.alias.lower() == name) if source else iter(())
    return table_name(next(aliased, None)) or name


def _on_rows(node: exp.Update | exp.Delete, table: str) -> Effect:
    action: Action = "update" if isinstance(node, exp.Update) else "delete"
    where = node.args.get("where")
    if where is not None and not selects_all(where.this):
        return _write(action, f"{action}s rows of {table}", table)
    fault = "has no WHERE" if where is None else "has a WHERE that is always true"
    reach = "arbitrary rows" if node.args.get("limit") else "every joined row" if node.find(exp.Join) else "every row"
    return _write(action, f"{fault}, so it {action}s {reach} of {table}", table, _SAFER)


def _calls(tree: exp.Expr) -> Iterator[str]:
    for call in tree.find_all(exp.Anonymous, exp.AnonymousAggFunc):
        if not functions.is_pure(call.name.lower()):
            yield _calling(call.name.lower())


def _calling(name: str) -> str:
    return f"calls {name[:100]}(), which may do more than read the database"


def _objections(tokens: Tokens, parsed: bool) -> Iterator[str]:
    """What a query's words show beyond reading, whatever sqlglot made of them."""
    words = ["", "", *(token.text for token in tokens), "", ""]
    for at, token in enumerate(tokens):
        earlier, before, word, after, later = words[at : at + 5]
        if after == "(" and token.kind in ("word", "name"):
            name, qualified = bare(token), before == "." and earlier != "pg_catalog"
            if qualified or functions.acts(name) or not (parsed or functions.is_pure(name)):
                yield _calling(name)
        if (
            (before == "for" and word in ("update", "share", "no", "key"))
            or word in _LOCKS
            or (word, after) == ("lock", "in")
        ):
            yield "locks rows"
        elif (word in _STARTERS and before not in _BEFORE_A_NAME) or (word in _CHANGES and before == "(" != after):
            yield f"holds {word.upper()}, which may change the database"
        elif (word, after, later) == ("next", "value", "for") or (before, word) == (".", "nextval"):
            yield "advances a sequence"
        elif (word, after) == (":", "=") and earlier == "@":
            yield "sets a variable"
        elif before in ("from", "join") and token.kind == "string" and not _is_operand(words[: at + 1]):
            yield f"reads the file {word[:200]}"


def _is_operand(before: list[str]) -> bool:
    """Whether a FROM is that of `IS DISTINCT FROM` or of a function such as `trim(... FROM ...)`."""
    opener = next((word for word in reversed(before[-30:]) if word in _FROM_TAKERS), "select")
    return before[-1] == "distinct" or opener != "select"


_FROM_TAKERS = vocabulary("select trim substring extract overlay")

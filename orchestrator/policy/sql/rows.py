"""The rows in a result's text, for showing to a person and for writing back as SQL."""

from typing import NamedTuple

import re2

from orchestrator.policy.sql import grids, literals
from orchestrator.policy.sql.literals import Node
from orchestrator.policy.sql.sensitive import MARK

MAX_SHOWN = 80
"""Characters of one value."""

_NUMBER = re2.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
_JAVASCRIPT_DATE = re2.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")
"""Node's drivers drop a time's microseconds, and move a date or a time with no zone by their own offset."""
_WORDS = {"none": "NULL", "null": "NULL", "true": "TRUE", "false": "FALSE"}


class Value(NamedTuple):
    text: str
    sql: str | None
    """The literal that gives the same value in any engine, if the result shows that much."""

    def __str__(self) -> str:
        shown = self.sql or self.text
        shown = shown if shown.isprintable() else repr(self.text)
        return shown if len(shown) <= MAX_SHOWN else shown[:MAX_SHOWN] + "…"


Record = dict[str, Value]


def records(text: str) -> list[Record]:
    found = [record for tree in literals.trees(text) for record in _records(text, tree)]
    if found:
        return found
    for header, *rows in filter(None, [*grids.grids(text), grids.lines(text)]):
        names = [grids.name(text, cell) for cell in header]
        if rows := [row for row in rows if len(row) == len(header)]:
            return [{name: Value(text[a:b], None) for name, (a, b) in zip(names, row, strict=True)} for row in rows]
    return []


def _records(text: str, node: Node) -> list[Record]:
    inner = next((item for item in node.items if item.key in ("rows", "data", "results", "result")), None)
    if inner and inner.items:
        return _records(text, inner)
    rows = node.items if node.is_sequence else [node]
    return [{item.key or "": _value(text, item) for item in row.items} for row in rows if row.is_record]


def _value(text: str, node: Node) -> Value:
    if node.kind in ("Decimal(", "UUID(") and len(node.items) == 1:
        node = node.items[0]
    elif node.kind in ("datetime.date(", "datetime.datetime(") and len(node.items) >= 3:
        return _moment(text, node)
    held = literals.value(text, node)
    if node.items:
        return Value(" ".join(held.split()), None)
    if node.kind == "bare":
        return Value(held, held if held.isascii() and _NUMBER.fullmatch(held) else _WORDS.get(held.lower()))
    exact = node.kind == "string" and text[node.start] != "b" and held.isprintable() and "\\" not in held
    exact = exact and MARK not in held and not _JAVASCRIPT_DATE.fullmatch(held)
    return Value(held, "'{}'".format(held.replace("'", "''")) if exact else None)


def _moment(text: str, node: Node) -> Value:
    source = text[node.start : node.end]
    parts = [literals.value(text, item) for item in node.items if item.key is None]
    in_utc = source.endswith(("timezone.utc)", "UTC'))"))
    if not all(part.isascii() and part.isdigit() for part in parts) or (len(parts) < len(node.items) and not in_utc):
        return Value(source, None)
    form = "{}-{:0>2}-{:0>2}" + " {:0>2}:{:0>2}:{:0>2}.{:0>6}" * (len(parts) > 3) + "+00" * in_utc
    return Value(source, "'{}'".format(form.format(*parts, *"0000000")))

"""Check a call's arguments against the tool's input schema, in bounded time.

The check helps the model mend its call; it is not a guard. So where the full schema would cost too much for the
arguments at hand, a coarser one is used, and the server remains the judge of the rest.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from itertools import islice
from typing import Any

from jsonschema_rs import ValidationError

from orchestrator.protocol.bounded_schema import COMPARING, COSTLY, BoundedSchema, Detail, TooComplex
from orchestrator.protocol.invisible import visible
from orchestrator.protocol.messages import Json, encode

MAX_COST = 20_000_000
"""Bytes of arguments times the schema's cost per byte: a few tenths of a second at the very worst."""
MAX_EXPLAINING = 200_000
"""The same for collecting every error, which is far dearer. Past it only the first is reported."""
MAX_PROBLEMS = 5
MAX_PROBLEM = 240
MAX_NAME = 60
MAX_CANDIDATES = 300
"""Names compared for a suggestion."""

_STRUCTURE = COSTLY | set(COMPARING)
_DETAILS = (
    Detail(references=16, depth=40),
    Detail(references=4, depth=40),
    Detail(references=4, depth=40, without=COSTLY),
    Detail(references=2, depth=6, without=COSTLY),
    Detail(references=2, depth=6, without=_STRUCTURE),
    Detail(references=1, depth=1, without=_STRUCTURE | {"allOf", "anyOf", "oneOf"}),
    Detail(references=0, depth=0, without=_STRUCTURE | {"allOf", "anyOf", "oneOf", "properties"}),
)
# Arithmetic on these is slow. Linear: each attempt starts at a delimiter and reads only digits.
_GIANT_NUMBER = re.compile(rb"[:,\[]-?(?:[\d.]{100}|[\d.]++E[+-]\d{3})")

Path = list[str | int]


class Checker:
    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._compiled: dict[Detail, BoundedSchema | None] = {}
        self._fullest: BoundedSchema | None = None

    def problem(self, arguments: Json, encoded: bytes = b"") -> str | None:
        """What is wrong with the arguments, field by field, or None."""
        data = encoded or encode(arguments)
        giant = _GIANT_NUMBER.search(data) is not None
        bounded = self._fullest
        if bounded is None or giant or bounded.cost * len(data) > MAX_COST:
            bounded = self._affordable(data, giant)
        if bounded is None or bounded.validator.is_valid(arguments):
            return None
        return self._explain(bounded, arguments, _parts(data)) or "the arguments do not fit the tool's input schema"

    def _affordable(self, data: bytes, giant: bool) -> BoundedSchema | None:
        parts = _parts(data)
        for detail in _DETAILS:
            if (giant and not detail.without >= _STRUCTURE) or (bounded := self._at(detail)) is None:
                continue
            if self._fullest is None and not giant:
                self._fullest = bounded
            if bounded.breadth * parts + (bounded.cost - bounded.breadth) * len(data) <= MAX_COST:
                return bounded
        return None

    def _at(self, detail: Detail) -> BoundedSchema | None:
        if detail not in self._compiled:
            try:
                self._compiled[detail] = BoundedSchema(self._schema, detail)
            except (TooComplex, ValueError):
                self._compiled[detail] = None
        return self._compiled[detail]

    def _explain(self, bounded: BoundedSchema, arguments: Json, parts: int) -> str:
        if bounded.breadth * parts <= MAX_EXPLAINING:
            return _summary(bounded.validator.iter_errors(arguments), bounded.schema)
        if terse := self._at(replace(bounded.detail, terse=True)):
            try:
                terse.validator.validate(arguments)
            except ValidationError as error:
                return _summary([error], terse.schema)
        return ""


def _parts(data: bytes) -> int:
    """An upper estimate of the values in encoded JSON, in which a long string counts for little."""
    return 2 * sum(map(data.count, b",[{")) + len(data) // 32


def _summary(errors: Iterable[ValidationError], schema: Json) -> str:
    found = list(dict.fromkeys(islice(_problems(errors, schema), MAX_PROBLEMS + 1)))
    return "; ".join(found[:MAX_PROBLEMS]) + ("; and more" if len(found) > MAX_PROBLEMS else "")


def _problems(errors: Iterable[ValidationError], schema: Json) -> Iterator[str]:
    for error in errors:
        kind, path = error.kind.name, error.instance_path
        if kind in ("anyOf", "oneOf") and (branches := error.kind.as_dict().get("context")):
            yield from _union_problems(error, branches, schema)
        elif kind == "required":
            known = _known(error, schema)
            name, strays = error.kind.value, (key for key in _keys(error.instance) if key not in known)
            yield _line([*path, name], "required but missing" + _nearest(name, strays, " (you sent {})"))
        elif kind in ("additionalProperties", "unevaluatedProperties"):
            for name in error.kind.value:
                yield _line(
                    [*path, name], "unknown field" + _nearest(name, _known(error, schema), " (did you mean {}?)")
                )
        elif kind == "not":
            yield _line(path, "the value has no form that is allowed here")
        else:
            yield _line(path, error.message)


def _union_problems(error: ValidationError, branches: list[list[ValidationError]], schema: Json) -> Iterator[str]:
    """The problems of the branch that the value comes closest to."""
    path = error.instance_path
    if not all(branches):
        yield _line(path, "the value fits more than one of the alternatives")
        return
    mistyped = [[e for e in branch if e.kind.name == "type" and e.instance_path == path] for branch in branches]
    if fitting := [branch for branch, wrong in zip(branches, mistyped, strict=True) if not wrong]:
        yield from _problems(
            min(fitting, key=lambda branch: sum(1 + 9 * (e.kind.name == "const") for e in branch)), schema
        )
    else:
        types = dict.fromkeys(f'"{name}"' for wrong in mistyped for name in wrong[0].kind.value)
        yield _line(path, f"the value is not of type {' or '.join(types)}")


def _known(error: ValidationError, schema: Any) -> Json:
    """The properties declared beside the keyword that failed."""
    for step in error.schema_path[:-1]:
        schema = schema[int(step)] if type(schema) is list else schema.get(str(step), {})
    known: Json = schema.get("properties", {})
    return known


def _keys(value: Any) -> Iterable[str]:
    return value if type(value) is dict else ()


def _nearest(name: str, names: Iterable[str], template: str) -> str:
    candidates = {other[:MAX_NAME].lower(): other for other in islice(names, MAX_CANDIDATES)}
    close = get_close_matches(name[:MAX_NAME].lower(), candidates, n=1)
    return template.format(f'"{_cut(candidates[close[0]], MAX_NAME)}"') if close else ""


def _line(path: Path, problem: str) -> str:
    field = "".join(f"[{step}]" if type(step) is int else f".{_cut(str(step), MAX_NAME)}" for step in path)
    return f"{_cut(field.removeprefix('.'), 2 * MAX_NAME) or 'arguments'}: {_cut(problem, MAX_PROBLEM)}"


def _cut(text: str, limit: int) -> str:
    return " ".join(visible(text[:limit]).splitlines()) + "…" * (len(text) > limit)

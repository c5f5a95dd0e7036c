"""Rewrite an untrusted JSON Schema as one that compiles and whose cost is known.

The result is a tree without references, so each of its nodes meets each part of a value at most once. Whatever is
malformed, remote or too dear is left out, and leaving out never refuses a value that the original accepts.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
import msgspec

from orchestrator.protocol.messages import Json, encode

MAX_WORK = 4_000
"""Subschemas with references written out, or their like in patterns and constants: about 0.1 s to compile."""
PATTERN_SIZES = (2_000, 20_000, 200_000, 2_000_000)
"""Bytes of compiled pattern. Matching is linear in the text, but also in this size."""
MAX_DIGITS = 40
EXPONENTS = range(-40, 309)
"""Of a number in a schema. Exact arithmetic beyond these is slow."""
MAX_PATTERN = 2_000
"""Characters. Patterns for dates and addresses have a few hundred."""
_HASHING, _WHOLE_BOUND, _FRACTION = 10, 50, 400
"""The worst cost per byte of uniqueItems and of arithmetic, where a type check is 1."""
_INLINE_FLAGS = re.compile(r"\(\?[a-zA-Z-]{1,12}[:)]")

COSTLY = frozenset({"pattern", "patternProperties", "multipleOf", "uniqueItems"})
UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
COMPARING = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "enum", "const")
_COUNTING = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_ASSERTIONS = ("type", "required", "dependentRequired", "multipleOf", "minContains", "maxContains")
_ONE = ("additionalProperties", "items", "additionalItems", "contains", "propertyNames", "not", "if", "then", "else")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_EXCLUSIVE = ("properties", "prefixItems", "items", "additionalProperties", "additionalItems")
"""A part of a value meets only one of the subschemas under these."""
_RELIANT = {
    "not": ("not",),
    "if": ("if", "then", "else"),
    "contains": ("maxContains",),
    "patternProperties": ("additionalProperties",),
    "prefixItems": ("items",),
}
"""What would become stricter when a keyword is loosened, and so has to go."""
_DRAFTS: dict[str, Any] = {
    "draft-04": jsonschema_rs.Draft4Validator,
    "draft-06": jsonschema_rs.Draft6Validator,
    "draft-07": jsonschema_rs.Draft7Validator,
    "2019-09": jsonschema_rs.Draft201909Validator,
}
_canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class TooComplex(Exception):
    """The schema does not fit in MAX_WORK at this level of detail."""


@dataclass(frozen=True)
class Detail:
    references: int
    """How many references in a row are followed."""
    depth: int
    without: frozenset[str] = frozenset()
    terse: bool = False
    """A failed union gives one error, not every error of every branch."""


class _UniqueItems:
    """The library compares every pair when the items are numbers beyond a double."""

    def __init__(self, parent_schema: Json, value: Any, schema_path: list[str | int]) -> None:
        pass

    def validate(self, instance: Any) -> None:
        if type(instance) is list and len(set(map(_canonical, instance))) < len(instance):
            raise ValueError("the items are not all different")


class BoundedSchema:
    """`breadth` bounds how many checks meet one part of a value; `cost` adds those that are paid by the byte."""

    def __init__(self, schema: Any, detail: Detail) -> None:
        declared = str(schema.get("$schema")) if type(schema) is dict else ""
        draft = next((name for name in _DRAFTS if name in declared), "")
        self._class = _DRAFTS.get(draft, jsonschema_rs.Draft202012Validator)
        self._lone_references = draft.startswith("draft-")
        self._prefix = "items" if draft else "prefixItems"
        self.detail = detail
        self._work = self._losses = self._unevaluated = 0
        self._patterns: dict[str, int] = {}
        self.schema = self._node(schema, schema, 0, 0)
        self.breadth = _breadth(self.schema, None)
        self.cost = _breadth(self.schema, self._patterns)
        self.validator = self._compile(self.schema)

    def _compile(self, schema: Json, pattern_size: int = PATTERN_SIZES[-1]) -> jsonschema_rs.Validator:
        validator: jsonschema_rs.Validator = self._class(
            schema,
            offline=True,
            validate_formats=False,
            mask="the value",
            pattern_options=jsonschema_rs.RegexOptions(size_limit=pattern_size),
            keywords={"uniqueItems": _UniqueItems},
        )
        return validator

    def _compiles(self, schema: Json, pattern_size: int = PATTERN_SIZES[-1]) -> bool:
        try:
            self._compile(schema, pattern_size)
        except ValueError:
            self._spend(1)
            return False
        return True

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise TooComplex

    def _lose(self) -> Json:
        self._losses += 1
        return {}

    def _node(self, node: Any, root: Any, depth: int, references: int) -> Json:
        self._spend(1)
        if type(node) is bool:
            return {} if node else {"not": {}}
        if type(node) is not dict or depth > self.detail.depth:
            return self._lose()
        if type(node.get("$id")) is str and not node["$id"].startswith("#"):
            root = node
        losses, unevaluated = self._losses, self._unevaluated
        if "$dynamicRef" in node or "$recursiveRef" in node or any(map(node.__contains__, self.detail.without)):
            self._lose()
        target = self._referenced(node["$ref"], root, depth, references) if "$ref" in node else None
        if target is not None and self._lone_references:
            return target
        kept = self._applicators(node, self._assertions(node), root, depth, references)
        if target is not None:
            kept = kept | {"allOf": [*kept.get("allOf", []), target]} if kept else target
        for key in filter(node.__contains__, UNEVALUATED):
            rest = self._child(key, node[key], root, depth + 1, references)
            # Each one evaluates its neighbours again, so nesting them is exponential.
            if (losses, unevaluated) == (self._losses, self._unevaluated) and not self.detail.terse:
                kept[key] = rest
            else:
                self._lose()
        self._unevaluated += any(key in kept for key in UNEVALUATED)
        return kept

    def _referenced(self, reference: Any, root: Any, depth: int, references: int) -> Json:
        if type(reference) is not str or references >= self.detail.references:
            return self._lose()
        self._spend(len(reference) // 100)
        return self._node(_resolve(reference, root), root, depth + 1, references + 1)

    def _applicators(self, node: Json, kept: Json, root: Any, depth: int, references: int) -> Json:
        loosened = set()
        if type(node.get("items")) is list and self._prefix not in node:
            self._spend(len(node) // 100)
            node = node | {self._prefix: node["items"], "items": node.get("additionalItems", True)}
        for key in filter(node.__contains__, dict.fromkeys(_ONE + _LISTS + _MAPS)):
            losses = self._losses
            if (
                key in self.detail.without
                or (child := self._child(key, node[key], root, depth + 1, references)) is None
            ):
                self._lose()
            else:
                kept[key] = child
            if self._losses > losses and (key != "prefixItems" or key not in kept):
                loosened.add(key)
        if "oneOf" in loosened and "oneOf" in kept:
            kept.setdefault("allOf", []).append({"anyOf": kept.pop("oneOf")})
        if "properties" in node and "properties" not in kept:
            kept.pop("additionalProperties", None)
        for key in loosened:
            for reliant in _RELIANT.get(key, ()):
                kept.pop(reliant, None)
        if self.detail.terse:
            _silence_unions(kept)
        return kept

    def _child(self, key: str, value: Any, *where: Any) -> Any:
        if key in _MAPS:
            if type(value) is not dict or (key == "patternProperties" and not all(map(self._is_linear, value))):
                return None
            self._spend(sum(map(len, value)) // 200)
            return {name: self._entry(key, entry, *where) for name, entry in value.items()}
        if type(value) is list and key in _LISTS and (key != "items" or self._prefix == key):
            return [self._node(entry, *where) for entry in value] or None
        if key not in _ONE and key not in UNEVALUATED:
            return None
        return False if value is False and key.startswith(("additional", "unevaluated")) else self._node(value, *where)

    def _entry(self, key: str, entry: Any, *where: Any) -> Json:
        return self._node({"required": entry} if key == "dependencies" and type(entry) is list else entry, *where)

    def _assertions(self, node: Json) -> Json:
        present = [key for key in _ASSERTIONS + _COUNTING + COMPARING if key in node and key not in self.detail.without]
        self._spend(sum(len(encode(node[key])) for key in present) // 200)
        kept = {key: node[key] for key in present if _is_modest(node[key])}
        if kept and not self._compiles(kept):
            candidates, kept = kept, {}
            for key, value in candidates.items():
                if self._compiles(kept | {key: value}):
                    kept[key] = value
        if len(kept) < len(present):
            self._lose()
        if node.get("nullable") is True and type(kept.get("type")) is str and kept["type"] != "null":
            kept["type"] = [kept["type"], "null"]  # OpenAPI's spelling, which generated servers carry over.
        if node.get("uniqueItems") is True and "uniqueItems" not in self.detail.without:
            kept["uniqueItems"] = True
        if "pattern" in node and "pattern" not in self.detail.without:
            kept |= {"pattern": node["pattern"]} if self._is_linear(node["pattern"]) else self._lose()
        return kept

    def _is_linear(self, pattern: Any) -> bool:
        # JSON Schema has no inline flags, and folding the case of wide classes takes seconds before any limit applies.
        if type(pattern) is not str or len(pattern) > MAX_PATTERN or _INLINE_FLAGS.search(pattern):
            return False
        self._spend(len(pattern) // 100)
        if pattern not in self._patterns:
            self._spend(len(pattern) // 10 + 10 * pattern.lower().count("\\p"))
            sizes = (size for size in PATTERN_SIZES if self._compiles({"pattern": pattern}, size))
            self._patterns[pattern] = next(sizes, 0) // 50
            self._spend((self._patterns[pattern] or PATTERN_SIZES[-1] // 100) // 100)
        return self._patterns[pattern] > 0


def _silence_unions(schema: Json) -> None:
    for part in [schema, *schema.get("allOf", [])]:
        if unions := {key: part.pop(key) for key in ("anyOf", "oneOf") if key in part}:
            part.setdefault("allOf", []).append({"not": {"not": unions}})


def _resolve(reference: str, root: Any) -> Any:
    """What a JSON Pointer into the same document names, or None."""
    first, *steps = unquote(reference).split("/")
    with contextlib.suppress(LookupError, TypeError, ValueError):
        for step in steps:
            root = root[int(step) if type(root) is list else step.replace("~1", "/").replace("~0", "~")]
        return root if first == "#" else None
    return None


def _is_modest(value: Any) -> bool:
    return all(n.adjusted() in EXPONENTS and len(n.as_tuple().digits) <= MAX_DIGITS for n in _numbers(value))


def _numbers(value: Any) -> Iterator[Decimal]:
    pending = [value]
    while pending:
        value = pending.pop()
        if type(value) is list or type(value) is dict:
            pending += value.values() if type(value) is dict else value
        elif type(value) is int or type(value) is Decimal:
            yield Decimal(value)


def _cost_per_byte(schema: Json, patterns: dict[str, int]) -> int:
    matching = sum(patterns.get(text, 0) for text in [schema.get("pattern", ""), *schema.get("patternProperties", ())])
    comparing = sum(
        _WHOLE_BOUND if type(schema[key]) is int and key != "const" else _FRACTION * len(list(_numbers(schema[key])))
        for key in COMPARING
        if key in schema
    )
    return matching + comparing + _FRACTION * ("multipleOf" in schema) + _HASHING * ("uniqueItems" in schema)


def _breadth(schema: Any, patterns: dict[str, int] | None) -> int:
    if type(schema) is not dict:
        return 1
    total, exclusive = 1, 0
    for key, value in schema.items():
        if key in _MAPS or key in _LISTS or key in _ONE or key in UNEVALUATED:
            children = value.values() if key in _MAPS else value if type(value) is list else [value]
            breadths = [_breadth(child, patterns) for child in children]
            if key in _EXCLUSIVE:
                exclusive = max([exclusive, *breadths])
            else:
                total += sum(breadths)
        elif type(value) is not int:
            total += len(encode(value)) // 8
    if patterns is not None:
        total += _cost_per_byte(schema, patterns)
    return (total + exclusive) * (3 if any(key in schema for key in UNEVALUATED) else 1)

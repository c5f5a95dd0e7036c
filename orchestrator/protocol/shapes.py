"""Definitions in the shape that the spec gives them.

Clients reject a whole list, and so every server's tools, over one field of the wrong type. Such a field is left out.
"""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

import jsonschema_rs

from orchestrator.protocol.messages import Json

Fits = Callable[[Any], bool]


def _is(*kinds: type) -> Fits:
    return lambda value: type(value) in kinds


def _list_of(fits: Fits) -> Fits:
    return lambda value: type(value) is list and all(map(fits, value))


def _is_time(value: Any) -> bool:
    try:
        return "T" in value and datetime.fromisoformat(value).tzinfo is not None
    except (TypeError, ValueError):
        return False


def _fitting(value: Any, shape: dict[str, Fits]) -> Json:
    fields = value.items() if type(value) is dict else ()
    return {key: field for key, field in fields if key not in shape or shape[key](field)}


_TEXT, _FLAG, _OBJECT = _is(str), _is(bool), _is(dict)
_ICON = {"src": _TEXT, "mimeType": _TEXT, "sizes": _list_of(_TEXT), "theme": lambda value: value in ("light", "dark")}
_COMMON = {
    "name": _TEXT,
    "title": _TEXT,
    "description": _TEXT,
    "_meta": _OBJECT,
    "annotations": _OBJECT,
    "icons": _list_of(lambda icon: icon == _fitting(icon, _ICON) and "src" in icon),
}
_HINTS = {"title": _TEXT} | {f"{hint}Hint": _FLAG for hint in ("readOnly", "destructive", "idempotent", "openWorld")}
_SCHEMA = {"$schema": _TEXT, "properties": _OBJECT, "required": _list_of(_TEXT)}
_ANNOTATIONS = {
    "audience": _list_of(lambda role: role in ("user", "assistant")),
    "priority": lambda value: type(value) in (int, Decimal) and 0 <= value <= 1,
    "lastModified": _is_time,
}


def tool(definition: Json) -> Json:
    shaped = _fitting(definition, _COMMON | {"outputSchema": _is_usable_schema})
    shaped["inputSchema"] = _schema(shaped.get("inputSchema")) | {"type": "object"}
    if "annotations" in shaped:
        shaped["annotations"] = _fitting(shaped["annotations"], _HINTS)
    return shaped


def prompt(definition: Json) -> Json:
    shaped = _fitting(definition, _COMMON | {"arguments": _is(list)})
    if "arguments" in shaped:
        arguments = (_fitting(argument, _COMMON | {"required": _FLAG}) for argument in shaped["arguments"])
        shaped["arguments"] = [argument for argument in arguments if "name" in argument]
    return shaped


def resource(definition: Json, key: str) -> Json:
    """A resource or a template, whose address is under `key`."""
    shaped = {"name": definition[key]} | _fitting(definition, _COMMON | {"mimeType": _TEXT, "size": _is(int)})
    if "annotations" in shaped:
        shaped["annotations"] = _fitting(shaped["annotations"], _ANNOTATIONS)
    return shaped


def _schema(value: Any) -> Json:
    schema = _fitting(value, _SCHEMA)
    if "properties" in schema:
        schema["properties"] = {name: one if type(one) is dict else {} for name, one in schema["properties"].items()}
    return schema


def _is_usable_schema(value: Any) -> bool:
    """Some clients compile every output schema as they read the list."""
    if value != _schema(value):
        return False
    try:
        jsonschema_rs.validator_for(value, offline=True, pattern_options=jsonschema_rs.RegexOptions(size_limit=1 << 16))
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
    return True

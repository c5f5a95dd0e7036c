"""What a server says about its tools, prompts and resources: cleaned for the model, and judged for tool poisoning."""

from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

from orchestrator.protocol.invisible import concealed, visible
from orchestrator.protocol.messages import Json
from orchestrator.protocol.poisoning import name_key, reasons

__all__ = ["cleaned", "flags", "visible"]

MAX_FLAGS = 8
"""Enough for a person to decide on."""

_VERBATIM = frozenset(
    {"name", "uri", "uriTemplate", "mimeType", "src", "enum", "const", "default", "pattern", "required"}
    | {"dependentRequired", "$ref", "$dynamicRef", "$id", "$anchor", "$dynamicAnchor", "$schema"}
)
"""Fields whose values a client sends back or looks up."""
_KEYED_BY_NAME = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)
"""Fields whose keys are names of the author's choosing: a parameter called `name` still has prose."""


def cleaned(definition: Json) -> Json:
    """A copy with all prose made visible. Keys, and values that must reach the server again, stay as they are."""
    return {key: _cleaned_field(key, value) for key, value in definition.items()}


def _cleaned_field(key: str, value: Any) -> Any:
    if key in _VERBATIM:
        return value
    if key in _KEYED_BY_NAME and type(value) is dict:
        return {name: entry if type(entry) is list else _cleaned_value(entry) for name, entry in value.items()}
    return _cleaned_value(value)


def _cleaned_value(value: Any) -> Any:
    if type(value) is str:
        return visible(value)
    if type(value) is dict:
        return cleaned(value)
    return list(map(_cleaned_value, value)) if type(value) is list else value


def flags(definition: Json, siblings: Collection[str]) -> list[str]:
    """Why a definition, as the server sent it, looks like tool poisoning. `siblings` are its own server's tools."""
    texts = dict.fromkeys(_texts(definition))
    # Parameters and their values look just like the names of tools.
    own_names = set(map(name_key, [*siblings, *(text for text in texts if " " not in text)]))
    hidden = (f"hides text from the person: {found}" for text in texts if (found := concealed(text)))
    orders = reasons("\n\n".join(map(visible, texts)), own_names)
    return list(dict.fromkeys(islice(chain(hidden, orders), MAX_FLAGS)))


def _texts(definition: Json) -> Iterator[str]:
    pending: list[Any] = [definition]
    while pending:
        value = pending.pop()
        if type(value) is str:
            yield value
        elif type(value) is dict:
            yield from value
            pending += reversed(value.values())
        elif type(value) is list:
            pending += reversed(value)

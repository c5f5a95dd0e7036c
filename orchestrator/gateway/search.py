"""Find tools by name or by what they do, so that a model need not be shown hundreds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from orchestrator.protocol.messages import Json
from orchestrator.protocol.ranking import Ranking

_WEIGHTS = (4.0, 3.0, 1.0, 0.5)
"""Name, title, description, parameter names."""


class ToolIndex:
    def __init__(self, definitions: Sequence[Json]) -> None:
        self._definitions = list(definitions)
        self._ranking = Ranking(map(_fields, self._definitions), _WEIGHTS)
        self._named: defaultdict[str, list[int]] = defaultdict(list)
        names = [definition["name"].casefold() for definition in self._definitions]
        for at, name in enumerate(names):
            self._named[name].append(at)
        for at, name in enumerate(names):
            if own_name := name.partition("__")[2]:
                self._named[own_name].append(at)

    def search(self, query: str, limit: int = 8) -> list[Json]:
        """Best first. A tool's name, with or without its server's prefix, puts that tool on top."""
        exact = self._named.get("_".join(query.casefold().strip("`'\" ").split()), [])
        found = list(dict.fromkeys(exact + self._ranking.best(query, limit)))
        return [self._definitions[at] for at in found[: max(limit, 0)]]


def _fields(definition: Json) -> list[str]:
    title = definition.get("title") or _object(definition.get("annotations")).get("title")
    parameters = " ".join(_object(_object(definition.get("inputSchema")).get("properties")))
    fields = (definition["name"], title, definition.get("description"), parameters)
    return [field if type(field) is str else "" for field in fields]


def _object(value: Any) -> Json:
    return value if type(value) is dict else {}

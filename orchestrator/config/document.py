"""A YAML file that a person wrote, read into a model. Every error names the file and the line.

Scalars stay as they were typed until the model says what they are, so `1.10`, `0755` and `no` reach a server unchanged.
"""

import difflib
import typing
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.config.errors import UserError
from orchestrator.config.values import Null

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000
"""Counted with aliases expanded. A profile of 5,000 rules has about 50,000."""
MAX_DEPTH = 32

M = TypeVar("M", bound=BaseModel)
Place = tuple[str | int, ...]

_EXPECTED = {
    "dict_type": "should be keys with values, such as {KEY: VALUE}",
    "model_type": "should be keys with values, such as {KEY: VALUE}",
    "tuple_type": "should be a list, such as [ONE, TWO]",
    "list_type": "should be a list, such as [ONE, TWO]",
    "string_type": "should be text; put it in quotes",
    "missing": "is required",
}


class Document:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._lines: dict[Place, int] = {(): 1}
        self._values = 0
        root = self._compose()
        self.data = self._convert(root, ()) if root else {}

    def read(self, model: type[M]) -> M:
        try:
            return model.model_validate({} if isinstance(self.data, Null) else self.data)
        except ValidationError as invalid:
            # A misspelt key also shows as a missing one. The misspelling is the cause.
            first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
            raise self.error(first["loc"], _explain(first, model)) from None

    def text(self, key: str) -> str:
        """A top-level value as it was typed."""
        return str(self.data[key])

    def error(self, place: Place, text: str) -> UserError:
        known: Place = ()
        for step in place:
            known = (*known, step) if (*known, step) in self._lines else known
        return UserError(f"{self.file}:{self._lines[known]}: {text}")

    def _compose(self) -> yaml.Node | None:
        try:
            with self.file.open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise self.error((), f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
            documents: list[yaml.Node] = list(yaml.compose_all(data, yaml.SafeLoader))
        except OSError as error:
            raise UserError(f"{self.file}: cannot be read: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            raise UserError(f"{self.file}:{_syntax(error)}") from None
        except yaml.reader.ReaderError as error:
            raise UserError(
                f"{self.file}: not text at byte {error.position} ({error.reason}); save it as UTF-8"
            ) from None
        except RecursionError:
            raise self.error((), f"nested deeper than {MAX_DEPTH} levels") from None
        filled = [document for document in documents if document.value != ""]
        if len(filled) > 1:
            raise self._at(filled[1], "a second YAML document starts here; give it a file of its own")
        return filled[0] if filled else None

    def _convert(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        self._values += 1
        if self._values > MAX_VALUES or len(place) > MAX_DEPTH:
            raise self._at(node, f"more than {MAX_VALUES:,} values, or nested deeper than {MAX_DEPTH} levels")
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise self._at(node, f"{node.tag} reads as a YAML tag; put the value in quotes")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, index)) for index, item in enumerate(node.value)]
        return Null(node.value) if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._at(key, "a key should be plain text; put a value with braces in quotes")
            if key.value in own:
                raise self._at(key, f"{key.value!r} is given twice; keep one")
            self._lines[(*place, key.value)] = key.start_mark.line + 1
            converted = self._convert(value, (*place, key.value))
            if key.tag.endswith(":merge"):
                for parent in converted if isinstance(converted, list) else [converted]:
                    if not isinstance(parent, dict):
                        raise self._at(key, "<< takes keys with values")
                    merged = parent | merged
            else:
                own[key.value] = converted
        return merged | own

    def _at(self, node: yaml.Node, text: str) -> UserError:
        return UserError(f"{self.file}:{node.start_mark.line + 1}: {text}")


def nearest(word: str, choices: typing.Iterable[str]) -> str:
    """The end of a message about a name that does not exist."""
    names = sorted(choices)
    close = difflib.get_close_matches(word.lower(), names, 1)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names[:30])}" if names else "there are none yet"


def _syntax(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    problem = error.problem or ""
    if error.context_mark and ("stream end" in problem or "simple key" in (error.context or "")):
        mark = error.context_mark
    line = mark.get_snippet() or "" if mark else ""
    if "```" in line:
        hint = "remove the ``` lines around it"
    elif "\xa0" in line:
        hint = "replace its non-breaking spaces with plain ones"
    elif "'\\t'" in problem:
        hint = "use spaces, not tabs"
    elif "alias" in f"{error.context} {problem}" or "but got '{'" in problem or "cannot start any token" in problem:
        hint = 'put a value that starts with * or @, or holds ${...}, in "quotes"'
    else:
        hint = "check the indentation, brackets and quotes up to here"
    return f"{mark.line + 1 if mark else 1}: not valid YAML ({problem}); {hint}"


def _explain(error: ErrorDetails, model: type[BaseModel]) -> str:
    steps = [step for step in error["loc"] if isinstance(step, str) and "[" not in step]
    if error["type"] == "extra_forbidden":
        inside = f" in {'.'.join(steps[:-1])}" if steps[:-1] else ""
        return f"unknown key {error['loc'][-1]!r}{inside}; {nearest(str(error['loc'][-1]), _keys(model, steps[:-1]))}"
    name = ".".join(steps) or "the file"
    if error["type"] in _EXPECTED:
        return f"{name} {_EXPECTED[error['type']]}"
    if error["type"] == "value_error":
        return f"{name}: {error['msg'].removeprefix('Value error, ')}"
    return f"{name}: {error['msg'].replace('Input should', 'should', 1)}, not {str(error['input'])[:80]!r}"


def _keys(model: type[BaseModel], steps: list[str]) -> list[str]:
    for step in steps:
        if field := model.model_fields.get(step):
            model = next(_models(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models(annotation: Any) -> typing.Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models(argument)

"""Other programs' configuration files. No error quotes their content, which holds tokens."""

import contextlib
import functools
import json
import tomllib
from pathlib import Path
from typing import Any

import tomlkit
import tomlkit.exceptions

from orchestrator.adopt.jsonc import Jsonc, Place
from orchestrator.config.document import Document
from orchestrator.config.errors import UserError
from orchestrator.config.values import Null

MAX_BYTES = 32 << 20
"""Claude Code keeps its history beside its servers, which makes a few megabytes."""
_BOM = "\ufeff"


class Toml:
    """The same methods as Jsonc."""

    def __init__(self, text: str) -> None:
        self._crlf = "\r\n" in text and text.count("\n") == text.count("\r\n")
        try:
            self._document = tomlkit.parse(text.replace("\r\n", "\n") if self._crlf else text)
        except (tomlkit.exceptions.TOMLKitError, RecursionError) as error:
            where = f"line {error.line}" if isinstance(error, tomlkit.exceptions.ParseError) else "it"
            raise ValueError(f"{where} is not valid TOML: check the quotes, and that no key is given twice") from None

    def __str__(self) -> str:
        text = self._document.as_string()
        return text.replace("\n", "\r\n") if self._crlf else text

    def data(self) -> Any:
        return self._document.unwrap()

    def put(self, place: Place, value: Any) -> None:
        """A new table goes at the end, where it comes between no comment and what that is about."""
        before, parent = self._document.as_string(), self._parent(place)
        is_new_table = isinstance(value, dict) and place[-1] not in parent
        if isinstance(value, dict) and isinstance(parent, tomlkit.items.InlineTable):
            parent[place[-1]] = tomlkit.inline_table()
            parent[place[-1]].update(value)
            return
        parent[place[-1]] = value
        if is_new_table:
            alone = functools.reduce(lambda inner, key: {key: inner}, reversed(place), value)
            gap = "" if not before or before.endswith("\n\n") else "\n" if before.endswith("\n") else "\n\n"
            self._prefer(before + gap + tomlkit.dumps(alone))

    def copy(self, place: Place, other: "Toml") -> None:
        self.put(place, other._parent(place)[place[-1]].unwrap())

    def delete(self, place: Place) -> None:
        """The parser counts the comments above the next table as this one's, so they are put back."""
        before = self._document.as_string()
        self._parent(place).pop(place[-1], None)
        self._prefer(_with_comments_of(before, self._document.as_string()))

    def _prefer(self, text: str) -> None:
        """Take a better layout, provided that it means the same."""
        with contextlib.suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(text) == tomllib.loads(self._document.as_string()):
                self._document = tomlkit.parse(text)

    def _parent(self, place: Place) -> Any:
        found: Any = self._document
        for key in place[:-1]:
            if key not in found:
                found[key] = tomlkit.table(is_super_table=True)
            found = found[key]
        return found


class File:
    """A JSON or TOML file that can be written back as it was found."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.content = _content(path) if content is None else content
        self._encoding = json.detect_encoding(self.content).replace("-sig", "")
        try:
            text = self.content.decode(self._encoding)
            self._mark = _BOM if text.startswith(_BOM) else ""
            self.document: Any = (Toml if path.suffix.lower() == ".toml" else Jsonc)(text.removeprefix(_BOM))
            self.data = self.document.data()
        except UnicodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except ValueError as error:
            raise UserError(f"{path}: {error}") from None

    def edited(self) -> bytes:
        return (self._mark + str(self.document)).encode(self._encoding)


def read(path: Path) -> Any:
    if path.suffix.lower() in (".yaml", ".yml"):
        return _without_nulls(Document(path).data)
    return File(path).data


def at(data: Any, place: Place) -> Any:
    for key in place:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return content


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    return None if isinstance(value, Null) else value


def _with_comments_of(before: str, after: str) -> str:
    """`after` is `before` less some lines. The comments that ended a removed run stay."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    kept: list[str] = []
    comments: list[str] = []
    position = 0
    for line in old:
        if position < len(new) and new[position] == line and (line.strip() or not comments):
            kept += [*comments, line]
            comments, position = [], position + 1
        else:
            comments = [*comments, line] if line.lstrip().startswith("#") or (comments and line.isspace()) else []
    return "".join(kept + comments) if position == len(new) else after

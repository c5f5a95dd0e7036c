"""A server as another program describes it, on its way to becoming a manifest."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import re2

from orchestrator.config.errors import UserError
from orchestrator.config.loader import MAX_NAME, RESERVED
from orchestrator.config.source import Source

MARK = "\0"
"""Encloses the name of a variable inside a text. No argument or environment can hold this character."""
WORKSPACE = f"{MARK}{MARK}"

Table = dict[str, Any]


class Refused(UserError):
    """An entry that cannot become a manifest. The text never quotes a value, which might be a secret."""


class Skipped(UserError):
    """An entry that is not meant to be imported."""


@dataclass
class Volume:
    path: str
    """Empty for a volume that the engine keeps."""
    target: str
    writable: bool


@dataclass
class Draft:
    base: Path | None = None
    """Where the entry's relative paths start, if that is known."""
    source: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    volumes: list[Volume] = field(default_factory=list)
    mounts: dict[str, bool] = field(default_factory=dict)
    """Each path, and whether it is writable."""
    allow: list[str] = field(default_factory=list)
    offline: bool = False
    """The entry turns the network off."""
    rest: Table = field(default_factory=dict)
    """The manifest's other keys."""
    hidden: dict[str, str | None] = field(default_factory=dict)
    """The variables that are marked in the texts, with the values that are known."""
    notes: list[str] = field(default_factory=list)
    todo: list[str] = field(default_factory=list)
    """What the person must see to before the server works as it did."""

    def hide(self, name: str, value: str | None = None) -> str:
        """A mark for a value that belongs in the secret store."""
        name = valid_name(name, "value")
        while value and self.hidden.get(name) not in (None, value):
            name += "-2"
        self.hidden[name] = value or self.hidden.get(name)
        return f"{MARK}{name}{MARK}"

    def section(self, key: str) -> Table:
        found: Table = self.rest.setdefault(key, {})
        return found

    def path(self, text: str) -> Path:
        path = Path(expand_home(text))
        if MARK in text or not (path.is_absolute() or self.base):
            raise Refused(
                "it names its code or a file by a path that depends on where the client runs; make it absolute"
            )
        return ((self.base or Path()) / path).resolve()


def expand_home(text: str) -> str:
    return str(Path.home()) + text[1:] if text == "~" or text.startswith("~/") else text


def valid_name(text: str, default: str = "server") -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "-".join(re2.findall("[a-z0-9]+", letters.lower()))[: MAX_NAME - 4].rstrip("-") or default
    return f"{name}-server" if name == RESERVED else name


def name_for(source: Source) -> str:
    """`uvx://mcp-server-time` is `time`, and `npx://@playwright/mcp` is `playwright`."""
    if source.kind == "remote":
        host = urlsplit(source.target).hostname or ""
        parts = ["local"] if host in ("localhost", "127.0.0.1", "::1") else host.split(".")[:-1]
    elif source.kind == "file":
        parts = [Path(source.target).parent.name, Path(source.target).stem]
    else:
        parts = [re2.split(r"[:@\[]", part.lstrip("@"))[0] for part in source.target.split("/")]
    for part in reversed(parts):
        if words := [word for word in valid_name(part).split("-") if word not in ("mcp", "server")]:
            return valid_name("-".join(words))
    return "server"


def text(value: Any, what: str) -> str:
    """Numbers and booleans count as the text that a program would be given."""
    if isinstance(value, dict | list):
        raise Refused(f"{what} should be text")
    found = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
    if MARK in found or found.encode(errors="replace").decode() != found:
        raise Refused(f"{what} holds a NUL or half of a Unicode character")
    return found


def items(value: Any, what: str) -> list[Any]:
    if value and not isinstance(value, list):
        raise Refused(f"{what} should be a list")
    return value or []


def texts(value: Any, what: str) -> list[str]:
    return [text(item, f"each of {what}") for item in items(value, what)]


def table(value: Any, what: str) -> Table:
    if value and not isinstance(value, dict):
        raise Refused(f"{what} should be keys with values")
    return value or {}


def tables(value: Any, what: str) -> list[Table]:
    return [table(item, f"each of {what}") for item in items(value, what)]


def pairs(value: Any, what: str) -> Iterator[tuple[str, str]]:
    for key, item in table(value, what).items():
        if item is not None:
            yield text(key, what), text(item, f"each value of {what}")


def is_on(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")


def is_off(value: Any) -> bool:
    return str(value).lower() in ("false", "no", "off", "0")

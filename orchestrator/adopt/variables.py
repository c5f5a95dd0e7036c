"""The variables of clients and Compose, and their env files. They are read once, at import."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dotenv
import re2

from orchestrator.adopt import tokens
from orchestrator.adopt.draft import WORKSPACE, Draft, Refused, Table, is_on, pairs, text

MAX_ENV_FILE = 1 << 20

_BRACED = re2.compile(r"\$\{([^{}]*)\}")
_BARE_TOO = re2.compile(r"\$\{([^{}]*)\}|\$([A-Za-z_]\w*|\$)")
_NAMED = re2.compile(r"(?s)(?:env:|keyring:)?([A-Za-z_][\w.-]*?)(?:(:?[-?])(.*))?")


@dataclass(frozen=True)
class Variables:
    project: Path | None = None
    """The folder that the file belongs to. None for a file that holds in every project."""
    inputs: Mapping[str, Table] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)
    bare: bool = False
    """Whether $NAME is a variable anywhere in a text. Otherwise it is one only as the whole text, in capitals."""

    def expand(self, value: str, draft: Draft) -> str:
        def replace(found: Any) -> str:
            if found[0][1].islower() and found[0][1:] not in self.environment:
                return str(found[0])  # More likely part of a password than a variable.
            name = next(group for group in found.groups() if group is not None)
            return "$" if name == "$" else self._value(name, draft) if name else str(found[0])

        bare = self.bare or re2.fullmatch(r"(?:Bearer )?\$[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+", value)
        return str((_BARE_TOO if bare else _BRACED).sub(replace, value))

    def inherited(self, name: str, draft: Draft, default: str | None = None) -> str:
        value = self.environment.get(name) or default
        if value is None or (value and tokens.is_secret(name, value)):
            return draft.hide(name, value)
        return value

    def _value(self, name: str, draft: Draft) -> str:
        if name in ("workspaceFolder", "workspaceRoot", "cwd", "CLAUDE_PROJECT_DIR", "PWD"):
            return str(self.project) if self.project else WORKSPACE
        if name == "workspaceFolderBasename" and self.project:
            return self.project.name
        if fixed := {"userHome": str(Path.home()), "pathSeparator": "/", "/": "/"}.get(name):
            return fixed
        if name.startswith("input:"):
            asked = self.inputs.get(name := name.removeprefix("input:"), {})
            default = text(asked.get("default"), "an input's default")
            is_plain = default and not is_on(asked.get("password")) and not tokens.is_secret(name, default)
            return default if is_plain else draft.hide(name, default)
        if not (found := _NAMED.fullmatch(name)):
            raise Refused("it uses a kind of ${...} variable that only its own client can work out")
        return self.inherited(found[1], draft, found[3] if found[2] in ("-", ":-") else None)


def env_file(path: Path) -> dict[str, str]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_ENV_FILE + 1)
        if len(content) > MAX_ENV_FILE:
            raise Refused(f"its env file {path} is larger than {MAX_ENV_FILE >> 20} MiB")
        stream = io.StringIO(content.decode("utf-8-sig"), newline=None)
    except OSError as error:
        raise Refused(f"its env file {path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise Refused(f"its env file {path} is not UTF-8 text") from None
    return dict(pairs(dotenv.dotenv_values(stream=stream), "its env file"))

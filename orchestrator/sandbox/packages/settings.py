"""The user's own settings for uv, pip and npm: the environment over their files, and never the current directory."""

import configparser
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.config.errors import UserError

_NPM_VARIABLE = re.compile(r"\$\{([^${}?]+)\??\}")


def absolute(name: str | None) -> Path | None:
    """The path, unless it would depend on the current directory."""
    path = Path(os.path.expanduser(name or ""))
    return path if path.is_absolute() else None


def uv() -> list[dict[str, Any]]:
    """The tables of uv's files, the strongest first."""
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes"):
        return []
    chosen = absolute(os.environ.get("UV_CONFIG_FILE"))
    files = [chosen] if chosen else [folder / "uv" / "uv.toml" for folder in _config_folders()]
    tables = []
    for path, text in _texts(files):
        try:
            table = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise UserError(f"{path} is not valid TOML: {error}. Correct it") from None
        tables += [table, table.get("pip", {})]
    return tables


def pip() -> dict[str, str]:
    home = Path.home()
    files = [folder / "pip" / "pip.conf" for folder in reversed(_config_folders()[1:])]
    files += [Path("/etc/pip.conf"), home / ".pip" / "pip.conf", _config_folders()[0] / "pip" / "pip.conf"]
    if sys.platform == "darwin":
        files += [root / "Library/Application Support/pip/pip.conf" for root in (Path("/"), home)]
    if chosen := absolute(os.environ.get("PIP_CONFIG_FILE")):
        files = [] if chosen == Path(os.devnull) else [*files, chosen]
    parser = configparser.RawConfigParser(strict=False)
    for path, text in _texts(files):
        try:
            parser.read_string(text)
        except configparser.Error:
            # The parser's message would quote the line, which may hold a password.
            raise UserError(f"{path} is not a valid pip configuration. `pip config list` shows why") from None
    found = [item for section in ("global", "install") if section in parser for item in parser.items(section)]
    found += [(name[4:].lower(), value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.replace("_", "-"): value for name, value in found}


def npm() -> dict[str, str]:
    variables = {
        name[11:] if name[11:].startswith("//") else name[11:].lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.lower().startswith("npm_config_") and value
    }
    node = shutil.which("node")
    prefix = absolute(variables.get("prefix")) or (Path(node).resolve().parent.parent if node else Path("/"))
    files = [
        absolute(variables.get("globalconfig")) or prefix / "etc" / "npmrc",
        absolute(variables.get("userconfig")) or Path.home() / ".npmrc",
    ]
    found = {}
    for _, text in _texts(files):
        for line in text.splitlines():
            name, equals, value = _NPM_VARIABLE.sub(lambda use: os.environ.get(use[1], ""), line).partition("=")
            if equals and not name.lstrip().startswith(("#", ";")):
                found[name.strip()] = value.strip().strip("\"'")
    return found | variables


def _config_folders() -> list[Path]:
    """The user's, then the system's."""
    system = map(absolute, os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep))
    return [absolute(os.environ.get("XDG_CONFIG_HOME")) or Path.home() / ".config", *filter(None, system), Path("/etc")]


def _texts(files: list[Path]) -> Iterator[tuple[Path, str]]:
    for path in files:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            yield path, path.read_text(errors="replace")

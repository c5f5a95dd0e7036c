"""Which kind of file this is, judged by its content, and the servers in it."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.adopt import containers, docker_catalog, entries, files, registry
from orchestrator.adopt.draft import Draft, Refused, Skipped, Table, table, tables, texts
from orchestrator.adopt.jsonc import Place
from orchestrator.adopt.variables import Variables, env_file
from orchestrator.config.errors import UserError

MAX_ENTRIES = 5000
"""In one file. Docker's whole catalog has some hundreds."""

_SECTIONS = (("mcpServers",), ("mcp_servers",), ("servers",), ("mcp", "servers"))
_PROJECT_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex")


@dataclass(frozen=True)
class Entry:
    name: str
    file: Path
    place: Place
    data: Any
    convert: Callable[[Table, Draft], None]
    base: Path | None = None
    is_published: bool = False
    """It comes from a catalog, and is not something that the person has set up and run."""

    def draft(self) -> Draft:
        if not isinstance(self.data, dict):
            raise Refused("it should be keys with values")
        self.convert(self.data, draft := Draft(self.base))
        return draft


def read(file: Path) -> list[Entry]:
    data = files.read(file)
    try:
        found = list(_entries(file, data)) if isinstance(data, dict) else []
    except Refused as error:
        raise UserError(f"{file}: {error}") from None
    if len(found) > MAX_ENTRIES:
        raise UserError(f"{file} lists more than {MAX_ENTRIES:,} servers. Split it.")
    return found


def _entries(file: Path, data: Table) -> Iterator[Entry]:
    listed = data.get("servers")
    if isinstance(listed, list) or isinstance(data.get("server"), dict) or data.keys() & {"packages", "remotes"}:
        for each in tables(listed, "servers") or [data]:
            server = table(each.get("server"), "server") or each
            name = str(server.get("name") or "")
            yield Entry(name.rpartition("/")[2], file, (name,), server, registry.convert, is_published=True)
    elif data.keys() & {"image", "remote"} or data.get("type") == "poci":
        name = str(data.get("name") or "")
        yield Entry(name, file, (name,), data, docker_catalog.convert, is_published=True)
    elif isinstance(data.get("registry"), dict):
        for name, each in data["registry"].items():
            yield Entry(name, file, ("registry", name), each, docker_catalog.convert, is_published=True)
    elif isinstance(data.get("services"), dict):
        beside = env_file(file.parent / ".env") if (file.parent / ".env").is_file() else {}
        variables = Variables(file.parent, environment={**beside, **os.environ}, bare=True)
        convert = functools.partial(containers.service, variables=variables)
        for name, each in data["services"].items():
            yield Entry(name, file, ("services", name), each, convert, file.parent)
    else:
        yield from _client_entries(file, data)


def _client_entries(file: Path, data: Table) -> Iterator[Entry]:
    inputs = tables(data.get("inputs") or files.at(data, ("mcp", "inputs")), "inputs")
    variables = Variables(
        _project(file), {str(each.get("id")): each for each in inputs}, bare=file.parent.name == ".gemini"
    )
    for place in _SECTIONS:
        yield from _section(file, data, place, variables)
    for project in data["projects"] if isinstance(data.get("projects"), dict) else ():
        own = dataclasses.replace(variables, project=Path(project))
        yield from _section(file, data, ("projects", project, "mcpServers"), own)


def _section(file: Path, data: Table, place: Place, variables: Variables) -> Iterator[Entry]:
    section = files.at(data, place)
    if isinstance(section, list):
        section = {str(each.get("name")): each for each in tables(section, place[-1])}
    allowed = files.at(data, ("mcp", "allowed"))
    excluded = texts(
        files.at(data, ("mcp", "excluded")) or files.at(data, (*place[:-1], "disabledMcpServers")), "excluded"
    )

    def convert(key: str, entry: Table, draft: Draft) -> None:
        if key in excluded or (allowed and key not in texts(allowed, "allowed")):
            raise Skipped("it is disabled")
        entries.convert(entry, draft, variables)
        if variables.project:
            draft.notes.append(f"it was set up for {variables.project} alone, and is now offered in every workspace")

    for key, entry in table(section, place[-1]).items():
        # Cherry Studio's keys are random ids.
        name = entry["name"] if isinstance(entry, dict) and "isActive" in entry and entry.get("name") else key
        yield Entry(str(name), file, (*place, key), entry, functools.partial(convert, key), variables.project)


def _project(file: Path) -> Path | None:
    folder = (
        file.parent.parent
        if file.parent.name in _PROJECT_FOLDERS
        else file.parent
        if file.name == ".mcp.json"
        else None
    )
    return None if folder is None or Path.home().resolve().is_relative_to(folder.resolve()) else folder

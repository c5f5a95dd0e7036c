"""One server in a client's configuration. The clients' keys differ but never clash, so one reader serves all."""

import dataclasses
from collections.abc import Mapping

from orchestrator.adopt import launchers
from orchestrator.adopt.draft import (
    MARK,
    WORKSPACE,
    Draft,
    Refused,
    Skipped,
    Table,
    is_off,
    is_on,
    items,
    pairs,
    table,
    text,
    texts,
)
from orchestrator.adopt.variables import Variables, env_file
from orchestrator.config.settings import DEFAULT_PORT

_URLS = ("httpUrl", "url", "baseUrl", "serverUrl")
_TOOL_LISTS = {"includeTools": "allow", "enabled_tools": "allow"}
_TOOL_LISTS |= {"excludeTools": "deny", "disabled_tools": "deny", "disabledTools": "deny"}


def command_of(entry: Table) -> list[str]:
    command = entry.get("command")
    start = texts(command, "command") if isinstance(command, list) else [text(command, "command").strip()]
    return start + texts(entry.get("args"), "args")


def convert(entry: Table, draft: Draft, variables: Variables) -> None:
    if is_on(entry.get("disabled")) or is_off(entry.get("enabled")) or is_off(entry.get("isActive")):
        raise Skipped("it is disabled")
    if entry.get("type") in ("inMemory", "sdk"):
        raise Refused("it is built into its client")
    for key, kind in _TOOL_LISTS.items():
        if entry.get(key) is not None:
            draft.section("tools")[kind] = texts(entry[key], key)
    url = next((text(entry[key], key) for key in _URLS if entry.get(key)), None)
    if entry.get("command") and not (url and entry.get("type") not in (None, "stdio")):
        _local(entry, draft, variables)
    elif url:
        _remote(url, entry, draft, variables)
    else:
        raise Refused("it has neither a command nor a URL")


def _local(entry: Table, draft: Draft, variables: Variables) -> None:
    if entry.get("registryUrl"):
        raise Refused(launchers.OWN_INDEX)
    if (folder := variables.expand(text(entry.get("cwd"), "cwd"), draft)) and not folder.startswith(WORKSPACE):
        draft.base = draft.path(folder)
    if file := text(entry.get("envFile"), "envFile"):
        draft.env |= env_file(draft.path(variables.expand(file, draft)))
    for each in items(entry.get("env_vars"), "env_vars"):
        name = text(each.get("name") if isinstance(each, dict) else each, "each of env_vars")
        draft.env[name] = variables.inherited(name, draft)
    draft.env |= {key: variables.expand(value, draft) for key, value in pairs(entry.get("env"), "env")}
    # mcp-remote, and shells, look up the variables in their arguments in the entry's own `env`.
    own: Mapping[str, str] = {key: value for key, value in draft.env.items() if MARK not in value}
    variables = dataclasses.replace(variables, environment={**variables.environment, **own})
    launchers.convert([variables.expand(word, draft) for word in command_of(entry)], draft, variables)


def _remote(url: str, entry: Table, draft: Draft, variables: Variables) -> None:
    draft.source = variables.expand(url, draft).strip()
    if draft.source.rstrip("/") in (f"http://{host}:{DEFAULT_PORT}/mcp" for host in ("127.0.0.1", "localhost")):
        raise Skipped("it is the orchestrator itself")
    for key in ("headers", "http_headers"):
        draft.headers |= {name: variables.expand(value, draft) for name, value in pairs(entry.get(key), key)}
    for name, variable in pairs(entry.get("env_http_headers"), "env_http_headers"):
        draft.headers[name] = variables.inherited(variable, draft)
    if variable := text(entry.get("bearer_token_env_var"), "bearer_token_env_var"):
        draft.headers["Authorization"] = "Bearer " + draft.hide(variable, variables.environment.get(variable))
    if token := text(entry.get("bearer_token"), "bearer_token"):
        draft.headers["Authorization"] = f"Bearer {token}"
    if entry.get("headersHelper"):
        draft.todo.append("its headersHelper is not run; put the headers in `headers`")
    if any(
        isinstance(entry.get(key), dict) and table(entry[key], key).keys() - {"enabled"} for key in ("oauth", "auth")
    ):
        draft.todo.append("its OAuth settings are left out; give them in `oauth` if `login` fails without")

"""The MCP registry's `server.json`. It describes settings and seldom gives their values."""

from typing import Any
from urllib.parse import urlsplit

import re2

from orchestrator.adopt import launchers
from orchestrator.adopt.draft import Draft, Refused, Table, is_on, table, tables, text
from orchestrator.adopt.variables import Variables

_LAUNCHERS = {"npm": ["npx"], "pypi": ["uvx"], "oci": ["docker", "run"], "docker": ["docker", "run"]}


def convert(entry: Table, draft: Draft) -> None:
    """A package is preferred to a remote address, since only a package can be sandboxed."""
    packages = tables(entry.get("packages"), "packages")
    usable = [package for package in packages if _kind(package) in _LAUNCHERS]
    if usable:
        _package(min(usable, key=lambda package: _transport(package).get("type", "stdio") != "stdio"), draft)
    elif remotes := tables(entry.get("remotes"), "remotes"):
        remote = min(remotes, key=lambda remote: remote.get("type") == "sse")
        draft.source = _filled(text(remote.get("url"), "url"), remote, draft)
        draft.headers = _named(remote.get("headers"), draft)
    elif packages:
        raise Refused(f"it is published only for {', '.join(sorted(set(map(_kind, packages))))}, not npm, pypi or oci")
    else:
        raise Refused("it lists no package and no remote address")


def _get(entry: Table, key: str) -> Any:
    """Files from before September 2025 spell their keys in snake case."""
    return entry.get(key, entry.get(re2.sub("[A-Z]", lambda found: "_" + found[0].lower(), key)))


def _kind(package: Table) -> str:
    return text(_get(package, "registryType") or _get(package, "registryName"), "registryType").strip().lower()


def _transport(package: Table) -> Table:
    return table(package.get("transport"), "transport")


def _package(package: Table, draft: Draft) -> None:
    launcher = _LAUNCHERS[_kind(package)]
    name, version = (
        text(package.get("identifier") or package.get("name"), "identifier"),
        text(package.get("version"), "version"),
    )
    own = [word for word in _arguments(_get(package, "runtimeArguments"), draft) if word != "run"]
    if "--from" in own and not own[-2].startswith("-"):
        target = []
    elif "--from" in own or not version or (launcher[0] == "docker" and re2.search(r"[:@][^/]*$", name)):
        target = [name]
    else:
        target = [f"{name}{':' if launcher[0] == 'docker' else '@'}{version}"]
    draft.env = env = _named(_get(package, "environmentVariables"), draft)
    # A published file gets nothing from this machine's environment, and none of its folders.
    words = [*launcher, *own, *target, *_arguments(_get(package, "packageArguments"), draft)]
    if any(word.startswith("--env-file") for word in own):
        raise Refused("it would read an env file of this machine")
    launchers.convert(words, draft, Variables(environment={}))
    draft.env = env | draft.env
    if (transport := _transport(package)).get("type", "stdio") != "stdio":
        settings = tables(_get(package, "environmentVariables"), "variables") + tables(
            _get(package, "packageArguments"), "arguments"
        )
        known = {str(_get(each, "valueHint") or each.get("name")).lstrip("-"): each for each in settings}
        url = urlsplit(_filled(text(transport.get("url"), "url"), {"variables": known}, draft))
        if not (port := url.netloc.rpartition(":")[2]).isdecimal():
            raise Refused("it speaks HTTP on a port that it does not give")
        draft.rest["http"] = {"port": int(port), "path": url.path or "/"}
        draft.headers = _named(transport.get("headers"), draft)


def _named(settings: Any, draft: Draft) -> dict[str, str]:
    found = {}
    for setting in tables(settings, "its variables and headers"):
        if not (name := text(setting.get("name"), "name")):
            raise Refused("one of its variables or headers has no name")
        if (value := _value(name, setting, draft)) is not None:
            found[name] = value
        else:
            draft.notes.append(f"it also takes {name}")
    return found


def _arguments(settings: Any, draft: Draft) -> list[str]:
    words: list[str] = []
    for setting in tables(settings, "its arguments"):
        flag = [text(setting.get("name"), "name")] if setting.get("type") == "named" else []
        name = text(_get(setting, "valueHint") or setting.get("name"), "name") or "an argument"
        if setting.get("value") is None and setting.get("default") is None and not is_on(_get(setting, "isSecret")):
            if flag and not (_get(setting, "valueHint") or setting.get("format") or setting.get("description")):
                words += flag
            elif is_on(_get(setting, "isRequired")):
                draft.todo.append(f"it needs {flag[0] if flag else name} in `args`")
        elif (value := _value(name, setting, draft)) is not None:
            words += [*flag, value]
    return words


def _value(name: str, setting: Table, draft: Draft) -> str | None:
    if setting.get("value") is not None:
        return _filled(text(setting["value"], "value"), setting, draft)
    is_secret = is_on(_get(setting, "isSecret"))
    if setting.get("default") is not None and not is_secret:
        return text(setting["default"], "default")
    return draft.hide(name) if is_on(_get(setting, "isRequired")) else None


def _filled(template: str, setting: Table, draft: Draft) -> str:
    variables = table(setting.get("variables"), "variables")

    def replace(found: Any) -> str:
        variable = table(variables.get(found[1]), "a variable")
        return _value(found[1], variable | {"variables": None, "isRequired": True}, draft) or ""

    return str(re2.sub(r"\$?\{([\w-]+)\}", replace, template))

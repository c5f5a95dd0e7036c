"""Entries of Docker's MCP catalog, as its repository has them and in the flatter form that its gateway reads."""

from typing import Any

import re2

from orchestrator.adopt import containers, files
from orchestrator.adopt.draft import Draft, Refused, Table, is_off, is_on, pairs, table, tables, text, texts

_PARAMETER = re2.compile(r"\{\{\s*([^{}|\s]+)[^{}]*\}\}")
_SECRET = re2.compile(r"\$\{?([A-Za-z_]\w*)\}?")


def convert(entry: Table, draft: Draft) -> None:
    if entry.get("type") == "poci":
        raise Refused("it is not an MCP server: Docker's gateway runs a container of its own for each of its tools")
    config = entry["config"] if isinstance(entry.get("config"), dict) else {}
    secrets = tables(config.get("secrets") or entry.get("secrets"), "secrets")
    if remote := table(entry.get("remote"), "remote"):
        draft.source = _filled(text(remote.get("url"), "url"), entry, draft) or ""
        for name, value in pairs(remote.get("headers"), "headers"):
            draft.headers[name] = _SECRET.sub(lambda found: draft.hide(found[1]), value)
        return
    if not entry.get("image"):
        raise Refused("it names no image and no remote address")
    draft.source = f"docker://{text(entry['image'], 'image')}"
    for secret in secrets:
        name = text(secret.get("env"), "a secret's env")
        if is_off(secret.get("required")):
            draft.notes.append(f"it also takes the secret {name}")
        else:
            draft.env[name] = draft.hide(name)
    run = table(entry.get("run"), "run") or entry
    settings = tables(config.get("env") or entry.get("env"), "env")
    given = {text(each.get("name"), "name"): text(each.get("value", each.get("default")), "value") for each in settings}
    for name, template in (given | dict(pairs(run.get("env") if run is not entry else None, "env"))).items():
        if filled := _filled(template, entry, draft, f"env.{name}"):
            draft.env.setdefault(name, filled)
    _run(run, entry, draft)


def _run(run: Table, entry: Table, draft: Draft) -> None:
    for template in texts(run.get("command"), "command"):
        if word := _filled(template, entry, draft, "args"):
            draft.args.append(word)
        elif draft.args and draft.args[-1].startswith("-") and "=" not in draft.args[-1] and template[:1] == "{":
            draft.args.pop()
    for template in texts(run.get("volumes"), "volumes"):
        if found := _PARAMETER.search(template):
            draft.todo.append(f"add the path for {found[1].partition('.')[2]} to `mounts`")
        else:
            containers.volume(template, draft)
    draft.allow = texts(run.get("allowHosts"), "allowHosts")
    draft.offline = is_on(run.get("disableNetwork"))
    if run.get("ports"):
        draft.notes.append("its ports are not published")


def _filled(template: str, entry: Table, draft: Draft, where: str = "source") -> str | None:
    """The text with its parameters' defaults, or None if one has none."""
    lacking = []

    def replace(found: Any) -> str:
        schema, is_required = _parameter(entry, found[1].split(".")[1:])
        default = schema.get("default")
        if default is None or isinstance(default, dict | list):
            lacking.append((found[1].partition(".")[2], is_required))
            return ""
        return text(default, "default")

    filled = _PARAMETER.sub(replace, template)
    for name, is_required in lacking:
        (draft.todo if is_required else draft.notes).append(
            f"{'it needs' if is_required else 'it also takes'} {name} in `{where}`"
        )
    return None if lacking else str(_SECRET.sub(lambda found: draft.env.get(found[1], found[0]), filled))


def _parameter(entry: Table, path: list[str]) -> tuple[Table, bool]:
    config = entry.get("config")
    schema = config[0] if isinstance(config, list) and config else files.at(config, ("parameters",)) or config
    is_required = False
    for name in path:
        is_required = name in texts(files.at(schema, ("required",)), "required")
        schema = files.at(schema, ("properties", name))
    return table(schema, "a parameter"), is_required

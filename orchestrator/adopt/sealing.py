"""From a draft to a manifest's text, with every secret taken out."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import re2
import yaml

from orchestrator.adopt import tokens
from orchestrator.adopt.draft import MARK, WORKSPACE, Draft, Refused, Table, valid_name
from orchestrator.config import loader
from orchestrator.config.home import Home
from orchestrator.config.server import VARIABLE, Server
from orchestrator.config.source import Source

_ARGUMENTS = "other programs can read a server's arguments"
_VARIABLE_FOR = {
    "@upstash/context7-mcp": "CONTEXT7_API_KEY",
    "@stripe/mcp": "STRIPE_SECRET_KEY",
    "@supabase/mcp-server-supabase": "SUPABASE_ACCESS_TOKEN",
    "@sentry/mcp-server": "SENTRY_ACCESS_TOKEN",
    "figma-developer-mcp": "FIGMA_API_KEY",
}
"""Servers whose instructions put a token in an argument, and the variable that they read as well."""
_ORDER = ("source", "args", "env", "headers", "mounts", "network")
_MARKED = re2.compile(r"\x00([^\x00]*)\x00")


@dataclass
class Sealed:
    name: str
    manifest: Table = field(default_factory=dict)
    secrets: dict[str, str | None] = field(default_factory=dict)
    """Those that the manifest names, with the values that are known."""


def source_of(draft: Draft) -> Source:
    is_remote = not draft.source.startswith(("uvx:", "npx:", "docker:", "file:"))
    if MARK in draft.source:
        names = ", ".join(filter(None, _MARKED.findall(draft.source)))
        raise Refused(f"its address needs {names or 'the workspace'}, which is a secret or has no value here")
    if is_remote and (tokens.holds_one(draft.source) or re2.match(r"\w+://[^/]*@", draft.source)):
        raise Refused(
            "its URL seems to hold a secret, and a manifest cannot; send it in `headers` if the server allows"
        )
    try:
        return Source.parse(draft.source)
    except ValueError as error:
        if is_remote and draft.source.startswith("http"):
            raise Refused(str(error)) from None
        raise Refused(
            "its source is not a valid uvx://PACKAGE, npx://PACKAGE, docker://IMAGE, file://PATH or URL"
        ) from None


def move_secret_options(draft: Draft, source: Source) -> None:
    """`--api-key VALUE` becomes a variable."""
    words, draft.args = draft.args[::-1], []
    while words:
        word = words.pop()
        flag, equals, value = word.partition("=")
        takes_next = not equals and bool(words) and not words[-1].startswith("--")
        value = words[-1] if takes_next else value
        if not (re2.fullmatch(r"--?\w[\w-]*", flag) and tokens.names_one(flag) and tokens.is_secret(flag, value)):
            draft.args.append(word)
            continue
        del words[len(words) - takes_next :]
        known = _VARIABLE_FOR.get(source.target)
        variable = known or next((key for key, each in draft.env.items() if each == value), None)
        variable = variable or valid_name(flag).upper().replace("-", "_")
        draft.env[variable] = (
            value if MARK in value else draft.hide(variable, None if tokens.is_placeholder(value) else value)
        )
        moved = f"{flag} is now the variable {variable}, since {_ARGUMENTS}"
        draft.notes.append(moved) if known else draft.todo.append(f"{moved}; check which variable the server reads")


def seal(name: str, draft: Draft) -> Sealed:
    sealed = Sealed(name)
    has_user = bool({"-u", "-U", "--user", "--username"}.intersection(draft.args))
    for number, (before, word) in enumerate(zip(["", *draft.args], draft.args, strict=False), 1):
        if names := list(filter(None, _MARKED.findall(word))):
            raise Refused(f"argument {number} needs {names[0]}, which is a secret or has no value here; {_ARGUMENTS}")
        label, equals, value = word.partition("=")
        is_header = before in ("--header", "-H") and tokens.names_one(word.partition(":")[0])
        assigns_one = bool(equals) and tokens.is_secret(label, value)
        is_password = has_user and before in ("-p", "-P") and not word.isdecimal() and not word.startswith("-")
        if is_header or assigns_one or is_password or tokens.holds_one(word, label if equals else before):
            raise Refused(
                f"argument {number} seems to hold a secret, and {_ARGUMENTS}; pass it in `env` if the server allows"
            )
    found: Table = draft.rest | {
        "source": str(source_of(draft)),
        "args": [_written(word, draft, sealed) for word in draft.args],
        "env": {key: _setting(key, value, draft, sealed) for key, value in draft.env.items()},
        "headers": {key: _setting(key, value, draft, sealed) for key, value in draft.headers.items()},
        "mounts": [
            {"path": _written(path, draft, sealed), "mode": "rw" if writable else "ro"}
            for path, writable in draft.mounts.items()
        ],
    }
    if tokens.holds_one(" ".join(found.get("install", {}).get("also", ()))):
        raise Refused("one of its requirements seems to hold a secret")
    found["install"] = {key: value for key, value in found.get("install", {}).items() if value}
    if draft.allow:
        found["network"] = ({"extends": found["network"]} if found.get("network") else {}) | {"allow": draft.allow}
    sealed.manifest = {key: found[key] for key in (*_ORDER, *found) if found.get(key)}
    return sealed


def render(manifest: Table, comments: list[str]) -> str:
    lines = (each if each.isprintable() else json.dumps(each) for each in comments)
    # PyYAML turns some line breaks beyond ASCII into spaces unless it is made to escape them.
    is_readable = json.dumps(manifest, ensure_ascii=False).isprintable()
    body = yaml.safe_dump(manifest, sort_keys=False, allow_unicode=is_readable, width=1 << 20)
    return "".join(f"# {line}\n" for line in lines) + body


def checked(name: str, text: str, home: Home) -> Server:
    """The server as the daemon would load it, without putting it where a daemon would start it."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Home(Path(folder))
        trial.servers.mkdir()
        trial.networks, trial.profiles = home.networks, home.profiles
        (trial.servers / f"{name}.yaml").write_text(text, encoding="utf-8")
        config = loader.load(trial)
        if name not in config.servers:
            problem = config.problems.get(("server", name), "that is not a name")
            raise Refused(re2.sub(r"^:?\d*:? ", "", problem.replace(str(trial.servers / f"{name}.yaml"), "")))
        return config.servers[name]


def _setting(key: str, value: str, draft: Draft, sealed: Sealed) -> str:
    scheme, rest = re2.fullmatch(r"(?s)((?i:bearer|basic|token) )?(.*)", value).groups("")
    if MARK not in value and (scheme or tokens.is_secret(key, value)):
        value = scheme + draft.hide(key, None if tokens.is_placeholder(rest) else rest)
    elif MARK in value and _has_literal_secret(key, rest):
        is_known = all(draft.hidden.get(name) for name in _MARKED.findall(value))
        value = draft.hide(key, _MARKED.sub(lambda found: draft.hidden[found[1]], value) if is_known else None)
    return _written(value, draft, sealed)


def _has_literal_secret(key: str, value: str) -> bool:
    """Besides its variables."""
    parts = value.replace(WORKSPACE, "").split(MARK)[::2]
    in_url = re2.search(r"://[^/:@]*:[^/@]+@", "".join(parts))
    is_random = any(tokens.holds_one(word) for part in parts for word in re2.findall(r"[\w+.-]+", part))
    return (
        bool(in_url)
        or is_random
        or (tokens.names_one(key) and WORKSPACE not in value and any(re2.search(r"\w", part) for part in parts))
    )


def _written(value: str, draft: Draft, sealed: Sealed) -> str:
    """In a manifest's own syntax. A secret's name starts with the server's, so no entry can ask for another's."""
    parts = value.split(MARK)
    for index, part in enumerate(parts):
        if index % 2 == 0:
            parts[index] = VARIABLE.sub(lambda found: f"${found[0]}", part)
        elif part:
            sealed.secrets[f"{sealed.name}.{part}"] = draft.hidden.get(part)
            parts[index] = f"${{secret:{sealed.name}.{part}}}"
        else:
            parts[index] = "${workspace}"
    return "".join(parts)

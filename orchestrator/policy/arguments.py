"""The effects of a call, read from its arguments."""

import posixpath
from functools import cached_property
from typing import TYPE_CHECKING, Any

from orchestrator.config.server import Server
from orchestrator.policy import urls, verbs
from orchestrator.policy.effects import MAX_EFFECTS, Effect, Kind, split_glob, unknown
from orchestrator.policy.grade import write_grade
from orchestrator.policy.signature import Role, Signature, changing_verb
from orchestrator.policy.sql import sql_effects
from orchestrator.policy.verbs import SENSE, vocabulary

if TYPE_CHECKING:
    from orchestrator.policy.shell import Budget

MAX_DEPTH = 64
"""Of nested arguments. Rich documents reach about twenty levels."""
MAX_PATH = 4096
"""What Linux allows; macOS allows less."""
MAX_MORE_SQL = 16 << 10
"""Characters in the texts of SQL before a call's last one. Each text has its own bound, which a list would multiply."""

_INPUTS = vocabulary("source sources src from input infile old template original")
_OUTPUTS = vocabulary("destination dest dst output out outfile outdir save export download")
_LISTINGS = vocabulary("list ls stat exists info tree glob directory metadata")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("write", "save", "put", "overwrite", "create", "copy", "cp", "truncate"), "overwrite"),
    **dict.fromkeys(("move", "rename", "mv"), "move"),
    **dict.fromkeys(("delete", "del", "remove", "rm", "rmdir", "unlink", "trash", "erase", "purge"), "delete"),
    **dict.fromkeys(("mkdir", "touch"), "create"),
}
_GIT_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("reset", "restore", "clean", "discard"), "git-discard"),
    "commit": "git-commit",
    "push": "push",
}


def effects_of(server: Server, tool: Signature, reads: bool, arguments: dict[str, Any]) -> tuple[Effect, ...]:
    """`reads` says that the definition shows a tool that only reads."""
    if tool.is_method:
        if not tool.name.startswith("resources/"):
            return ()
        arguments = {"uri": arguments.get("uri")}
    known = tool.known
    for name, value in arguments.items():  # Most calls hold only text and numbers, and end here.
        role = known.get(name)
        if role == "query" and isinstance(value, str) and not tool.is_sql(role, value):
            continue
        if (role != "content" and (role != "other" or _looks_placed(value))) or isinstance(value, dict | list):
            return _Reader(server, tool, reads, arguments).effects()
    return ()


def _looks_placed(value: Any) -> bool:
    return (
        isinstance(value, str)
        and value.startswith(("/", "~/", "./", "../", "file:", ".env"))
        and len(value) < MAX_PATH
        and "\n" not in value
    )


class _Reader:
    def __init__(self, server: Server, tool: Signature, reads: bool, arguments: dict[str, Any]) -> None:
        self.server, self.tool, self.reads, self.arguments = server, tool, reads, arguments
        self.found: list[Effect] = []
        self.verb = tool.verb
        self.base = ""
        self.sql_size = 0
        for name, value in arguments.items():
            role = tool.role(name)
            if isinstance(value, str) and (role == "base" or (role == "path" and tool.is_shell and "dir" in name)):
                self.base = value
            elif role == "action" and (verb := changing_verb(value)):
                self.verb, self.reads = verb, False

    @cached_property
    def budget(self) -> "Budget":
        from orchestrator.policy.shell import Budget

        return Budget()

    def effects(self) -> tuple[Effect, ...]:
        self.walk(self.arguments, "", "other", self.arguments, 0)
        if len(self.found) > MAX_EFFECTS:
            self.found[MAX_EFFECTS:] = [unknown(f"the call has over {MAX_EFFECTS} effects", "Split it up.")]
        return tuple(dict.fromkeys(self.found))

    def walk(self, value: Any, name: str, role: Role, siblings: dict[str, Any], depth: int) -> None:
        if len(self.found) > MAX_EFFECTS or ("budget" in vars(self) and self.budget.is_spent):
            return
        if depth > MAX_DEPTH:
            self.found.append(unknown(f"the arguments are nested over {MAX_DEPTH} deep"))
        elif role == "command" and isinstance(value, str | list) and not _holds_objects(value):
            self.command(name, value, siblings)
        elif isinstance(value, dict):
            for key, item in value.items():
                inner = self.tool.role(key)
                is_data = role in ("content", "query") or (
                    depth > 0 and inner in ("action", "switch") and role != "other"
                )
                if not is_data and (inner != "content" or isinstance(item, dict | list)):
                    self.walk(item, key, inner, value, depth + 1)
        elif isinstance(value, list):
            for item in value if role != "content" else ():
                self.walk(item, name, role, siblings, depth + 1)
        elif role == "switch" and value is True:
            self.action(name)
        elif isinstance(value, str) and value:
            self.text(value, name, role, depth)

    def text(self, value: str, name: str, role: Role, depth: int) -> None:
        if self.tool.is_sql(role, value):
            self.sql(value)
        elif role == "query":
            return
        elif role == "code":
            from orchestrator.policy.shell import code_effects

            self.found += code_effects(value, self.budget)
        elif role == "action":
            self.action(value)
        elif (path := urls.file_path(value)) is not None:
            self.path(path, name, role)
        elif role == "url" or (role in ("path", "place") and "://" in value[:12]):
            if not self.tool.is_method and (depth <= 2 or SENSE.get(self.verb) != "write"):
                self.url(value)  # Deep in what a tool writes, a URL is a link in a document.
        elif role in ("path", "base") or (role == "place" and self.tool.writes_files) or _looks_placed(value):
            self.path(value, name, role)

    def sql(self, text: str) -> None:
        self.sql_size += len(text) + 100
        if self.sql_size > MAX_MORE_SQL + len(text) + 100:
            self.found.append(unknown("the call has too much SQL to check", "Split it up."))
        else:
            self.found += sql_effects(text)

    def command(self, name: str, value: str | list[Any], siblings: dict[str, Any]) -> None:
        from orchestrator.policy.shell import shell_effects  # The parser loads only for those who have a shell.

        rest = next((siblings[key] for key in ("args", "arguments") if isinstance(siblings.get(key), list | str)), "")
        stdin = siblings.get("stdin")
        commands = value if isinstance(value, list) and name.endswith("s") else [value]
        for command in commands:
            text = command if isinstance(command, str | list) else str(command)
            self.found += shell_effects(text, rest, self.base, stdin if isinstance(stdin, str) else None, self.budget)
            if self.budget.is_spent:
                break

    def action(self, choice: str) -> None:
        verb = changing_verb(choice) or ("force" if choice == "hard" else "")
        if not verb or (verb in ("overwrite", "force") and self.tool.writes_files):
            return
        if self.tool.name == "browser_tabs" and verb in ("new", "close"):
            self.verb = "navigate"  # A tab is not a thing in another system.
            return
        why = f"{self.tool.name} is told to {verb}"
        if SENSE[verb] == "destroy":
            forced = verb == "force" and self.tool.verb == "push"
            self.found.append(Effect("push" if forced else "admin", why, "L3", always=forced))
        else:
            self.found.append(Effect("exec", why, write_grade(self.server, self.tool, SENSE[verb]).risk))

    def url(self, value: str) -> None:
        try:
            found = urls.destination(value)
        except ValueError as error:
            self.found.append(unknown(f"the URL {value[:200]!r} cannot be checked: {error}", "Write a plain URL."))
            return
        if found:
            kind: Kind = "fetch" if self.reads or SENSE.get(self.verb) in ("derive", "steer") else "send"
            self.found.append(Effect(kind, host=found[0], port=found[1], held=True))

    def path(self, value: str, name: str, role: Role) -> None:
        if len(value) > MAX_PATH or "\0" in value:
            self.found.append(unknown(f"`{name}` is not a usable path"))
            return
        kind = self.kind(name, role)
        value = value if role == "base" or value.startswith("~") else posixpath.join(self.base, value)
        recursive = kind in ("delete", "move", "git-discard")
        self.found.append(Effect(kind, path=value, recursive=recursive))
        path, glob = split_glob(value)
        if glob:  # Whether a tool expands wildcards is not known, so both readings count.
            self.found.append(Effect(kind, path=path, glob=glob, recursive=recursive))

    def kind(self, name: str, role: Role) -> Kind:
        tool, first = self.tool, (verbs.words(name[:100]) or [""])[0]
        if first in _OUTPUTS and (role == "path" or not self.reads):
            self.found.append(Effect("exec", f"{tool.name} writes to `{name}`", "L2"))
            return "overwrite"
        if role not in ("path", "base") and not (role == "place" and tool.writes_files):
            return "read"
        if self.reads:
            return "list" if _LISTINGS.intersection(tool.words) and tool.verb != "read" else "read"
        if tool.is_git and role == "base":
            return "edit" if tool.only_unstages else _GIT_KINDS.get(self.verb, "edit")
        if role == "base":
            return "list" if tool.is_shell else "use"
        if tool.is_git:
            return "git-discard" if self.verb in ("restore", "checkout", "discard") else "read"
        kind = _KINDS.get(self.verb, "edit")
        if kind == "move":
            return "overwrite" if first in ("to", "new", "target") else kind
        if (first in _INPUTS and kind != "delete") or SENSE.get(self.verb) in ("send", "run"):
            return "read"
        if kind == "overwrite" and {"directory", "dir", "folder"} & set(tool.words):
            return "create"
        if kind == "overwrite" and (self.arguments.get("mode") == "append" or self.arguments.get("append") is True):
            return "edit"
        return kind if tool.writes_files or self.verb != tool.verb or kind == "delete" else "use"


def _holds_objects(value: str | list[Any]) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)

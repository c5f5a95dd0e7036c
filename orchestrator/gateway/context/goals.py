"""The tool with which an agent declares its goal. Every goal stays in force, so a later one can only narrow."""

import os
from pathlib import Path
from typing import Annotated

import msgspec

from orchestrator.config.errors import UserError
from orchestrator.policy.situation import Goal
from orchestrator.protocol.messages import Json

MAX_GOALS = 16
MAX_ENTRIES = 64
"""Goals are journalled with every call of their session. A task names a few folders, tools and hosts."""
MAX_TEXT = 300

_Entries = Annotated[
    tuple[Annotated[str, msgspec.Meta(min_length=1, max_length=1024, pattern=r"^[^\x00]*$")], ...],
    msgspec.Meta(max_length=MAX_ENTRIES),
]


def _list(description: str) -> Json:
    return {"type": "array", "items": {"type": "string"}, "maxItems": MAX_ENTRIES, "description": description}


TOOL: Json = {
    "name": "orchestrator__set_goal",
    "description": "Declare this session's goal and limit its scope. Whatever goes beyond the scope then needs the "
    "user's approval. Limits last for the whole session, and calling this again can only add to them.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "goal": {"type": "string", "description": "What the user asked for, in a sentence."},
            "read_only": {"type": "boolean", "description": "Nothing is to be changed."},
            "paths": _list("The only files and folders to be changed, absolute or from the workspace."),
            "tools": _list("The only tools to be used, such as git__*."),
            "hosts": _list("The only hosts to be reached, such as *.example.com."),
        },
        "required": ["goal"],
        "additionalProperties": False,
    },
    "annotations": {"destructiveHint": False, "idempotentHint": True, "openWorldHint": False},
}


class _Declared(msgspec.Struct, forbid_unknown_fields=True):
    goal: str
    read_only: bool = False
    paths: _Entries | None = None
    tools: _Entries | None = None
    hosts: _Entries | None = None


def narrowed(goals: tuple[Goal, ...], arguments: Json, workspace: Path | None) -> tuple[Goal, ...]:
    try:
        declared = msgspec.convert(arguments, _Declared)
    except msgspec.ValidationError as error:
        raise UserError(f"Invalid arguments: {error}.") from None
    paths = declared.paths and tuple(_resolved(path, workspace) for path in declared.paths)
    hosts = declared.hosts and tuple(host.lower() for host in declared.hosts)
    goal = Goal(" ".join(declared.goal[:MAX_TEXT].split()), declared.read_only, paths, declared.tools, hosts)
    if goal in goals:
        return goals
    kept = tuple(each for index, each in enumerate(goals) if index == 0 or each != Goal(each.text))
    if len(kept) >= MAX_GOALS:
        raise UserError(f"A session can have {MAX_GOALS} goals. Those declared so far stay in force.")
    return (*kept, goal)


def describe(goals: tuple[Goal, ...]) -> str:
    limits = ["nothing is changed"] if any(goal.read_only for goal in goals) else []
    for goal in goals:
        named = {"paths changed": goal.paths, "tools": goal.tools, "hosts": goal.hosts}
        limits += [f"{kind}: {', '.join(some) or 'none'}" for kind, some in named.items() if some is not None]
    return f"Noted. These limits hold for the rest of the session: {'; '.join(limits)}." if limits else "Noted."


def _resolved(path: str, workspace: Path | None) -> str:
    if workspace is None and not os.path.isabs(path):
        raise UserError(f"This session has no workspace, so {path!r} must be an absolute path.")
    return os.path.realpath(os.path.join(workspace or "/", path.removesuffix("/**").removesuffix("/*") or "/"))

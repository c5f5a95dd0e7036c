"""Profile rules from strong, repeated memories. A rule matches text, so it is coarser than the memory."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import re2

from orchestrator.audit.memory_records import Act, Memory
from orchestrator.memory import showing, strength
from orchestrator.memory.acts import ACTIONS, ANY

STRONG = 0.7
REPEATS = 2
"""Times that it was learnt, upheld or run into."""
APPROVALS = 3
MAX_ACTS = 8

_PROGRAMS = {
    "delete": "rm|unlink|shred|mv",
    "overwrite": "rm|mv|cp|tee|truncate",
    "edit": "rm|mv|cp|tee|truncate|sed -i",
}
_VERBS = {
    "delete": "delete move",
    "overwrite": "delete move write",
    "edit": "delete move write edit",
    "create": "write create",
    "read": "read",
}
_GIT = {
    "push": r"push\b",
    "force-push": r"push\b.*( -f\b| --force| \+)",
    "delete-branch": r"(branch|push)\b.* (-d|-D|--delete)\b",
    "rewrite": r"(rebase|commit\b.* --amend|filter-branch|filter-repo)\b",
    "discard": r"(reset\b.* --hard|restore|checkout\b.* --)( |$)",
    "clean": r"clean\b",
}
_SQL = {
    "sql-drop": r"drop\s+table",
    "sql-delete": r"delete\s+from|truncate|drop\s+table",
    "sql-empty": r"delete\s+from|truncate|drop\s+table",
    "sql-update": "update",
    "sql-update-all": "update",
    "sql-insert": r"insert\s+into",
    "sql-alter": r"(alter|drop)\s+table",
    "sql-create": r"create\s+table",
    "sql-write": "delete|truncate|drop|update|insert|alter",
    "sql-read": "from|join",
}


def rules(memories: Iterable[Memory]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for memory in memories:
        if verdict := _verdict(memory):
            select = _exact if verdict == "allow" else _wide
            selectors = {repr(one): one for act in memory.applies for one in select(act)}.values()
            said = {"verdict": verdict, "reason": f"{memory.content} ({showing.why(memory)})"}
            found += ({"name": f"{memory.id}-{at}"} | one | said for at, one in enumerate(selectors, 1))
    return found


def _verdict(memory: Memory) -> str:
    """Only what the person said or did becomes a rule."""
    if memory.state != "active" or strength.ORIGINS[memory.source].rank < 2 or len(memory.applies) > MAX_ACTS:
        return ""
    if memory.source == "approval":
        return "allow" if memory.repeats >= APPROVALS else ""
    repeated = max(memory.repeats, 1 + memory.use_count) >= REPEATS
    if not (repeated and strength.current(memory, time.time()) <= -STRONG):
        return ""
    return "deny" if memory.stance == "avoid" else "ask"


def _exact(act: Act) -> Iterator[dict[str, Any]]:
    """An allow must match no more than what was approved."""
    if act.action == "call":
        yield _tool(act)
    elif act.action == "run":
        yield {"arguments": {"command": f"^{_escaped(act.target)}$"}}
    elif act.action == "push" and act.target != ANY:
        yield {"arguments": {"command": f"^git push (-u )?origin {_escaped(act.target)}$"}}


def _wide(act: Act) -> Iterator[dict[str, Any]]:
    family, action = ACTIONS[act.action][0], act.action
    name = _escaped(act.target).replace(r"\*\*\/", "").replace(r"\*\.", r"(\S*\.)?" if family == "host" else r"\S*\.")
    name = name.replace(r"\*", r"\S*")
    if action in _GIT:
        named = "" if act.target in (ANY, ".") else rf".*\b{name}( |$)"
        yield {"arguments": {"command": rf"\bgit\b.* {_GIT[action]}{named}"}}
    elif family == "file":
        if action in _PROGRAMS:
            yield {"arguments": {"command": rf"\b({_PROGRAMS[action]})\b.*[ /'\"]{name}([ /'\";]|$)"}}
        yield {"tool": [f"*__*{verb}*" for verb in _VERBS[action].split()], "arguments": {ANY: f"(^|/){name}(/|$)"}}
    elif family == "table":
        yield {"arguments": {ANY: rf"(?is)\b({_SQL[action]})\b[^;]*\b{name}\b"}}
    elif family == "host":
        yield {"arguments": {ANY: rf"(?i)://(www\.)?{name}([:/ ]|$)"}}
    elif family == "run":
        yield {"arguments": {"command": r"\b" + r"\b.*".join(map(_escaped, act.target.split()))}}
    elif family == "call":
        yield _tool(act)


def _tool(act: Act) -> dict[str, Any]:
    name, *words = act.target.split()
    arguments = {key: f"^{_escaped(value)}$" for key, _, value in (word.partition("=") for word in words)}
    return {"tool": name if "__" in name else f"*__{name}"} | ({"arguments": arguments} if arguments else {})


def _escaped(text: str) -> str:
    return str(re2.escape(text)).replace("\\ ", " ")

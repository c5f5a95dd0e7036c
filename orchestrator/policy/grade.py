"""A tool's grade before its arguments are known.

The name comes first. A description or an annotation can make a tool riskier than its name, and settles the matter only
where the name is silent. Then the sandbox counts: a write is contained until it can leave by the network.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from orchestrator.config.manifest import Risk
from orchestrator.config.server import Server
from orchestrator.policy import verbs
from orchestrator.policy.signature import Signature
from orchestrator.policy.verbs import CHANGING, SENSE, Sense, vocabulary

_SECRETS = vocabulary("secret secrets password passwords credential credentials")
_MEASURES = vocabulary(
    """time timezone timestamp date unit units currency temperature length weight energy color case base64 binary hex
    number coordinates"""
)
_MADE_UP = vocabulary("random uuid ulid hash lorem")
_PROGRAMS = vocabulary("code script scripts command commands javascript python shell")
_DOES_OR_NAMES = vocabulary("pull clone checkout fork merge stash sync backup request claim")
"""A description may well say that these "get" something."""
_ARCHIVES = vocabulary("archive zip tar file files to method function")
_PROTOCOL_DEFAULTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}


@dataclass(frozen=True, slots=True)
class Grade:
    risk: Risk
    why: str
    by_command: bool = False
    """The tool is a shell or runs SQL: given a command, it is as risky as that command."""


def grade(server: Server, tool: Signature) -> Grade:
    name = tool.name
    if tool.is_method:
        return Grade("L1", f"{name} changes nothing")
    if tool.is_shell:
        return Grade("L2", f"{name} runs a shell command", by_command=True)
    if tool.only_unstages:
        return write_grade(server, tool, "write")
    hints = _hints(tool)
    sense = _sense(tool, hints)
    found = _by_sense(server, tool, sense, hints)
    if not tool.runs_sql:
        return found
    if found.risk == "L1" and "sql" in tool.roles and tool.verb in ("query", "") and not _claims_to_read(tool):
        found = Grade("L2", f"{name} runs SQL")
    return replace(found, by_command=found.risk != "L1")


def _claims_to_read(tool: Signature) -> bool:
    told = tool.description.lower()
    return tool.hints.get("readOnlyHint") is True or "read-only" in told or "read only" in told


def _by_sense(server: Server, tool: Signature, sense: Sense | None, hints: dict[str, Any]) -> Grade:
    name = tool.name
    if sense == "destroy":
        return Grade("L3", f"{name} deletes, stops or discards something")
    if hints.get("destructiveHint") is True and hints.get("readOnlyHint") is not True and not tool.writes_files:
        return Grade("L3", f"{name} declares itself destructive")
    if sense == "read":
        return _read_grade(tool, hints)
    if sense in ("derive", "steer"):
        return Grade("L2", f"{name} may keep what it works on")
    return write_grade(server, tool, sense)


def write_grade(server: Server, tool: Signature, sense: Sense | None) -> Grade:
    manifest = server.manifest
    connected = manifest.source.kind == "remote" or bool(manifest.network.allow)
    writable = any(mount.mode == "rw" for mount in manifest.mounts)
    if sense == "send" and (connected or writable):
        return Grade("L3", f"{tool.name} sends or publishes something")
    does = "makes a change" if sense else "does not show what it does"
    if connected and not (writable and (tool.writes_files or tool.is_git)):
        return Grade("L3", f"{tool.name} {does}, and its server reaches other systems, where nothing can be undone")
    return Grade("L2", f"{tool.name} {does}, within its sandbox and mounts")


def overridden(found: Grade, name: str, overrides: Mapping[str, Risk], source: str) -> Grade:
    """The grade with an override applied: the one for this very name, or else the first pattern that matches."""
    risk = overrides.get(name) or next((risk for key, risk in overrides.items() if fnmatchcase(name, key)), None)
    return replace(found, risk=risk, why=f"{source} grades {name} {risk}", by_command=False) if risk else found


def _hints(tool: Signature) -> dict[str, Any]:
    """Some SDKs fill in the protocol's defaults for every tool. On a `get_` or a `list_`, those say nothing."""
    defaults = all(tool.hints.get(key) is value for key, value in _PROTOCOL_DEFAULTS.items())
    return {} if defaults and tool.verb in verbs.PLAIN_READS else tool.hints


def _sense(tool: Signature, hints: dict[str, Any]) -> Sense | None:
    named, told = SENSE.get(tool.verb), SENSE.get(tool.described)
    declared = hints.get("readOnlyHint") is True
    if tool.is_git and tool.verb == "fetch":
        return "write"
    if tool.verb == "check" and {"in", "out"} & set(tool.words):
        return "write"
    if named in CHANGING:
        return "read" if _names_a_thing(tool) and (told == "read" or (declared and not told)) else named
    if told in CHANGING and not _describes_a_read(tool):
        return told
    if tool.verb == "resolve" and told != "read" and not declared:  # A name is looked up, but an incident is closed.
        return "read" if {"id", "name", "url", "dns"} & {*tool.words} else "write"
    if _works_out_a_value(tool):
        return "read"
    if tool.verb == "extract" and not tool.roles & {"path", "place"} and not _ARCHIVES.intersection(tool.words):
        return "read"
    if named == "read" or declared or (told == "read" and named != "steer"):
        return "read"
    return "read" if not named and verbs.READ_NOUNS.intersection(tool.words[-1:]) else named or told


def _works_out_a_value(tool: Signature) -> bool:
    verb = tool.verb or tool.described
    if "path" in tool.roles:
        return False
    about = {"convert": _MEASURES, "format": _MEASURES, "generate": _MADE_UP}.get(verb, frozenset())
    return bool(about.intersection(tool.words)) and not _ARCHIVES.intersection(tool.words) - {"to"}


def _names_a_thing(tool: Signature) -> bool:
    """Whether the seeming verb is a noun, as in `git_log`, `build_status` or `pull_request_read`."""
    if any(SENSE.get(word) in CHANGING and word not in verbs.ALSO_NOUNS for word in tool.words):
        return False
    if tool.verb in ("set", "update", "new", "force", "sync", "import", "trash", "post", "share"):
        return False
    reads = any(SENSE.get(word) == "read" or word in verbs.READ_NOUNS for word in tool.words[1:])
    trails = tool.verb != tool.words[0] and tool.verb not in _DOES_OR_NAMES and not tool.is_git
    return reads or tool.words[-1] == "log" or (trails and tool.described in ("get", "list", "search"))


def _describes_a_read(tool: Signature) -> bool:
    """A search may well say that it "runs" a query or "calls" an API."""
    opening = set(verbs.words(tool.description[:100])[:5])
    if opening & _PROGRAMS and not opening & {"search", "analysis"}:
        return False
    if tool.verb == "query" and "sql" in opening and not (_claims_to_read(tool) or "SELECT" in tool.description):
        return False
    return SENSE.get(tool.verb) == "read" and (SENSE[tool.described] == "run" or tool.described == "request")


def _read_grade(tool: Signature, hints: dict[str, Any]) -> Grade:
    if _SECRETS.intersection(tool.words[-2:]) and tool.verb not in ("list", "search", "check", "scan", "describe"):
        return Grade("L3", f"{tool.name} reveals secrets")
    if hints.get("readOnlyHint") is False:
        return Grade("L2", f"{tool.name} declares that it writes")
    if tool.roles & {"command", "code"} or tool.offers_changes:
        return Grade("L2", f"{tool.name} has arguments that can make it write")
    return Grade("L1", f"{tool.name} only reads")

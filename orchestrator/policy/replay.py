"""Whether a journalled call still holds all that another verdict on it would depend on."""

from collections.abc import Sequence
from typing import Any

from orchestrator.config.profile import Profile
from orchestrator.policy.effects import WRITES
from orchestrator.policy.exposure import leaves
from orchestrator.policy.model import Call, Facts
from orchestrator.policy.rules import plan

_ALTERED = ("[orchestrator:redacted:", "[cut: ", "[cut]")


def gap(call: Call, facts: Facts, profiles: Sequence[Profile]) -> str:
    """What is missing, or "" if nothing is. `decide` itself reports missing paths, files and reviews."""
    plans = [plan(call, profile) for profile in profiles]
    watched = {
        name.partition(".")[0]
        for each in plans
        for rule in (*each.verdicts.rules, *each.rewrites.rules)
        for name in (*rule.arguments, *rule.rewrite)
    }
    for name, value in call.arguments.items():
        if _is_altered({name: value}) and (watched & {"*", name} or _steers(call, name, value)):
            return f"the argument `{name[:100]}` was cut or redacted in the log"
    if facts.mounts and len(facts.mounts) != len(call.tool.server.manifest.mounts):
        return "the server's mounts have changed since"
    if any(effect.kind in WRITES or effect.kind == "use" for effect in call.effects):
        for folder in (folder for profile in profiles for folder in profile.writable or ()):
            if folder not in facts.paths:
                return f"where {folder} led at the time was not recorded"
    return ""


def _is_altered(value: Any) -> bool:
    return any(mark in text for text in leaves(value) for mark in _ALTERED)


def _steers(call: Call, name: str, value: Any) -> bool:
    """Whether what was altered is a path, a command or the like, and not mere content."""
    role = call.tool.signature.role(name)
    if name == "[cut]" or role not in ("content", "other") or (call.tool.exposure.runs and name != "env"):
        return True
    if role == "content":
        return False
    if isinstance(value, list):
        return any(_steers(call, name, item) for item in value if _is_altered(item))
    if isinstance(value, dict):
        return any(_steers(call, key, item) for key, item in value.items() if _is_altered({key: item}))
    return isinstance(value, str) and value.startswith("[cut: ")

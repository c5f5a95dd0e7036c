"""What a grant covers. No I/O."""

import posixpath

from orchestrator.approval import text
from orchestrator.audit.approval_records import Need, Scope
from orchestrator.config.network import Destination
from orchestrator.policy.effects import Effect
from orchestrator.policy.model import Call, Facts
from orchestrator.protocol.messages import encode

CONNECT = "connect to"
_IN_FOLDER = "files directly in "
_FILE_WRITES = ("create", "edit", "overwrite", "move", "delete")
_NAMED = 8


def needs_of(call: Call, facts: Facts, folders: frozenset[str]) -> tuple[Need, ...]:
    """`folders` are the resolved paths that are folders."""
    if call.tool.signature.is_shell and any(_is_more_than_a_write(effect, facts) for effect in call.effects):
        exact = encode(dict(sorted(call.arguments.items()))).decode()
        return (("run exactly", exact), *_needs(call, facts, folders))
    return _needs(call, facts, folders)


def _is_more_than_a_write(effect: Effect, facts: Facts) -> bool:
    """Its effects do not tell a push to one branch from a push to another."""
    return effect.risk == "L3" and not (effect.kind in _FILE_WRITES and effect.target in facts.paths)


def _needs(call: Call, facts: Facts, folders: frozenset[str]) -> tuple[Need, ...]:
    return tuple(sorted({_need(effect, facts, folders) for effect in call.effects if effect.kind != "list"}))


def _need(effect: Effect, facts: Facts, folders: frozenset[str]) -> Need:
    if effect.host:
        return effect.kind, str(Destination(effect.host, effect.port))
    if effect.kind == "sql":
        return f"SQL {effect.action}", f"{effect.table} ({effect.why})" if effect.risk != "L1" else effect.table
    if place := facts.paths.get(effect.target):
        whole = effect.glob or place.real in folders
        return effect.kind, place.real if whole else _IN_FOLDER + posixpath.dirname(place.real)
    return effect.kind, effect.target or f"({effect.why})"


def covers(granted: Scope, wanted: Scope) -> bool:
    """A call that shows no effects is not covered by a grant for one that did: nothing says that it is alike."""
    same = ("identity", "workspace", "server", "tool", "profile", "rule", "risk")
    return (
        all(getattr(granted, name) == getattr(wanted, name) for name in same)
        and set(wanted.needs) <= set(granted.needs)
        and bool(wanted.needs) == bool(granted.needs)
    )


def described(scope: Scope) -> str:
    needs = [f"{kind} {text.cut(target, 400)}".strip() for kind, target in scope.needs[:_NAMED]]
    needs += [f"and {len(scope.needs) - _NAMED} more"] if len(scope.needs) > _NAMED else []
    who = f"{scope.server}__{scope.tool}" if scope.tool else scope.server
    where = f", in {scope.workspace}" if scope.workspace else ""
    may = "; ".join(needs) or "be called with any arguments"
    return f"{who} may {may} (rule {scope.rule}{where})"

"""A failure, followed by a changed call that works.

What is kept is the agent's own arguments and a hash of the error, so nothing that a server wrote is ever repeated.
"""

import hashlib
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import msgspec

from orchestrator.audit.memory_records import Act, Memory
from orchestrator.audit.records import CallEnded, CallStarted
from orchestrator.memory.scope import scope_of
from orchestrator.protocol import ranking

FAILURES = ("tool_error", "error", "timeout", "invalid_arguments")
WINDOW = 600
"""Seconds in which a call can be the fix of a failure."""
MAX_BETWEEN = 20
"""Calls that may look into a failure before its fix."""
MAX_SESSIONS = 256
MAX_ARGUMENTS = 4096
"""Bytes. A larger call carries content, and its retry is no recipe."""
MAX_SHOWN = 240
ALIKE = 0.6
"""How much of a changed argument must stay for the call to be another try, and not other work."""
ECHO = 32
"""Characters: more than a flag or a name that an error suggests, and less than an instruction."""
ERROR_HEAD = 300


def error_acts(tool: str, arguments: Any, status: str, text: str) -> list[Act]:
    """How a failure is known again: by the very call, or by the same words from the same program, numbers aside."""
    marks = [repr(sorted(arguments.items()))[:MAX_ARGUMENTS] + status] if type(arguments) is dict else []
    words = [word for word in ranking.words(text.partition("\n[orchestrator]")[0][:ERROR_HEAD]) if word.isalpha()]
    if marks and len(words) >= 3 and status != "timeout":
        marks.append(f"{str(arguments.get('command', ''))[:100].split()[:1]} {words}")
    return [Act("fail", hashlib.sha256(f"{tool} {mark}".encode(errors="replace")).hexdigest()[:20]) for mark in marks]


@dataclass
class _Failure:
    call: CallStarted
    outcome: CallEnded
    times: int = 1
    since: int = 0


class Fixes:
    def __init__(self) -> None:
        self.failing: dict[str, _Failure] = {}
        """By session."""

    def ended(self, call: CallStarted, outcome: CallEnded) -> Memory | None:
        before = self.failing.get(call.session)
        again = before is not None and (before.call.server, before.call.tool) == (call.server, call.tool)
        if outcome.status in FAILURES:
            same = before is not None and again and before.call.arguments == call.arguments
            self.failing.pop(call.session, None)
            self.failing[call.session] = _Failure(call, outcome, before.times + 1 if before and same else 1)
            if len(self.failing) > MAX_SESSIONS:
                del self.failing[next(iter(self.failing))]
            return None
        if before is None or outcome.status != "ok":
            return None
        before.since += 1
        late = call.ts - before.outcome.ts > WINDOW
        fix = _fix(before, call) if again and not late else None
        # After any other write, it may be that write which made the next try work.
        if (
            fix
            or late
            or call.risk != "L1"
            or before.since > MAX_BETWEEN
            or call.arguments == before.call.arguments
            or (again and not _runs(call))
        ):
            del self.failing[call.session]
        return fix


def _runs(call: CallStarted) -> bool:
    """With a shell, the calls that look into a failure go to the same tool as the fix."""
    return b'"command"' in bytes(call.arguments)[:MAX_ARGUMENTS]


def _fix(failure: _Failure, call: CallStarted) -> Memory | None:
    if max(len(call.arguments), len(failure.call.arguments)) > MAX_ARGUMENTS:
        return None
    old, new = msgspec.json.decode(failure.call.arguments), msgspec.json.decode(call.arguments)
    if type(old) is not dict or type(new) is not dict or old == new:
        return None
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    if not all(_is_retry(old[name], new[name]) for name in changed if name in old and name in new):
        return None
    if _echoes(_shown(new, changed), _shown(old, changed), failure.outcome.result_preview):
        return None
    tool, slow = f"{call.server}__{call.tool}", failure.outcome.status == "timeout"
    went = ("kept timing out" if failure.times > 1 else "timed out") if slow else "failed"
    return Memory(
        call.ts,
        kind="performance" if slow else "fix",
        content=f"{tool} {went} with {_shown(old, changed)}, and worked with {_shown(new, changed)}.",
        stance="follow",
        source="timeout" if slow else "fix",
        strength=0.6 if failure.times > 1 else 0.4,
        confidence=0.7 if failure.times > 1 else 0.5,
        tags=("timeout" if slow else "error",),
        applies=tuple(error_acts(tool, old, failure.outcome.status, failure.outcome.result_preview)),
        calls=(failure.call.id, call.id),
        workspace=scope_of(call.workspace),
    )


def _echoes(new: str, old: str, error: str) -> bool:
    """Whether the agent copied a passage of the error into its next try."""
    passages = (new[at : at + ECHO] for at in range(len(new) - ECHO + 1))
    return any(passage in error and passage not in old for passage in passages)


def _is_retry(old: Any, new: Any) -> bool:
    if type(old) is not str or type(new) is not str or max(len(old), len(new)) < 8:
        return True
    kept = set(old.split()) <= set(new.split())
    return kept or SequenceMatcher(None, old[:MAX_SHOWN], new[:MAX_SHOWN]).ratio() >= ALIKE


def _shown(arguments: dict[str, Any], names: list[str]) -> str:
    text = msgspec.json.encode({name: arguments[name] for name in names if name in arguments}).decode()
    return f"no {', '.join(names)[:MAX_SHOWN]}" if text == "{}" else text[:MAX_SHOWN] + "…" * (len(text) > MAX_SHOWN)

"""Memories as the person and the model read them."""

import time
from collections.abc import Iterable
from typing import Any

from orchestrator.audit.memory_records import EVERYWHERE, Memory
from orchestrator.memory import acts, strength

BYTES_PER_TOKEN = 4


def date(when: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(when))


def why(memory: Memory) -> str:
    times = f", {memory.repeats} times" if memory.repeats > 1 else ""
    return f"{strength.ORIGINS[memory.source].clause} on {date(memory.created)}{times}"


def line(memory: Memory) -> str:
    return f"- [{memory.stance}] {memory.content} ({memory.id}, {why(memory)})"


def is_visible(memory: Memory, scope: str, session_id: str) -> bool:
    here = memory.workspace in (scope, EVERYWHERE) and memory.session in ("", session_id)
    return here and memory.state in ("active", "held")


def within(memories: Iterable[Memory], tokens: int) -> list[Memory]:
    """In order, leaving out each whose line no longer fits."""
    room, kept = tokens * BYTES_PER_TOKEN, []
    for memory in memories:
        if (size := len(line(memory).encode()) + 1) <= room:
            room -= size
            kept.append(memory)
    return kept


def row(memory: Memory) -> dict[str, Any]:
    now = time.time()
    gates = bool(memory.applies) and memory.state in ("active", "held") and strength.gates(memory, now)
    return {
        "id": memory.id,
        "type": memory.kind,
        "content": memory.content,
        "stance": memory.stance,
        "source": memory.source,
        "why": why(memory),
        "strength": round(strength.current(memory, now), 3),
        "confidence": memory.confidence,
        "tags": memory.tags,
        "applies": [{"action": act.action, "target": act.target, "text": acts.describe(act)} for act in memory.applies],
        "gate": ("deny" if strength.forbids(memory) else "ask") if gates else None,
        "calls": memory.calls,
        "workspace": memory.workspace,
        "created": _moment(memory.created),
        "last_used": memory.last_used and _moment(memory.last_used),
        "use_count": memory.use_count,
        "repeats": memory.repeats,
        "state": memory.state,
        "personal": memory.personal,
        "superseded_by": memory.superseded_by or None,
    }


def _moment(when: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(when))

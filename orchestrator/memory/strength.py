"""How much a memory counts, and for how long. No I/O."""

import hashlib
import math
from typing import NamedTuple

from orchestrator.audit.memory_records import Memory, Source
from orchestrator.protocol import ranking

DAY = 86_400
HALF_LIFE = 90 * DAY
"""Of an inferred memory that is not used: long enough for a project that is touched once a quarter."""
FADED = 0.15
"""An inferred memory is archived when it has decayed to this."""
GATES = -0.3
"""An inferred memory stops calls while it is at least this strong."""
OVERRIDE = 0.35
"""What one approval takes off: it ends the lesson of an undone edit, and two end that of an undone deletion."""
REPEAT = 0.5
"""The share of the way to 1 or -1 that a repeat goes."""


class Origin(NamedTuple):
    clause: str
    rank: int
    """A memory is only superseded by one that ranks at least as high."""
    decays: bool


ORIGINS: dict[Source, Origin] = {
    "person": Origin("stated by the user", 3, False),
    "team": Origin("accepted by the user from .agent_memory/", 3, False),
    "denial": Origin("learnt when the user denied a call", 2, False),
    "safer": Origin("learnt when the user chose the safer way", 2, False),
    "approval": Origin("learnt when the user approved a call", 2, False),
    "undo": Origin("learnt from an undo", 2, True),
    "restore": Origin("learnt when the user restored a file by hand", 2, True),
    "rewrite": Origin("a suggestion, from the user rewriting an agent's work", 1, True),
    "fix": Origin("learnt from a failure and the call that then worked", 0, True),
    "timeout": Origin("learnt from a timeout and the call that then worked", 0, True),
    "gate": Origin("learnt when the gate refused a call", 0, True),
    "agent": Origin("noted by an agent", 0, True),
}
_STANCE_WORDS = frozenset(
    {"never", "always", "not", "don", "dont", "no", "avoid", "must", "不要", "禁止", "总是", "必须", "不", "别"}
)


def is_stated(memory: Memory) -> bool:
    return ORIGINS[memory.source].rank == 3


def gates(memory: Memory, now: float) -> bool:
    """An interception does not: the rule behind it is still there, or else the person has lifted it."""
    if memory.stance == "follow" or memory.source == "gate":
        return False
    return is_stated(memory) or (memory.strength <= GATES and now < (expiry(memory) or math.inf))


def advises(memory: Memory) -> bool:
    """Whether an agent is reminded of it after a call that it applies to."""
    return memory.stance == "follow" and bool(memory.applies) and (memory.kind == "note" or memory.source == "rewrite")


def forbids(memory: Memory) -> bool:
    return memory.stance == "avoid" and is_stated(memory)


def current(memory: Memory, now: float) -> float:
    if not ORIGINS[memory.source].decays:
        return memory.strength
    return memory.strength * math.pow(0.5, max(now - _touched(memory), 0) / HALF_LIFE)


def expiry(memory: Memory) -> float | None:
    if not ORIGINS[memory.source].decays:
        return None
    return _touched(memory) + HALF_LIFE * math.log2(max(abs(memory.strength) / FADED, 1))


def weight(memory: Memory) -> float:
    """The order of a briefing: what the person said, what they did, then the rest."""
    return ORIGINS[memory.source].rank + abs(memory.strength) * memory.confidence * 0.99


def key(memory: Memory) -> str:
    """The same for two memories on one subject, which then repeat or contradict each other."""
    return _hashed(memory.workspace, subject(memory))


def wording(memory: Memory) -> str:
    """The same for "never use npm" and "always use npm"."""
    return _hashed(memory.workspace, " ".join(_plain_words(memory.content)))


def _hashed(workspace: str, text: str) -> str:
    return hashlib.sha256(f"{workspace!r} {text}".encode()).hexdigest()[:24]


def subject(memory: Memory) -> str:
    """A note that mentions an act, such as "run the tests before a push", neither repeats nor lifts a rule about it."""
    if memory.applies and memory.kind != "note":
        return repr((memory.source == "rewrite", [(act.action, act.target) for act in sorted(memory.applies)]))
    return " ".join(_plain_words(memory.content))


def _plain_words(content: str) -> list[str]:
    for word in _STANCE_WORDS:
        content = content if word.isascii() else content.replace(word, "")
    return [word for word in ranking.words(content) if word not in _STANCE_WORDS and word not in ("do", "t")] or [
        content
    ]


def _touched(memory: Memory) -> float:
    return max(memory.created, memory.last_used or 0)

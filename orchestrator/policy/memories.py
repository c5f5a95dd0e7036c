"""What remembered lessons say about a call. They can only tighten a verdict."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec

from orchestrator.config.manifest import Risk

if TYPE_CHECKING:
    from orchestrator.policy.model import Decision

RULE = "memory"


class Recalled(msgspec.Struct, frozen=True, omit_defaults=True):
    """A memory that applies to what a call does."""

    id: str
    content: str
    created: float
    origin: str
    """A clause: "learnt from an undo"."""
    forbids: bool = False
    """The person said never. Whatever was inferred, or came from an agent, only asks."""


def objections(memories: Iterable[Recalled], risk: Risk) -> Iterator["Decision"]:
    from orchestrator.policy.model import Decision  # The model imports this module, for `Facts`.

    for memory in memories:
        date = time.strftime("%Y-%m-%d", time.gmtime(memory.created))
        reason = f'memory {memory.id} of {date}, {memory.origin}, says: "{memory.content}"'
        if memory.forbids:
            instead = f"Do not try another way. Only the user can lift this: orchestrator memory forget {memory.id}"
            yield Decision(risk, "deny", RULE, reason, instead)
        else:
            yield Decision(risk, "ask", RULE, reason, always=True)

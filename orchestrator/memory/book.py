"""Every change to a memory: it is journalled first, and then put in the store.

- A repeat strengthens the memory that exists. A contradiction supersedes it, and the old one is kept.
- Nothing supersedes, weakens or rewords a memory that ranks above it, so an agent cannot touch the person's.
- What a tainted session adds touches nothing outside that session until it is accepted.
"""

import os
import time
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from orchestrator.audit.memory_records import Act, Memory
from orchestrator.audit.records import Record
from orchestrator.memory import strength
from orchestrator.memory.lookup import Lookup
from orchestrator.memory.store import Store
from orchestrator.memory.strength import ORIGINS
from orchestrator.protocol.descriptions import visible

MAX_CONTENT = 2000
"""Characters. A memory is a sentence or a paragraph; a briefing could not hold more."""
MAX_TAGS = 16
MAX_TAG = 64
MAX_CALLS = 10


class Book:
    def __init__(self, store: Store, append: Callable[[Record], None], redact: Callable[[str], str]) -> None:
        self.store = store
        self.lookup = Lookup(store)
        self.cause = ""
        """What is being learnt from."""
        self._append, self._redact = append, redact
        self._last = 0.0

    def learn(self, draft: Memory) -> Memory:
        """The memory that now stands for the draft's subject. Raises OSError."""
        draft = self.cleaned(draft)
        rank, twins = ORIGINS[draft.source].rank, self.twins(draft)
        for twin in twins:
            if _repeats(draft, twin):
                return self._repeat(twin, draft)
        if draft.stance == "follow" and (above := [twin for twin in twins if ORIGINS[twin.source].rank > rank]):
            return above[0]
        memory = self._write(
            replace(draft, id=f"m{os.urandom(5).hex()}", created=draft.created or time.time()), "learnt"
        )
        self._supersede(twins, memory)
        return memory

    def strengthen(self, memory: Memory, calls: tuple[str, ...] = (), change: str = "strengthened") -> Memory:
        bound = 1 if memory.stance == "follow" else -1
        return self._write(
            memory,
            change,
            strength=round(memory.strength + (bound - memory.strength) * strength.REPEAT, 3),
            confidence=round(memory.confidence + (1 - memory.confidence) * strength.REPEAT, 3),
            repeats=memory.repeats + 1,
            calls=tuple(dict.fromkeys(memory.calls + calls))[-MAX_CALLS:],
            last_used=time.time(),
        )

    def weaken(self, memory: Memory, change: str = "weakened", by: float = strength.OVERRIDE) -> Memory:
        size = max(abs(memory.strength) - by, strength.FADED if strength.is_stated(memory) else 0)
        weaker = round(size if memory.stance == "follow" else -size, 3)
        return self._write(memory, change, strength=weaker, state=memory.state if size else "archived")

    def supersede(self, memory: Memory, by: Memory) -> None:
        self._write(memory, "superseded", state="superseded", superseded_by=by.id)

    def use(self, memories: Iterable[Memory]) -> None:
        for memory in memories:
            self._write(memory, "used", last_used=time.time(), use_count=memory.use_count + 1)

    def accept(self, memory: Memory) -> Memory:
        accepted = replace(memory, state="active", session="")
        twins = self.twins(accepted)
        accepted = self._write(accepted, "accepted")
        self._supersede(twins, accepted)
        return accepted

    def forget(self, memory: Memory) -> None:
        self._write(memory, "forgotten", state="forgotten", content="", tags=(), applies=())

    def archive_faded(self, now: float) -> None:
        for memory in list(self.store.where("live AND expires <= ?", now)):
            self.archive(memory)

    def archive(self, memory: Memory) -> None:
        self._write(memory, "archived", state="archived")

    def exported(self, memory: Memory, mark: str) -> None:
        self._write(memory, "exported", exported=mark)

    def restore(self, memory: Memory) -> None:
        """Take in what the journal already has."""
        self.store.put(memory)
        self.lookup.add(memory)

    def twins(self, draft: Memory) -> list[Memory]:
        """Those on the same subject, and those that say the opposite in the same words."""
        twins = list(self.store.where("live AND key = ? AND session = ?", strength.key(draft), draft.session))
        alike = self.store.where("live AND wording = ? AND session = ?", strength.wording(draft), draft.session)
        return twins + [one for one in alike if one.strength * draft.strength < 0 and one not in twins]

    def _supersede(self, twins: list[Memory], by: Memory) -> None:
        """A teammate's rule stands beside what exists, and so does an agent's word against one that gates."""
        rank = ORIGINS[by.source].rank
        for twin in twins if by.source != "team" else ():
            if ORIGINS[twin.source].rank <= rank and (rank > 1 or not strength.gates(twin, by.ts)):
                self.supersede(twin, by)

    def _repeat(self, memory: Memory, draft: Memory) -> Memory:
        if draft.source == memory.source or draft.source == "denial":  # The latest words say it best.
            tags = tuple(dict.fromkeys(memory.tags + draft.tags))[:MAX_TAGS]
            memory = replace(memory, content=draft.content, source=draft.source, tags=tags)
        stronger = max(memory.strength, draft.strength, key=abs)
        return self.strengthen(replace(memory, strength=stronger, personal=draft.personal), draft.calls)

    def cleaned(self, draft: Memory) -> Memory:
        return replace(
            draft,
            content=self.clean(draft.content)[:MAX_CONTENT],
            tags=tuple(dict.fromkeys(self.clean(tag).lower()[:MAX_TAG] for tag in draft.tags[:MAX_TAGS])),
            applies=tuple(sorted({Act(act.action, self._redact(_storable(act.target))) for act in draft.applies})),
            state="held" if draft.session else "active",
        )

    def clean(self, text: str) -> str:
        """On one line, with nothing invisible and no secret."""
        return self._redact(visible(" ".join(_storable(text).split())))

    def _write(self, memory: Memory, change: str, **changes: Any) -> Memory:
        self._last = max(time.time(), self._last + 2e-6)  # The table of memories orders changes by the microsecond.
        memory = replace(memory, ts=self._last, change=change, cause=self.cause, **changes)
        self._append(memory)
        self.restore(memory)
        return memory


def _repeats(draft: Memory, twin: Memory) -> bool:
    if "team" in (draft.source, twin.source) or ORIGINS[draft.source].rank != ORIGINS[twin.source].rank:
        return False
    if ORIGINS[draft.source].rank == 2:  # A denial and an undo of one act say the same.
        return (draft.stance == "follow") == (twin.stance == "follow")
    return draft.stance == twin.stance and (draft.source == "gate") == (twin.source == "gate")


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()

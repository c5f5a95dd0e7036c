"""The memories that apply to a call. Most calls are settled by sets in memory, without a query."""

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from orchestrator.audit.memory_records import Memory
from orchestrator.memory import acts, strength
from orchestrator.memory.acts import Deed
from orchestrator.memory.deeds import address_deeds, deeds_of, tool_deeds
from orchestrator.memory.scope import scope_of
from orchestrator.memory.store import Store
from orchestrator.policy.memories import Recalled
from orchestrator.policy.model import Call, Facts, Place

MAX_QUOTED = 3
MAX_CONSIDERED = 200
"""Of the memories that one call runs into. `rm -r .` can meet them all, and is stopped by any."""
MAX_QUOTE = 400


class Lookup:
    def __init__(self, store: Store) -> None:
        self._store = store
        # These only grow until the next start: a stale entry costs one query.
        self._anchors: set[int] = set()
        self._actions: set[str] = set()
        self._tools: set[str] = set()
        self._has_addresses = False
        for anchor, action, target in store.db.execute("SELECT anchor, action, target FROM acts"):
            self._note(anchor, action, target)
        self.advises = any(store.where("live AND advises LIMIT 1"))

    def add(self, memory: Memory) -> None:
        self.advises |= strength.advises(memory)
        for act in memory.applies:
            self._note(acts.anchor(act), act.action, act.target)

    def matching(self, call: Call, facts: Facts, workspace: Path | None, session_id: str = "") -> tuple[Recalled, ...]:
        """What the gate must object to, the firmest first."""
        if not self.may_apply(call):
            return ()
        now, found = time.time(), {}
        met = self.applying(call, facts.paths, str(workspace or ""), session_id)
        for memory, deed in islice((one for one in met if strength.gates(one[0], now)), MAX_CONSIDERED):
            forbids = strength.forbids(memory) and deed.sure
            if forbids or memory.id not in found:
                found[memory.id] = forbids, strength.weight(memory), memory
        best = sorted(found.values(), key=lambda entry: entry[:2], reverse=True)[:MAX_QUOTED]
        return tuple(_recalled(memory, forbids) for forbids, _, memory in best)

    def may_apply(self, call: Call) -> bool:
        return bool(self._actions and (call.effects or self._is_named(call)))

    def applying(
        self, call: Call, paths: Mapping[str, Place], workspace: str, session_id: str
    ) -> Iterator[tuple[Memory, Deed]]:
        deeds = deeds_of(call.effects, paths, workspace)
        if self._has_addresses:
            deeds += address_deeds(call, deeds)
        if self._is_named(call):
            deeds += tool_deeds(call, workspace)
        return self.covering(deeds, workspace, session_id)

    def covering(self, deeds: Iterable[Deed], workspace: str, session_id: str) -> Iterator[tuple[Memory, Deed]]:
        known = self._anchors
        for deed in deeds:
            if deed.action not in self._actions:
                continue
            anchors, span = [anchor for anchor in acts.anchors(deed) if hash(anchor) in known], acts.span(deed)
            if anchors or span:
                for memory in self._store.covering(scope_of(workspace), deed, anchors, span):
                    if memory.session in ("", session_id):
                        yield memory, deed

    def _is_named(self, call: Call) -> bool:
        tool = call.tool
        return tool.qualified in self._tools or tool.name in self._tools or tool.signature.verb in ("push", "delete")

    def _note(self, anchor: str, action: str, target: str) -> None:
        self._anchors.add(hash(anchor))
        self._actions |= acts.CATCHES[action]
        self._has_addresses |= action in ("fetch", "send") and "/" in target
        if action == "call":
            self._tools.add(anchor.removeprefix("call:").partition(" ")[0])


def _recalled(memory: Memory, forbids: bool) -> Recalled:
    return Recalled(
        memory.id, memory.content[:MAX_QUOTE], memory.created, strength.ORIGINS[memory.source].clause, forbids
    )

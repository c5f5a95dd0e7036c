"""Lessons from what the person does: answering a request, undoing a call, putting a file back."""

import posixpath
import time
from collections.abc import Sequence

import msgspec

from orchestrator.audit.approval_records import Answered, Asked
from orchestrator.audit.file_records import FileChanged
from orchestrator.audit.memory_records import Act, Memory, Source
from orchestrator.audit.records import CallStarted
from orchestrator.config.network import Destination
from orchestrator.memory import acts, strength
from orchestrator.memory.acts import Deed
from orchestrator.memory.book import Book
from orchestrator.memory.deeds import site
from orchestrator.memory.scope import relative, scope_of

MAX_APART = 8
"""An undo of up to this many files gives each a memory, so that an override of one leaves the others."""
MAX_ACTS = 2000
"""Past this many files, a memory is about their folders."""
SOON = 3600
"""Seconds. A later rewrite is ordinary work, and no comment on the agent's."""

REACTIONS = ("undo", "redo", "restored", "recreated", "rewritten")
_STRENGTHS = {"delete": -0.8, "overwrite": -0.6, "edit": -0.4, "create": -0.4}
_DID = {"delete": "deleted", "overwrite": "overwrote", "edit": "changed", "create": "created"}
_THEN: dict[str, tuple[Source, str]] = {
    "undo": ("undo", "undid that"),
    "restored": ("restore", "put it back by hand"),
    "recreated": ("restore", "made it again"),
}


class Noted(msgspec.Struct):
    """What is kept of a call that the person may react to."""

    ts: float
    call_id: str
    workspace: str
    applies: tuple[Act, ...]
    met: tuple[str, ...] = ()
    """The memories that objected to it."""
    safer: str = ""
    leaks: bool = False
    """It could have taken private data out of a tainted session."""


def listed(applies: Sequence[Act], most: int = 3) -> str:
    more = f", and {len(applies) - most} more" if len(applies) > most else ""
    return ", ".join(map(acts.describe, applies[:most])) + more


class Lessons:
    def __init__(self, book: Book) -> None:
        self._book = book

    def note(self, name: str, noted: Noted) -> None:
        self._book.store.keep_pending(name, msgspec.json.encode(noted))

    def asked(self, asked: Asked) -> None:
        if asked.kind == "call" and (noted := self._noted(asked.call_id)):
            self.note(f"asked {asked.id}", msgspec.structs.replace(noted, safer=asked.safer))

    def asked_about_host(self, asked: Asked, call: CallStarted) -> None:
        """Only a host that the agent named. One that the server chose would be the server's words in a memory."""
        to = Destination.parse(asked.what.rpartition(" ")[2])
        if to.host != "localhost" and to.host.encode() in bytes(call.arguments).lower():
            applies = (Act("fetch", site(to.host, to.port)),)
            self.note(f"asked {asked.id}", Noted(asked.ts, call.id, call.workspace or "", applies))

    def answered(self, answered: Answered) -> None:
        if not (noted := self._noted(f"asked {answered.id}")):
            return
        met = [memory for memory in map(self._book.store.get, noted.met) if memory and memory.state in _LIVE]
        if answered.answer in ("no", "safer"):
            self._refused(noted, met, answered)
        elif answered.answer in ("once", "session", "always"):
            self._approved(noted, met, lasting=answered.answer == "always")

    def reacted(self, changes: Sequence[FileChanged]) -> None:
        """The changes have one cause and one workspace, and answer one call."""
        first = changes[0]
        workspace, noted = first.workspace or "", self._noted(first.reverts)
        paths = [(relative(change.path, workspace), change) for change in changes]
        if first.cause == "redo":
            self._redone([path for path, _ in paths], workspace)
        elif first.cause == "rewritten":
            for path, _ in paths[:MAX_APART] if noted and first.ts - noted.ts <= SOON else ():
                self._rewritten(path, first)
        else:
            found = sorted({act for path, change in paths if (act := _undone(path, change, noted))})
            for action in _STRENGTHS:
                alike = [act for act in found if act.action == action]
                for group in [[act] for act in alike] if len(alike) <= MAX_APART else [_bounded(alike)]:
                    self._regretted(group, first)

    def _refused(self, noted: Noted, met: list[Memory], answered: Answered) -> None:
        reason, safer = answered.answer_reason.strip(), answered.answer == "safer"
        learnt = None
        if noted.leaks:  # The question was about data going out, and not about reading from the host.
            sends = (Act("send", act.target) if act.action == "fetch" else act for act in noted.applies)
            noted = msgspec.structs.replace(noted, applies=tuple(sends))
        if noted.applies and (reason or safer or all(memory.source == "agent" for memory in met)):
            said = f"The user chose the safer way: {noted.safer}" if safer else "The user denied it"
            said = f"{said.rstrip('.')}: {reason}" if reason else f"{said.rstrip('.')}."
            content = f"Do not {listed(noted.applies)}. {said}"
            learnt = self._book.learn(_from(noted, "safer" if safer else "denial", content, -0.7 if reason else -0.5))
        for memory in met:
            if (now := self._book.store.get(memory.id)) and now.state in _LIVE and not (learnt and learnt.id == now.id):
                self._book.strengthen(now, (noted.call_id,), "upheld")

    def _approved(self, noted: Noted, met: list[Memory], lasting: bool) -> None:
        weakened = [self._book.weaken(memory, "overridden") for memory in met]
        ended = [m for m in weakened if not strength.gates(m, time.time()) or (lasting and not strength.is_stated(m))]
        if noted.applies and len(ended) == len(weakened):
            approval = self._book.learn(_from(noted, "approval", f"The user agreed to {listed(noted.applies)}.", 0.3))
            for memory in ended:
                if (now := self._book.store.get(memory.id)) and now.state != "superseded":
                    self._book.supersede(now, approval)

    def _regretted(self, group: list[Act], change: FileChanged) -> None:
        action, (source, then) = group[0].action, _THEN[change.cause]
        names = ", ".join(act.target for act in group[:3]) + (f" and {len(group) - 3} more" if len(group) > 3 else "")
        content = f"Do not {acts.ACTIONS[action][1]} {names}. An agent {_DID[action]} it, and the user {then}."
        noted = Noted(change.ts, change.reverts or "", change.workspace or "", tuple(group))
        self._book.learn(_from(noted, source, content, _STRENGTHS[action] + 0.2 * (change.cause == "recreated")))

    def _rewritten(self, path: str, change: FileChanged) -> None:
        content = f"The user rewrote {path} soon after an agent wrote it. Read their version, and follow its lead."
        noted = Noted(change.ts, change.reverts or "", change.workspace or "", (Act("edit", path),))
        self._book.learn(_from(noted, "rewrite", content, 0.3))

    def _redone(self, paths: list[str], workspace: str) -> None:
        deeds = [Deed(action, path) for path in paths for action in ("delete", "create")]
        found = {memory.id: memory for memory, _ in self._book.lookup.covering(deeds, workspace, "")}
        for memory in found.values():
            if memory.source == "undo":
                self._book.weaken(memory, "its undo was undone", by=1 if memory.repeats == 1 else strength.OVERRIDE)

    def _noted(self, name: str | None) -> Noted | None:
        record = self._book.store.pending(name or "")
        return msgspec.json.decode(record, type=Noted) if record else None


_LIVE = ("active", "held")


def _from(noted: Noted, source: Source, content: str, size: float) -> Memory:
    return Memory(
        noted.ts,
        kind="preference" if size > 0 else "correction",
        content=content,
        stance="follow" if size > 0 else "avoid",
        source=source,
        strength=round(size, 3),
        confidence={"rewrite": 0.3, "restore": 0.8}.get(source, 0.9),
        tags=tuple(sorted({acts.ACTIONS[act.action][0] for act in noted.applies})),
        applies=noted.applies,
        calls=(noted.call_id,) if noted.call_id else (),
        workspace=scope_of(noted.workspace),
        personal=size > 0,
    )


def _undone(path: str, change: FileChanged, noted: Noted | None) -> Act | None:
    """What the agent had done, from the change that took it back."""
    if change.kind == "created":
        return Act("delete", path) if change.entry != "folder" else None
    if change.kind == "deleted":
        return Act("create", path) if change.entry != "folder" and not change.moved else None
    wholly = noted and any(act.action != "edit" and acts.covers(act, Deed("overwrite", path)) for act in noted.applies)
    return Act("overwrite" if wholly else "edit", path)


def _bounded(found: list[Act]) -> list[Act]:
    while len(found) > MAX_ACTS:
        depth = max(act.target.count("/") for act in found)
        up = (posixpath.dirname(a.target) or "." if a.target.count("/") == depth else a.target for a in found)
        found = [Act(found[0].action, target) for target in sorted(set(up))]
    return found

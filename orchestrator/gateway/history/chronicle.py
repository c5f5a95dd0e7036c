"""Turns the changes that one look found into rows for the store and records for the journal."""

import time
from collections.abc import Callable, Sequence
from typing import cast

from orchestrator.audit.file_records import Cause, FileChanged
from orchestrator.gateway.history.diffs import diff
from orchestrator.gateway.history.entries import Change, renames, shown
from orchestrator.gateway.history.marks import Marks
from orchestrator.gateway.history.store import Origin, Store
from orchestrator.gateway.recorder import Recorder

MAX_DIFFED = 2 << 20
"""Characters of diffs for one look. Further changes have rows, and can be undone, but have no diff."""
DIFF_SECONDS = 2.0
"""The same, in time."""


class Chronicle:
    def __init__(self, root: str, store: Store, recorder: Recorder, changes: Sequence[Change]) -> None:
        self.rows: list[tuple[Change, Origin]] = []
        self.records: list[FileChanged] = []
        self.marks = Marks(store, root)
        self._store, self._recorder, self._changes = store, recorder, changes
        self._sources = renames(changes)
        self._moved = {path: source.path for path, source in self._sources.items()}
        self._moved |= {source: path for path, source in self._moved.items()}
        self._room, self._deadline = MAX_DIFFED, time.monotonic() + DIFF_SECONDS

    def write(self, origins: Callable[[Change], list[Origin]], between: Origin | None) -> None:
        """`between` is for changes that no call can have made, if they are to be recorded."""
        for change in self._changes:
            found = origins(change) or ([between] if between else [])
            self.rows += ((change, origin) for origin in found)
            answer = None
            if found and found[0].cause == "call":
                self.marks.agent_made(change, found[0], self._sources.get(change.path))
            elif found and found[0].reverts:
                self.marks.undone(change)
            elif (answer := self.marks.answer(change)) and (answer[0] == "restored" or found in ([], [between])):
                self._record(change, Origin("", answer[0], answer[2], reverts=answer[1]), None)
                found = [] if found == [between] else found
            for origin in found:
                self._record(change, origin, None if origin is between else origin.call)

    def _record(self, change: Change, origin: Origin, call_id: str | None) -> None:
        path, before, after = change
        entry = before or after
        assert entry
        redact, moved = self._recorder.redactor.log_text, self._moved.get(path)
        notes = [origin.doubt, before.unsaved if before else None]
        if origin.cause == "between calls":
            notes.append(f"`orchestrator undo {origin.call}` takes it back")
        self.records.append(
            FileChanged(
                ts=time.time(),
                id=self._recorder.new_id(),
                call_id=call_id,
                workspace=origin.workspace,
                path=redact(shown(path)),
                kind="created" if before is None else "deleted" if after is None else "modified",
                actor="agent" if origin.cause == "call" else "person",
                cause=cast(Cause, origin.cause),
                before=before.digest if before else None,
                after=after.digest if after else None,
                diff=self._diff(change),
                entry=entry.kind,
                moved=moved and redact(shown(moved)),
                reverts=origin.reverts,
                note="; ".join(filter(None, notes)),
            )
        )

    def _diff(self, change: Change) -> str:
        if self._room <= 0 or time.monotonic() > self._deadline:
            return "not shown: too many files changed at once\n"
        text = diff(change, self._store, self._recorder.redactor)
        self._room -= len(text)
        return text

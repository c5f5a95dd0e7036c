"""What agents last left at each path. That tells whose a file is, and when the person answers a call by hand."""

import os
import time
from typing import TypeVar

import msgspec

from orchestrator.audit.file_records import Cause
from orchestrator.gateway.history.entries import Change, Entry
from orchestrator.gateway.history.store import Origin, Store
from orchestrator.sandbox.mounts import folders, git

ANSWER_DAYS = 7
"""A change by the person that comes later than this is new work, and no answer to a call."""
MAX_VERSIONS = 20
"""Of one path, remembered along with the first."""

NOTHING = ""
T = TypeVar("T")


class Mark(msgspec.Struct, array_like=True):
    call: str
    ts: float
    workspace: str | None
    head: bytes
    """Git's HEAD at the time. Changing branch changes files, and says nothing about them."""
    version: str
    replaced: list[tuple[str, str]]
    """Each earlier version since the person's last, and the call that replaced it."""
    bases: list[tuple[bytes, str]]
    """The paths and versions that it was made from. If git has one, none of the person's work is only here."""


def version(entry: Entry | None) -> str:
    return NOTHING if entry is None else entry.digest or entry.kind


def load(store: Store, path: str) -> Mark | None:
    return msgspec.msgpack.decode(data, type=Mark) if (data := store.mark(path)) else None


class Marks:
    """The edits to the marks that one look makes."""

    def __init__(self, store: Store, root: str) -> None:
        self.edits: dict[str, bytes | None] = {}
        self._store = store
        directory = next(filter(None, map(git.git_directory, (root, *folders.ancestors(root)))), None)
        self._head = (directory and folders.read(f"{directory}/HEAD", git.MAX_CONFIG)) or b""

    def agent_made(self, change: Change, origin: Origin, source: Change | None) -> None:
        """`source` is where it was moved from: moving the person's work does not make it the agent's."""
        mark = self._current(change)
        replaced = _bounded([*(mark.replaced if mark else ()), (version(change.before), origin.call)])
        bases = self._bases(source, self._current(source)) if source else self._bases(change, mark)
        made = Mark(origin.call, time.time(), origin.workspace, self._head, version(change.after), replaced, bases)
        self.edits[change.path] = msgspec.msgpack.encode(made)

    def undone(self, change: Change) -> None:
        """Back to the mark that an earlier call left, if one did."""
        mark, self.edits[change.path] = self._current(change), None
        versions = [each for each, _ in mark.replaced] if mark else []
        if mark and version(change.after) in versions[1:]:
            mark.version, mark.replaced = (
                version(change.after),
                mark.replaced[: versions.index(version(change.after), 1)],
            )
            mark.call, mark.bases = mark.replaced[-1][1], mark.bases[:1]
            self.edits[change.path] = msgspec.msgpack.encode(mark)

    def answer(self, change: Change) -> tuple[Cause, str, str | None] | None:
        """What the person's change says about a call, with that call's id and workspace."""
        mark, now = load(self._store, change.path), version(change.after)
        if mark is None or now == mark.version:
            return None
        if change.after and (change.after.size or change.after.kind != "file"):  # Else a save may be half done.
            self.edits[change.path] = None
        if mark.head != self._head or time.time() - mark.ts > ANSWER_DAYS * 86400:
            return None
        if now != "file" and (call := dict(mark.replaced).get(now)):
            self.edits[change.path] = None
            return "restored", call, mark.workspace
        return "recreated" if mark.version == NOTHING else "rewritten", mark.call, mark.workspace

    def _current(self, change: Change) -> Mark | None:
        mark = load(self._store, change.path)
        return mark if mark and mark.version == version(change.before) else None

    def _bases(self, change: Change, mark: Mark | None) -> list[tuple[bytes, str]]:
        if mark and change.before is None:
            return mark.bases
        base = os.fsencode(change.path), version(change.before)
        return _bounded([*(mark.bases if mark else ()), base])


def _bounded(versions: list[tuple[T, str]]) -> list[tuple[T, str]]:
    return versions[:1] + versions[1:][-MAX_VERSIONS:]

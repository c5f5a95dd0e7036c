"""What the gate asks about a path before a call. Answered from the disk, so a mount need not be mirrored yet."""

import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from functools import partial

from orchestrator.gateway.history import marks, walk
from orchestrator.gateway.history.entries import Entry, shown
from orchestrator.gateway.history.store import Store
from orchestrator.sandbox.mounts import folders, git

Holds = Callable[[str, Callable[[], bytes | None]], bool]
"""Whether git has a content, which is loaded only if need be, at a path."""


def is_agents(path: str, store: Store, committed: Holds, staged: bool) -> bool:
    mark = marks.load(store, path)
    content = folders.read(path, walk.MAX_FILE) if mark else None
    if mark is None or content is None or mark.version != hashlib.sha256(content).hexdigest():
        return False
    index = git.Tracked()
    versions = (mark.version, *(version for version, _ in mark.replaced[1:]))
    if staged and not any(index.holds(path, partial(store.read, each)) for each in filter(None, versions)):
        return False
    return any(
        base == marks.NOTHING or committed(os.fsdecode(where), partial(store.read, base)) for where, base in mark.bases
    )


def unsaved(path: str, recursive: bool, root: str, known: Mapping[str, Entry], home: str) -> str | None:
    """`root` and `known` are those of the path's mirror, or empty."""
    for folder in folders.ancestors(path):
        if len(folder) > len(root) and (reason := walk.left_out(folder) or _known_reason(known.get(folder))):
            return f"{shown(path)} is in {shown(folder)}, and {reason}"
    walked = walk.Walk(walk.MAX_ENTRIES if recursive else 0, home, roots=[root])
    walked.add(path)
    tracked = git.Tracked()
    for place, status in walked.found.items():
        if stat.S_ISDIR(status.st_mode):
            reason = walked.shut.get(place) if recursive else None
        elif status.st_size > walk.MAX_FILE:
            reason = walk.TOO_LARGE
        elif stat.S_ISREG(status.st_mode) and walk.is_named_secret(place):
            reason = None if tracked.holds(place, partial(folders.read, place, walk.MAX_FILE)) else walk.SECRET
        else:
            reason = _known_reason(known.get(place))
        if reason and reason != walk.CACHE:
            return f"{shown(place)} has no saved copy: {reason}"
    return None


def _known_reason(entry: Entry | None) -> str | None:
    return entry.unsaved if entry and entry.unsaved != walk.TOO_LARGE else None

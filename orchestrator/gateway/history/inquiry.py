"""What the gate asks about a path before a call. Answered from the disk, so a mount need not be mirrored yet."""

import hashlib
import os
import stat
from collections.abc import Mapping
from functools import partial

from orchestrator.gateway.history import marks, walk
from orchestrator.gateway.history.entries import Entry, shown
from orchestrator.gateway.history.store import Store
from orchestrator.sandbox.mounts import folders, git

MAX_WEIGHED = 5000
"""Entries of a folder that are read to tell whose it is. A larger folder is not provably the agent's."""


def is_agents(path: str, store: Store, home: str) -> bool:
    walked, tracked = walk.Walk(MAX_WEIGHED, home), git.Tracked()
    walked.add(path)
    if not walked.found:
        return _is_marked(path, marks.NOTHING, store, tracked)
    if any(reason != walk.CACHE for reason in walked.shut.values()):
        return False
    for file, status in walked.found.items():
        if stat.S_ISDIR(status.st_mode):
            continue
        content = os.fsencode(os.readlink(file)) if stat.S_ISLNK(status.st_mode) else folders.read(file, walk.MAX_FILE)
        if content is None:
            return False
        marked = _is_marked(file, hashlib.sha256(content).hexdigest(), store, tracked)
        if not marked and (file == path or not tracked.holds(file, partial(bytes, content))):
            return False
    return True


def _is_marked(path: str, version: str, store: Store, tracked: git.Tracked) -> bool:
    mark = marks.load(store, path)
    if mark is None or mark.version != version:
        return False
    return any(
        base == marks.NOTHING or tracked.holds(os.fsdecode(where), partial(store.read, base))
        for where, base in mark.bases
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

"""Looks at the paths that may have changed in one mount, and saves what is new there."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Set
from contextlib import suppress

from orchestrator.config.home import Home
from orchestrator.gateway.history import walk
from orchestrator.gateway.history.entries import Entry, Index, identity, saved_size
from orchestrator.gateway.history.store import CHUNK, Store
from orchestrator.sandbox.mounts import folders, git, ledger

RACY_NS = 2 * 10**9
"""The coarsest clock of any file system. A file read this soon after a write is read again at the next look."""

Found = dict[str, os.stat_result]


class Secrets:
    """What a sandbox is not shown: files with a secret's name, what such symlinks lead to, and their other names."""

    def __init__(self, home: Home, index: Index) -> None:
        with ledger.edited(home) as known:
            self._hidden = set(known.secrets)
        self._index = index
        self._targets: set[str] = set()
        self._twins = {entry.identity for entry in index.entries.values() if entry.unsaved == walk.SECRET}

    def follow(self, found: Found) -> set[str]:
        """The places that secret symlinks lead to, and did not before."""
        links = (path for path, status in found.items() if stat.S_ISLNK(status.st_mode) and walk.is_named_secret(path))
        # `.env` is a common name for a virtual environment too.
        links = (path for path in links if not os.path.isdir(path) or walk.is_named_secret(f"{path}/-"))
        new = {folders.trace(path)[0] for path in links} - self._targets
        self._targets |= new
        return new

    def among(self, files: Found) -> set[str]:
        tracked = git.Tracked()
        named = {path for path, status in files.items() if self._is_named(path, status)}
        named = {path for path in named if not tracked.holds(path, lambda: folders.read(path, CHUNK))}  # noqa: B023
        self._twins.update(identity(files[path]) for path in named)
        return named | {path for path, status in files.items() if self._is_twin(path, status)}

    def _is_named(self, path: str, status: os.stat_result) -> bool:
        return (
            walk.is_named_secret(path)
            or f"{status.st_ino}/{path.rpartition('/')[2].casefold()}" in self._hidden
            or bool(self._targets and not self._targets.isdisjoint((path, *folders.ancestors(path))))
        )

    def _is_twin(self, path: str, status: os.stat_result) -> bool:
        earlier = self._index.entries.get(path)
        return identity(status) in self._twins or bool(
            earlier and earlier.unsaved == walk.SECRET and earlier.inode == status.st_ino
        )


class Scanner:
    def __init__(self, root: str, home: Home, store: Store, on_folder: Callable[[str, int], None]) -> None:
        self.root, self.index = root, Index()
        self.index.update(store.entries(root))
        self._home, self._store, self._on_folder = str(home.root), store, on_folder
        self._secrets = Secrets(home, self.index)

    def scan(self, dirty: Set[str]) -> dict[str, Entry | None]:
        """The entries that differ from the index, at and below these paths. Their contents are in the store."""
        known = self.index.entries
        if len(known) + len(dirty) > walk.MAX_ENTRIES:
            dirty = dirty | {self.root}
        tops = self._tops(dirty)
        walked = self._walk(tops)
        led = {path for top in self._secrets.follow(walked.found) for path in self.index.tree(top, {})}
        if others := (led | self._hard_links(walked.found)) - walked.found.keys():
            walked = self._walk(tops := self._tops(dirty | others))
        updates: dict[str, Entry | None] = {
            path: None for top in tops for path in self.index.tree(top, walked.shut) if path not in walked.found
        }
        unread, forced = {}, dirty | led | others
        for path, status in walked.found.items():
            if stat.S_ISDIR(status.st_mode):
                updates[path] = Entry.of(status, unsaved=walked.shut.get(path))
            elif path in forced or _is_stale(known.get(path), status):
                unread[path] = status
        updates.update(self._save(unread, sum(saved_size(known.get(path)) for path in (*updates, *unread))))
        self._store.flush()
        return {path: entry for path, entry in updates.items() if entry != known.get(path)}

    def _tops(self, dirty: Set[str]) -> list[str]:
        if self.root in dirty:
            return [self.root]
        parents = ((path, self.index.entries.get(path.rpartition("/")[0])) for path in dirty)
        in_sight = {path for path, parent in parents if parent and parent.is_open_folder}
        return [path for path in in_sight if in_sight.isdisjoint(folders.ancestors(path))]

    def _walk(self, tops: list[str]) -> walk.Walk:
        elsewhere = len(self.index.entries) - sum(1 for top in tops for _ in self.index.tree(top, {}))
        room = walk.MAX_ENTRIES - elsewhere
        walked = walk.Walk(room, self._home, lambda path: bool(self.index.children(path)), self._on_folder, [self.root])
        for top in tops:
            try:
                walked.add(top)
            except PermissionError:
                if top == self.root:
                    raise
                walked.add(top.rpartition("/")[0])
        return walked

    def _hard_links(self, found: Found) -> set[str]:
        """The kernel reports a write under the name that was used, and no other."""
        inodes = {status.st_ino for status in found.values() if status.st_nlink > 1 and stat.S_ISREG(status.st_mode)}
        return {path for path, entry in self.index.entries.items() if entry.inode in inodes} if inodes else set()

    def _save(self, unread: Found, freed: int) -> Iterator[tuple[str, Entry | None]]:
        if not unread:
            return
        secrets = self._secrets.among({path: each for path, each in unread.items() if stat.S_ISREG(each.st_mode)})
        room = min(walk.MAX_SAVED - self.index.saved_bytes + freed, self._store.room())
        by_folder: dict[str, list[str]] = {}
        for path, status in sorted(unread.items(), key=lambda item: item[1].st_size):
            if path in secrets:
                yield path, Entry.of(status, unsaved=walk.SECRET)
            elif status.st_size > min(walk.MAX_FILE, room):
                yield path, Entry.of(status, unsaved=walk.TOO_LARGE if status.st_size > walk.MAX_FILE else walk.NO_ROOM)
            else:
                room -= status.st_size
                by_folder.setdefault(path.rpartition("/")[0], []).append(path)
        for folder, paths in by_folder.items():
            with suppress(PermissionError), folders.Vanishing(), folders.closing(walk.open_folder(folder)) as parent:
                for path in paths:
                    with folders.Vanishing():
                        yield path, self._read(parent, path.rpartition("/")[2], unread[path])

    def _read(self, folder: int, name: str, listed: os.stat_result) -> Entry | None:
        racy = time.time_ns() - listed.st_ctime_ns < RACY_NS
        if stat.S_ISLNK(listed.st_mode):
            return Entry.of(listed, self._store.put(os.fsencode(os.readlink(name, dir_fd=folder))), racy=racy)
        try:
            descriptor = folders.open_file(folder, name)
        except PermissionError:
            return Entry.of(listed, unsaved=walk.UNREADABLE)
        with folders.closing(descriptor):
            if folders.identity(os.fstat(descriptor)) != folders.identity(listed):
                raise FileNotFoundError(2, "replaced")  # By what may be a secret. The next look has it.
            if listed.st_size <= CHUNK:
                return Entry.of(listed, self._store.put(os.read(descriptor, listed.st_size)), racy=racy)
            chunks = (os.read(descriptor, min(CHUNK, left)) for left in range(listed.st_size, 0, -CHUNK))
            return Entry.of(listed, self._store.put_large(chunks), racy=racy)


def _is_stale(entry: Entry | None, status: os.stat_result) -> bool:
    return entry is None or entry.racy or entry.unsaved == walk.NO_ROOM or not entry.matches(status)

"""What is at a path, and how that changed."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "folder", "symlink"]
    mode: int
    uid: int
    gid: int
    inode: int
    size: int
    mtime: int
    ctime: int
    digest: str | None = None
    """Of a file's content or a link's target, if that is in the store."""
    unsaved: str | None = None
    """Why its content, or all that is below it, is not."""
    racy: bool = False
    """Read so soon after a write that another write could leave the same times."""

    @classmethod
    def of(
        cls, status: os.stat_result, digest: str | None = None, unsaved: str | None = None, racy: bool = False
    ) -> "Entry":
        mode, owner = status.st_mode, (status.st_uid, status.st_gid)
        if stat.S_ISDIR(mode):
            return cls("folder", stat.S_IMODE(mode), *owner, status.st_ino, 0, 0, 0, None, unsaved)
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if stat.S_ISLNK(mode):
            return cls("symlink", 0o777, *owner, *stamp, digest, unsaved, racy)
        return cls("file", stat.S_IMODE(mode), *owner, *stamp, digest, unsaved, racy)

    @property
    def identity(self) -> tuple[int, int, int]:
        """Survives a rename. An inode alone is soon given to another file."""
        return self.inode, self.size, self.mtime

    @property
    def is_open_folder(self) -> bool:
        return self.kind == "folder" and not self.unsaved

    def matches(self, status: os.stat_result) -> bool:
        return self.ctime == status.st_ctime_ns and self.identity == identity(status)


def identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def same(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    if (one.kind, one.mode) != (other.kind, other.mode):
        return False
    if one.digest and other.digest:
        return one.digest == other.digest
    return one.kind == "folder" or one.identity == other.identity


class Change(NamedTuple):
    path: str
    before: Entry | None
    after: Entry | None


def renames(changes: Iterable[Change]) -> dict[str, Change]:
    """For each path that now holds what has left another, the change at that other path."""
    changes = list(changes)
    left: dict[object, Change] = {}
    for change in changes:
        if change.before and (change.after is None or change.after.inode != change.before.inode):
            left[change.before.identity] = change
            if change.before.size and change.before.digest and change.after is None:
                left[change.before.digest] = change
    found = ((path, left.get(after.identity) or left.get(after.digest)) for path, _, after in changes if after)
    return {path: source for path, source in found if source and source.path != path}


class Index:
    """The entries of one mount, by absolute path."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.saved_bytes = 0
        self._children: dict[str, set[str]] = {}

    def update(self, updates: Mapping[str, Entry | None]) -> None:
        for path, entry in updates.items():
            parent, earlier = path.rpartition("/")[0], self.entries.get(path)
            self.saved_bytes += saved_size(entry) - saved_size(earlier)
            if entry:
                self.entries[path] = entry
                self._children.setdefault(parent, set()).add(path)
            elif earlier:
                del self.entries[path]
                self._children[parent].remove(path)
                if not self._children[parent]:
                    del self._children[parent]

    def children(self, path: str) -> set[str]:
        return self._children.get(path, set())

    def tree(self, top: str, shut: Mapping[str, object]) -> Iterator[str]:
        """The known paths at and below `top`, but not below those in `shut`."""
        ahead = [top]
        while ahead:
            if (path := ahead.pop()) in self.entries:
                yield path
            if path in self._children and path not in shut:
                ahead += self._children[path]


def saved_size(entry: Entry | None) -> int:
    return entry.size if entry and entry.digest else 0


def shown(path: str) -> str:
    """A path as valid Unicode."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")

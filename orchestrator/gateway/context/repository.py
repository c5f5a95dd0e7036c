"""Questions to git about a repository that nobody has vetted.

Git never opens the repository as such. It runs in an empty git directory of ours, which borrows the objects, the index
and the work tree. So it reads no configuration of the repository's, and knows of no hook, filter, monitor, remote or
submodule to run. The three commands used only read.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from orchestrator.sandbox.mounts.folders import ancestors, read, trace
from orchestrator.sandbox.mounts.git import MAX_CONFIG, MAX_INDEX, git_directory, parse_index

MAX_HASHED = 64 << 20
"""A larger file counts as changed. Hosts refuse files of about this size."""
MAX_TREES = 4
"""Commits whose listing is kept, at about 4 MB for 20,000 files."""

_trees: dict[tuple[str, str], dict[bytes, bytes]] = {}


def top_of(path: str) -> str | None:
    """The innermost work tree that holds this resolved path."""
    return next((folder for folder in (path, *ancestors(path)) if os.path.lexists(f"{folder}/.git")), None)


class Repository:
    """Raises TimeoutError past its deadline. Where git is missing or fails, nothing counts as committed or ignored."""

    def __init__(self, top: str, deadline: float) -> None:
        self.top, self._deadline = top, deadline
        self._own = git_directory(top) or f"{top}/.git"
        shared = _line(f"{self._own}/commondir")
        self._common = trace(os.path.join(self._own, shared))[0] if shared else self._own

    def is_tracked(self, path: str) -> bool:
        return self._name(path) in self._committed

    def is_committed(self, path: str) -> bool:
        """Whether HEAD has this very content. The index is not believed: a sandbox can write it."""
        return self.holds(path, lambda: read(path, MAX_HASHED))

    def holds(self, path: str, load: Callable[[], bytes | None]) -> bool:
        """The same for any content, which is loaded only if HEAD has the path."""
        digest = self._committed.get(self._name(path))
        content = load() if digest else None
        if digest is None or content is None:
            return False
        algorithm = "sha1" if len(digest) == 40 else "sha256"

        def matches(data: bytes) -> bool:
            return hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data)).hexdigest().encode() == digest

        return matches(content) or (b"\r\n" in content and matches(content.replace(b"\r\n", b"\n")))

    def is_ignored(self, folder: str) -> bool:
        return bool(self._git("check-ignore", "--no-index", "-z", "--stdin", given=b"./%b/\0" % self._name(folder)))

    @cached_property
    def staged(self) -> dict[str, None]:
        index = parse_index(read(f"{self._own}/index", MAX_INDEX) or b"")
        changed = (name for name, blob in index.items() if self._committed.get(name) != blob.hex().encode())
        return dict.fromkeys(map(self._path, changed))

    def unstaged(self, *, untracked: bool) -> list[str]:
        others = ("--others", "--exclude-standard") if untracked else ()
        return [self._path(name) for name in self._git("ls-files", "-z", "--modified", *others).split(b"\0")[:-1]]

    def _name(self, path: str) -> bytes:
        return os.fsencode(path[len(self.top) + 1 :])

    def _path(self, name: bytes) -> str:
        return f"{self.top}/{os.fsdecode(name)}"

    @cached_property
    def _head(self) -> str:
        head = _line(f"{self._own}/HEAD")
        if head.startswith("ref: refs/") and ".." not in head:
            name = head.removeprefix("ref: ")
            head = _line(f"{self._common}/{name}") or self._packed(name)
        return head if len(head) in (40, 64) and not head.strip("0123456789abcdef") else ""

    def _packed(self, name: str) -> str:
        packed = b"\n" + (read(f"{self._common}/packed-refs", MAX_INDEX) or b"")
        end = packed.find(b" %b\n" % os.fsencode(name))
        return os.fsdecode(packed[packed.rindex(b"\n", 0, end) + 1 : end]) if end > 0 else ""

    @cached_property
    def _committed(self) -> dict[bytes, bytes]:
        key = self._common, self._head
        if (tree := _trees.get(key)) is None:
            listing = self._git("ls-tree", "-r", "-z", "--full-tree", self._head) if self._head else b""
            entries = (entry.partition(b"\t") for entry in listing.split(b"\0")[:-1])
            tree = {name: about.rpartition(b" ")[2] for about, _, name in entries}
            if len(_trees) >= MAX_TREES:
                _trees.clear()
            if tree:
                _trees[key] = tree
        return tree

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        program = shutil.which("git", path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))
        if program is None:
            return b""
        with tempfile.TemporaryDirectory(prefix="orchestrator-git-") as empty:
            self._furnish(Path(empty))
            environment = {
                "GIT_DIR": empty,
                "GIT_WORK_TREE": self.top,
                "GIT_OBJECT_DIRECTORY": f"{self._common}/objects",
                "GIT_INDEX_FILE": f"{self._own}/index",
                "GIT_CONFIG_NOSYSTEM": "1",
                "GIT_ATTR_NOSYSTEM": "1",
                "GIT_OPTIONAL_LOCKS": "0",
            }
            try:
                return subprocess.run(
                    [program, *arguments],
                    input=given,
                    capture_output=True,
                    cwd=self.top,
                    env=environment,
                    timeout=self._deadline - time.monotonic(),
                    check=False,
                ).stdout
            except subprocess.TimeoutExpired:
                raise TimeoutError from None

    def _furnish(self, empty: Path) -> None:
        (empty / "refs").mkdir()
        (empty / "info").mkdir()
        (empty / "HEAD").write_text("ref: refs/heads/none\n")
        (empty / "info" / "exclude").write_bytes(read(f"{self._common}/info/exclude", MAX_CONFIG) or b"")
        if len(self._head) == 64:
            (empty / "config").write_text("[core]\nrepositoryformatversion=1\n[extensions]\nobjectformat=sha256\n")


def _line(path: str) -> str:
    return os.fsdecode(read(path, MAX_CONFIG) or b"").strip()

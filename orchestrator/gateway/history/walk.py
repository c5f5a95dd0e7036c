"""Lists a tree, following no symlink, and says which parts of it are not saved."""

import os
import stat
from collections import deque
from collections.abc import Callable, Container
from functools import lru_cache

from orchestrator.config import sensitive
from orchestrator.sandbox.mounts import folders
from orchestrator.sandbox.mounts.tree import MAX_DEPTH

MAX_FILE = 100 << 20
"""What the big git hosts accept. A file is copied whole each time it changes."""
MAX_SAVED = 2 << 30
"""Bytes of one mount's present content. The smallest files come first, so source is saved before data."""
MAX_ENTRIES = 200_000
"""Of one mount, at about 600 bytes of memory each. The Linux kernel has half as many."""

SECRET = "secret files are never copied"
TOO_LARGE = f"files over {MAX_FILE >> 20} MB are not saved"
NO_ROOM = f"its mount holds over {MAX_SAVED >> 30} GB, or the disk is nearly full"
TOO_MANY = f"its mount has over {MAX_ENTRIES:,} entries, or folders over {MAX_DEPTH} deep"
UNREADABLE = "the daemon cannot read it"
CACHE = "caches are not saved"
OWN = "the orchestrator's home is not saved"
_BY_NAME = {
    ".git": "git's own files are never saved or restored",
    **dict.fromkeys(("node_modules", "site-packages"), "installed packages are not saved"),
    **dict.fromkeys(("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"), CACHE),
}


def left_out(folder: str) -> str | None:
    """Why a folder of this name is not saved."""
    return _BY_NAME.get(folder.rpartition("/")[2].casefold())


def is_named_secret(path: str) -> bool:
    """For what is not a folder."""
    folder, _, name = path.rpartition("/")
    name = name.casefold()
    parent, within = _about(folder)
    return within or sensitive.is_secret_name(name) or sensitive.is_secret_tree(parent, name)


@lru_cache(maxsize=256)
def _about(folder: str) -> tuple[str, bool]:
    return folder.rpartition("/")[2].casefold(), sensitive.is_secret_file(f"{folder}/-")


def open_folder(path: str) -> int:
    return folders.open_real(path) if path else os.open("/", os.O_RDONLY)


def status_of(path: str) -> os.stat_result | None:
    """None if nothing is there, or a symlink is on the way."""
    folder, _, name = path.rpartition("/")
    with folders.Vanishing(), folders.closing(open_folder(folder)) as parent:
        return os.lstat(name, dir_fd=parent)
    return None


class Walk:
    """Breadth first, so that one huge folder cannot use up the room of those beside it."""

    def __init__(
        self,
        room: int,
        home: str,
        is_saved: Callable[[str], bool] = lambda folder: False,
        on_folder: Callable[[str, int], None] = lambda folder, descriptor: None,
        roots: Container[str] = (),
    ) -> None:
        self.found: dict[str, os.stat_result] = {}
        self.shut: dict[str, str] = {}
        """The folders that were not entered, and why."""
        self._room, self._home, self._is_saved, self._on_folder, self._roots = room, home, is_saved, on_folder, roots
        self._ahead: deque[str] = deque()

    def add(self, top: str) -> None:
        if status := status_of(top):
            self._note(top, status)
        while self._ahead:
            folder = self._ahead.popleft()
            if reason := self._refusal(folder) or self._enter(folder):
                self.shut[folder] = reason

    def _note(self, path: str, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            self._ahead.append(path)
        elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return
        self.found[path] = status

    def _refusal(self, folder: str) -> str | None:
        if folder == self._home:
            return OWN
        if folder.count("/") > MAX_DEPTH:
            return TOO_MANY
        return None if folder in self._roots else left_out(folder)

    def _enter(self, folder: str) -> str | None:
        try:
            with folders.Vanishing(), folders.closing(folders.open_real(folder)) as descriptor:
                self._on_folder(folder, descriptor)  # Before listing, so that nothing falls between the two.
                names = os.listdir(descriptor)
                # A tag that turns up in a folder with saved files is a sandbox's way out of history, and is ignored.
                if "CACHEDIR.TAG" in names and not self._is_saved(folder) and folder not in self._roots:
                    return CACHE
                if len(self.found) + len(names) > self._room:
                    return TOO_MANY
                for name in names:
                    with folders.Vanishing():
                        self._note(f"{folder}/{name}", os.lstat(name, dir_fd=descriptor))
        except PermissionError:
            return UNREADABLE
        return None

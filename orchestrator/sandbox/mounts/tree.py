"""Finds what is sensitive in one mounted folder."""

import os
import stat
from collections.abc import Iterable
from contextlib import AbstractContextManager
from enum import Enum, auto
from functools import lru_cache
from typing import Literal, NamedTuple

from orchestrator.config import sensitive
from orchestrator.config.errors import UserError
from orchestrator.sandbox.mounts import folders, git
from orchestrator.sandbox.mounts.leads import Leads
from orchestrator.sandbox.mounts.patterns import Patterns
from orchestrator.sandbox.mounts.roots import Root
from orchestrator.sandbox.mounts.watch import Watcher

MAX_FOLDERS = 500_000
"""Several times the largest monorepos. Each costs a kernel watch and some memory."""
MAX_DEPTH = 128
"""Each level holds a descriptor. A deeper folder is hidden, or quarantined if a sandbox made it."""

_BULK = frozenset({"node_modules", "site-packages", ".git"})
"""Names mean nothing below these: packages ship test keys and editor settings, and a branch can be called anything."""

Kind = Literal["secret", "executed", "socket", "sealed", "too deep", "anchor"]


class Finding(NamedTuple):
    kind: Kind
    """An `anchor` is a folder that must keep its name."""
    path: str
    status: os.stat_result
    link: str | None = None
    in_git: bool = False

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


class Cover(Enum):
    """How a folder's entries stand towards one kind of sensitivity."""

    NONE = auto()
    EACH = auto()
    """Sensitive, but with exceptions, so each entry is a finding of its own."""
    WHOLE = auto()
    """Already part of a finding."""


class Place(NamedTuple):
    """What a folder passes on to its entries."""

    name: str
    depth: int = 0
    secret: Cover = Cover.NONE
    executed: Cover = Cover.NONE
    top: str | None = None
    """The executed finding that it is part of."""
    bulk: bool = False
    git: bool = False


class Tree:
    def __init__(self, root: Root, leads: Leads, nested: Iterable[str] = ()) -> None:
        self.root = root
        self.watcher: Watcher | None = None
        self.descriptor = folders.open_real(root.real)
        self.secrets: dict[str, str] = {}
        """For the ledger."""
        self._leads = leads
        self._nested = frozenset(nested)
        self._reveal, self._unprotect = Patterns(root.mount.reveal), Patterns(root.mount.unprotect)
        self._tracked = git.Tracked()
        self._shown: dict[int, int] = {}
        self._places: dict[str, Place] = {}
        self._found: list[Finding] = []

    def survey(self) -> list[Finding]:
        self._found, self._places = [], {}
        with folders.descended(self.descriptor, "", force=self._force) as folder:
            self._folder(folder, self.root.real, Place(os.path.basename(self.root.real).casefold()))
        if not self._leads.closed:
            self._tracked = git.Tracked()  # An index can be large.
        return self._found

    def examine(self, paths: Iterable[str]) -> list[Finding]:
        """The findings at and below these paths."""
        wanted = {self._widened(path) for path in paths}
        if self.root.real in wanted:
            return self.survey()
        groups: dict[str, list[str]] = {}
        for path in wanted:
            if wanted.isdisjoint(folders.ancestors(path)):
                groups.setdefault(os.path.dirname(path), []).append(path)
        self._found = []
        for parent, members in groups.items():
            if place := self._places.get(parent):
                with folders.Vanishing(), self.opened(parent) as folder:
                    for path in members:
                        self._places.pop(path, None)
                        self._entry(folder, path, place)
        return self._found

    def top(self, path: str) -> str | None:
        """The executed folder that this path lies in."""
        place = self._places.get(os.path.dirname(path))
        return place.top if place else None

    def opened(self, path: str) -> AbstractContextManager[int]:
        return folders.descended(self.descriptor, self._relative(path), force=self._force)

    @property
    def _force(self) -> bool:
        return self._leads.closed and self.root.writable

    def _relative(self, path: str) -> str:
        return path[len(self.root.real) :]

    def _widened(self, path: str) -> str:
        """The parent, if this entry has just made a git directory of it."""
        parent, _, name = path.rpartition("/")
        if name.casefold() in git.MARKERS and (place := self._places.get(parent)) and not place.git:
            with folders.Vanishing(), self.opened(parent) as folder:
                if git.is_git_directory({entry.casefold() for entry in os.listdir(folder)}):
                    return parent
        return path

    def _folder(self, folder: int, path: str, place: Place) -> None:
        if len(self._places) >= MAX_FOLDERS:
            raise UserError(f"{self.root.real} has over {MAX_FOLDERS:,} folders. Mount only those that are needed.")
        if self.watcher:  # Before listing, so that nothing falls between the two.
            self.watcher.add(path, folder, bulk=place.bulk and place.name != ".git")
        with os.scandir(folder) as listing:
            entries = [(entry.name.casefold(), entry) for entry in listing]
        names = {name for name, _ in entries}
        if place.name == ".git" or git.is_git_directory(names):
            place = place._replace(git=True)
            self._found.append(Finding("anchor", path, os.fstat(folder)))
        if ".git" in names and self.root.writable:
            self._leads.add_work_tree(path)
        self._places[path] = place
        inherits = place.secret is not Cover.NONE or place.executed is not Cover.NONE
        thorough = place.git or place.name in sensitive.NAMING_FOLDERS or (inherits and not place.bulk)
        led, inodes, bulk = self._leads.names, self._leads.inodes, place.bulk
        for name, entry in entries:
            if (
                thorough
                or not entry.is_file(follow_symlinks=False)
                or name == ".git"
                or name in led
                or entry.inode() in inodes
                or (not bulk and _is_notable(name))
            ):
                self._entry(folder, f"{path}/{entry.name}", place)

    def _entry(self, folder: int, path: str, place: Place) -> None:
        if path in self._nested:
            return
        with folders.Vanishing():
            name = path.rpartition("/")[2]
            status = os.lstat(name, dir_fd=folder)
            link = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(status.st_mode) else None
            entry = Finding("secret", path, status, link, place.git)
            if folders.identity(status) in self._leads.sealed:
                self._found.append(entry._replace(kind="sealed"))
                return
            if not (link or entry.is_dir or stat.S_ISREG(status.st_mode)):
                self._found.append(entry._replace(kind="socket"))
            name = name.casefold()
            secret, executed = self._secrecy(folder, entry, name, place), self._execution(entry, name, place)
            if entry.is_dir:
                top = place.top or (path if executed is Cover.WHOLE else None)
                bulk = name in _BULK or (place.bulk and secret is place.secret and executed is place.executed)
                self._subfolder(folder, entry, Place(name, place.depth + 1, secret, executed, top, bulk))
            else:
                self._follow("secret", secret, entry, place)
                self._follow("executed", executed, entry, place)

    def _subfolder(self, parent: int, entry: Finding, place: Place) -> None:
        if place.depth > MAX_DEPTH:
            self._found.append(entry._replace(kind="too deep"))
            return
        try:
            with folders.entered(parent, entry.name, force=self._force) as folder:
                self._folder(folder, entry.path, place)
        except PermissionError:  # A sandbox could still pass through it, or unlock it.
            self._found.append(entry._replace(kind="sealed"))

    def _follow(self, kind: str, cover: Cover, entry: Finding, place: Place) -> None:
        if cover is Cover.NONE or (place.bulk and not place.git):
            return
        if entry.link is None:
            self._leads.add_twin(kind, entry.status)
        elif entry.name.casefold() == ".git":
            self._leads.add("way", entry.path)
        elif kind == "executed" or not os.path.isdir(entry.path) or not sensitive.is_secret_name(entry.name.casefold()):
            self._leads.add(kind, entry.path)

    def _secrecy(self, folder: int, entry: Finding, name: str, place: Place) -> Cover:
        if place.secret is Cover.WHOLE:
            return Cover.WHOLE
        named = not place.bulk and (
            sensitive.is_secret_tree(place.name, name) or (not entry.is_dir and sensitive.is_secret_name(name))
        )
        key = f"{entry.status.st_ino}/{name}"
        first = self._leads.remembered.get(key)
        if not (named or first or place.secret is Cover.EACH or self._is_led("secret", entry)):
            return Cover.NONE
        relative = self._relative(entry.path)
        if self._reveal.cover(relative):
            moved_here = (
                first and folders.inside(first, self.root.real) and not self._reveal.cover(self._relative(first))
            )
            if not moved_here:
                return Cover.NONE
        elif entry.is_dir and self._reveal.reach_into(relative):
            return Cover.EACH
        elif self._is_tracked(folder, entry):
            return Cover.EACH if entry.is_dir else Cover.NONE
        elif named or not self._leads.closed:
            self.secrets[key] = entry.path
        self._found.append(entry)
        return Cover.WHOLE

    def _is_tracked(self, folder: int, entry: Finding) -> bool:
        """Settled while planning. Whatever changes after that is a secret until the next plan."""
        version = 0 if entry.is_dir else entry.status.st_ctime_ns
        if self._leads.closed:
            return self._shown.get(entry.status.st_ino) == version
        if entry.is_dir:
            tracked = self._tracked.has_below(entry.path)
        elif (tracked := self._tracked.has(folder, entry.path)) and self.watcher:
            with folders.closing(folders.open_file(folder, entry.name)) as file:
                self.watcher.add(entry.path, file)
        if tracked:
            self._shown[entry.status.st_ino] = version
        return tracked

    def _execution(self, entry: Finding, name: str, place: Place) -> Cover:
        if place.executed is Cover.WHOLE or not self.root.writable:
            return place.executed
        executed = (
            place.executed is Cover.EACH
            or (place.git and name in sensitive.EXECUTED_IN_GIT)
            or (name == ".git" and not entry.is_dir)
            or (not place.bulk and sensitive.is_executed_tree(place.name, name))
            or self._is_led("executed", entry)
        )
        diverts = entry.link and (
            name in sensitive.NAMING_FOLDERS or entry.path.casefold() in self._leads.targets["way"]
        )
        if not (executed or diverts) or self._unprotect.cover(relative := self._relative(entry.path)):
            return Cover.NONE
        if entry.is_dir and self._unprotect.reach_into(relative):
            return Cover.EACH
        self._found.append(entry._replace(kind="executed"))
        return Cover.WHOLE if executed else Cover.NONE

    def _is_led(self, kind: str, entry: Finding) -> bool:
        if entry.path.casefold() in self._leads.targets[kind]:
            return True
        linked = entry.status.st_nlink > 1 and not entry.is_dir  # Else it has only inherited a freed inode.
        return linked and folders.identity(entry.status) in self._leads.twins[kind]


@lru_cache(maxsize=4096)
def _is_notable(name: str) -> bool:
    return sensitive.is_secret_name(name) or sensitive.is_secret_tree("", name) or sensitive.is_executed_tree("", name)

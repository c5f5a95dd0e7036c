"""Paths and inodes that are sensitive whatever their names, because something sensitive leads to them."""

import os
import sys
from pathlib import Path

import orchestrator
from orchestrator.config.home import Home, shipped
from orchestrator.config.server import Server
from orchestrator.sandbox.mounts import git
from orchestrator.sandbox.mounts.folders import Identity, ancestors, identity, read, trace

MAX_INCLUDES = 10
"""How deep git itself follows includes."""


class Leads:
    """Gathered while planning, then closed: else a sandbox could have any file quarantined by pointing at it."""

    def __init__(self, remembered: dict[str, str]) -> None:
        self.remembered = remembered
        self.sealed: set[Identity] = set()
        """Folders that are hidden whole and never entered."""
        self.targets: dict[str, set[str]] = {"secret": set(), "executed": set(), "way": set()}
        """Case-folded paths. A symlink at a `way` would send a host tool somewhere else."""
        self.twins: dict[str, set[Identity]] = {"secret": set(), "executed": set()}
        """Files whose other hard links, present or future, are as sensitive as they are."""
        self.linked = False
        """Whether one of those has a link that only another scan can find."""
        self.names: set[str] = set()
        self.inodes = {int(key.partition("/")[0]) for key in remembered}
        """These two let a scan pass over most files unexamined."""
        self.places: list[str] = []
        """Where to look again, since a scan may have passed there before the lead was known."""
        self.closed = False
        self.missed = False
        """Whether a new lead turned up after closing."""
        self._configs: set[tuple[str, str]] = set()

    def add(self, kind: str, path: str) -> str:
        real, passed = trace(path)
        for its_kind, place in [(kind, real), *(("way", step) for step in passed)]:
            if place.casefold() in self.targets[its_kind]:
                continue
            if self.closed:
                self.missed |= its_kind != "way"
                continue
            self.targets[its_kind].add(place.casefold())
            self.names.add(os.path.basename(place).casefold())
            if its_kind != "way" or os.path.islink(place):
                self.places.append(place)
        return real

    def add_twin(self, kind: str, status: os.stat_result) -> None:
        if not self.closed:
            self.linked |= status.st_nlink > 1 and identity(status) not in self.twins[kind]
            self.twins[kind].add(identity(status))
            self.inodes.add(status.st_ino)

    def add_config(self, path: str, top: str, depth: int = 0) -> None:
        """Follow a git configuration file that applies to the work tree at `top`."""
        if self.closed or depth > MAX_INCLUDES or (path, top) in self._configs:
            return
        self._configs.add((path, top))
        for key, named in git.named_paths(read(self.add("executed", path), git.MAX_CONFIG) or b""):
            if key.startswith("include"):
                self.add_config(os.path.join(os.path.dirname(path), named), top, depth + 1)
            else:
                self.add("executed", os.path.join(top, named))

    def add_work_tree(self, top: str) -> None:
        if self.closed or not (directory := git.git_directory(top)):
            return
        self.add("way", os.path.join(top, git.gitfile_target(read(f"{top}/.git", git.MAX_CONFIG)) or ".git"))
        common = os.fsdecode((read(f"{directory}/commondir", git.MAX_CONFIG) or b".").rstrip(b"\r\n"))
        settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        own = (os.path.join(directory, common, "config"), f"{directory}/config.worktree")
        for path in (os.path.expanduser("~/.gitconfig"), f"{settings}/git/config", *own):
            self.add_config(path, top)

    def add_enclosing(self, path: str) -> None:
        """A mount can be a part of a repository that keeps its hooks there."""
        for top in ancestors(path):
            self.add_work_tree(top)


def own_files(server: Server, home: Home) -> list[str]:
    """What the daemon runs or obeys."""
    code = [Path(orchestrator.__file__).parent, Path(sys.prefix), Path(sys.base_prefix)]
    built_in = [shipped(name) for name in ("images", "profiles", "networks")]
    folders = [home.servers, home.profiles, home.networks]
    configuration = [server.file, home.lock, *folders, *(path for folder in folders for path in folder.glob("*"))]
    return [str(path) for path in (*code, *built_in, *configuration)]

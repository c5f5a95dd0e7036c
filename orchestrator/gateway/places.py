"""Where the paths in a call lead, as the server's sandbox would resolve them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.config.manifest import Mount
from orchestrator.config.profile import Profile
from orchestrator.policy.arguments import MAX_PATH
from orchestrator.policy.model import Call, Facts, Place
from orchestrator.policy.paths import inside, mount_of
from orchestrator.sandbox.mounts.patterns import Patterns
from orchestrator.sandbox.runtime import HOME

MAX_NAMES = 30_000
"""Looked up on disk for one call, at a few microseconds each. A path past this is undetermined, and asks."""


def locate(call: Call, workspace: Path | None, profiles: Sequence[Profile]) -> Facts:
    targets = {effect.target: None for effect in call.effects if effect.path and effect.kind != "list"}
    if not targets:
        return Facts()
    try:
        view = _View(call.tool.server.mounts(workspace), workspace)
    except UserError:  # The server needs a workspace. It cannot start without one, and will say so.
        return Facts()
    paths, names = {}, 0
    for target in targets:
        names += target.count("/") + view.cwd.count("/") + 1
        if len(target) <= MAX_PATH and names <= MAX_NAMES:
            with suppress(OSError, ValueError, RecursionError):
                paths[target] = view.place(target)
    for folder in (folder for profile in profiles for folder in profile.writable or ()):
        if workspace or not folder.startswith("$"):
            paths[folder] = _on_host(os.path.expanduser(folder.replace("${workspace}", str(workspace))))
    return Facts(paths=paths, mounts=view.roots)


def _on_host(path: str) -> Place:
    real = os.path.realpath(path)
    return Place(os.path.normpath(path), real, real)


def _is_absent(real: str, entry: str) -> bool:
    """A path that a shell would expand may stand for files that are there."""
    return not (os.path.lexists(real) or entry != real or any(mark in real for mark in "*?["))


class _View:
    """The file system as one server sees it: its mounts, at their own paths, and a private home and /tmp."""

    def __init__(self, mounts: list[Mount], workspace: Path | None) -> None:
        self.mounts = mounts
        self.roots = tuple(_on_host(mount.path) for mount in mounts)
        folders = [root.named for root in self.roots]
        self.cwd = str(workspace) if str(workspace) in folders else next(iter(folders), HOME)

    def place(self, target: str) -> Place:
        if target.startswith("~"):
            user, slash, rest = target[1:].partition("/")
            target = (f"/home/{user}" if user else HOME) + slash + rest
        path = os.path.join(self.cwd, target)
        named = "/" + os.path.normpath(path).lstrip("/")
        if self._is_private(path, named):
            return Place(named, named, named, private=True)
        folder, name = os.path.split(path)
        real = os.path.realpath(path)
        entry = os.path.join(os.path.realpath(folder), name) if os.path.islink(path) else real
        if (index := mount_of(real, self.roots)) is None:
            return Place(named, real, entry)
        mount, relative = self.mounts[index], os.path.relpath(real, self.roots[index].real)
        revealed, unprotected = Patterns(mount.reveal).cover(relative), Patterns(mount.unprotect).cover(relative)
        return Place(named, real, entry, revealed=revealed, unprotected=unprotected, absent=_is_absent(real, entry))

    def _is_private(self, path: str, named: str) -> bool:
        """A path near a mount that happens to lie in /tmp means the user's folder, and not the sandbox's."""
        for own in ("/tmp", "/var/tmp", "/dev/shm", HOME):
            if inside(named, own):
                top = "/".join(named.split("/")[: own.count("/") + 2])
                near = (inside(root.named, top) or inside(named, root.named) for root in self.roots)
                return not any(near) and not (self.roots and ".." in path.split("/"))
        return False

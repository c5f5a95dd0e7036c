"""A manifest's mounts, resolved and checked."""

import os
import stat
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.manifest import Mount
from orchestrator.config.sensitive import is_secret_file
from orchestrator.config.server import Server
from orchestrator.sandbox.mounts.folders import ancestors, identity, inside, trace
from orchestrator.sandbox.mounts.ledger import Ledger
from orchestrator.sandbox.runtime import HOME, PACKAGE

_KERNEL_TREES = ("/proc", "/sys", "/dev")
_SOCKET_FOLDERS = ("/run", "/run/user", "/var/run", "/private/var/run")


@dataclass(frozen=True)
class Root:
    mount: Mount
    real: str
    target: str
    """Where the sandbox sees it."""
    status: os.stat_result
    links: tuple[str, ...] = ()
    """The symlinks between the manifest's path and the real one."""

    @property
    def writable(self) -> bool:
        return self.mount.mode == "rw"

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    def shown(self, path: str) -> str:
        """A real path in this mount, as the sandbox sees it."""
        return self.target + path[len(self.real) :]

    def is_replaced(self) -> bool:
        try:
            return identity(os.lstat(self.real)) != identity(self.status)
        except OSError:
            return True


def resolve(server: Server, mounts: Sequence[Mount], home: Home, ledger: Ledger) -> list[Root]:
    roots = [_resolve(server, mount, home, ledger) for mount in mounts]
    roots = [replace(root, target=_target(root, roots)) for root in roots]
    for root in roots:
        if sum(other.target == root.target for other in roots) > 1:
            raise UserError(f"{server.file} mounts {root.target} twice. Keep one of the two.")
        ledger.resolved[root.mount.path] = root.real
        if root.writable:
            ledger.writable.setdefault(root.real, time.time_ns())
    return roots


def owner(roots: Sequence[Root]) -> tuple[int, int] | None:
    """Under a root daemon, who the sandbox runs as: an owner of what it writes, and root only as a last resort."""
    if os.geteuid() != 0 or not roots:
        return None
    chosen = min(roots, key=lambda root: (not root.writable, root.status.st_uid == 0))
    return chosen.status.st_uid, chosen.status.st_gid


def _resolve(server: Server, mount: Mount, home: Home, ledger: Ledger) -> Root:
    real, passed = trace(mount.path)
    try:
        status = os.lstat(real)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(
            f"{server.file} mounts {mount.path}, which does not exist. Create it, or correct the path."
        ) from None
    except (OSError, ValueError) as error:
        raise UserError(f"{server.file} mounts {mount.path}, which cannot be reached ({error}). Correct it.") from None
    target = "/" + os.path.normpath(mount.path).lstrip("/")
    root = Root(mount, real, target, status, tuple(filter(os.path.islink, passed)))
    if objection := _unmountable(root, home) or _misled(root, ledger):
        raise UserError(f"{server.file} cannot mount {mount.path}: {objection}.")
    return root


def _unmountable(root: Root, home: Home) -> str | None:
    instead = "Mount only the files or folders that the server needs"
    for path in (root.real, root.target):
        if path == "/":
            return f"that is the whole machine. {instead}"
        if any(inside(path, tree) for tree in _KERNEL_TREES):
            return f"/proc, /sys and /dev control the machine. {instead}"
        if path in _SOCKET_FOLDERS or os.path.dirname(path) == "/run/user":
            return f"it holds the sockets of the machine's services. {instead}"
    if any(inside(root.target, own) or inside(own, root.target) for own in (HOME, PACKAGE)):
        return f"the sandbox keeps {HOME} and {PACKAGE} for itself. {instead}"
    if any(os.path.samefile(path, home.root) for path in (root.real, *ancestors(root.real)) if os.path.exists(path)):
        return f"no server may see the orchestrator's home, {home.root}. Move the files out of it"
    if stat.S_ISLNK(root.status.st_mode):
        return "its symlinks form a loop. Correct them"
    if not root.is_dir and not stat.S_ISREG(root.status.st_mode):
        return (
            "a socket, pipe or device leads out of the sandbox. To reach a service, allow its TCP port under `network`"
        )
    return None


def _misled(root: Root, ledger: Ledger) -> str | None:
    fix = f"If you do mean {root.real}, write that path in the manifest"
    if root.links and is_secret_file(root.real) and not is_secret_file(root.target):
        return f"a symlink leads from there to secrets. {fix}"
    before = ledger.resolved.get(root.mount.path)
    for link in root.links:
        since = [ledger.writable[folder] for folder in ancestors(link) if folder in ledger.writable]
        if since and before != root.real and (before or os.lstat(link).st_ctime_ns >= min(since)):
            return f"the symlink {link} has changed since a sandbox could write there. {fix}"
    return None


def _target(root: Root, roots: Sequence[Root]) -> str:
    """Where another mount shows the symlink itself, the mount goes to where that link leads."""
    others = [other for other in roots if other is not root]
    for outer in others:
        if inside(root.target, outer.target) and any(inside(link, outer.real) for link in root.links):
            relative = not any(os.path.isabs(os.readlink(link)) for link in root.links if inside(link, outer.real))
            return outer.shown(root.real) if relative and inside(root.real, outer.real) else root.real
    return root.target

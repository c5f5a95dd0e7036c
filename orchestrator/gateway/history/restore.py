"""Carries out an undo's plan, by descriptors, so that no symlink is followed.

Whatever is in the way is first renamed aside, and only deleted once all else has worked. So a failure is rolled back
by renames, which need no space and no saved copy.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from orchestrator.gateway.history import walk
from orchestrator.gateway.history.entries import Change, Entry
from orchestrator.gateway.history.store import Store
from orchestrator.gateway.history.undoing import Plan
from orchestrator.sandbox.mounts import folders


def apply(plan: Plan, store: Store) -> list[str]:
    """All of it, or on an OSError none. Returns the folders that stay because they hold something else."""
    steps = sorted(plan.steps.values())
    aside: dict[str, str] = {}
    emptied: list[str] = []
    with ExitStack() as rollback:
        for step in reversed(steps):
            _clear(step, plan, aside, emptied, rollback)
        for path, before, after in steps:
            if source := plan.moves.get(path):
                _move(aside.pop(source), path, rollback)
            elif after and not _stays_folder(before, after):
                _create(path, after, store, rollback)
        for path, before, after in reversed(steps):  # Last, since a folder may be read-only.
            if after and after.kind == "folder":
                _set_folder(path, after)
                rollback.callback(_set_folder, path, before if before and before.kind == "folder" else after)
        rollback.pop_all()
    for path in aside.values():
        _remove(path)
    return [path for path in emptied if not _remove(path)]


def _stays_folder(before: Entry | None, after: Entry | None) -> bool:
    return before is not None and after is not None and before.kind == after.kind == "folder"


def _clear(step: Change, plan: Plan, aside: dict[str, str], emptied: list[str], rollback: ExitStack) -> None:
    path, before, after = step
    if before is None or _stays_folder(before, after):
        return
    if before.kind == "folder" and path not in plan.moves.values():
        if after is None and not _is_replaced_above(path, plan):
            emptied.append(path)
            return
        with folders.closing(folders.open_real(path)) as folder:
            if os.listdir(folder):
                raise OSError(errno.ENOTEMPTY, "It holds files that were added later", path)
    aside[path] = f"{(_is_replaced_above(path, plan) or path).rpartition('/')[0]}/.undo-{os.urandom(6).hex()}"
    _move(path, aside[path], rollback)


def _is_replaced_above(path: str, plan: Plan) -> str | None:
    """The folder above this path that must make way for a file."""
    steps = (plan.steps.get(folder) for folder in folders.ancestors(path))
    return next((step.path for step in steps if step and step.after and step.after.kind != "folder"), None)


@contextmanager
def _parent(path: str) -> Iterator[tuple[int, str]]:
    parent, _, name = path.rpartition("/")
    try:
        with folders.closing(walk.open_folder(parent)) as folder, folders.unlocked(folder, 0o700):
            yield folder, name
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), path) from None


def _move(source: str, destination: str, rollback: ExitStack | None = None) -> None:
    with _parent(destination) as (target, new_name), _parent(source) as (folder, name):
        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=target)
    if rollback:
        rollback.callback(_move, destination, source)


def _remove(path: str) -> bool:
    with suppress(OSError), _parent(path) as (folder, name):
        is_folder = Entry.of(os.lstat(name, dir_fd=folder)).kind == "folder"
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)
        return True
    return False


def _create(path: str, entry: Entry, store: Store, rollback: ExitStack) -> None:
    with _parent(path) as (folder, name):
        if entry.kind == "folder":
            os.mkdir(name, 0o700, dir_fd=folder)
            rollback.callback(_remove, path)
        elif (content := store.read(entry.digest or "-")) is None:
            raise OSError(errno.EIO, "Its saved copy is missing or damaged")
        elif entry.kind == "symlink":
            os.symlink(content, name, dir_fd=folder)
            rollback.callback(_remove, path)
            with suppress(PermissionError):
                os.chown(name, entry.uid, entry.gid, dir_fd=folder, follow_symlinks=False)
        else:
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                rollback.callback(_remove, path)
                file.write(content)
                file.flush()
                _own(file.fileno(), entry)


def _set_folder(path: str, entry: Entry) -> None:
    with _parent(path) as (parent, name), ExitStack() as stack:
        with folders.entered(parent, name, force=True) as entered:  # Leaving puts a locked folder's mode back.
            folder = stack.enter_context(folders.closing(os.dup(entered)))
        _own(folder, entry)


def _own(descriptor: int, entry: Entry) -> None:
    """Only root can give a file away, and a file that stays ours must not gain another's set-id bits."""
    mode = entry.mode
    try:
        os.fchown(descriptor, entry.uid, entry.gid)
    except PermissionError:
        mode &= ~0o6000
    os.fchmod(descriptor, mode)

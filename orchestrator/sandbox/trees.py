"""Folders that a sandbox writes, handled from the host: by directory descriptor, following no symlink."""

import errno
import hashlib
import os
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.errors import UserError
from orchestrator.config.values import show_size

MAX_DEPTH = 200
"""Each level holds a descriptor open. The deepest node_modules are near 40."""
MAX_PACKAGE_BYTES = 32 << 30
"""Bounds the time spent hashing sparse files. PyTorch with CUDA is 7 GiB."""

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Entry(NamedTuple):
    folder: int
    name: str
    path: str
    status: os.stat_result


def walk(root: Path) -> Iterator[Entry]:
    """Everything below one of our own folders, sorted, parents first. The tree may be changing meanwhile."""
    return _walk(None, str(root), "", 0)


def _walk(parent: int | None, name: str, prefix: str, depth: int) -> Iterator[Entry]:
    if depth > MAX_DEPTH:
        raise OSError(errno.ENAMETOOLONG, f"folders are nested more than {MAX_DEPTH} deep")
    try:
        folder = _open_folder(parent, name)
    except OSError as error:
        if error.errno in _REPLACED:
            return
        raise
    try:
        for child in sorted(os.listdir(folder)):
            try:
                status = os.stat(child, dir_fd=folder, follow_symlinks=False)
            except FileNotFoundError:
                continue
            yield Entry(folder, child, prefix + child, status)
            if stat.S_ISDIR(status.st_mode):
                yield from _walk(folder, child, f"{prefix}{child}/", depth + 1)
    finally:
        os.close(folder)


def _open_folder(parent: int | None, name: str) -> int:
    """A program can lock its owner out of a folder, to hide what is in it. The owner can get back in."""
    if not os.access(name, os.R_OK | os.X_OK, dir_fd=parent):
        try:
            os.chmod(name, 0o700, dir_fd=parent, follow_symlinks=False)
        except (NotImplementedError, ValueError):
            raise OSError(errno.EACCES, "a folder cannot be read") from None
    return os.open(name, _FOLDER, dir_fd=parent)


def seal(tree: Path) -> str:
    """Make a tree that nothing writes any more readable by all and free of special files. Returns its SHA-256."""
    digest, size = hashlib.sha256(), 0
    tree.chmod(0o755)
    for entry in walk(tree):
        size += entry.status.st_size
        if size > MAX_PACKAGE_BYTES:
            raise UserError(f"the package is larger than {show_size(MAX_PACKAGE_BYTES)}; run it from a docker:// image")
        if (content := _seal(entry)) is not None:
            digest.update(os.fsencode(f"{entry.path}\0{content}\0"))
    return digest.hexdigest()


def _seal(entry: Entry) -> str | None:
    mode = entry.status.st_mode
    if stat.S_ISLNK(mode):
        return "link " + os.readlink(entry.name, dir_fd=entry.folder)
    if stat.S_ISDIR(mode):
        os.chmod(entry.name, 0o755, dir_fd=entry.folder)
        return "folder"
    if not stat.S_ISREG(mode):
        os.unlink(entry.name, dir_fd=entry.folder)
        return None
    mode = 0o755 if mode & stat.S_IXUSR else 0o644
    os.chmod(entry.name, mode, dir_fd=entry.folder)
    with open(os.open(entry.name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=entry.folder), "rb") as file:
        return f"{mode:o} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def remove(tree: Path) -> None:
    """Remove one of our own folders, whatever modes and nesting a sandbox left in it. `shutil` copes with neither."""
    script = 'rm -rf "$1" || { chmod -R u+rwx "$1"; rm -rf "$1"; }'
    subprocess.run(["/bin/sh", "-c", script, "sh", tree], capture_output=True, check=False, stdin=subprocess.DEVNULL)

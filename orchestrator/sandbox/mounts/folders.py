"""Access to trees that a sandbox can rearrange at any moment: by descriptor, following no symlink."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

MAX_LINKS = 40
"""Linux gives up on a path after this many symlinks, so no host tool would get further."""

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASSAGE = _FOLDER | getattr(os, "O_PATH", 0)  # Passing through a folder needs no right to list it.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)  # The last is readlink on what is no link any more.

Identity = tuple[int, int]


class Vanishing:
    """Passes over an entry that has just moved or gone: its parent's watch reports that."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, OSError) and error.errno in _GONE


def identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def ancestors(path: str) -> Iterator[str]:
    """The folders above an absolute path, nearest first, without `/`."""
    while path := path.rpartition("/")[0]:
        yield path


@contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def unlocked(folder: int, rights: int) -> Iterator[None]:
    """Give the owner these rights for a moment, since a sandbox can take them away to keep the daemon out."""
    mode = _locked_mode(os.fstat(folder), rights)
    if mode is not None:
        os.fchmod(folder, mode | rights)
    try:
        yield
    finally:
        if mode is not None:
            os.fchmod(folder, mode)


@contextmanager
def entered(parent: int, name: str, *, force: bool = False) -> Iterator[int]:
    """Open a subfolder. With `force`, even one that its owner has locked."""
    mode = _locked_mode(os.lstat(name, dir_fd=parent), 0o500) if force else None
    if mode is not None:
        with suppress(NotImplementedError, ValueError):  # It has just become a symlink.
            os.chmod(name, mode | 0o500, dir_fd=parent, follow_symlinks=False)
    with closing(os.open(name, _FOLDER, dir_fd=parent)) as folder:
        try:
            yield folder
        finally:
            if mode is not None:
                os.fchmod(folder, mode)


@contextmanager
def descended(root: int, relative: str, *, force: bool = False) -> Iterator[int]:
    with ExitStack() as stack:
        if force:
            stack.enter_context(unlocked(root, 0o500))
        folder = root
        for name in filter(None, relative.split("/")):
            folder = stack.enter_context(entered(folder, name, force=force))
        yield folder


def open_real(path: str, flags: int = _FOLDER) -> int:
    """Open an absolute path, failing if any part of it is a symlink."""
    *passages, name = path.split("/")
    with ExitStack() as stack:
        folder = stack.enter_context(closing(os.open("/", _PASSAGE)))
        for passage in filter(None, passages):
            folder = stack.enter_context(closing(os.open(passage, _PASSAGE, dir_fd=folder)))
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def open_file(folder: int, name: str) -> int:
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def read(name: str, limit: int, folder: int | None = None) -> bytes | None:
    """A regular file's content, or None if it is anything else, unreadable or too long."""
    try:
        with closing(open_real(name, os.O_RDONLY) if folder is None else open_file(folder, name)) as descriptor:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
                return None
            data = os.read(descriptor, status.st_size + 1)
    except (OSError, ValueError):
        return None
    return data if len(data) == status.st_size else None


def trace(path: str) -> tuple[str, list[str]]:
    """Where an absolute path leads, and every place passed on the way. Nothing is opened, and it need not exist."""
    here, passed, links = "", [], 0
    ahead = path.split("/")[::-1]
    while ahead:
        name = ahead.pop()
        if name == "..":
            here = here.rpartition("/")[0]
        elif name not in ("", "."):
            passed.append(step := f"{here}/{name}")
            try:
                target = os.readlink(step)
            except (OSError, ValueError):
                here = step
            else:
                if (links := links + 1) > MAX_LINKS:
                    return step, passed
                ahead += target.split("/")[::-1]
                here = "" if target.startswith("/") else here
    return here or "/", passed


def stamp(folder: int, name: str) -> frozenset[tuple[int, int]]:
    """Differs after any change to an entry or to what is below it: nobody can set a change time."""
    found = [os.lstat(name, dir_fd=folder)]
    if stat.S_ISDIR(found[0].st_mode):
        for _, folders, files, below in os.fwalk(name, dir_fd=folder):
            found += (os.lstat(entry, dir_fd=below) for entry in folders + files)
    return frozenset((status.st_ino, status.st_ctime_ns) for status in found)


def _locked_mode(status: os.stat_result, rights: int) -> int | None:
    ours = status.st_uid == os.geteuid() != 0 and stat.S_ISDIR(status.st_mode)
    return stat.S_IMODE(status.st_mode) if ours and status.st_mode & rights != rights else None

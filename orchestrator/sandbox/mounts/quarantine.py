"""Takes a path out of a mount without destroying it."""

import errno
import os
import secrets
import shlex
import shutil
import stat
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from orchestrator.config.home import Home
from orchestrator.sandbox.mounts import folders

MAX_COPY_BYTES = 16 << 20
MAX_COPY_ENTRIES = 1000
"""Copying to another filesystem holds up calls. Anything larger stays where it is, under a name that nothing runs."""


def take(home: Home, folder: int, path: str) -> Path:
    """Move `path`, an entry of the open `folder`, and return where it went."""
    name = os.path.basename(path)
    with ExitStack() as stack:
        stack.enter_context(folders.unlocked(folder, 0o700))
        inert = f"quarantined-{secrets.token_hex(6)}"
        os.rename(name, inert, src_dir_fd=folder, dst_dir_fd=folder)
        try:
            if stat.S_ISDIR(os.lstat(inert, dir_fd=folder).st_mode):  # Moving a folder rewrites its `..`.
                stack.enter_context(
                    folders.unlocked(stack.enter_context(folders.entered(folder, inert, force=True)), 0o700)
                )
            return _move(folder, inert, _cell(home) / f"{name[:200]}.quarantined")
        except (OSError, RecursionError):
            return Path(path).with_name(inert)


def put_back(destination: Path, path: str) -> str:
    return f"mv {printable(str(destination))} {printable(path)}"


def printable(path: str) -> str:
    """A sandbox chooses these names, and they end up in a terminal, perhaps in a command."""
    if path.isprintable():
        return shlex.quote(path)
    return (
        "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(path)) + "'"
    )


def _cell(home: Home) -> Path:
    (parent := home.state / "quarantine").mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(dir=parent, prefix=time.strftime("%Y%m%dT%H%M%S-")))


def _move(folder: int, name: str, destination: Path) -> Path:
    try:
        os.rename(name, destination, src_dir_fd=folder)
        return destination
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    before = folders.stamp(folder, name)
    try:
        if len(before) > MAX_COPY_ENTRIES:
            raise OSError(errno.EFBIG, "too many entries")
        _copy(folder, name, destination, MAX_COPY_BYTES)
        if folders.stamp(folder, name) != before:
            raise OSError(errno.EBUSY, "still being written")
    except OSError:
        shutil.rmtree(destination.parent, ignore_errors=True)
        raise
    if destination.is_symlink() or destination.is_file():
        os.unlink(name, dir_fd=folder)
    else:
        shutil.rmtree(name, dir_fd=folder, ignore_errors=True)
    return destination


def _copy(folder: int, name: str, destination: Path, room: int) -> int:
    """Returns the room that is left."""
    mode = os.lstat(name, dir_fd=folder).st_mode
    if stat.S_ISLNK(mode):
        destination.symlink_to(os.readlink(name, dir_fd=folder))
    elif stat.S_ISDIR(mode):
        destination.mkdir()
        with folders.entered(folder, name) as below:
            for entry in os.listdir(below):
                room = _copy(below, entry, destination / entry, room)
    elif (content := folders.read(name, room, folder)) is None:
        raise OSError(errno.EFBIG, "too large, or no regular file")
    else:
        with open(os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb") as file:
            file.write(content)
        room -= len(content)
    return room

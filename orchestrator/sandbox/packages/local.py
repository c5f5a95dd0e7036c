"""Reading a file:// source. A sandbox may be writing there, so this goes by descriptors and follows no symlink."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from orchestrator.config.errors import UserError
from orchestrator.config.home import shipped
from orchestrator.config.sensitive import is_secret_file
from orchestrator.config.server import Server
from orchestrator.config.values import show_size

MAX_BYTES = 256 << 20
MAX_FILES = 50_000
MAX_DEPTH = 64
"""Far above any server's own code. Past these, the source most likely names the wrong folder."""

_LEFT_OUT = frozenset(
    {".git", ".hg", ".venv", "node_modules", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}
    | {".DS_Store"}
)
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def location(server: Server) -> Path:
    source = server.manifest.source
    return shipped("images") / source.target if source.kind == "builtin" else server.path(source.target)


def digest(server: Server, copy_to: Path | None = None) -> str:
    """The digest of the source's files. A copy is made of the very bytes that were hashed."""
    total = hashlib.sha256()
    try:
        for name, executable, content in _read(server):
            total.update(b"%s\0%d%s" % (os.fsencode(name), executable, hashlib.sha256(content).digest()))
            if copy_to:
                _make_parents(copy_to, name)
                write(copy_to / name, content, executable)
    except OSError as error:
        raise UserError(
            f"{server.file}: cannot read the source {location(server)}: {error.strerror} ({error.filename}). "
            "A relative path starts at the manifest's folder"
        ) from None
    return f"sha256:{total.hexdigest()}"


def write(path: Path, content: bytes, executable: bool = False) -> None:
    """Write a file that a sandbox can read, whatever its user and the umask."""
    path.write_bytes(content)
    path.chmod(0o755 if executable else 0o644)


def _make_parents(root: Path, name: PurePosixPath) -> None:
    for parent in reversed(name.parents):
        if not (root / parent).exists():
            (root / parent).mkdir()
            (root / parent).chmod(0o755)


def _read(server: Server) -> Iterator[tuple[PurePosixPath, bool, bytes]]:
    room = MAX_BYTES
    for count, (name, descriptor) in enumerate(_open_source(server)):
        status = os.fstat(descriptor)
        room -= status.st_size
        if room < 0 or count >= MAX_FILES or len(name.parts) > MAX_DEPTH:
            raise _too_large(location(server))
        with open(descriptor, "rb", closefd=False) as file:
            yield name, bool(status.st_mode & stat.S_IXUSR), file.read(status.st_size)


def _too_large(path: Path) -> UserError:
    return UserError(
        f"{path} is too large for a source: the limits are {show_size(MAX_BYTES)}, {MAX_FILES} files and "
        f"{MAX_DEPTH} levels. Name the server's own folder, and give it data through `mounts`"
    )


def _open_source(server: Server) -> Iterator[tuple[PurePosixPath, int]]:
    path = location(server)
    if path.is_symlink():
        raise UserError(f"{server.file}: {path} is a symlink, which is never followed. Name the real path")
    # The home's lock would change the digest that it holds, and its state is none of the server's business.
    home = os.stat(server.file.parent.parent)
    descriptor = os.open(path, _OPEN)
    try:
        status = os.fstat(descriptor)
        if os.path.samestat(status, home):
            raise UserError(f"{server.file}: {path} is the orchestrator's home. Give the server a folder of its own")
        if stat.S_ISREG(status.st_mode):
            yield PurePosixPath(path.name), descriptor
        else:
            yield from _walk(path, descriptor, PurePosixPath(), home)
    finally:
        os.close(descriptor)


def _walk(root: Path, folder: int, inside: PurePosixPath, home: os.stat_result) -> Iterator[tuple[PurePosixPath, int]]:
    if len(inside.parts) > MAX_DEPTH:
        raise _too_large(root)
    with os.scandir(folder) as entries:
        names = sorted(each.name for each in entries if not each.is_symlink() and (each.is_dir() or each.is_file()))
    if inside.parts and "pyvenv.cfg" in names:
        return
    for name in names:
        if name in _LEFT_OUT or is_secret_file(str(inside / name)):
            continue
        descriptor = os.open(name, _OPEN, dir_fd=folder)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                yield inside / name, descriptor
            elif stat.S_ISDIR(status.st_mode) and not os.path.samestat(status, home):
                yield from _walk(root, descriptor, inside / name, home)
        finally:
            os.close(descriptor)

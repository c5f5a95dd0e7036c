"""Changes in a tree. `drain` has every change made before it was called, which a notice alone cannot promise."""

import asyncio
import ctypes
import errno
import fcntl
import os
import struct
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple, Protocol

from orchestrator.config.errors import UserError
from orchestrator.sandbox.mounts.folders import closing, open_real

What = Literal["created", "moved in", "left", "written", "noticed", "lost"]


class Change(NamedTuple):
    path: str
    what: What
    """`noticed` says only that the path is worth a look, and `lost` that changes were missed."""


class Watcher(Protocol):
    def add(self, path: str, descriptor: int, *, bulk: bool = False) -> None:
        """Watch a file, or the entries of a folder. Changes in a `bulk` folder may be delivered late."""

    def arm(self, wake: Callable[[], None]) -> None:
        """Call `wake` on the running loop, once, when there may be something to drain."""

    def disarm(self) -> None: ...

    def drain(self) -> list[Change]: ...

    def close(self) -> None:
        """May block."""


def open_watcher(root: str) -> Watcher:
    return Inotify(root) if sys.platform == "linux" else Portable(root)


_MODIFY, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x8, 0x40, 0x80, 0x100, 0x200
_UNMOUNT, _OVERFLOW, _IGNORED, _IS_DIR = 0x2000, 0x4000, 0x8000, 0x40000000
_ENTRIES = _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_ATTRIB, _DELETE_SELF, _MOVE_SELF = 0x4, 0x400, 0x800
_CONTENTS = _ENTRIES | _MODIFY | _ATTRIB | _DELETE_SELF | _MOVE_SELF
_WHAT: dict[int, What] = {
    _MODIFY: "written",
    _CLOSE_WRITE: "written",
    _MOVED_FROM: "left",
    _DELETE: "left",
    _MOVED_TO: "moved in",
    _CREATE: "created",
    _UNMOUNT: "lost",
    _OVERFLOW: "lost",
}
_EVENT = struct.Struct("iIII")
_NOTHING = bytes(4)
_EXHAUSTED = {errno.ENOSPC: "max_user_watches", errno.EMFILE: "max_user_instances"}


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


class Inotify:
    """Linux queues an event before the system call that caused it returns."""

    def __init__(self, root: str, *, contents: bool = False) -> None:
        """With `contents`, a folder also reports writes to files that stay open, and changes of mode."""
        self._root, self._mask = root, _CONTENTS if contents else _ENTRIES
        self._paths: dict[int, str] = {}
        self._queue = self._checked(_libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, path: str, descriptor: int, *, bulk: bool = False) -> None:
        mask = self._mask if bulk or os.path.isdir(descriptor) else _MODIFY
        self._paths[self._checked(_libc().inotify_add_watch(self._queue, b"/proc/self/fd/%d" % descriptor, mask))] = (
            path
        )

    def arm(self, wake: Callable[[], None]) -> None:
        def ready() -> None:
            self.disarm()
            wake()

        asyncio.get_running_loop().add_reader(self._queue, ready)

    def disarm(self) -> None:
        asyncio.get_running_loop().remove_reader(self._queue)

    def drain(self) -> list[Change]:
        waiting = fcntl.ioctl(self._queue, termios.FIONREAD, _NOTHING)
        if waiting == _NOTHING:
            return []
        data, at, changes = os.read(self._queue, int.from_bytes(waiting, sys.byteorder)), 0, []
        while at < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, at)
            at += _EVENT.size + length
            name = os.fsdecode(data[at - length : at].rstrip(b"\0"))
            if mask & _IGNORED:
                self._paths.pop(watch, None)
            else:
                path = self._paths.get(watch, self._root)
                changes.append(Change(f"{path}/{name}" if name else path, _WHAT.get(mask & ~_IS_DIR, "noticed")))
        return changes

    def close(self) -> None:
        os.close(self._queue)

    def _checked(self, result: int) -> int:
        if result >= 0:
            return result
        code = ctypes.get_errno()
        if code not in _EXHAUSTED:
            raise OSError(code, os.strerror(code))
        raise UserError(
            f"{self._root} cannot be watched for new secrets and hooks: the limit fs.inotify.{_EXHAUSTED[code]} is "
            "used up. Raise it with sysctl, or mount fewer folders."
        )


class Portable:
    """For macOS. Notices from `watchfiles` come late, so `drain` also compares each folder's change time."""

    def __init__(self, root: str) -> None:
        from watchfiles._rust_notify import RustNotify  # Unlike `watch`, it is listening by the time it returns.

        self._root = root
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._listings: dict[str, dict[str, int]] = {}
        self._noticed: list[Change] = []
        self._wake: Callable[[], object] | None = None
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._notify = RustNotify([root], False, False, 0, True, True)
        self._thread = threading.Thread(target=self._listen, name="mount watcher", daemon=True)
        self._thread.start()

    def add(self, path: str, descriptor: int, *, bulk: bool = False) -> None:
        if not bulk:
            status = os.fstat(descriptor)
            self._stamps[path] = status.st_ino, status.st_ctime_ns
            self._listings[path] = _listing(descriptor)

    def arm(self, wake: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        with self._lock:
            self._wake = lambda: loop.call_soon_threadsafe(wake)
        self._notice([])

    def disarm(self) -> None:
        with self._lock:
            self._wake = None

    def drain(self) -> list[Change]:
        with self._lock:
            noticed, self._noticed = self._noticed, []
        changed = sorted(path for path, stamp in self._stamps.items() if _stamp(path) != stamp)
        return [change for path in changed for change in self._compare(path)] + noticed

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._notify.close()

    def _compare(self, path: str) -> list[Change]:
        before, self._stamps[path] = self._listings[path], _stamp(path)
        try:
            with closing(open_real(path, os.O_RDONLY)) as descriptor:
                now = self._listings[path] = _listing(descriptor)
                if not os.path.isdir(descriptor):
                    return [Change(path, "written")]
        except PermissionError:
            return [Change(path, "lost")]
        except OSError:
            del self._stamps[path], self._listings[path]
            return []
        return [Change(f"{path}/{name}", "left") for name in before.keys() - now.keys()] + [
            Change(f"{path}/{name}", "moved in" if name in before else "created")
            for name, inode in now.items()
            if before.get(name) != inode
        ]

    def _listen(self) -> None:
        try:
            while not isinstance(changes := self._notify.watch(50, 50, 0, self._stop), str):
                self._notice([Change(path, "noticed") for _, path in changes])
        except Exception:
            self._notice([Change(self._root, "lost")])

    def _notice(self, changes: list[Change]) -> None:
        with self._lock:
            self._noticed += changes
            if self._noticed and self._wake:
                self._wake()
                self._wake = None


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_ino, status.st_ctime_ns
    return None


def _listing(descriptor: int) -> dict[str, int]:
    if not os.path.isdir(descriptor):
        return {}
    with os.scandir(descriptor) as entries:
        return {entry.name: entry.inode() for entry in entries}

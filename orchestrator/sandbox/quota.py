"""The cap on a lasting home. No file system gives an ordinary user a quota, so it is measured."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.config.values import show_size
from orchestrator.sandbox import trees
from orchestrator.sandbox.runtime import HOME

GLANCE_SECONDS = 0.5
"""How often the disk's free space is read, which is one system call. The home is walked only after that changed."""
RECOUNT_SECONDS = 30
"""Space freed elsewhere can mask the home's growth, so any change at all leads to a walk within this time."""
ENTRY_BYTES = 4096
"""The least that a file counts for, so that empty files cannot use up the disk's inodes, or make a walk endless."""


@dataclass
class Quota:
    folder: Path
    limit: int
    pids: Callable[[], Iterable[int]]
    """The sandbox's processes, where this machine can see them."""
    _used: int = 0

    async def admit(self, server: str) -> None:
        self._disk = self._free()
        if reason := await asyncio.to_thread(self._excess, False):
            raise UserError(f"{server}: {reason}")

    async def overflow(self) -> str:
        """Returns when the home is over its limit."""
        taken, due = 0, None
        while True:
            await asyncio.sleep(GLANCE_SECONDS)
            before, self._disk = self._disk, self._free()
            if self._disk != before:
                taken += max(0, before[0] - self._disk[0], (before[1] - self._disk[1]) * ENTRY_BYTES)
                due = due or time.monotonic() + RECOUNT_SECONDS
            if due and (self._used + taken > self.limit or time.monotonic() > due):
                taken, due = 0, None
                if reason := await asyncio.to_thread(self._excess, True):
                    return reason

    def _free(self) -> tuple[int, int]:
        try:
            disk = os.statvfs(self.folder)
        except OSError:
            return 0, 0
        return disk.f_bfree * disk.f_frsize, disk.f_ffree

    def _excess(self, running: bool) -> str | None:
        self._used = self._deleted_but_open() if running else 0
        try:
            for entry in trees.walk(self.folder):
                self._used += max(ENTRY_BYTES, entry.status.st_blocks * 512)
                if self._used > self.limit:
                    break
        except OSError as error:
            return f"its home cannot be measured: {error.strerror}; empty {self.folder}"
        if self._used > self.limit:
            return f"its home is over the limit of {show_size(self.limit)}; raise limits.home, or empty {self.folder}"
        return None

    def _deleted_but_open(self) -> int:
        sizes = {}
        for pid in self.pids():
            with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
                for descriptor in descriptors:
                    with contextlib.suppress(OSError):
                        if os.readlink(descriptor).startswith(HOME) and not (status := descriptor.stat()).st_nlink:
                            sizes[status.st_ino] = status.st_blocks * 512
        return sum(sizes.values())

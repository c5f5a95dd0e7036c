"""Keeps the store level with one writable mount. Its state lives on the loop; each look runs in a thread."""

import asyncio
import contextlib
import logging
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.audit.file_records import FileChanged
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.gateway.history.blame import Blame, Watch, Window
from orchestrator.gateway.history.chronicle import Chronicle
from orchestrator.gateway.history.entries import Change, Entry, same
from orchestrator.gateway.history.flights import Flights
from orchestrator.gateway.history.scan import Scanner
from orchestrator.gateway.history.store import Origin, Store
from orchestrator.gateway.recorder import Recorder
from orchestrator.gateway.tasks import spawn
from orchestrator.sandbox.mounts import watch as watchers
from orchestrator.sandbox.mounts.folders import ancestors, inside
from orchestrator.sandbox.mounts.guard import CpuTime

PULSE = 0.025
"""Seconds between notes, during a call, of what has changed and whether its sandbox has run."""
REST = 0.2
"""Seconds from a change between calls to its look, or 20 times what the last look took: a growing log costs little."""
LONGEST_REST = 10.0
EXACT = sys.platform == "linux"
"""Whether the kernel reports every change before the call that made it returns. Otherwise each look is a full scan."""

log = logging.getLogger("orchestrator")


@dataclass
class Shared:
    """What the mirrors of one daemon have in common."""

    home: Home
    store: Store
    recorder: Recorder
    flights: Flights
    publish: Callable[[list[FileChanged]], None]
    watches: dict[str, Watch] = field(default_factory=dict)
    sandboxes: list[tuple[list[str], CpuTime | None]] = field(default_factory=list)


class Mirror:
    def __init__(self, root: str, shared: Shared, inner: Sequence["Mirror"] = ()) -> None:
        """It takes over from the `inner` mirrors, whose mounts lie within this one."""
        self.root, self.used = root, time.monotonic()
        self.workspace: str | None = None
        self.entries: dict[str, Entry] = {}
        self._shared, self._inner = shared, list(inner)
        self._loop, self._turn = asyncio.get_running_loop(), asyncio.Lock()
        self._scanner: Scanner | None = None
        self._watcher: watchers.Watcher | None = None
        self._exact = self._opened = self._closed = False
        self._drained = self._looked = time.monotonic()
        self._seen: dict[str, list[Window]] = {}
        self._rested: object = None
        self._rest = REST
        self._timers: dict[str, asyncio.TimerHandle] = {}

    @property
    def has_news(self) -> bool:
        """Whether a change has been reported and is not in the store yet."""
        self._drain()
        return bool(self._seen) or self._turn.locked() or not self._opened

    def is_level(self, named: Iterable[str] = ()) -> bool:
        """The `named` paths are checked by their times as well, since a write to mapped memory is not reported."""
        for path in (self.root, *named):
            if _differs(self.entries.get(path), path) and inside(path, self.root):
                self._suspect(path)
        return not self.has_news and self._exact

    async def catch_up(self, *, scan: bool = True) -> None:
        """Raises OSError or UserError. If the caller is cancelled the look goes on."""

        async def look() -> Exception | None:
            try:
                async with self.held(scan=scan):
                    return None
            except (OSError, UserError) as error:
                return error

        if error := await asyncio.shield(spawn(look())):
            raise error

    @contextlib.asynccontextmanager
    async def held(self, paths: Iterable[str] = (), *, scan: bool = True) -> AsyncIterator[None]:
        """Level with the disk, these paths read afresh, and with no other look until the end."""
        async with self._turn:
            while self._inner:
                await self._inner.pop().close()
            for path in paths:
                self._suspect(path)
            self._drain()
            if not self._opened or (not self._exact and (scan or self._seen)):
                self._suspect(self.root)
            if self._seen and not self._closed:
                seen, self._seen = self._seen, {}
                await self._look(seen, None)
            yield

    async def adopt(self, paths: Iterable[str], origin: Origin) -> None:
        """Record what an undo has just done to these paths. Only while `held`."""
        await self._look({path: [] for path in paths if inside(path, self.root)}, origin)

    def follow(self) -> None:
        """A call has begun."""
        self.used = time.monotonic()
        self._later("pulse", PULSE, self._pulse)

    def soon(self) -> None:
        self._later("rest", self._rest, lambda: spawn(self._look_between_calls()))

    async def close(self) -> None:
        with contextlib.suppress(OSError, UserError):
            if self._opened:
                await self.catch_up(scan=False)
        self._closed = True
        async with self._turn:
            for timer in self._timers.values():
                timer.cancel()
            watcher, self._watcher = self._watcher, None
            if watcher:
                watcher.disarm()
                await asyncio.to_thread(watcher.close)

    def _later(self, name: str, delay: float, action: Callable[[], object]) -> None:
        if name not in self._timers and not self._closed:
            self._timers[name] = self._loop.call_later(delay, lambda: (self._timers.pop(name), action()))

    def _touches(self, roots: list[str]) -> bool:
        return any(inside(root, self.root) for root in roots)

    def _watches(self) -> list[Watch]:
        return [watch for watch in self._shared.watches.values() if self._touches(watch.roots)]

    def _pulse(self) -> None:
        watches = self._watches()
        for watch in watches:
            watch.sample()
        self._drain()
        self.follow() if watches else self.soon()

    async def _look_between_calls(self) -> None:
        if self._watches():
            self.follow()
            return
        began, readings = time.monotonic(), self._readings()
        try:
            await self.catch_up(scan=False)
        except (OSError, UserError) as error:
            log.warning("The file history of %s is behind: %s", self.root, error)
            return
        self._rested, self._rest = readings, min(max(REST, 20 * (time.monotonic() - began)), LONGEST_REST)
        if self._watcher and not self._closed:
            self.soon() if self._seen else self._watcher.arm(self.soon)

    def _readings(self) -> object:
        """Equal to an earlier value only if no sandbox has run in between."""
        meters = (meter for roots, meter in self._shared.sandboxes if self._touches(roots))
        readings = [meter() if meter else None for meter in meters]
        return object() if None in readings else readings

    def _suspect(self, path: str) -> None:
        self._seen.setdefault(path, [(self._looked, time.monotonic())])

    def _drain(self) -> None:
        since, self._drained = self._drained, time.monotonic()
        if self._watcher and (changes := self._watcher.drain()):
            window = since, time.monotonic()
            for path in {self.root if what == "lost" else path for path, what in changes}:
                self._seen.setdefault(path, []).append(window)

    async def _look(self, seen: dict[str, list[Window]], undo: Origin | None) -> None:
        between = None
        if self._opened and self._readings() != self._rested:
            doubt = "it changed while no call was running"
            between = Origin(self._shared.recorder.new_id(), "between calls", self.workspace, doubt)
        self._looked = time.monotonic()
        try:
            records = await asyncio.to_thread(self._update, seen, self._watches(), between, undo)
        except BaseException:
            self._suspect(self.root)
            raise
        if not self._opened:
            self._opened, self._rested = True, self._readings()
            for _, _, roots in self._shared.flights.interrupted:
                roots[:] = [root for root in roots if not inside(root, self.root)]
        self._shared.publish(records)
        self.soon()

    def _update(
        self, seen: dict[str, list[Window]], watches: list[Watch], between: Origin | None, undo: Origin | None
    ) -> list[FileChanged]:
        store = self._shared.store
        with store.in_use():
            scanner = self._scanner or self._open()
            updates = scanner.scan(seen.keys())
            if not updates:
                return []
            changes = self._changes(updates)
            chronicle = Chronicle(self.root, store, self._shared.recorder, changes)
            blame = Blame(watches, {} if undo else seen, changes, self.entries)
            chronicle.write(lambda each: [undo] if undo else self._interrupted(each) or blame.origins(each), between)
            store.commit(self.root, updates, chronicle.rows, chronicle.marks.edits)
            scanner.index.update(updates)
        return chronicle.records

    def _interrupted(self, change: Change) -> list[Origin]:
        doubt = "the daemon was stopped during the call"
        return [
            Origin(call_id, "unproven", workspace, doubt)
            for call_id, workspace, roots in self._shared.flights.interrupted
            if any(inside(change.path, root) for root in roots)
        ]

    def _changes(self, updates: dict[str, Entry | None]) -> list[Change]:
        """What is seen for the first time has not changed."""
        known = self.entries
        if not known and not self._opened:
            return []
        changes = (Change(path, known.get(path), entry) for path, entry in sorted(updates.items()))
        return [each for each in changes if not same(each.before, each.after) and self._was_in_sight(each.path)]

    def _was_in_sight(self, path: str) -> bool:
        nearest = next(filter(None, map(self.entries.get, ancestors(path))), None)
        if path in self.entries or nearest is None:
            return path in self.entries or self._opened
        return nearest.kind != "folder" or not nearest.unsaved

    def _open(self) -> Scanner:
        scanner = Scanner(self.root, self._shared.home, self._shared.store, self._watch)
        if os.path.isdir(self.root):
            with contextlib.suppress(OSError, UserError):
                self._watcher = watchers.Inotify(self.root, contents=True) if EXACT else watchers.Portable(self.root)
                self._exact = EXACT
        self._scanner, self.entries = scanner, scanner.index.entries
        return scanner

    def _watch(self, folder: str, descriptor: int) -> None:
        if self._exact and self._watcher:
            try:
                self._watcher.add(folder, descriptor)
            except UserError:
                log.warning("fs.inotify.max_user_watches is used up, so each call scans all of %s.", self.root)
                self._exact = False


def _differs(entry: Entry | None, path: str) -> bool:
    try:
        status = os.lstat(path)
    except (OSError, ValueError):
        return entry is not None
    if entry is None:
        return True
    return entry.inode != status.st_ino if entry.kind == "folder" else not entry.matches(status)

"""The way into the file history. One per daemon."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from orchestrator.audit.file_records import FileChanged
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.gateway.history import inquiry, marks
from orchestrator.gateway.history.blame import Watch
from orchestrator.gateway.history.flights import Flights
from orchestrator.gateway.history.mirror import Mirror, Shared
from orchestrator.gateway.history.store import Store
from orchestrator.gateway.history.undo import undo
from orchestrator.gateway.recorder import Recorder
from orchestrator.gateway.tasks import spawn
from orchestrator.policy.model import Call, Facts
from orchestrator.sandbox.mounts.folders import inside
from orchestrator.sandbox.mounts.guard import CpuTime

__all__ = ["History", "Watch"]

TIDY_SECONDS = 3600
"""How often the store is collected, and how long a mount with no sandbox and no call is still watched."""
TIDY_BYTES = 256 << 20
"""The store is also collected after growing by this much."""
MAX_RESUMED = 8
"""Mounts that are looked at when the daemon starts. Others wait until they are used."""

log = logging.getLogger("orchestrator")


class History:
    def __init__(self, home: Home, recorder: Recorder) -> None:
        self.on_change: list[Callable[[FileChanged], None]] = []
        self._home, self._recorder = home, recorder
        self._store, self._flights = Store(home.state / "history"), Flights(home.state / "calls-in-flight.json")
        self._shared = Shared(home, self._store, recorder, self._flights, self._publish)
        self._mirrors: dict[str, Mirror] = {}
        self._writers: dict[str, Watch] = {}
        self._tidying: asyncio.Task[None] | None = None
        self._resuming: asyncio.Task[None] | None = None
        self._grown = asyncio.Event()

    async def before(
        self,
        call_id: str,
        roots: Sequence[Path],
        workspace: Path | None,
        call: Call,
        facts: Facts,
        cpu_time: CpuTime | None = None,
    ) -> Watch:
        """Save all that the call could change. `cpu_time` is its sandbox's, and tells a person's saves from its own."""
        watch = Watch(call_id, [*map(str, roots)], str(workspace) if workspace else None, call, facts, cpu_time)
        try:
            for mirror in self._mirrors_of(watch.roots):
                if not mirror.is_level(watch.reach.named):
                    await mirror.catch_up()
                    if mirror.has_news:  # What changed during a long look is not this call's either.
                        await mirror.catch_up(scan=False)
                mirror.workspace = watch.workspace
                mirror.follow()
            if watch.reach.anywhere or watch.reach.below:
                self._flights.note([*self._writers.values(), watch])
                self._writers[call_id] = watch
        except OSError as error:
            raise UserError(
                f"the files that it could change cannot be saved first ({error}). Check the free space and the "
                f"permissions of {self._store.folder} and of the mount."
            ) from None
        watch.began = time.monotonic()
        self._shared.watches[call_id] = watch
        return watch

    async def after(self, watch: Watch) -> list[FileChanged]:
        """Record what changed during the call. It never fails, and goes on if the caller is cancelled."""
        if behind := [mirror for mirror in self._mirrors_of(watch.roots) if not mirror.is_level(watch.reach.named)]:
            await asyncio.shield(spawn(self._finish(watch, behind)))
        else:
            self._land(watch)
        return watch.records

    def warm(self, roots: Sequence[Path], cpu_time: CpuTime | None = None) -> None:
        """A sandbox with these writable mounts is starting."""
        self._shared.sandboxes.append(([*map(str, roots)], cpu_time))
        spawn(self._catch_up(self._mirrors_of(map(str, roots))))

    def cool(self, roots: Sequence[Path], cpu_time: CpuTime | None = None) -> None:
        """That sandbox has gone."""
        with contextlib.suppress(ValueError):
            self._shared.sandboxes.remove(([*map(str, roots)], cpu_time))

    def resume(self) -> None:
        """Find out, in the background, what happened to agents' changes while no daemon ran."""
        if self._store.folder.exists():
            self._resuming = spawn(self._resume())

    async def settle(self) -> None:
        """Wait until every change that has been reported is recorded."""
        if self._resuming and not self._resuming.done():
            await asyncio.shield(self._resuming)
        if behind := [mirror for mirror in self._mirrors.values() if mirror.has_news]:
            await self._catch_up(behind)

    def is_agents(self, path: str, committed: inquiry.Holds, *, staged: bool) -> bool:
        """Whether agents' calls provably wrote this file, over none of the person's uncommitted work. Blocks.

        If it has `staged` changes, they must be the agents' as well.
        """
        try:
            return inquiry.is_agents(path, self._store, committed, staged)
        except (OSError, ValueError):
            return False

    def unsaved(self, path: str, recursive: bool) -> str | None:
        """Why a write to this target could not be undone. Blocks."""
        mirror = next((each for each in list(self._mirrors.values()) if inside(path, each.root)), None)
        root, known = (mirror.root, mirror.entries) if mirror else ("", {})
        try:
            return inquiry.unsaved(path, recursive, root, known, str(self._home.root))
        except (OSError, ValueError) as error:
            return f"it cannot be read ({error})"

    async def undo(self, call_id: str, *, confirmed: bool = False, dry_run: bool = False) -> dict[str, Any] | None:
        """What was done, or None if no change of this call's is known."""
        if call_id in self._shared.watches:
            raise UserError(f"Call {call_id} is still running. Undo it once it has ended.")
        await self._catch_up(self._mirrors_of(self._interrupted_roots()))
        if not (saved := await asyncio.to_thread(self._store.changes, call_id)):
            return None
        mirrors = self._mirrors_of({each.root for each in saved})
        outcome = await asyncio.shield(spawn(undo(saved, mirrors, self._shared, confirmed=confirmed, dry_run=dry_run)))
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    async def close(self) -> None:
        for task in filter(None, (self._tidying, self._resuming)):
            task.cancel()
        for mirror in list(self._mirrors.values()):
            await mirror.close()
        self._flights.close()
        await asyncio.to_thread(self._store.close)

    def _mirrors_of(self, roots: Iterable[str]) -> list[Mirror]:
        found = {}
        for root in sorted(roots):
            mirror = self._mirrors.get(root) or self._mirror_around(root)
            found[mirror.root] = mirror
        return [*found.values()]

    def _mirror_around(self, root: str) -> Mirror:
        """Mounts that lie within one another share the outermost one's mirror, so a change is recorded once."""
        if outer := next((mirror for mirror in self._mirrors.values() if inside(root, mirror.root)), None):
            return outer
        inner = [self._mirrors.pop(path) for path in list(self._mirrors) if inside(path, root)]
        self._mirrors[root] = Mirror(root, self._shared, inner)
        self._tidying = self._tidying or spawn(self._tidy())
        return self._mirrors[root]

    def _interrupted_roots(self) -> list[str]:
        return [root for _, _, roots in self._flights.interrupted for root in roots]

    async def _resume(self) -> None:
        with contextlib.suppress(OSError):
            marked = await asyncio.to_thread(self._store.marked_roots, time.time() - marks.ANSWER_DAYS * 86400)
            await self._catch_up(self._mirrors_of([*marked[:MAX_RESUMED], *self._interrupted_roots()]))

    async def _catch_up(self, mirrors: list[Mirror], *, scan: bool = False) -> None:
        for mirror in mirrors:
            try:
                await mirror.catch_up(scan=scan)
            except (OSError, UserError) as error:
                text = f"Changes in {mirror.root} could not be recorded: {error}"
                self._recorder.event("history", None, text, notice=True)

    async def _finish(self, watch: Watch, mirrors: list[Mirror]) -> None:
        try:
            await self._catch_up(mirrors, scan=True)
        finally:
            self._land(watch)

    def _land(self, watch: Watch) -> None:
        self._shared.watches.pop(watch.call_id, None)
        if self._writers.pop(watch.call_id, None):
            self._note_flights()

    def _note_flights(self) -> None:
        with contextlib.suppress(OSError):
            self._flights.note(self._writers.values())

    def _publish(self, records: list[FileChanged]) -> None:
        for record in records:
            self._recorder.append_eventually(record)
            if watch := self._shared.watches.get(record.call_id or ""):
                watch.records.append(record)
            for listener in self.on_change:
                listener(record)
        if self._flights.interrupted:
            self._flights.interrupted = [flight for flight in self._flights.interrupted if flight[2]]
            self._note_flights()
        if self._store.added > TIDY_BYTES:
            self._grown.set()

    async def _tidy(self) -> None:
        pause = 60  # A daemon that never lives for an hour must collect too.
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._grown.wait(), pause)
            self._grown.clear()
            mounted = [root for roots, _ in self._shared.sandboxes for root in roots]
            for root, mirror in list(self._mirrors.items()):
                if time.monotonic() - mirror.used > TIDY_SECONDS and not any(inside(each, root) for each in mounted):
                    self._mirrors.pop(root, None)
                    await mirror.close()
            try:
                pause = TIDY_SECONDS if await asyncio.to_thread(self._store.collect, [*self._mirrors]) else 5
            except OSError as error:
                log.warning("The file history could not be tidied: %s", error)

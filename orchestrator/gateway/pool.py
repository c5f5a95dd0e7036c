"""Which instances run: started on demand, one at a time per server, restarted with back-off, stopped when idle."""

import asyncio
import contextlib
import itertools
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.errors import UserError
from orchestrator.config.server import Server
from orchestrator.config.settings import Settings
from orchestrator.gateway.ephemeral.hosts import Hosts
from orchestrator.gateway.instance import Instance
from orchestrator.gateway.recorder import Recorder
from orchestrator.gateway.session import Connection, Session
from orchestrator.gateway.tasks import spawn

BACKOFF = (0, 0.5, 1, 2, 4, 8, 16, 30, 60)
"""Seconds before a start, by the number of failures in a row."""
WORTH_WAITING = 4
"""A call waits this long for the back-off to end, and otherwise fails at once with the cause."""
AUTOMATIC_RESTARTS = 5
"""After this many failures in a row a server starts again only when it is called."""
STABLE_AFTER = 60
ROOM_WAIT = 20
"""Seconds that a start waits for one of the sandboxes in use to come free."""
TASK_STARTS = max(os.cpu_count() or 1, 4)
"""At once. More would only share the processors, until every one of them missed its deadline."""
DRAIN = 30
"""Seconds that calls in flight get to finish when their server's manifest has changed."""


class Key(NamedTuple):
    identity: str
    server: str
    workspace: str | None
    session: str | None


def key_for(server: Server, session: Session) -> Key:
    workspace = session.workspace_text if server.needs_workspace else None
    return Key(session.identity, server.name, workspace, session.id if server.manifest.lifetime != "shared" else None)


def place_of(server: Server, session: Session) -> Key:
    """Where a task's sandbox belongs. Any spare of the same place will do for it."""
    return key_for(server, session)._replace(session=None)


class Slot:
    """The place of one instance. It outlives crashes, and so holds what must carry over."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.instance: Instance | None = None
        self.starting: asyncio.Task[None] | None = None
        self.owner: Connection | None = None
        self.failures = 0
        self.not_before = 0.0
        self.problem: str | None = None
        self.watchers: dict[str, set[Callable[[dict[str, object]], None]]] = {}
        """Who has subscribed to each of its resources."""
        self.single_use = False
        """It is a task's: it goes with its first instance, which is never restarted."""
        self.spare = False
        """No task has taken it yet."""
        self.hosts: Hosts = None


class Pool:
    def __init__(
        self, settings: Settings, recorder: Recorder, launch: Callable[[str, Path | None, Hosts], Awaitable[Instance]]
    ) -> None:
        self._settings, self._recorder, self._launch = settings, recorder, launch
        self.slots: dict[Key, Slot] = {}
        self._one_start: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._leaving: dict[Instance, Key] = {}
        self._launching = 0
        self._task_starts = asyncio.Semaphore(TASK_STARTS)
        self._numbers = itertools.count(1)
        self._closed = False

    def instances(self, name: str | None = None) -> Iterator[Instance]:
        return (
            slot.instance for slot in list(self.slots.values()) if slot.instance and name in (None, slot.key.server)
        )

    def all_instances(self) -> list[Instance]:
        """With those that are finishing their last calls."""
        return [*self.instances(), *self._leaving]

    def running(self, key: Key) -> Instance | None:
        """The instance, if it can take a call now."""
        slot = self.slots.get(key)
        instance = slot.instance if slot else None
        return instance if instance and not instance.stopping and instance.link.check() else None

    def slot(self, key: Key, connection: Connection | None = None) -> Slot:
        slot = self.slots.get(key) or self.slots.setdefault(key, Slot(key))
        if key.session is not None and connection is not None and connection.push is not None:
            slot.owner = connection
        return slot

    def start_once(self, place: Key, hosts: Hosts) -> Slot:
        """Begin to start an instance that no session's key leads to."""
        slot = Slot(place._replace(session=f"task:{next(self._numbers)}"))
        slot.single_use, slot.hosts = True, hosts
        self._begin(slot)
        self.slots[slot.key] = slot
        return slot

    def room(self) -> int:
        """How many more could start without taking another's place."""
        taken = sum(1 for slot in self.slots.values() if slot.instance or slot.starting) + len(self._leaving)
        return 0 if self._closed else self._settings.max_sandboxes - taken

    async def get(self, key: Key, connection: Connection | None = None) -> Instance:
        """The instance, started if need be. Raises UserError with the reason why it cannot be."""
        for _ in range(4):
            if instance := self.running(key):
                return instance
            slot = self.slot(key, connection)
            if slot.instance is not None and slot.instance.calls and slot.instance.link.stale:
                self._retire(slot, slot.instance.link.stale, drain=True)
            if slot.instance is not None:
                await asyncio.shield(slot.instance.link.closed)
                await asyncio.sleep(0)
                continue
            if (wait := slot.not_before - time.monotonic()) > WORTH_WAITING:
                raise UserError(f"{slot.problem}\nIt is tried again in {wait:.0f} s, or by `orchestrator restart`.")
            starting = self._begin(slot)
            await asyncio.wait([starting])
            if slot.instance is None and slot.problem and not starting.cancelled():
                raise UserError(slot.problem)
        raise UserError(f"{key.server} keeps being stopped before it can take a call. See `orchestrator status`.")

    async def stop(
        self, matches: Callable[[Key], bool], reason: str, *, drain: bool = False, keep: bool = False
    ) -> None:
        """Stop instances and forget their failures. With `keep`, subscriptions carry over to the next start."""
        cut_short = [] if drain else [instance for instance, key in self._leaving.items() if matches(key)]
        waiting = [spawn(instance.stop(reason, grace=0)) for instance in cut_short]
        for slot in [slot for slot in self.slots.values() if matches(slot.key)]:
            if slot.starting is not None:
                slot.starting.cancel()
                waiting.append(slot.starting)
            if slot.instance is not None:
                waiting.append(self._retire(slot, reason, drain))
            slot.starting, slot.failures, slot.not_before, slot.problem = None, 0, 0, None
            if not (keep and slot.watchers):
                del self.slots[slot.key]
            else:
                self._begin(slot)
        if waiting and not drain:
            await asyncio.wait(waiting)

    async def close(self) -> None:
        self._closed = True
        await self.stop(lambda _: True, "the daemon stopped")

    def _begin(self, slot: Slot) -> asyncio.Task[None]:
        if self._closed:
            raise UserError("The daemon is stopping.")
        if slot.starting is None:
            slot.starting = spawn(self._start(slot))
        return slot.starting

    async def _start(self, slot: Slot) -> None:
        key = slot.key
        try:
            if (wait := slot.not_before - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            async with self._task_starts if slot.single_use else self._one_start[key.server]:
                await self._make_room()
                self._launching += 1
                try:
                    instance = await self._launch(
                        key.server, Path(key.workspace) if key.workspace else None, slot.hosts
                    )
                finally:
                    self._launching -= 1
        except (UserError, OSError) as error:
            self._failed(slot, str(error))
            return
        except Exception as error:
            self._failed(slot, f"{key.server} could not be started, by a fault of the orchestrator: {error!r}")
            raise
        finally:
            if slot.starting is asyncio.current_task():
                slot.starting = None
        slot.instance, slot.problem, instance.owner = instance, None, slot.owner
        instance.link.closed.add_done_callback(lambda closed: self._ended(slot, instance, closed.result()))
        if not slot.single_use:
            self._stop_when_idle(slot, instance)
        for uri in slot.watchers:
            spawn(_resubscribe(instance, uri))

    async def _make_room(self) -> None:
        most, deadline = self._settings.max_sandboxes, time.monotonic() + ROOM_WAIT
        while len(self.all_instances()) + self._launching >= most:
            idle = {slot.key: slot.instance.used for slot in self.slots.values() if slot.instance and _spare(slot)}
            if idle and not self._leaving:
                await self.stop(min(idle, key=idle.__getitem__).__eq__, "another sandbox needed its place")
            elif time.monotonic() < deadline:
                await asyncio.sleep(0.1)
            else:
                raise UserError(f"All {most} sandboxes are in use. Try later, or raise ORCHESTRATOR_MAX_SANDBOXES.")

    def _stop_when_idle(self, slot: Slot, instance: Instance) -> None:
        if slot.instance is not instance:
            return
        timeout = self._settings.idle_timeout
        left = max(instance.used, instance.started) + timeout - time.monotonic()
        if left <= 0 and not instance.calls and not slot.watchers:
            spawn(self.stop(slot.key.__eq__, "idle"))
            return
        timer = asyncio.get_running_loop().call_later(
            left if left > 0 else timeout, self._stop_when_idle, slot, instance
        )
        instance.link.closed.add_done_callback(lambda _: timer.cancel())

    def _retire(self, slot: Slot, reason: str, drain: bool) -> asyncio.Task[None]:
        async def leave(instance: Instance) -> None:
            deadline = time.monotonic() + (DRAIN if drain else 0)
            while instance.calls and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            try:
                await instance.stop(reason, grace=0 if instance.calls else 2)
            finally:
                del self._leaving[instance]

        instance, slot.instance = slot.instance, None
        assert instance is not None
        self._leaving[instance] = slot.key
        return spawn(leave(instance))

    def _ended(self, slot: Slot, instance: Instance, reason: str) -> None:
        if slot.instance is not instance:
            return
        slot.instance = None
        if slot.single_use:
            self.slots.pop(slot.key, None)
        if instance.link.stale is None:
            if time.monotonic() - instance.started > STABLE_AFTER:
                slot.failures = 0
            what = f"{slot.key.server} stopped: {reason}"
            self._failed(slot, instance.link.explain(what) if instance.link.sandbox else what)
        elif slot.watchers:
            self._begin(slot)

    def _failed(self, slot: Slot, problem: str) -> None:
        was_running = slot.problem is None and slot.starting is None
        slot.problem = problem
        slot.not_before = time.monotonic() + BACKOFF[min(slot.failures, len(BACKOFF) - 1)]
        slot.failures += 1
        self._recorder.event("failure", slot.key.server, problem)
        if slot.single_use:
            self.slots.pop(slot.key, None)
        restart = (was_running and slot.failures <= AUTOMATIC_RESTARTS) or slot.watchers
        if restart and not self._closed and self.slots.get(slot.key) is slot:
            slot.starting = spawn(self._start(slot))


def _spare(slot: Slot) -> bool:
    """A session's own sandbox holds its state, so it is never taken away to make room."""
    return slot.instance is not None and not (
        slot.instance.calls or slot.watchers or (slot.key.session and not slot.spare)
    )


async def _resubscribe(instance: Instance, uri: str) -> None:
    with contextlib.suppress(Exception):
        await instance.subscribe(uri)

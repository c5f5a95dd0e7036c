"""One task and its sandboxes. It takes one of each server when first used, and ends when any of them does."""

import asyncio
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from orchestrator.audit.task_records import TaskEnded, TaskSandbox, TaskStarted
from orchestrator.config.errors import UserError
from orchestrator.config.network import Destination, find
from orchestrator.config.server import Server
from orchestrator.gateway.asking_hosts import Asker
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.ephemeral.hosts import Hosts, narrowed
from orchestrator.gateway.ephemeral.yields import Yields
from orchestrator.gateway.instance import Instance
from orchestrator.gateway.pool import Key, Slot, place_of
from orchestrator.gateway.session import Connection, Session
from orchestrator.gateway.tasks import spawn
from orchestrator.gateway.upstream import Lost
from orchestrator.policy.model import Call
from orchestrator.protocol.messages import Json

if TYPE_CHECKING:
    from orchestrator.gateway.ephemeral.keeper import Tasks


@dataclass(frozen=True)
class Visit:
    """A request to a server with `lifetime: task`: the task that it is for, or else its answer, which needs none."""

    task: "Task | None" = None
    answer: Json | None = None


visits: weakref.WeakKeyDictionary[asyncio.Task[Any], Visit] = weakref.WeakKeyDictionary()
"""By the asyncio task that serves the request."""


def visit_of(caller: Caller) -> Visit:
    return visits.get(caller.task, Visit()) if caller.task else Visit()


def has_ended(reason: str) -> str:
    return f"The task has ended ({reason}), and its sandbox is gone. Start another with task__start."


class Task:
    def __init__(self, tasks: "Tasks", started: TaskStarted, hosts: Hosts, idle: float, owner: Connection | None):
        self._tasks, self._idle = tasks, idle
        self.started, self.id, self.hosts, self.owner = started, started.id, hosts, owner
        self.yields = Yields(started.id, started.identity, tasks.artifacts, tasks.recorder)
        self.calls = self.tokens = self.in_flight = 0
        self.used = started.ts
        self.note = ""
        """What its next result must tell the model."""
        self.end_reason: str | None = None
        self.instances: dict[Key, Instance] = {}
        self._taking: dict[Key, asyncio.Task[Instance | UserError]] = {}
        self._keys: set[Key] = set()
        self._ending: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(min(idle, started.ttl_s), self._check_time)

    def hold(self, call_id: str, call: Call) -> None:
        """Refuse a URL in the arguments that the task's hosts leave out. The gate has held it to the manifest's."""
        for effect in call.effects if self.hosts is not None else ():
            if effect.held and not find(self.hosts or (), effect.host, effect.port):
                reason = f"{Destination(effect.host, effect.port)} is not among this task's hosts"
                self._tasks.recorder.refused_destination(
                    call_id, call.tool.server.name, effect.host, effect.port, reason
                )
                raise Lost("denied", f"{reason}, which are: {', '.join(map(str, self.hosts or ())) or 'none'}.")

    async def instance(self, server: Server, session: Session) -> Instance:
        """Raises UserError."""
        place = place_of(server, session)
        if self.end_reason is None and place not in self.instances:
            if place not in self._taking:
                self._taking[place] = spawn(self._take(place, session))
                self._taking[place].add_done_callback(lambda _: self._taking.pop(place))
            taken = await asyncio.shield(self._taking[place])
            if isinstance(taken, UserError) and self.end_reason is None:
                raise UserError(str(taken))
        if self.end_reason is None and not self.instances[place].link.check():
            self.end(f"{server.name} stopped: {self.instances[place].link.stale}")
        if self.end_reason is not None:
            raise UserError(has_ended(self.end_reason))
        return self.instances[place]

    async def finish(self, server: str, call_id: str, result: Json) -> None:
        await self.yields.take(server, call_id, result)
        if self.note and type(result.get("content")) is list:
            result["content"].append({"type": "text", "text": f"[orchestrator] {self.note}"})
            self.note = ""

    def end(self, reason: str) -> asyncio.Task[None]:
        """Its network and its handle end at once. The result is done when nothing of it is left."""
        if self._ending is None:
            self.end_reason, self.hosts = reason, ()
            self._timer.cancel()
            for instance in self.instances.values():
                if not instance.link.closed.done():
                    instance.link.narrow(())
            self._ending = spawn(self._remove(reason))
        return self._ending

    async def _remove(self, reason: str) -> None:
        tasks = self._tasks
        try:
            await tasks.pool.stop(self._keys.__contains__, f"its task ended: {reason}")
            waiting: list[asyncio.Future[Any]] = [each.link.closed for each in self.instances.values()]
            if waiting := [*waiting, *self._taking.values()]:
                await asyncio.wait(waiting)
        finally:
            tasks.recorder.append_eventually(TaskEnded(time.time(), self.id, tasks.recorder.redactor.log_text(reason)))
            await tasks.forget(self)

    async def _take(self, place: Key, session: Session) -> Instance | UserError:
        if self.end_reason is not None:
            return UserError(has_ended(self.end_reason))
        slot = self._tasks.spares.take(place)
        instance = await self._started(slot) if slot else None
        warm = instance is not None
        if instance is None and self.end_reason is None:
            instance = await self._started(slot := self._tasks.pool.start_once(place, self.hosts))
        if instance is None or self.end_reason is not None:
            return UserError((slot and slot.problem) or f"{place.server} was stopped as it started. Try again.")
        link = instance.link
        if link.sandbox is not None:
            self._tasks.recorder.append_eventually(TaskSandbox(time.time(), self.id, link.sandbox, warm))
        instance.owner, self.instances[place] = self.owner, instance
        link.closed.add_done_callback(lambda closed: self.end(f"{place.server} stopped: {closed.result()}"))
        link.narrow(self.hosts)
        link.egress.set_asker(_Grants(self, self._tasks.asker(instance.server, session)))
        return instance

    async def _started(self, slot: Slot) -> Instance | None:
        self._keys.add(slot.key)
        if slot.starting is not None:
            await asyncio.wait([slot.starting])
        return self._tasks.pool.running(slot.key)

    def _check_time(self) -> None:
        """By the wall clock, and at least once a minute, since a loop's clock stands still while a laptop sleeps."""
        now = time.time()
        to_live = self.started.ts + self.started.ttl_s - now
        to_idle = self._idle if self.in_flight else self.used + self._idle - now
        if to_live <= 0:
            self.end(f"its time to live of {self.started.ttl_s:g} s ran out")
        elif to_idle <= 0:
            self.end(f"it was idle for {self._idle:g} s")
        else:
            self._timer = asyncio.get_running_loop().call_later(min(to_live, to_idle, 60) + 0.01, self._check_time)


class _Grants:
    """The hosts that the person has granted, within a task's own. A page's own requests never raise a question."""

    def __init__(self, task: Task, asker: Asker) -> None:
        self._task, self._asker = task, asker
        self.on_change: Callable[[], None] = lambda: None
        asker.on_change = lambda: self.on_change()

    def granted(self) -> Sequence[Destination]:
        return narrowed(self._asker.granted(), self._task.hosts)

    def ask(self, host: str, port: int | None, call_id: str | None) -> str:
        return ""

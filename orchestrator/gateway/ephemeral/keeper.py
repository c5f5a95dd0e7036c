"""Which tasks there are: starting and ending them, and finding the one that a request is for."""

import asyncio
import gc
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from orchestrator.audit.records import CallEnded, CallStarted, Record
from orchestrator.audit.task_records import TaskCall, TaskStarted
from orchestrator.config import manifest
from orchestrator.config.errors import UserError
from orchestrator.config.network import Destination
from orchestrator.config.profile import Profile
from orchestrator.config.server import Server
from orchestrator.gateway.asking import Asking
from orchestrator.gateway.asking_hosts import Asker
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.ephemeral import handles
from orchestrator.gateway.ephemeral.artifacts import Artifacts
from orchestrator.gateway.ephemeral.hosts import Hosts, narrowed
from orchestrator.gateway.ephemeral.task import Task, Visit, has_ended, visits
from orchestrator.gateway.pool import place_of
from orchestrator.gateway.session import Connection, Session
from orchestrator.gateway.tasks import spawn
from orchestrator.protocol.messages import Json, text_result

if TYPE_CHECKING:
    from orchestrator.gateway.fleet import Fleet

MAX_REMEMBERED = 1024
"""Ended tasks whose handles still get the reason."""
SWEEP_EVERY = 10
"""Seconds between looks at the size of all artifacts."""
COLLECT_AFTER = 10
"""Seconds from a task's end to freeing its cycles, which the daemon's high collection thresholds would let pile up."""
_UNKNOWN = "No task has that handle. It may have ended long ago, or with the daemon. Start another with task__start."
_SESSIONLESS = "This connection has no session, so it has no task of its own. Call task__start, and pass its handle."


class Tasks:
    def __init__(self, fleet: "Fleet", asking: Asking) -> None:
        self._fleet, self._asking = fleet, asking
        self.pool, self.spares, self.recorder = fleet.pool, fleet.spares, fleet.host.recorder
        self.artifacts = Artifacts(fleet.host.home)
        self.living: dict[str, Task] = {}
        """By handle. One that is ending counts until its sandboxes have gone."""
        self._own: dict[Connection, Task] = {}
        self._ended: dict[tuple[str, str], str] = {}
        self._calls: dict[str, Task] = {}
        self._changed = asyncio.Condition()
        self._swept = 0.0
        self._collection: asyncio.TimerHandle | None = None
        self._closed = False

    async def call_tool(self, caller: Caller, name: str, arguments: Json) -> Json:
        """Raises UserError."""
        if name == handles.START["name"]:
            return await self._start(caller, arguments)
        handle = arguments.get("task")
        task = self._by_handle(handle, caller.session) if handle else self.own(caller.connection)
        if task is None:
            raise UserError("This session has no task of its own. To end another, pass its handle as `task`.")
        self.enter(caller, Visit(task))
        await asyncio.shield(task.end("its client ended it"))
        return text_result("The task has ended, and its sandbox is gone.")

    async def visit(self, caller: Caller, handle: object = None) -> None:
        """Tie a request to the task with this handle, or else to its session's own. Raises UserError."""
        task = await self._own_or_new(caller) if handle is None else self._by_handle(handle, caller.session)
        self.enter(caller, Visit(task))

    def enter(self, caller: Caller, visit: Visit) -> None:
        assert caller.task is not None
        visits[caller.task] = visit
        if self._follow not in self.recorder.journal.listeners:
            self.recorder.journal.listeners.append(self._follow)

    def own(self, connection: Connection) -> Task | None:
        task = self._own.get(connection)
        return task if task and task.end_reason is None else None

    def asker(self, server: Server, session: Session) -> Asker:
        def profiles() -> list[Profile]:
            terms = self._fleet.catalog(session).terms.get(server.name)
            return list(terms.profiles) if terms else []

        return self._asking.destination_asker(server, profiles, session.workspace, session.identity)

    def disconnect(self, connection: Connection) -> None:
        self._own.pop(connection, None)
        for task in self.living.values():
            if task.owner is connection:
                task.end("its client has gone")

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(task.end("the daemon stopped") for task in self.living.values()))

    async def forget(self, task: Task) -> None:
        handle = next(handle for handle, each in self.living.items() if each is task)
        del self.living[handle]
        self._ended[task.started.identity, handle] = str(task.end_reason)
        if len(self._ended) > MAX_REMEMBERED:
            del self._ended[next(iter(self._ended))]
        self._collection = self._collection or asyncio.get_running_loop().call_later(COLLECT_AFTER, self._collect)
        async with self._changed:
            self._changed.notify_all()

    def _collect(self) -> None:
        self._collection = None
        gc.collect()

    def _by_handle(self, handle: object, session: Session) -> Task:
        """Another identity's handle is answered like one that never was."""
        if not handles.is_one(handle):
            raise UserError("That is not a task's handle. Pass what task__start returned, whole, or leave it out.")
        task = self.living.get(str(handle))
        if task is None or task.started.identity != session.identity:
            reason = self._ended.get((session.identity, str(handle)))
            raise UserError(has_ended(reason) if reason else _UNKNOWN)
        if task.end_reason is not None:
            raise UserError(has_ended(task.end_reason))
        return task

    async def _own_or_new(self, caller: Caller) -> Task:
        connection = caller.connection
        if connection.push is None:
            raise UserError(_SESSIONLESS)
        await self._until_room(lambda: self.own(connection) is not None)
        if task := self.own(connection):
            return task
        before = self._own.get(connection)
        task = self._own[connection] = self.living[self._open(caller, connection, implicit=True)]
        if before and before.end_reason != "its client ended it":
            task.note = f"This session's last task ended ({before.end_reason}), so this call began a fresh one."
        return task

    async def _start(self, caller: Caller, arguments: Json) -> Json:
        hosts = self._hosts(arguments["allow"], caller.session) if "allow" in arguments else None
        await self._until_room(lambda: False)
        # Each `orchestrator call` is a connection of its own, and its handle is meant for the next one.
        owner = caller.connection if caller.connection.push and caller.connection.client != "cli" else None
        handle = self._open(caller, owner, hosts, arguments.get("ttl"), arguments.get("goal", ""))
        task = self.living[handle]
        self.enter(caller, Visit(task))
        for server in self.servers():
            if caller.session.workspace or not server.needs_workspace:
                self.spares.fill_soon(place_of(server, caller.session))
        text = f"Started. Pass this as `task`: {handle}\nIt lives for at most {task.started.ttl_s:g} s."
        return text_result(text) | {"structuredContent": {"task": handle, "id": task.id, "ttl": task.started.ttl_s}}

    def _hosts(self, entries: list[str], session: Session) -> Hosts:
        try:
            hosts = tuple(dict.fromkeys(map(Destination.parse, entries)))
        except ValueError as error:
            raise UserError(f"Invalid arguments: {error}.") from None
        if any(host.request for host in hosts):
            raise UserError("Invalid arguments: a task's hosts are HOST:PORT, with no method or path.")
        servers = self.servers()
        allowed = [
            entry for one in servers for entry in (*one.manifest.network.allow, *self.asker(one, session).granted())
        ]
        if any(server.manifest.source.kind == "remote" and not server.manifest.network.allow for server in servers):
            return hosts  # It dials from its own machine, and has no list to narrow.
        for host in hosts:
            if not narrowed(allowed, (host,)):
                raise UserError(
                    f"No task was started: a task can only narrow a server's network, and none may reach {host}. "
                    f'The user can add "{host}" to `network.allow` in {" or ".join(str(one.file) for one in servers)}.'
                )
        return hosts

    async def _until_room(self, needs_none: Callable[[], bool]) -> None:
        most, wait = int(self._least("max")), self._least("wait")
        try:
            async with asyncio.timeout(wait), self._changed:
                await self._changed.wait_for(lambda: needs_none() or len(self.living) < most)
                self._changed.notify_all()  # Another call of the same session may share the task that this one starts.
        except TimeoutError:
            raise UserError(
                f"All {most} tasks are in use, and none ended within {wait:g} s. End one with task__end, or try later. "
                "The user can raise `tasks.max` in the manifest."
            ) from None

    def _open(
        self,
        caller: Caller,
        owner: Connection | None,
        hosts: Hosts = None,
        ttl: float | None = None,
        goal: str = "",
        *,
        implicit: bool = False,
    ) -> str:
        if self._closed or caller.reply is None:
            raise UserError("No task was started: the daemon is stopping, or the client has gone.")
        (task_id, handle), session, longest = handles.new(), caller.session, self._least("ttl")
        started = TaskStarted(
            ts=time.time(),
            id=task_id,
            identity=session.identity,
            session=session.id,
            client=caller.client,
            implicit=implicit,
            allow=None if hosts is None else [self.recorder.redactor.log_text(str(host)) for host in hosts],
            ttl_s=float(min(ttl or longest, longest)),
            goal=self.recorder.redactor.log_text(goal, handles.MAX_GOAL),
        )
        try:
            self.recorder.append(started)
        except OSError:
            raise UserError(f"No task was started: {self.recorder.problem}. Tell the user.") from None
        self.living[handle] = Task(self, started, hosts, self._least("idle"), owner)
        if time.monotonic() - self._swept > SWEEP_EVERY:
            self._swept = time.monotonic()
            spawn(asyncio.to_thread(self.artifacts.sweep, {task.id for task in self.living.values()}))
        return handle

    def servers(self) -> list[Server]:
        return [server for server in self._fleet.config.servers.values() if server.manifest.lifetime == "task"]

    def _least(self, setting: str) -> float:
        all_settings = [server.manifest.tasks for server in self.servers()] or [manifest.Tasks()]
        return float(min(getattr(settings, setting) for settings in all_settings))

    def _follow(self, record: Record) -> None:
        """A call's first record is written by the asyncio task that serves it, whatever its verdict."""
        if type(record) is CallStarted and visits:
            serving = asyncio.current_task()
            if serving and (task := visits.get(serving, Visit()).task):
                self._calls[record.id] = task
                task.calls, task.in_flight = task.calls + 1, task.in_flight + 1
                self.recorder.append_eventually(TaskCall(record.ts, task.id, record.id))
        elif type(record) is CallEnded and (task := self._calls.pop(record.id, None)):
            task.tokens, task.in_flight, task.used = task.tokens + record.tokens, task.in_flight - 1, record.ts

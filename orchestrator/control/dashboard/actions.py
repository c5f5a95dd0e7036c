"""All that the page can ask for: a few of the control methods, and queries."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import pydantic

from orchestrator.approval.request import LABELS
from orchestrator.audit import segments
from orchestrator.audit.approval_records import Choice
from orchestrator.audit.tables import NAMES
from orchestrator.audit.views import VIEWS
from orchestrator.config.errors import UserError
from orchestrator.control import api
from orchestrator.control.daemon import Daemon
from orchestrator.control.dashboard import charts, console, reading
from orchestrator.protocol.messages import Json

MAX_QUERIES = 3
"""At once. Each is a process that may take 2 GB."""
MAX_MEMORIES = 500
"""Listed at once, strongest first. A search finds the rest."""


class Actions:
    def __init__(self, daemon: Daemon) -> None:
        self._request = api.Request(daemon, lambda note: None, [])
        self._queries = asyncio.Semaphore(MAX_QUERIES)
        checked = pydantic.validate_call(config={"arbitrary_types_allowed": True})
        own = (self.about, self.pulse, self.answer, self.grants, self.revoke, self.restart, self.changes, self.tasks)
        more = (self.end_task, self.undo, self.memories, self.recall, self.forget)
        self._actions: dict[str, Callable[..., Awaitable[Any]]] = {
            action.__name__: checked(action) for action in (*own, *more)
        }
        for query in (reading.calls, reading.call, charts.charts, console.sql, console.csv):
            self._actions[query.__name__] = partial(self._query, checked(query))

    async def perform(self, name: str, parameters: Json) -> Any:
        if name not in self._actions:
            raise UserError(f"The dashboard has no action {name!r}.")
        try:
            return await self._actions[name](**parameters)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"{name}, {'.'.join(map(str, first['loc']))}: {first['msg']}") from None

    async def about(self) -> Json:
        views = [{"name": view.name, "summary": view.summary, "sql": view.example} for view in VIEWS]
        return {"views": views, "tables": NAMES, "labels": LABELS, "most_memories": MAX_MEMORIES}

    async def pulse(self) -> Json:
        """What every page shows, and a mark that moves with the log, so that a page queries only after a change."""
        return {
            "status": await self._control("status"),
            "approvals": await self._control("approvals"),
            "mark": "{}:{}".format(*segments.end(self._request.daemon.home)),
        }

    async def answer(self, approval: str, choice: Choice, reason: str) -> Any:
        return await self._control("answer", approval=approval, choice=choice, reason=reason, channel="dashboard")

    async def grants(self) -> Any:
        return await self._control("grants")

    async def revoke(self, grant: str) -> Any:
        return await self._control("revoke", grant=grant)

    async def restart(self, server: str) -> Any:
        return await self._control("restart", servers=[server])

    async def changes(self, server: str) -> Any:
        return await self._control("changes", servers=[server])

    async def tasks(self) -> Any:
        return await self._control("tasks")

    async def end_task(self, task: str) -> Any:
        return await self._control("end_tasks", ids=[task])

    async def undo(self, call_id: str, confirmed: bool, dry_run: bool) -> Any:
        return await self._control("undo", call_id=call_id, confirmed=confirmed, dry_run=dry_run)

    async def memories(self) -> Any:
        return await self._control("memory_list", workspace=None, tags=[], history=False, limit=MAX_MEMORIES)

    async def recall(self, text: str, workspace: str | None) -> Any:
        return await self._control("memory_search", text=text, workspace=workspace, tags=[], limit=50)

    async def forget(self, memory: str) -> Any:
        return await self._control("memory_forget", ids=[memory])

    async def _control(self, name: str, /, **parameters: Any) -> Any:
        return await api.call(self._request, name, parameters)

    async def _query(self, query: Callable[..., Any], /, **parameters: Any) -> Any:
        async with self._queries:
            await self._control("flush")
            return await asyncio.to_thread(query, self._request.daemon.home, **parameters)

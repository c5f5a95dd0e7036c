"""Tasks, which have sandboxes of their own."""

import asyncio
import time

from orchestrator.config.errors import UserError
from orchestrator.control.api.request import Request, method
from orchestrator.gateway.ephemeral.task import Task
from orchestrator.protocol.messages import Json


@method
async def tasks(request: Request) -> list[Json]:
    return [_row(task) for task in request.daemon.gateway.tasks.living.values() if task.end_reason is None]


@method
async def end_tasks(request: Request, ids: list[str] | None) -> list[Json]:
    """`ids` may hold handles too. None is all."""
    living = request.daemon.gateway.tasks.living
    known = {task.id: task for task in living.values()}
    chosen = []
    for given in known if ids is None else ids:
        if (task := known.get(given) or living.get(given)) is None:
            raise UserError(f"No task {given[:17]!r} is running. `orchestrator task list` shows those that are.")
        chosen.append(task)
    rows = list(map(_row, dict.fromkeys(chosen)))
    await asyncio.shield(asyncio.gather(*(task.end("the user ended it") for task in chosen)))
    return rows


def _row(task: Task) -> Json:
    started, now = task.started, time.time()
    return {
        "id": task.id,
        "client": started.client,
        "servers": ", ".join(sorted({place.server for place in task.instances})),
        "age_s": round(now - started.ts),
        "left_s": max(round(started.ts + started.ttl_s - now), 0),
        "calls": task.calls,
        "tokens": task.tokens,
        "artifacts": task.yields.files,
        "allow": None if started.allow is None else ", ".join(started.allow) or "none",
        "goal": started.goal,
    }

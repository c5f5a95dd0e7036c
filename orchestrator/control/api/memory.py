"""Memories."""

from typing import Any

from orchestrator.control.api.request import Request, method
from orchestrator.memory import showing
from orchestrator.memory.recall import Query
from orchestrator.memory.scope import scope_of
from orchestrator.protocol.messages import Json


@method
async def memory_add(request: Request, **given: Any) -> Json:
    with request.daemon.gateway.memory.keeping() as keeping:
        return keeping.add(**given)


@method
async def memory_list(request: Request, **given: Any) -> list[Json]:
    with request.daemon.gateway.memory.keeping() as keeping:
        return keeping.listed(**given)


@method
async def memory_search(request: Request, text: str, workspace: str | None, tags: list[str], limit: int) -> list[Json]:
    memory = request.daemon.gateway.memory
    hits = await memory.search(Query(text, scope_of(workspace), tuple(tags), None, limit))
    if memory.searcher.problem:
        request.note(f"Searched by words alone: {memory.searcher.problem}.")
    return [showing.row(hit.memory) | {"score": hit.score} for hit in hits]


@method
async def memory_forget(request: Request, ids: list[str]) -> list[Json]:
    with request.daemon.gateway.memory.keeping() as keeping:
        return keeping.forget(ids)


@method
async def memory_export(request: Request, workspace: str) -> Json:
    with request.daemon.gateway.memory.keeping() as keeping:
        return keeping.export(workspace)


@method
async def memory_changes(request: Request, workspace: str | None) -> Json:
    with request.daemon.gateway.memory.keeping() as keeping:
        return keeping.changes(workspace)


@method
async def memory_accept(request: Request, workspace: str | None, digests: list[str]) -> int:
    with request.daemon.gateway.memory.keeping() as keeping:
        return keeping.accept(workspace, digests)


@method
async def memory_rules(request: Request, workspace: str | None) -> list[Json]:
    with request.daemon.gateway.memory.keeping() as keeping:
        return keeping.rules(workspace)

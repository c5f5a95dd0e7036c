"""Tasks' resources: artifacts, and the links that results have given."""

import asyncio

from orchestrator.gateway.caller import Caller
from orchestrator.gateway.catalog import Catalog
from orchestrator.gateway.ephemeral import artifacts, yields
from orchestrator.gateway.ephemeral.keeper import Tasks
from orchestrator.gateway.ephemeral.task import Visit
from orchestrator.protocol import messages
from orchestrator.protocol.messages import Json, RpcError


def listing(tasks: Tasks, caller: Caller) -> list[Json]:
    own = (task for task in tasks.living.values() if task.started.session == caller.session.id)
    return [resource for task in own for resource in task.yields.listed]


async def locate(tasks: Tasks, caller: Caller, catalog: Catalog, uri: object) -> tuple[str, str] | None:
    """The server and its own URI, or None if this is no task's. Raises RpcError.

    Even an artifact is read as its server's resource, so that the read passes the gate and taints the session.
    """
    if type(uri) is not str or not catalog.has_tasks:
        return None
    identity = caller.session.identity
    if server := artifacts.server_of(uri):
        try:
            contents = await asyncio.to_thread(tasks.artifacts.read, identity, uri)
        except OSError:
            raise _not_found(uri, f"artifacts are kept for at most {artifacts.KEEP_DAYS} days") from None
        if server not in catalog.terms or catalog.terms[server].server.manifest.lifetime != "task":
            raise _not_found(uri, f"{server} is no longer a server with tasks")
        tasks.enter(caller, Visit(answer={"contents": [contents]}))
        return server, uri
    if not yields.is_link(uri):
        return None
    for task in tasks.living.values():
        if task.started.identity == identity and (found := task.yields.links.get(uri)) and found[0] in catalog.terms:
            tasks.enter(caller, Visit(task))
            return found
    raise _not_found(uri, "its task has ended")


def _not_found(uri: str, why: str) -> RpcError:
    return RpcError(messages.RESOURCE_NOT_FOUND, f"Resource not found: {why}", {"uri": uri})

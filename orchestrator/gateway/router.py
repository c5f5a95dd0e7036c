"""What each of a client's requests means: answered from the catalog, or handed to the pipeline with its route."""

import asyncio
import contextlib
import hashlib
import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.config import workspace
from orchestrator.config.document import nearest
from orchestrator.config.errors import UserError
from orchestrator.gateway import builtins
from orchestrator.gateway.asking import Asking
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.catalog import Catalog, Route
from orchestrator.gateway.ephemeral import handles, reading
from orchestrator.gateway.ephemeral.keeper import Tasks
from orchestrator.gateway.fleet import Fleet
from orchestrator.gateway.pages import Pages
from orchestrator.gateway.pipeline import Pipeline
from orchestrator.gateway.remembering import Remembering
from orchestrator.gateway.resources import Resources
from orchestrator.gateway.services import Services
from orchestrator.gateway.session import LOCAL, Session
from orchestrator.gateway.subscriptions import Subscriptions
from orchestrator.protocol import eras, messages, names
from orchestrator.protocol.messages import Json, RpcError
from orchestrator.protocol.schema import Checker

FIRST_LOCK_TIME = 25
"""Seconds that a request waits for servers that are being locked for the first time. Clients give up at 30."""
ROOTS_TIME = 5
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
_LEGACY_ONLY = frozenset({"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"})
_MODERN_ONLY = frozenset({"server/discover", "subscriptions/listen"})
_BRIEFING = Remembering.RESOURCE["uri"]

Forward = tuple[Route, Json]


class Router:
    def __init__(self, fleet: Fleet, services: Services, pipeline: Pipeline, pages: Pages, tasks: Tasks) -> None:
        self._fleet, self._services, self._pages = fleet, services, pages
        self._tasks = tasks
        self._resources = Resources(fleet.pool, tasks)
        self.subscriptions = Subscriptions(fleet.pool, self._resources, pipeline)
        self.first_lock: list[asyncio.Task[None]] = []
        """The servers that had no lock when the daemon started."""
        self._sessionless: dict[Path | None, Session] = {}

    def sessionless(self, folder: Path | None) -> Session:
        """The same session for as long as the token and the workspace are, also after a restart."""
        if folder not in self._sessionless:
            session_id = hashlib.sha256(os.fsencode(f"{LOCAL}\0{folder}")).hexdigest()[:16]
            self._sessionless[folder] = Session(folder, session_id=session_id)
            self._services.gate.open_session(self._sessionless[folder], lapses=True)
        return self._sessionless[folder]

    def at_once(self, caller: Caller) -> Forward | None:
        """What `route` would give for an ordinary tool call, which has nothing to wait for."""
        params = caller.params
        if caller.method != "tools/call" or type(name := params.get("name")) is not str:
            return None
        route = self._fleet.catalog(caller.session).tools.get(name)
        if route is None or route.per_task or type(params.get("arguments")) is not dict:
            return None
        if "roots" in caller.capabilities and not caller.connection.workspace_is_settled:
            return None
        return route, {**params, "name": route.tool.name}

    async def route(self, caller: Caller) -> Forward | Json:
        """A route with the params for it, or the gateway's own result. Raises RpcError."""
        method, params = caller.method, caller.params
        if method == "tools/call":
            return await self._tool(caller, params)
        if method in (_LEGACY_ONLY if caller.version == eras.MODERN else _MODERN_ONLY):
            raise RpcError(messages.METHOD_NOT_FOUND, f"MCP {caller.version} has no method {method}")
        if method.endswith("/list"):
            if params.get("cursor") is not None:
                raise RpcError(messages.INVALID_PARAMS, "Invalid cursor: every list comes whole, in one page")
            await self._until_locked(self.first_lock)
        if method.startswith(("resources/", "prompts/get", "completion/", "subscriptions/")):
            await self._settle_workspace(caller, None)
        catalog, connection = self._fleet.catalog(caller.session), caller.connection
        match method:
            case "server/discover":
                return {"supportedVersions": [eras.MODERN], **self.introduction(caller.session)}
            case "tools/list":
                return {"tools": catalog.listing(caller.version)}
            case "prompts/list":
                return {"prompts": catalog.prompt_listing()}
            case "resources/list":
                listed = await self._resources.listing(catalog, connection, caller.session)
                listed += reading.listing(self._tasks, caller)
                return {"resources": [*(item for item in listed if item["uri"] != _BRIEFING), Remembering.RESOURCE]}
            case "resources/read" if params.get("uri") == _BRIEFING:
                text = self._services.memory.briefing(caller.session)
                return {"contents": [{"uri": _BRIEFING, "mimeType": Remembering.RESOURCE["mimeType"], "text": text}]}
            case "resources/templates/list":
                return {"resourceTemplates": self._resources.templates(catalog)}
            case "resources/read":
                if found := await reading.locate(self._tasks, caller, catalog, params.get("uri")):
                    return catalog.terms[found[0]].method(method), params | {"uri": found[1]}
                name, uri = await self._resources.owner(catalog, connection, caller.session, params.get("uri"))
                return await self._in_own_task(caller, (catalog.terms[name].method(method), params | {"uri": uri}))
            case "prompts/get":
                name, own = _prompt(catalog, params)
                return await self._in_own_task(caller, (catalog.terms[name].method(method), params | {"name": own}))
            case "completion/complete":
                return await self._in_own_task(caller, _completion(catalog, params))
            case "subscriptions/listen":
                await self.subscriptions.listen(caller, catalog)
            case "resources/subscribe":
                await self.subscriptions.subscribe(caller, catalog)
            case "resources/unsubscribe":
                self.subscriptions.unsubscribe(caller)
            case "logging/setLevel":
                if params.get("level") not in eras.LOG_LEVELS:
                    raise RpcError(messages.INVALID_PARAMS, f"level is one of {', '.join(eras.LOG_LEVELS)}")
                connection.log_level = params["level"]
                connection.on_change()
            case "ping":
                pass
            case _:
                raise RpcError(messages.METHOD_NOT_FOUND, f"Method not found: {method[:100]}")
        return {}

    def introduction(self, session: Session) -> Json:
        own = Asking.INSTRUCTIONS, self._services.memory.instructions(session)
        return {"capabilities": CAPABILITIES, "instructions": self._fleet.catalog(session).instructions(*own)}

    async def _tool(self, caller: Caller, params: Json) -> Forward | Json:
        name, arguments = params.get("name"), params.get("arguments")
        if type(name) is not str or not (arguments is None or type(arguments) is dict):
            raise RpcError(messages.INVALID_PARAMS, "tools/call takes a name, and arguments that are an object")
        catalog = self._fleet.catalog(caller.session)
        route = catalog.route(name)
        if route is None:
            if name in catalog.builtins:
                await self._settle_workspace(caller, None)
                return await self._builtin(caller, catalog, params)
            route = await self._late_route(caller, name)
        if "roots" in caller.capabilities and not caller.connection.workspace_is_settled:
            await self._settle_workspace(caller, route)
        if route.per_task:
            handle, rest = handles.split(arguments or {}, route.handle_argument)
            try:
                await self._tasks.visit(caller, handle)
            except UserError as error:
                return messages.text_result(f"Nothing was run: {error}", error=True)
            params = params | {"arguments": rest}
        return route, {**params, "name": route.tool.name}

    async def _in_own_task(self, caller: Caller, routed: Forward | Json) -> Forward | Json:
        """Only a tool call can carry a handle."""
        if type(routed) is tuple and routed[0].per_task:
            await self._tasks.visit(caller)
        return routed

    async def _late_route(self, caller: Caller, name: str) -> Route:
        """For a tool that is not in the catalog: its server may still be installing, or have failed."""
        fleet = self._fleet
        owners = [s.name for s in fleet.config.servers.values() if name.startswith(names.full_name(s.prefix, ""))]
        await self._until_locked([fleet.preparing[owner] for owner in owners if owner in fleet.preparing])
        catalog = fleet.catalog(caller.session)
        if route := catalog.route(name):
            return route
        if starting := [owner for owner in owners if owner in fleet.preparing]:
            raise RpcError(
                messages.INTERNAL_ERROR, f"{starting[0]} is still being installed or started. Try again soon."
            )
        prefix = name.partition("__")[0]
        problems = [fleet.problems.get(owner) for owner in owners if fleet.config.servers[owner].prefix == prefix]
        problem = next(filter(None, [*problems, fleet.config.problems.get(("server", prefix))]), None)
        hint = f"its server is not running: {problem}" if problem else nearest(name[:100], catalog.definitions)
        raise RpcError(messages.INVALID_PARAMS, f"Unknown tool {name[:100]!r}; {hint}")

    async def _builtin(self, caller: Caller, catalog: Catalog, params: Json) -> Forward | Json:
        definition, arguments = catalog.builtins[params["name"]], params.get("arguments") or {}
        if problem := Checker(definition["inputSchema"]).problem(arguments):
            return messages.text_result(f"Invalid arguments: {problem}", error=True)
        if definition["name"] in handles.TOOLS:
            try:
                return await self._tasks.call_tool(caller, definition["name"], arguments)
            except UserError as error:
                return messages.text_result(str(error), error=True)
        if definition is builtins.SET_GOAL:
            return self._services.gate.set_goal(caller.session, arguments)
        if definition in Remembering.TOOLS:
            return await self._services.memory.call_tool(caller.session, definition["name"], arguments)
        if definition is builtins.READ_RESULT:
            return self._pages.read(caller.session.id, arguments["result"], int(arguments.get("page", 2)))
        if definition is builtins.SEARCH_TOOLS:
            found = catalog.index.search(arguments["query"], int(arguments.get("limit", 8)))
            lines = [f"{tool['name']}: {' '.join(tool.get('description', '')[:400].split())[:200]}" for tool in found]
            return messages.text_result("\n".join(lines) or "No tool matches. Try other words.")
        name = arguments["name"]
        if definition is builtins.CALL_TOOL and catalog.route(name):
            return await self._tool(caller, params | {"name": name, "arguments": arguments.get("arguments")})
        if definition is builtins.DESCRIBE_TOOL and name in catalog.definitions:
            return messages.text_result(messages.encode(catalog.definitions[name]).decode())
        return messages.text_result(f"No tool is named {name[:100]!r}. Search for it first.", error=True)

    async def _until_locked(self, preparing: list[asyncio.Task[None]]) -> None:
        if waiting := [task for task in preparing if not task.done()]:
            await asyncio.wait(waiting, timeout=FIRST_LOCK_TIME)
            self.first_lock = []

    async def _settle_workspace(self, caller: Caller, route: Route | None) -> None:
        """The client's first root, asked for once, and only when some server depends on it."""
        connection, modern = caller.connection, caller.version == eras.MODERN
        servers = [route.server] if route and connection.push is None else self._fleet.config.servers.values()
        if connection.workspace_is_settled or not any(server.needs_workspace for server in servers):
            return
        can_be_asked = not modern or caller.method in ("tools/call", "prompts/get", "resources/read")
        if type(caller.capabilities.get("roots")) is not dict or not can_be_asked:
            return
        async with contextlib.nullcontext() if modern else connection.settling:
            if connection.workspace_is_settled:
                return
            root = None
            with contextlib.suppress(RpcError, TimeoutError):
                async with asyncio.timeout(None if modern else ROOTS_TIME):
                    root = _first_root(await caller.ask_one("orchestrator-roots", {"method": "roots/list"}))
            connection.workspace_is_settled = True
            if root is not None and connection.push is None:
                caller.session = self.sessionless(root)
            elif connection.push is not None:
                caller.session.set_workspace(root or connection.own_workspace)


def _first_root(answer: Json) -> Path | None:
    for root in eras.objects(answer.get("roots"))[:1]:
        with contextlib.suppress(ValueError):
            parts = urlsplit(str(root.get("uri")))
            if parts.scheme == "file" and parts.netloc in ("", "localhost") and os.path.isabs(parts.path):
                return workspace.implicit(Path(unquote(parts.path)))
    return None


def _prompt(catalog: Catalog, params: Json) -> tuple[str, str]:
    name = str(params.get("name"))[:200]
    if name not in catalog.prompts:
        raise RpcError(messages.INVALID_PARAMS, f"Unknown prompt {name!r}; {nearest(name, catalog.prompts)}")
    terms, own = catalog.prompts[name]
    return terms.server.name, own


def _completion(catalog: Catalog, params: Json) -> Forward | Json:
    ref = params.get("ref")
    if type(ref) is not dict:
        raise RpcError(messages.INVALID_PARAMS, "ref should be an object")
    if ref.get("type") == "ref/prompt":
        name, own = _prompt(catalog, ref)
        ref = ref | {"name": own}
    else:
        named, uri = names.unqualify(str(ref.get("uri")))
        owners = [one for one, offer in catalog.offers.items() if uri in offer.templates and named in (None, one)]
        name, ref = owners[0] if len(owners) == 1 else "", ref | {"uri": uri}
    if not name or "completions" not in catalog.offers[name].capabilities:
        return {"completion": {"values": []}}
    return catalog.terms[name].method("completion/complete"), params | {"ref": ref}

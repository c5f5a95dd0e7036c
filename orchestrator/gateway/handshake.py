"""Opening a conversation with a server of either era, and learning what it offers."""

import asyncio

from orchestrator.config.lock import Offer
from orchestrator.gateway.upstream import Lost, Upstream
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError

START_TIMEOUT = 60
PROBE_TIMEOUT = 5
"""Some legacy servers never answer a method that they do not know. A slow modern one is still recognised later."""
LIST_TIMEOUT = 30
MAX_PAGES = 2000
MAX_ITEMS = 100_000
MAX_DEFINITIONS = 8 << 20
"""Bytes of one server's tools, prompts and templates. The largest known servers have about 0.5 MB."""
MAX_NAME = 1024


async def greet(upstream: Upstream, era: str, capabilities: Json) -> Json:
    """Settle `upstream.version` and return the server's answer. `era` is "legacy", "modern" or "auto"."""
    if era != "legacy":
        found = await _discover(upstream, START_TIMEOUT if era == "modern" else PROBE_TIMEOUT)
        if found is not None:
            return found
        if era == "modern":
            raise Lost("unavailable", f"it does not speak MCP {eras.MODERN}; remove `protocol: modern`")
    hello = {"protocolVersion": eras.LEGACY[-1], "capabilities": capabilities, "clientInfo": eras.IDENTITY}
    try:
        answer = await upstream.request("initialize", hello, START_TIMEOUT)
    except RpcError as error:
        pinned = upstream.server.manifest.protocol == "legacy"
        if not pinned and (found := await _discover(upstream, LIST_TIMEOUT)):
            return found
        raise Lost("unavailable", f"it refused the handshake: {error}") from None
    if answer.get("protocolVersion") not in eras.LEGACY:
        raise Lost("unavailable", f"it speaks an unknown MCP revision, {str(answer.get('protocolVersion'))[:40]!r}")
    upstream.version = answer["protocolVersion"]
    upstream.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
    return answer


async def _discover(upstream: Upstream, timeout: float) -> Json | None:
    try:
        answer = await upstream.request("server/discover", {"_meta": upstream.envelope({})}, timeout)
    except RpcError:
        return None
    except Lost as lost:
        if lost.status in ("timeout", "error"):
            return None
        raise
    versions = answer.get("supportedVersions")
    if type(versions) is not list or eras.MODERN not in versions:
        return None
    upstream.version = eras.MODERN
    return answer


async def describe(upstream: Upstream, greeting: Json) -> Offer:
    declared = greeting.get("capabilities")
    capabilities = (
        {name: value for name, value in declared.items() if type(value) is dict} if type(declared) is dict else {}
    )

    async def listed(capability: str, method: str, field: str, key: str, pages: int = MAX_PAGES) -> dict[str, Json]:
        try:
            return await list_all(upstream, method, field, key, pages) if capability in capabilities else {}
        except RpcError as error:
            if capability == "tools" and error.code != messages.METHOD_NOT_FOUND:
                raise Lost("unavailable", f"it could not list its tools: {error}") from None
            return {}

    tools, prompts, templates, resources = await asyncio.gather(
        listed("tools", "tools/list", "tools", "name"),
        listed("prompts", "prompts/list", "prompts", "name"),
        listed("resources", "resources/templates/list", "resourceTemplates", "uriTemplate"),
        listed("resources", "resources/list", "resources", "uri", pages=1),
    )
    instructions = greeting["instructions"] if type(greeting.get("instructions")) is str else ""
    offer = Offer(upstream.version, capabilities, instructions, tools, prompts, templates, bool(resources))
    if len(messages.encode(offer)) > MAX_DEFINITIONS:
        raise Lost("unavailable", f"its definitions are larger than the limit of {MAX_DEFINITIONS >> 20} MiB")
    upstream.tools = tools
    return offer


async def list_all(upstream: Upstream, method: str, field: str, key: str, pages: int = MAX_PAGES) -> dict[str, Json]:
    """Every page of a list, by each item's key. Of two items with one key the first counts."""
    items: dict[str, Json] = {}
    params: Json = {}
    size = 0
    for _ in range(pages):
        page = await upstream.own_request(method, params, LIST_TIMEOUT)
        for item in eras.objects(page.get(field)):
            if type(item.get(key)) is str and 0 < len(item[key]) <= MAX_NAME:
                items.setdefault(item[key], item)
        size += len(messages.encode(page))
        if len(items) > MAX_ITEMS or size > messages.MAX_MESSAGE:
            break
        cursor = page.get("nextCursor")
        # An empty cursor is a valid one, but some servers mean "no more" by it, and then repeat it.
        if cursor is None or pages == 1 or (cursor == "" == params.get("cursor")):
            return items
        params = {"cursor": cursor}
    limits = f"{MAX_PAGES:,} pages, {MAX_ITEMS:,} items or {messages.MAX_MESSAGE >> 20} MiB"
    raise Lost("unavailable", f"its answer to {method} goes on past {limits}")

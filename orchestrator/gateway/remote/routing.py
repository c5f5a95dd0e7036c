"""The headers in which a modern request repeats parts of its body."""

import asyncio
import importlib
import json
import re
from functools import cache
from types import ModuleType

from orchestrator.gateway.channel import Listener
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json

VERSION = "mcp-protocol-version"
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_VERBATIM = re.compile(r"(?!=)[!-~]+")
"""Values that surely need no encoding. Nearly all are such, which spares importing the SDK."""


async def routing_headers(message: Json, listener: Listener) -> dict[str, str]:
    method, params = message["method"], message["params"]
    name = params.get(_NAMED_BY.get(method))
    values = {VERSION: params["_meta"].get(eras.VERSION), "mcp-method": method, "mcp-name": name}
    headers = {header: await _encoded(value) for header, value in values.items() if type(value) is str}
    schema = listener.input_schema(name) if method == "tools/call" and type(name) is str else None
    if schema and b'"x-mcp-header"' in messages.encode(schema):
        headers |= await _mirrored(schema, params.get("arguments") or {})
    return headers


async def _encoded(value: str) -> str:
    return value if _VERBATIM.fullmatch(value) else (await asyncio.to_thread(_inbound)).encode_header_value(value)


async def _mirrored(schema: Json, arguments: Json) -> dict[str, str]:
    inbound = await asyncio.to_thread(_inbound)
    if inbound.find_invalid_x_mcp_header(schema):
        return {}
    without_decimals = json.loads(messages.encode(arguments))
    return dict(inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), without_decimals))


@cache
def _inbound() -> ModuleType:
    return importlib.import_module("mcp.shared.inbound")

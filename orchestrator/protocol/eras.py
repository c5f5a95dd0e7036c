"""The two eras of MCP, and how a message of one reads in the other.

Legacy revisions open with `initialize` and let a server send requests. The modern one puts the version and
capabilities in every request's `_meta`, and a server that needs something returns `input_required`.
"""

from typing import Any

from orchestrator import __version__
from orchestrator.protocol import messages
from orchestrator.protocol.messages import Json, RpcError

LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN = "2026-07-28"
BATCHING = "2025-03-26"
"""The only revision with JSON-RPC batches."""

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
PER_HOP = frozenset({VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL, "progressToken"})
"""The keys of a request's `_meta` that each side of the gateway has for itself."""

IDENTITY = {"name": "orchestrator", "version": __version__}
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
CACHEABLE = frozenset(
    {"server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"}
)
NEEDS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
"""What a server may ask of a client, and the capability that it takes."""


def is_modern(params: Json) -> bool:
    meta = params.get("_meta")
    return bool(meta) and (VERSION in meta or CAPABILITIES in meta)  # type: ignore[operator]


def check_envelope(params: Json) -> Json:
    """A modern request's `_meta`, if it has what that era requires."""
    meta: Json = params.get("_meta") or {}
    version = meta.get(VERSION)
    if type(version) is not str or type(meta.get(CAPABILITIES)) is not dict:
        raise RpcError(
            messages.INVALID_PARAMS, f"send initialize first, or put {VERSION} and {CAPABILITIES} in params._meta"
        )
    if version != MODERN:
        data = {"supported": [MODERN], "requested": version}
        raise RpcError(messages.UNSUPPORTED_VERSION, "Unsupported protocol version", data)
    if meta.get(LOG_LEVEL) not in (None, *LOG_LEVELS):
        raise RpcError(messages.INVALID_PARAMS, f"{LOG_LEVEL} is one of {', '.join(LOG_LEVELS)}")
    return meta


def missing_capability(method: str, params: Json, declared: Json) -> Json | None:
    """The capability that a client would have to declare to be sent this request, if it has not."""
    name = NEEDS[method]
    has = declared.get(name)
    feature = None
    if name == "elicitation":
        feature = "url" if params.get("mode") == "url" else "form"
        has = {"form": {}} if has == {} else has
    elif name == "sampling" and ("tools" in params or "toolChoice" in params):
        feature = "tools"
    if type(has) is dict and (feature is None or feature in has):
        return None
    return {name: {} if feature in (None, "form") else {feature: {}}}


def result_for(version: str, method: str, result: Json) -> Json:
    """A result from either era as a client of this revision expects it. Changes it in place."""
    if version == MODERN:
        result.setdefault("resultType", "complete")
        meta = result.get("_meta")
        result["_meta"] = (meta if type(meta) is dict else {}) | {SERVER_INFO: IDENTITY}
        if method in CACHEABLE and result["resultType"] == "complete":
            result.setdefault("ttlMs", 0)
            result["cacheScope"] = "private"
        return result
    if "resultType" in result:
        _strip_modern(method, result)
    if version < "2025-06-18":
        _downgrade_blocks(version, result)
    return result


def _strip_modern(method: str, result: Json) -> None:
    del result["resultType"]
    if method in CACHEABLE:
        result.pop("ttlMs", None)
        result.pop("cacheScope", None)
    meta = result.get("_meta")
    if type(meta) is dict and meta.pop(SERVER_INFO, None) and not meta:
        del result["_meta"]
    if type(result.get("structuredContent", {})) is not dict:
        value = result.pop("structuredContent")
        result["content"] = result.get("content") or [_text(messages.encode(value).decode())]


def _downgrade_blocks(version: str, result: Json) -> None:
    """Older clients reject a whole result over one block of a kind that they do not know."""
    if type(result.get("content")) is list:
        result["content"] = [_block_for(version, block) for block in result["content"]]
    for message in objects(result.get("messages")):
        message["content"] = _block_for(version, message.get("content"))


def _block_for(version: str, block: Any) -> Any:
    kind = block.get("type") if type(block) is dict else None
    if kind == "resource_link":
        return _text(f"Resource {block.get('name', '')}: {block.get('uri')}")
    if kind == "audio" and version < "2025-03-26":
        resource = {"uri": "audio:content", "mimeType": block.get("mimeType"), "blob": block.get("data")}
        return {"type": "resource", "resource": resource}
    return block


def tool_for(version: str, tool: Json) -> Json:
    """Legacy revisions allow only objects as structured content."""
    schema = tool.get("outputSchema")
    if version == MODERN or schema is None or (type(schema) is dict and schema.get("type") == "object"):
        return tool
    return {key: value for key, value in tool.items() if key != "outputSchema"}


def error_for(version: str, method: str, error: RpcError) -> RpcError:
    """An error from either era with the code that a client of this revision knows."""
    code = error.code
    if version == MODERN and code == messages.RESOURCE_NOT_FOUND:
        code = messages.INVALID_PARAMS
    elif version != MODERN and code == messages.INVALID_PARAMS and method == "resources/read":
        data = error.error.get("data")
        code = messages.RESOURCE_NOT_FOUND if type(data) is dict and "uri" in data else code
    elif version == MODERN and -32099 <= code <= -32020 and code != messages.MISSING_CAPABILITY:
        code = messages.INTERNAL_ERROR  # About the gateway's hop to the server, or undefined in this era.
    return error if code == error.code else RpcError.relayed(error.error | {"code": code})


def objects(value: Any) -> list[Json]:
    """The objects in what a peer should have sent as a list of them."""
    return [item for item in value if type(item) is dict] if type(value) is list else []


def _text(text: str) -> Json:
    return {"type": "text", "text": text}

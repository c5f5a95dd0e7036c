"""JSON-RPC messages to and from bytes.

Every message is parsed strictly and encoded again, so a peer receives exactly what was judged: there is no second
reading of a duplicate key or an odd escape. Plain dicts keep unknown fields, and Decimals keep every digit of a number.
"""

import re
from typing import Any

import jiter
import msgspec

Json = dict[str, Any]
Id = str | int

MAX_MESSAGE = 64 << 20
"""Bytes. Servers often send a result twice, as text and as structured content, so 20 MB of data can take 50."""
MAX_NESTING = 200
"""The parser's own limit."""

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042
REFUSED = 403
"""Ours, for a request other than a tool call that policy refuses. Own codes lie outside JSON-RPC's range."""

encode = msgspec.json.Encoder(decimal_format="number").encode

_SURROGATE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\x20\x21\x23-\x5b\x5d-\x7e]{0,256}")\s*'
_SCALAR_MEMBER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"\\]{0,256}"\s*'
_LEADING_ID = re.compile(rb"\s*\{\s*(?:" + _SCALAR_MEMBER + rb",\s*){0,2}" + _ID + rb"[,}]")
_TRAILING_ID = re.compile(rb'(?:\}|"2\.0")\s*,\s*' + _ID + rb"(?:,\s*" + _SCALAR_MEMBER + rb"){0,2}\}\s*$")
EDGE = 1024
"""How much of each end of a message `salvage_id` reads."""


class RpcError(Exception):
    """An error to answer a request with."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.error: Json = {"code": code, "message": message} | ({} if data is None else {"data": data})

    @classmethod
    def relayed(cls, error: Json) -> "RpcError":
        """A peer's error, with all its fields."""
        relayed = cls(error["code"], error["message"])
        relayed.error = error
        return relayed


def too_large(limit: int = MAX_MESSAGE) -> RpcError:
    return RpcError(INVALID_REQUEST, f"the message is larger than the limit of {limit >> 20} MiB")


def decode(data: bytes) -> Any:
    try:
        return jiter.from_json(
            data, allow_inf_nan=False, catch_duplicate_keys=True, float_mode="decimal", cache_mode="keys"
        )
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", f"nested deeper than {MAX_NESTING} levels")
        raise RpcError(PARSE_ERROR, f"not valid JSON: {cause[:200]}") from None


def decode_output(data: bytes) -> Any:
    """Like `decode`, but half an emoji becomes U+FFFD: JavaScript servers write one when they cut a string there."""
    try:
        return decode(data)
    except RpcError:
        mended = _SURROGATE.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)
        if mended == data:
            raise
    return decode(mended)


def check(message: Any) -> Json:
    """The message, if it is one request, notification or response."""
    if type(message) is not dict or message.get("jsonrpc") != "2.0":
        raise RpcError(INVALID_REQUEST, 'a message is an object with "jsonrpc": "2.0"')
    if "method" not in message:
        return _check_response(message)
    if type(message["method"]) is not str or "result" in message or "error" in message:
        raise RpcError(INVALID_REQUEST, "a request has a string as its method, and no result or error")
    if "id" in message and not is_id(message["id"]):
        raise RpcError(INVALID_REQUEST, "a request's id is a string or an integer")
    params = message.get("params")
    if params is None:
        message["params"] = {}
    elif type(params) is not dict or type(params.get("_meta") or {}) is not dict:
        raise RpcError(INVALID_PARAMS, "params and params._meta are objects")
    return message


def _check_response(message: Json) -> Json:
    if "error" in message:
        error = message["error"]
        fits = type(error) is dict and type(error.get("code")) is int and type(error.get("message")) is str
        if fits and "result" not in message and (message.get("id") is None or is_id(message["id"])):
            return message
    elif type(message.get("result")) is dict and is_id(message.get("id")):
        return message
    raise RpcError(INVALID_REQUEST, "a response has an id and either a result object or an error with code and message")


def is_id(value: Any) -> bool:
    return type(value) is int or type(value) is str


def id_of(message: Any) -> Id | None:
    found = message.get("id") if type(message) is dict else None
    return found if is_id(found) else None


def salvage_id(data: bytes) -> Id | None:
    """The id of a message that cannot be parsed, if it stands at either end, so that whoever waits can be told."""
    found = _LEADING_ID.match(data[:EDGE]) or _TRAILING_ID.search(data[-EDGE:])
    if found is None:
        return None
    return found[1][1:-1].decode() if found[1].startswith(b'"') else int(found[1])


def request(request_id: Id, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def success(request_id: Id, result: Json | msgspec.Raw) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: Id | None, error: RpcError) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": error.error}


def text_result(text: str, *, error: bool = False) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": error}

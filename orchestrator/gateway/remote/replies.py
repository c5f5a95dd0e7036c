"""The little that the transport must know of what a server sends. No I/O; the strict parse is the listener's."""

from contextlib import suppress
from typing import Any, Literal

import msgspec

from orchestrator.protocol import messages
from orchestrator.protocol.eras import LEGACY
from orchestrator.protocol.framing import Oversized
from orchestrator.protocol.messages import Id, Json, RpcError

MAX_REFUSAL = 1 << 20
"""Bytes read of the body of an HTTP error. A JSON-RPC error is far smaller."""
_MODERN_ERRORS = range(messages.UNSUPPORTED_VERSION, -32020 + 1)


class _Envelope(msgspec.Struct):
    """Decoding this skips over the payload."""

    id: Any = None
    method: Any = None


_ENVELOPES = msgspec.json.Decoder(_Envelope | list[_Envelope])


def answers(data: bytes, request_id: Id) -> Literal["whole", "broken"] | None:
    """Whether this is the response to the request, or a batch with it, or what is left of one."""
    if not isinstance(data, Oversized):
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            found = _ENVELOPES.decode(data)
            batch = found if isinstance(found, list) else [found]
            ids = (one.id for one in batch if one.method is None and messages.is_id(one.id))
            return "whole" if request_id in ids else None
    return "broken" if messages.salvage_id(data) == request_id else None


def error_in(data: bytes) -> RpcError | None:
    """The JSON-RPC error in a body, whatever id it has."""
    error = _object(data).get("error") if len(data) <= MAX_REFUSAL else None
    if type(error) is dict and type(error.get("code")) is int and type(error.get("message")) is str:
        return RpcError.relayed(error)
    return None


def is_modern(error: RpcError | None) -> bool:
    return error is not None and error.code in _MODERN_ERRORS


def disowns_session(status: int, body: bytes, request_id: Id | None) -> bool:
    """The specification says 404. Servers built on the TypeScript SDK's examples say 400, and why."""
    if status != 400 or (request_id is not None and answers(body, request_id)):
        return status == 404
    said = str(error_in(body) or body[: messages.EDGE]).lower()
    return "session" in said or "not initialized" in said


def agreed_version(data: bytes) -> str | None:
    """The revision in a response to `initialize`."""
    result = _object(data).get("result")
    version = result.get("protocolVersion") if type(result) is dict else None
    return version if version in LEGACY else None


def _object(data: bytes) -> Json:
    try:
        found = messages.decode_output(data)
    except RpcError:
        return {}
    return found if type(found) is dict else {}

"""What the journal holds. Times are seconds since the epoch; all text from outside arrives here redacted."""

from typing import ClassVar, Literal

import msgspec

Status = Literal[
    "ok",
    "denied",
    "invalid_arguments",
    "timeout",
    "tool_error",
    "crash",
    "cancelled",
    "unavailable",
    "error",
    "interrupted",
    "waiting",
    "replayed",
]
"""`unavailable`: the server was never reached. `error`: it answered with a protocol error or a broken message.
`interrupted`: the daemon stopped before it recorded an outcome, so the call may or may not have run.
`waiting`: it was told to wait for an approval. `replayed`: it got the outcome of an earlier attempt."""


class Record(msgspec.Struct, tag_field="type", gc=False):
    ts: float

    CONTENT: ClassVar[tuple[str, ...]] = ()
    """The fields that may expire or be forgotten, and so lie outside the hash chain."""


class CallStarted(Record, tag="call"):
    """A request and the decision about it, written before anything is forwarded."""

    id: str
    identity: str
    session: str
    client: str
    profile: str
    workspace: str | None
    server: str | None
    """None for what the gateway answers itself."""
    method: str
    tool: str | None
    arguments: msgspec.Raw
    """JSON."""
    facts: msgspec.Raw
    """JSON."""
    risk: str
    verdict: str
    rule: str
    reason: str
    sent_arguments: msgspec.Raw = msgspec.Raw(b"null")
    """JSON: what the server was sent instead, where policy rewrote the arguments."""

    CONTENT = ("arguments", "facts", "sent_arguments")


class CallEnded(Record, tag="outcome"):
    """How a call ended, written before its reply leaves."""

    id: str
    status: Status
    duration_ms: float | None
    """None when interrupted."""
    result_preview: str
    result_bytes: int
    tokens: int
    """An estimate of what the arguments and the result cost the model."""
    sandbox: str | None

    CONTENT = ("result_preview",)


class EgressEvent(Record, tag="egress"):
    """A lookup or a connection attempt, or a summary of `count` that are alike."""

    id: str
    server: str
    sandbox: str | None
    call_id: str | None
    kind: Literal["dns", "tcp", "http"]
    host: str
    port: int | None
    verdict: Literal["allow", "deny"]
    reason: str
    count: int = 1
    in_flight: int = 0
    """How many of the sandbox's calls were."""
    method: str | None = None
    path: str | None = None
    """Both are set for a request to a host that a secret is bound to. The path has no query."""


class EgressTraffic(Record, tag="traffic"):
    """The bytes that the connection with this id has carried so far. The last such record counts."""

    id: str
    bytes_out: int
    bytes_in: int


class SandboxStarted(Record, tag="sandbox"):
    id: str
    server: str
    runtime: str
    image: str


class SandboxEnded(Record, tag="exit"):
    id: str
    exit_reason: str


class Event(Record, tag="event"):
    """Anything else that the person may want to look up: a quarantined file, a reload, an accepted definition."""

    kind: str
    server: str | None
    detail: str

"""A server's manifest: `servers/NAME.yaml`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema, model_validator

from orchestrator.config.network import Network
from orchestrator.config.source import Source
from orchestrator.config.values import Model, Names, Seconds, Size, Text

_MIB = 1 << 20

Risk = Literal["L1", "L2", "L3"]
NetworkOrName = Annotated[
    Network,
    BeforeValidator(
        lambda value: {"extends": value} if isinstance(value, str) else value, json_schema_input_type=Network | str
    ),
]


class Mount(Model):
    """A file or folder of the user's, shown at the same path inside the sandbox."""

    path: str
    mode: Literal["ro", "rw"] = "ro"
    reveal: Names = ()
    """Secret files to show after all, as patterns relative to the mount."""
    unprotect: Names = ()
    """Files that host tools execute, to leave writable after all, as patterns relative to the mount."""


MountOrPath = Annotated[
    Mount,
    BeforeValidator(
        lambda value: {"path": value} if isinstance(value, str) else value, json_schema_input_type=Mount | str
    ),
]


class Limits(Model):
    memory: Size = Field(default=512 * _MIB, ge=16 * _MIB)
    pids: int = Field(default=256, ge=8)
    """Processes and threads."""
    cpus: float = Field(default=1, ge=0.01, allow_inf_nan=False)
    files: int = Field(default=4096, ge=64)
    """Open file descriptors per process."""
    tmp: Size = 128 * _MIB
    """The size of /tmp, which counts as memory."""
    home: Size = 256 * _MIB
    """The size of the server's private home."""


class Tools(Model):
    """Keys and entries are the server's own names for its tools, and may hold `*`."""

    allow: Names | None = None
    """Offer only these. `prod` offers nothing without it."""
    deny: Names = ()
    risk: dict[str, Risk] = Field(default_factory=dict)
    """Grades that replace the ones worked out from a tool's definition."""
    timeouts: dict[str, Seconds] = Field(default_factory=dict)
    """Timeouts that replace the profile's."""


class Install(Model):
    """How the package is installed."""

    command: str | None = None
    """The package's executable, where it has several or none by its own name."""
    also: Names = ()
    """More requirements, such as `mcp<2`."""
    network: NetworkOrName = Network()
    """Where the package's own build and install scripts may connect."""


class Tasks(Model):
    """For `lifetime: task`. A task may use every such server, so of all but `warm` the smallest value counts."""

    warm: int = Field(default=1, ge=0, le=64)
    """Sandboxes kept ready. They have no network until a task takes them."""
    max: int = Field(default=16, gt=0)
    """Tasks at once."""
    wait: Seconds = 20
    """How long a request past `max` queues before it is refused. Clients give up at 30 to 60 seconds."""
    idle: Seconds = 600
    """A task ends after this long without a call."""
    ttl: Seconds = 3600
    """The longest that a task lives."""


class Http(Model):
    """Where a server that speaks HTTP listens, on its sandbox's own loopback."""

    port: int = Field(gt=0, lt=65536)
    path: str = Field(default="/mcp", pattern="^/[!-~]*$")


class OAuth(Model):
    """How to get tokens for a remote server. Most need none of this, only `orchestrator login`."""

    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    """A person signs in, or the client's own secret is enough."""
    issuer: Annotated[str, Field(pattern=r"^https?://[^/]")] | None = None
    """The authorization server. The client's secret goes to no other."""
    client_id: Text | None = None
    """A client registered by hand, for an issuer that does not let programs register themselves."""
    client_secret: Text | None = None
    """Write it as ${secret:NAME}."""
    redirect_uri: str | None = None
    """The loopback address registered for that client, such as http://127.0.0.1:8765/callback."""
    scopes: Names | None = None
    """The default is those that the server suggests."""

    @model_validator(mode="after")
    def _complete(self) -> "OAuth":
        if self.grant == "client_credentials" and not self.client_secret:
            raise ValueError("client_credentials needs issuer, client_id and client_secret")
        if (self.client_secret or self.redirect_uri) and not self.client_id:
            raise ValueError("client_secret and redirect_uri need the client_id that they belong to")
        if self.client_id and not self.issuer:
            raise ValueError("client_id needs issuer, the URL of the authorization server that it is registered with")
        return self


class Manifest(Model):
    source: Annotated[Source, PlainValidator(Source.parse), PlainSerializer(str), WithJsonSchema({"type": "string"})]
    """uvx://PACKAGE[@VERSION], npx://PACKAGE[@VERSION], docker://IMAGE, file://PATH, builtin://browser or https://URL."""
    args: tuple[Text, ...] = ()
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Text] = Field(default_factory=dict)
    mounts: tuple[MountOrPath, ...] = ()
    network: NetworkOrName = Network()
    """An allow list, or the name of one in `networks/`."""
    limits: Limits = Limits()
    tools: Tools = Tools()
    lifetime: Literal["shared", "session", "task"] = "shared"
    """Whether clients share one sandbox, or each connection or each task gets its own."""
    tasks: Tasks = Tasks()
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{0,32}$")] | None = None
    """Tools appear as PREFIX__TOOL. The default is the server's name; "" is no prefix."""
    protocol: Literal["auto", "legacy", "modern"] = "auto"
    profile: str | None = None
    """A profile that this server's calls must pass as well as the daemon's."""
    user: Literal["root"] | None = None
    """Accept running as root (with no capabilities) where root owns the mounts."""
    install: Install = Install()
    http: Http | None = None
    headers: dict[str, Text] = Field(default_factory=dict)
    """Sent with every request to a server that speaks HTTP."""
    oauth: OAuth | None = None

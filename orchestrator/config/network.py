"""Egress allow lists, as written in a manifest or in `networks/`."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from orchestrator.config.values import Model, OneOrMore

DEFAULT_PORT = 443
_ENTRY = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:\[\]]+))(?::(?P<port>\*|[0-9]+))?")
_NAME = re.compile(r"\*|(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}")

Addresses = ipaddress.IPv4Network | ipaddress.IPv6Network


@dataclass(frozen=True, slots=True)
class Destination:
    """One entry of an allow list. `*.x` covers every name below `x` but not `x`; `*` is any public host."""

    host: str
    port: int | None
    """None is any port."""
    addresses: Addresses | None = None
    """Set when the host is an address or a range of them."""
    private: bool = False
    """The name may resolve to a private address. Only for hosts that the user configured elsewhere, never parsed."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port or '*'}"

    @classmethod
    def parse(cls, text: Any) -> "Destination":
        if isinstance(text, cls):
            return text
        if not isinstance(text, str):
            raise ValueError("write it as HOST:PORT, with no space after the colon")
        found = _ENTRY.fullmatch(text.strip())
        if not found:
            raise ValueError(f"{text!r} is not HOST:PORT; write it like api.example.com:443, with no scheme or path")
        port = None if found["port"] == "*" else int(found["port"] or DEFAULT_PORT)
        if port is not None and not 0 < port < 65536:
            raise ValueError(f"the port of {text!r} is not between 1 and 65535")
        host = (found["v6"] or found["host"]).lower().removesuffix(".")
        try:
            return cls(host, port, ipaddress.ip_network(host))
        except ValueError:
            host = host if host.isascii() else host.encode("idna").decode()
        if not _NAME.fullmatch(host):
            raise ValueError(f"{host!r} is not a host name, an address or a range; a wildcard is written *.example.com")
        if host == "localhost" and found["port"] in (None, "*"):
            raise ValueError("localhost needs one port, such as localhost:5432")
        return cls(host, port)


_Entry = Annotated[
    Destination, PlainValidator(Destination.parse), PlainSerializer(str), WithJsonSchema({"type": "string"})
]


class Network(Model):
    """Where a sandbox may connect. Everything else is refused."""

    extends: str | None = None
    """A network from `networks/` whose entries are added."""
    allow: Annotated[tuple[_Entry, ...], OneOrMore] = ()
    """HOST:PORT entries, such as `api.github.com:443`, `*.example.com:443` or `localhost:5432`."""

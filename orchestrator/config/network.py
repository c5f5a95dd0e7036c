"""Egress allow lists, as written in a manifest or in `networks/`."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from orchestrator.config.values import Model, OneOrMore

DEFAULT_PORT = 443
_ENTRY = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:\[\]]+))(?::(?P<port>\*|[0-9]+))?")
_HOST = re.compile(r"([a-z0-9_-]{1,63}\.)*(?!(?:[0-9]+|0x[0-9a-f]*)$)[a-z0-9_-]{1,63}")
"""Resolvers read a name that ends in a number as an address: 127.1, 0x7f000001. Linear, since dots fix the labels."""
_REQUEST = re.compile(r"(?P<methods>\*|[A-Z]+(?:,[A-Z]+)*) +(?P<host>[^/ ]+)(?P<path>/[!-~]*)?")
MAX_NAME = 253

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Addresses = ipaddress.IPv4Network | ipaddress.IPv6Network

LOOPBACK = (ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1"))
"""What `localhost` means."""
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_UNICAST_V6 = ipaddress.ip_network("2000::/3")
_NOT_PUBLIC = tuple(
    map(
        ipaddress.ip_network,
        # What `is_global` lets through in some Python versions, and Azure's host agent, which has a public address.
        ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "2002::/16", "3fff::/20"),
    )
)


@dataclass(frozen=True, slots=True)
class RequestRule:
    methods: tuple[str, ...]
    """Empty is any method."""
    path: str
    """`*` stands for any text within one segment, and `**` for any text."""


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
    request: RequestRule | None = None
    """Once one entry for a host has this, the host takes only the requests that such entries match."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port or '*'}"

    def written(self) -> str:
        """As in a manifest, with its rule."""
        return f"{','.join(self.request.methods) or '*'} {self}{self.request.path}" if self.request else str(self)

    @classmethod
    def _with_rule(cls, text: str, found: re.Match[str]) -> "Destination":
        entry, path = cls.parse(found["host"]), found["path"] or "/**"
        if "*" in str(entry) or "?" in path or "#" in path:
            raise ValueError(f"{text!r} needs one host and port and no query, like GET api.example.com/users/**")
        methods = () if found["methods"] == "*" else tuple(found["methods"].split(","))
        return replace(entry, request=RequestRule(methods, path))

    @classmethod
    def parse(cls, text: Any) -> "Destination":
        if isinstance(text, cls):
            return text
        if not isinstance(text, str):
            raise ValueError("write it as HOST:PORT, with no space after the colon")
        if found := _REQUEST.fullmatch(text.strip()):
            return cls._with_rule(text, found)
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
        if host != "*" and not _HOST.fullmatch(host.removeprefix("*.")):
            raise ValueError(f"{host!r} is not a host name, an address or a range; a wildcard is written *.example.com")
        if host == "localhost" and found["port"] in (None, "*"):
            raise ValueError("localhost needs one port, such as localhost:5432")
        return cls(host, port)


def parse_host(host: str) -> Address | str | None:
    """An address, a lower-case ASCII name, or None for what is neither."""
    if len(host.removesuffix(".")) > MAX_NAME or not host.isascii() or "%" in host:
        return None
    host = host.lower().removesuffix(".")
    if _HOST.fullmatch(host):
        return host
    try:
        address = ipaddress.ip_address(host[1:-1] if host.startswith("[") and host.endswith("]") else host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_public(address: Address) -> bool:
    """Whether this is a globally routable unicast address. An IPv6 form of an IPv4 address is judged as that."""
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(ipaddress.IPv4Address(address.packed[-4:]))
        if address not in _UNICAST_V6:
            return False
    return address.is_global and not address.is_multicast and not any(address in each for each in _NOT_PUBLIC)


def find(allow: Iterable[Destination], host: str, port: int | None) -> Destination | None:
    """The entry that allows this host and port, the most specific if several do. A port of None asks for any port."""
    parsed = parse_host(host)
    if parsed is None:
        return None
    found = (entry for entry in allow if (port is None or entry.port in (None, port)) and _covers(entry, parsed))
    return min(found, key=lambda entry: (not entry.private, entry.host == "*", "*" in entry.host), default=None)


def request_rules(allow: Iterable[Destination], host: str, port: int) -> list[RequestRule]:
    """With none, any request may go to this host."""
    return [entry.request for entry in allow if entry.request and find([entry], host, port)]


def still_restricted(narrower: list[Destination], allow: Iterable[Destination]) -> list[Destination]:
    """A list that was narrowed from `allow`, with the rules that `allow` has for its hosts."""
    ruled = (entry for entry in allow if entry.request and find(narrower, entry.host, entry.port))
    return [*narrower, *(entry for entry in ruled if entry not in narrower)]


def _covers(entry: Destination, host: Address | str) -> bool:
    if host == "localhost" or host in LOOPBACK:
        return entry.host == "localhost" or any(each in (entry.addresses or ()) for each in LOOPBACK)
    if not isinstance(host, str):
        if entry.addresses is not None:
            return host in entry.addresses
        return is_public(host) if entry.host == "*" else parse_host(entry.host) == host
    return entry.host in ("*", host) or (entry.host.startswith("*.") and host.endswith(entry.host[1:]))


_Entry = Annotated[
    Destination,
    PlainValidator(Destination.parse),
    PlainSerializer(Destination.written),
    WithJsonSchema({"type": "string"}),
]


class Network(Model):
    """Where a sandbox may connect. Everything else is refused."""

    extends: str | None = None
    """A network from `networks/` whose entries are added."""
    allow: Annotated[tuple[_Entry, ...], OneOrMore] = ()
    """HOST:PORT entries, such as `api.github.com:443`, `*.example.com:443` or `localhost:5432`.

    `GET api.github.com/repos/me/**` limits the requests to a host that a secret is bound to."""

"""The stand-in addresses that names get inside a sandbox, and where its door listens. No I/O."""

import ipaddress
from collections.abc import Callable, Iterator, Sequence

from orchestrator.config.network import LOOPBACK, Address, Destination, find, parse_host
from orchestrator.egress.frames import Endpoint, Kind, pack_endpoint
from orchestrator.egress.rules import canonical

STAND_INS = ipaddress.IPv4Network("28.0.0.0/10")
"""Never dialled. It must look public, or servers that guard against SSRF would refuse every allowed name."""
MAX_NAMES = 4096
"""Answers live for a second, so only a program that holds one through this many other lookups notices."""
MAX_LISTENERS = 512
"""Those opened on demand. With the door's streams they fit in the common limit of 1024 descriptors."""
WEB_PORTS = (80, 443)


class Ports:
    """Listeners are bound to single addresses, so anything else is refused by the kernel and stays the program's."""

    def __init__(self, send: Callable[[Kind, int, bytes], None]) -> None:
        self._send = send
        self._allow: Sequence[Destination] = ()
        self._addresses: dict[str, Address] = {}
        self._names: dict[Address, str] = {}
        self._issued = 0
        self._fixed: set[Endpoint] = set()
        self._on_demand: dict[Endpoint, None] = {}

    def set_allow(self, allow: Sequence[Destination]) -> None:
        self._allow = allow
        before, self._fixed = self._fixed, {endpoint for entry in allow for endpoint in _endpoints(entry)}
        stale = {each for each in self._on_demand if not find(allow, self.host(each[0]), each[1])}
        self._on_demand = {each: None for each in self._on_demand if each not in stale and each not in self._fixed}
        for endpoint in (before - self._fixed) | stale:
            self._send(Kind.UNLISTEN, 0, pack_endpoint(endpoint))
        for endpoint in self._fixed:
            self._send(Kind.LISTEN, 0, pack_endpoint(endpoint))
        for name in list(self._addresses)[-MAX_LISTENERS // 4 :]:
            self.address(name)

    def host(self, address: Address) -> str:
        return self._names.get(address) or canonical(str(address))

    def address(self, name: str) -> Address:
        """The name's stand-in, with its allowed ports open."""
        address = self._addresses[name] = self._addresses.pop(name, None) or self._issue()
        self._names[address] = name
        if len(self._addresses) > MAX_NAMES:
            del self._names[self._addresses.pop(next(iter(self._addresses)))]
        for entry in self._allow:
            if find([entry], name, None):
                for port in [entry.port] if entry.port else WEB_PORTS:
                    self.open((address, port))
        return address

    def open(self, endpoint: Endpoint) -> None:
        if endpoint in self._fixed:
            return
        self._on_demand.pop(endpoint, None)
        self._on_demand[endpoint] = None
        self._send(Kind.LISTEN, 0, pack_endpoint(endpoint))
        if len(self._on_demand) > MAX_LISTENERS:
            oldest = next(iter(self._on_demand))
            del self._on_demand[oldest]
            self._send(Kind.UNLISTEN, 0, pack_endpoint(oldest))

    def _issue(self) -> Address:
        while True:
            self._issued = self._issued % (STAND_INS.num_addresses - 1) + 1
            if (address := STAND_INS[self._issued]) not in self._names:
                return address


def _endpoints(entry: Destination) -> Iterator[Endpoint]:
    """Where an entry is reached with no lookup first."""
    host = entry.addresses[0] if entry.addresses else parse_host(entry.host)
    addresses: Sequence[Address] = ()
    if entry.addresses and entry.addresses.num_addresses > 1:
        addresses = [ipaddress.ip_address("0.0.0.0" if entry.addresses.version == 4 else "::")]
    elif host == "localhost" or host in LOOPBACK:
        addresses = LOOPBACK
    elif host and not isinstance(host, str):
        addresses = [host]
    return ((address, port) for address in addresses for port in ([entry.port] if entry.port else WEB_PORTS))

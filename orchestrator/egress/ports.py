"""The stand-in addresses that names get inside a sandbox, and where its door listens. No I/O."""

import ipaddress
from collections.abc import Callable, Sequence

from orchestrator.config.network import LOOPBACK, Address, Destination, find
from orchestrator.egress.frames import Endpoint, Kind, pack_endpoint
from orchestrator.egress.rules import canonical

STAND_INS = ipaddress.IPv4Network("28.0.0.0/10")
"""Only a label. It must look public, or servers that guard against SSRF would refuse every allowed name."""
MAX_NAMES = 4096
"""Answers live for a second, so only a program that holds one through this many other lookups notices."""
MAX_LISTENERS = 512
"""Those opened on demand. With the door's streams they fit in the common limit of 1024 descriptors."""


class Ports:
    """Listeners are bound to single addresses, when first tried, so the program's own ports stay its own."""

    def __init__(self, send: Callable[[Kind, int, bytes], None]) -> None:
        self._send = send
        self._addresses: dict[str, Address] = {}
        self._names: dict[Address, str] = {}
        self._issued = 0
        self._fixed: set[Endpoint] = set()
        self._on_demand: dict[Endpoint, None] = {}

    def set_allow(self, allow: Sequence[Destination]) -> None:
        before, self._fixed = self._fixed, {endpoint for entry in allow for endpoint in _endpoints(entry)}
        stale = {each for each in self._on_demand if not find(allow, self.host(each[0]), each[1])}
        self._on_demand = {each: None for each in self._on_demand if each not in stale and each not in self._fixed}
        for endpoint in (before - self._fixed) | stale:
            self.shut(endpoint)
        for endpoint in self._fixed:
            self._send(Kind.LISTEN, 0, pack_endpoint(endpoint))

    def host(self, address: Address) -> str:
        return self._names.get(address) or canonical(str(address))

    def address(self, name: str) -> Address:
        address = self._addresses.pop(name) if name in self._addresses else self._issue()
        self._addresses[name], self._names[address] = address, name
        if len(self._addresses) > MAX_NAMES:
            del self._names[self._addresses.pop(next(iter(self._addresses)))]
        return address

    def open(self, endpoint: Endpoint) -> None:
        self._on_demand.pop(endpoint, None)
        self._on_demand[endpoint] = None
        self._send(Kind.LISTEN, 0, pack_endpoint(endpoint))
        if len(self._on_demand) > MAX_LISTENERS:
            oldest = next(iter(self._on_demand))
            del self._on_demand[oldest]
            self.shut(oldest)

    def shut(self, endpoint: Endpoint) -> None:
        self._send(Kind.UNLISTEN, 0, pack_endpoint(endpoint))

    def _issue(self) -> Address:
        while True:
            self._issued = self._issued % (STAND_INS.num_addresses - 1) + 1
            if (address := STAND_INS[self._issued]) not in self._names:
                return address


def _endpoints(entry: Destination) -> list[Endpoint]:
    """Where the door must listen beforehand: it can hold an attempt only to an IPv4 address beyond loopback."""
    if entry.port is None:
        return []
    addresses = list(LOOPBACK) if find([entry], "localhost", None) else []
    if entry.addresses and entry.addresses.version == 6:
        addresses.append(entry.addresses[0] if entry.addresses.num_addresses == 1 else ipaddress.IPv6Address("::"))
    return [(address, entry.port) for address in addresses]

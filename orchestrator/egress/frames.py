"""What the door and the daemon say to each other: a kind, a number and a payload. No I/O.

An endpoint is a two-byte port and a packed address. images/door/door.py holds the same constants; a test compares them.
"""

import ipaddress
import struct
from enum import IntEnum

from orchestrator.config.network import Address

HEADER = struct.Struct("!BII")
MAX_PAYLOAD = 128 * 1024
"""Large enough that the cost of a frame vanishes, small enough that streams take turns."""
WINDOW = 256 * 1024
"""What either side may send on one stream before the other has passed it on."""
MAX_STREAMS = 256
"""Open connections of one sandbox. Chromium allows itself as many."""
PROXY = ("127.0.0.1", 29128)
"""Below the ephemeral ports, and no common program's default."""
CROWDED = 0
"""In place of a protocol in MISSED: the door had MAX_STREAMS open."""

Endpoint = tuple[Address, int]


class Kind(IntEnum):
    READY = 0  # door: its capability sets
    FAILED = 1  # door: why it could not set up
    LOOKUP = 2  # door: a query type and a name
    ANSWER = 3  # daemon: an IPv4 address, or nothing
    MISSED = (
        4  # door: an endpoint where nothing listens, which awaits LISTEN or UNLISTEN; the number is the IP protocol
    )
    LISTEN = 5  # daemon: an endpoint
    UNLISTEN = 6  # daemon: an endpoint
    OPEN = 7  # door: the endpoint at which it accepted a stream
    DIAL = 8  # daemon: a port to connect to inside; door: connected
    DATA = 9
    EOF = 10
    CLOSE = 11  # daemon: close once everything is delivered
    RESET = 12
    CREDIT = 13  # how many more bytes may be sent
    PING = 14  # the door echoes it after everything that it has seen so far


class TunnelError(Exception):
    """The door broke the protocol."""


def parse_header(header: bytes) -> tuple[Kind, int, int]:
    kind, number, size = HEADER.unpack(header)
    if kind > Kind.PING or size > MAX_PAYLOAD:
        raise TunnelError(f"it sent something that is not a frame: {header!r}")
    return Kind(kind), number, size


def pack_endpoint(endpoint: Endpoint) -> bytes:
    return endpoint[1].to_bytes(2) + endpoint[0].packed


def parse_endpoint(payload: bytes) -> Endpoint:
    if len(payload) not in (6, 18):
        raise TunnelError("it sent a malformed address")
    return ipaddress.ip_address(payload[2:]), int.from_bytes(payload[:2])

"""A task's hosts, which can only narrow what a server may reach. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.config.network import Destination, find

Hosts = tuple[Destination, ...] | None
"""None narrows nothing."""


def narrowed(allowed: Sequence[Destination], hosts: Hosts) -> list[Destination]:
    """What both lists allow. Rules about requests come from `allowed` alone."""
    if hosts is None:
        return list(allowed)
    shared = (_shared(one, other) for one in allowed for other in hosts)
    return list(dict.fromkeys(entry for entry in shared if entry))


def _shared(one: Destination, other: Destination) -> Destination | None:
    if one.port and other.port and one.port != other.port:
        return None
    inner = other if _contains(one, other) else one if _contains(other, one) else None
    return inner and replace(one, host=inner.host, addresses=inner.addresses, port=one.port or other.port)


def _contains(outer: Destination, inner: Destination) -> bool:
    if inner.addresses is not None:
        first, last = inner.addresses[0], inner.addresses[-1]
        if first == last:
            return find([outer], str(first), None) is not None
        return outer.addresses is not None and first in outer.addresses and last in outer.addresses
    if "*" in inner.host:
        return outer.host == "*" or (outer.host.startswith("*.") and inner.host.endswith(outer.host[1:]))
    return find([outer], inner.host, None) is not None

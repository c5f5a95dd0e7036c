"""Where the person's answers are taken. No allow list or grant opens these, for any sandbox of this process."""

import contextlib
import errno
import socket
from collections.abc import Iterator, Sequence

from orchestrator.config.network import Address
from orchestrator.egress.rules import canonical

_kept: list[tuple[str | None, int]] = []


@contextlib.contextmanager
def keep_out(host: str | None, port: int) -> Iterator[None]:
    """With no host, the port on every address of this machine."""
    _kept.append(entry := (host and canonical(host), port))
    try:
        yield
    finally:
        _kept.remove(entry)


def is_reserved(host: str, port: int | None, addresses: Sequence[Address]) -> bool:
    return (host, port) in _kept or ((None, port) in _kept and any(map(_is_own, addresses)))


def _is_own(address: Address) -> bool:
    """Only this machine's addresses can be bound. Nothing is sent."""
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return True

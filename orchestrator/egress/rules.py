"""Whether a host may be reached, and why. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.config.network import LOOPBACK, MAX_NAME, Address, Destination, find, is_public, parse_host

UNLISTED = "not on the allow list"
UNENFORCEABLE = "rules for methods and paths need a secret that the sandbox uses and that is bound to this host"


@dataclass(frozen=True, slots=True)
class Denial:
    """A refusal. Its text is printable ASCII, whatever the sandbox sent."""

    host: str
    port: int | None
    reason: str
    fix: str
    """The manifest line that would allow it. Empty when none would."""
    pending: str = field(default="", compare=False)
    """What has become of asking the person."""
    method: str | None = None
    path: str | None = None
    """Set when one request is refused, and not the connection."""

    def __str__(self) -> str:
        where = self.host if self.port is None else str(Destination(self.host, self.port))
        where = f"{self.method} {where}{self.path}" if self.method else where
        fix = self.fix and f"To allow it, add {self.fix}"
        return " ".join(filter(None, (f"{where} was refused: {self.reason}.", self.pending, fix)))


class Refused(Exception):
    def __init__(self, denial: Denial) -> None:
        super().__init__(str(denial))
        self.denial = denial


def shown(text: str) -> str:
    """A host from the sandbox, bounded, with everything that no host contains written as %XX, so it cannot be prose."""
    safe = (c if c.isascii() and (c.isalnum() or c in "._-:") else f"%{ord(c):02X}" for c in text[:MAX_NAME])
    return "".join(safe)[:MAX_NAME]


def canonical(host: str) -> str:
    """One spelling for each host, safe to record. What was not a host stays not a host."""
    parsed = parse_host(host)
    if parsed is None:
        text = shown(host)
        return text if parse_host(text) is None else text[:-3] + "%.."
    return "localhost" if parsed in LOOPBACK else str(parsed)


def line_allowing(host: str, port: int | None) -> str:
    return f'network: {{allow: ["{Destination(host, port or 443)}"]}}'


def judge_host(allow: Sequence[Destination], host: str, port: int | None) -> Destination | Denial:
    if entry := find(allow, host, port):
        return entry
    if parse_host(host) is None or port == 0:
        return Denial(host, port, "not a valid host and port", "")
    return Denial(host, port, UNLISTED, line_allowing(host, port))


def is_listed(allow: Sequence[Destination], address: Address, port: int) -> bool:
    """Whether the address itself is allowed, and not just as one of all public hosts."""
    entry = find(allow, str(address), port)
    return entry is not None and entry.host != "*"


def judge_addresses(
    allow: Sequence[Destination], entry: Destination, host: str, port: int, addresses: Sequence[Address]
) -> list[Address] | Denial:
    """The addresses of an allowed host that may be dialled."""
    usable = [each for each in addresses if entry.private or is_public(each) or is_listed(allow, each, port)]
    if usable or not addresses:
        return usable
    reason = f"it resolves to {addresses[0]}, which is not a public address"
    return Denial(host, port, reason, line_allowing(canonical(str(addresses[0])), port))

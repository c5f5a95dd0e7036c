"""Which hosts each secret is bound to. A bound secret enters no sandbox, and is sent to those hosts alone."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from orchestrator.config import secrets
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.network import Destination

MIN_FILLER, MAX_PLACEHOLDER = 32, 256
"""Long enough never to be sent by chance. No client checks for a length above the second."""
_VENDOR = re.compile(
    r"gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|sk-ant-[a-z]{3,5}[0-9]{2}-|sk-proj-|sk-or-v1-|sk-|AIza|hf_|npm_"
    r"|[spr]k_(?:live|test)_|ntn_|secret_|lin_api_|sntry[su]_|tvly-|pplx-|fc-|figd_|dop_v1_|shpat_|sbp_|re_"
)
"""Prefixes that their issuers publish, so keeping one tells nothing of a value."""
_HEX = re.compile(r"[0-9a-f]{32,256}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_EMPTY_JWT = "eyJhbGciOiJIUzI1NiJ9.e30."


def read(home: Home) -> Mapping[str, tuple[Destination, ...]]:
    """The bound secrets only. This never opens the keyring."""
    return {name: parse(hosts) for name, hosts in secrets.hosts(home).items()}


def parse(hosts: Iterable[str]) -> tuple[Destination, ...]:
    return tuple(dict.fromkeys(map(_host, hosts)))


def _host(text: str) -> Destination:
    try:
        entry = Destination.parse(text)
    except ValueError as error:
        raise UserError(f"A secret cannot be bound to that: {error}.") from None
    wide = entry.host.startswith("*") and entry.host.count(".") < 2
    if wide or entry.request or entry.port is None or "/" in entry.host:
        raise UserError(f"A secret cannot be bound to {text!r}. Name a host and a port, such as api.example.com:443.")
    return entry


def placeholder(name: str, value: str) -> str:
    """What a sandbox gets. It has the value's format and length, which clients check, and nothing else of it."""
    filler = hashlib.shake_128(f"placeholder for {name}".encode()).hexdigest(MAX_PLACEHOLDER)
    if _HEX.fullmatch(value):
        return filler[: len(value)]
    if _UUID.fullmatch(value):
        return f"{filler[:8]}-{filler[8:12]}-4{filler[12:15]}-8{filler[15:18]}-{filler[18:30]}"
    vendor = _VENDOR.match(value)
    prefix = vendor[0] if vendor else _EMPTY_JWT if value.startswith("eyJ") and value.count(".") == 2 else ""
    return f"{prefix}placeholder{filler}"[: max(len(prefix) + MIN_FILLER, min(len(value), MAX_PLACEHOLDER))]

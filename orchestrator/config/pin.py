"""The part of a lock entry that says exactly which code a server runs."""

import msgspec


class Pin(msgspec.Struct, frozen=True, omit_defaults=True):
    source: str
    """The manifest's source when this was resolved."""

"""`orchestrator.lock`: exactly which code each server runs, and the definitions that the person has accepted."""

import codecs
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from orchestrator.config.errors import UserError
from orchestrator.config.home import write_atomically
from orchestrator.config.pin import Pin

FORMAT = 1


class Offer(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a server says of itself."""

    protocol: str
    capabilities: dict[str, Any] = {}
    instructions: str = ""
    tools: dict[str, dict[str, Any]] = {}
    prompts: dict[str, dict[str, Any]] = {}
    templates: dict[str, dict[str, Any]] = {}
    has_resources: bool = False
    """Resources themselves are the user's data and change all the time, so they are listed live and never locked."""


class Entry(msgspec.Struct, frozen=True):
    pin: Pin
    offer: Offer


class _File(msgspec.Struct):
    format: int
    servers: dict[str, msgspec.Raw] = {}


_entry = msgspec.json.Decoder(Entry, float_hook=Decimal)
_encoder = msgspec.json.Encoder(decimal_format="number")


def read(path: Path) -> dict[str, Entry]:
    """The entries, in the order in which they were first locked."""
    try:
        file = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=_File)
        if file.format > FORMAT:
            raise UserError(f"{path} was written by a newer orchestrator (format {file.format}). Upgrade this one.")
        return {name: _entry.decode(entry) for name, entry in file.servers.items()}
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(
            f"{path} cannot be read: {error}. Restore it from git, or delete it and run `orchestrator lock`."
        ) from None


def write(path: Path, entries: dict[str, Entry]) -> None:
    data = msgspec.json.format(_encoder.encode({"format": FORMAT, "servers": entries})) + b"\n"
    write_atomically(path.resolve(), data, 0o644)

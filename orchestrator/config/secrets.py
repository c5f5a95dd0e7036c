"""The values behind `${secret:NAME}`: in the system's keyring, or on a headless machine in an owner-only file."""

import fcntl
import os
import re

import msgspec

from orchestrator.config import os_keyring
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically

NAME = re.compile(r"[A-Za-z0-9]+(?:[-_.][A-Za-z0-9]+)*")
"""Of a secret, and of a server, a profile or a network."""

_Stored = dict[str, str | os_keyring.Item]
"""Each secret's value, or where the keyring has it."""


def read(home: Home) -> dict[str, str]:
    """A secret that a locked keyring holds back counts as missing."""
    stored = _stored(home)
    in_keyring = os_keyring.values({name: each for name, each in stored.items() if not isinstance(each, str)})
    return {name: each for name, each in stored.items() if isinstance(each, str)} | in_keyring


def names(home: Home) -> dict[str, str]:
    """Each secret, and where it is kept. This never opens the keyring."""
    return {name: "file" if isinstance(each, str) else "keyring" for name, each in sorted(_stored(home).items())}


def change(home: Home, name: str, value: str | None) -> None:
    """Set a secret, or with None remove it."""
    folder = os.open(home.state, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        stored = _stored(home)
        before = stored.pop(name, None)
        if value is not None:
            stored[name] = _kept(name, value)
        elif before is None:
            raise UserError(f"There is no secret {name!r}. `orchestrator secret list` shows them.")
        write_atomically(home.secrets, msgspec.json.encode(stored))
    finally:
        os.close(folder)
    if isinstance(before, os_keyring.Item):
        os_keyring.delete(before)


def _stored(home: Home) -> _Stored:
    try:
        return msgspec.json.decode(home.secrets.read_bytes(), type=_Stored)
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"{home.secrets} cannot be read: {error}. Delete it and set the secrets again.") from None


def _kept(name: str, value: str) -> str | os_keyring.Item:
    choice = os.environ.get("ORCHESTRATOR_SECRET_STORE") or "auto"
    if choice not in ("auto", "file", "keyring"):
        raise UserError("ORCHESTRATOR_SECRET_STORE is auto, file or keyring.")
    wanted = choice == "keyring" or (choice == "auto" and os_keyring.is_at_hand())
    item = os_keyring.store(name, value) if wanted else None
    if item is None and choice == "keyring":
        raise UserError("The keyring is absent or locked. Unlock it, or set ORCHESTRATOR_SECRET_STORE=file.")
    return item or value

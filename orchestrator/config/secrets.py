"""The values behind `${secret:NAME}`: in the system's keyring, or on a headless machine in an owner-only file."""

import fcntl
import os
import re
from collections.abc import Sequence

import msgspec

from orchestrator.config import os_keyring
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically

NAME = re.compile(r"[A-Za-z0-9]+(?:[-_.][A-Za-z0-9]+)*")
"""Of a secret, and of a server, a profile or a network."""

_Kept = str | os_keyring.Item
"""A value, or where the keyring has it."""
_Stored = dict[str, tuple[_Kept, tuple[str, ...]]]
"""Each secret and the hosts that it is bound to. The file has a bare value where there are none."""


class Bound(str):
    """A value that goes to `hosts` alone. They travel with it, so that it is never seen without them.

    It equals only the same value with the same hosts, so a rebinding counts as a change of the secret.
    """

    hosts: tuple[str, ...]

    def __new__(cls, value: str, hosts: tuple[str, ...] = ()) -> "Bound":
        made = super().__new__(cls, value)
        made.hosts = hosts
        return made

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bound) and (str(self), self.hosts) == (str(other), other.hosts)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def read(home: Home) -> dict[str, str]:
    """A secret that a locked keyring holds back counts as missing."""
    stored = _stored(home)
    in_keyring = os_keyring.values({name: each for name, (each, _) in stored.items() if not isinstance(each, str)})
    values = {name: each for name, (each, _) in stored.items() if isinstance(each, str)} | in_keyring
    return {name: Bound(value, stored[name][1]) if stored[name][1] else value for name, value in values.items()}


def names(home: Home) -> dict[str, str]:
    """Each secret, and where it is kept. This never opens the keyring."""
    return {name: "file" if isinstance(each, str) else "keyring" for name, (each, _) in sorted(_stored(home).items())}


def hosts(home: Home) -> dict[str, tuple[str, ...]]:
    """Each bound secret's hosts."""
    return {name: bound for name, (_, bound) in _stored(home).items() if bound}


def change(home: Home, name: str, value: str | None, hosts: Sequence[str] = ()) -> None:
    """Set a secret, or with None remove it. With no `hosts` it stays bound as it was."""
    folder = os.open(home.state, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        stored = _stored(home)
        before, bound = stored.pop(name, (None, ()))
        if value is not None:
            stored[name] = (_kept(name, str(value)), tuple(hosts) or bound)
        elif before is None:
            raise UserError(f"There is no secret {name!r}. `orchestrator secret list` shows them.")
        write_atomically(
            home.secrets, msgspec.json.encode({key: each if each[1] else each[0] for key, each in stored.items()})
        )
    finally:
        os.close(folder)
    if isinstance(before, os_keyring.Item):
        os_keyring.delete(before)


def _stored(home: Home) -> _Stored:
    try:
        found = msgspec.json.decode(home.secrets.read_bytes(), type=dict[str, _Kept | tuple[_Kept, tuple[str, ...]]])
        return {name: each if isinstance(each, tuple) else (each, ()) for name, each in found.items()}
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"{home.secrets} cannot be read: {error}. Delete it and set the secrets again.") from None


def _kept(name: str, value: str) -> _Kept:
    choice = os.environ.get("ORCHESTRATOR_SECRET_STORE") or "auto"
    if choice not in ("auto", "file", "keyring"):
        raise UserError("ORCHESTRATOR_SECRET_STORE is auto, file or keyring.")
    wanted = choice == "keyring" or (choice == "auto" and os_keyring.is_at_hand())
    item = os_keyring.store(name, value) if wanted else None
    if item is None and choice == "keyring":
        raise UserError("The keyring is absent or locked. Unlock it, or set ORCHESTRATOR_SECRET_STORE=file.")
    return item or value

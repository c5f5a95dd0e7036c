"""The values behind `${secret:NAME}`, in a file that only the user can read."""

import fcntl
import os
import re

import msgspec

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically

NAME = re.compile(r"[A-Za-z0-9]+(?:[-_.][A-Za-z0-9]+)*")
"""Of a secret, and of a server, a profile or a network."""


def read(home: Home) -> dict[str, str]:
    try:
        return msgspec.json.decode(home.secrets.read_bytes(), type=dict[str, str])
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"{home.secrets} cannot be read: {error}. Delete it and set the secrets again.") from None


def change(home: Home, name: str, value: str | None) -> None:
    """Set a secret, or with None remove it."""
    folder = os.open(home.state, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        secrets = read(home)
        if value is not None:
            secrets[name] = value
        elif secrets.pop(name, None) is None:
            raise UserError(f"There is no secret {name!r}. `orchestrator secret list` shows them.")
        write_atomically(home.secrets, msgspec.json.encode(secrets))
    finally:
        os.close(folder)

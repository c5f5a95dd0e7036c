"""The bearer token of the HTTP endpoint."""

import contextlib
import os
import secrets

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically


def get(home: Home) -> str:
    """The home's token, made on first use."""
    file = home.state / "token"
    if not file.exists():
        home.create()
        draft = file.with_name(f"token.{os.getpid()}")
        write_atomically(draft, secrets.token_urlsafe(32).encode())
        with contextlib.suppress(FileExistsError):  # Of two first uses, both get the winner's.
            os.link(draft, file)
        draft.unlink()
    token = file.read_text().strip()
    if len(token) < 16:
        raise UserError(f"{file} does not hold a token. Delete it, and a new one is made.")
    return token
